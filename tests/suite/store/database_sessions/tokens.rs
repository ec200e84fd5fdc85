//! Fencing tokens keep increasing after their counter is restored to an older value.

use serde_json::{Value, json};
use taskbell_tests::on_each_engine;

use super::rig_at;
use crate::services::{Engine, unique_name};
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

on_each_engine!(tokens_rise_after_an_older_dump_is_restored);

impl Rig {
    async fn next_token(&self) -> u64 {
        let id = unique_name();
        self.add(&id, Value::Null, json!({})).await;
        self.until_task(&id, "3|1").await;
        let token = self.starts(&id)[0].token;
        assert!(token < 1 << 53, "{token} would be rounded in JSON");
        token
    }

    /// Returns the statements with which a dump made now would restore the counter.
    async fn dump_counter(&self) -> String {
        if self.db.url.starts_with("sqlite") {
            let row = "WHERE name = 'TaskToken'";
            let value = self.sql(&format!("SELECT seq FROM sqlite_sequence {row}")).await.concat();
            return format!("UPDATE sqlite_sequence SET seq = {value} {row}");
        }
        if self.db.engine() == Engine::Postgres {
            let value = self.sql("SELECT last_value FROM TaskToken_id_seq").await.concat();
            return format!("SELECT setval('TaskToken_id_seq', {value})");
        }
        let shown = self.sql("SHOW CREATE TABLE TaskToken").await.concat();
        format!("DROP TABLE TaskToken; {}", shown.split_once('|').unwrap().1)
    }

    /// Restores an older counter, and returns a fencing token that was issued after it.
    async fn restore_an_older_counter(&self) -> u64 {
        self.next_token().await;
        let dump = self.dump_counter().await;
        self.next_token().await;
        let highest = self.next_token().await;
        self.sql(&dump).await;
        highest
    }
}

async fn tokens_rise_after_an_older_dump_is_restored(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, worker) = rig.server_and_worker().await;
    let highest = rig.restore_an_older_counter().await;
    drop(worker);
    let _worker = rig.worker().await;
    assert!(rig.next_token().await > highest);
}

#[tokio::test]
async fn a_worker_that_lives_through_a_restore_needs_no_clock() {
    let rig = Rig::mysql().await;
    // Set the counter to where a clock that was decades ahead would have left it.
    rig.sql("ALTER TABLE TaskToken AUTO_INCREMENT = 8900000000000").await;
    let _processes = rig.server_and_worker().await;
    let highest = rig.restore_an_older_counter().await;
    assert!(rig.next_token().await > highest);
}

#[tokio::test]
async fn tokens_rise_when_the_restored_databases_clock_is_behind() {
    let (stack, [url]) = OwnStack::start(&["--clock"], ["mysql"]);
    let rig = rig_at(&url).await;
    let processes = rig.server_and_worker().await;
    let highest = rig.restore_an_older_counter().await;
    drop(processes);
    stack.jump_clock(-3600).await;
    let _processes = rig.server_and_worker().await;
    assert!(rig.next_token().await > highest);
}
