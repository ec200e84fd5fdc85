//! A primary that turns read-only and keeps its connections, while new ones reach its replica.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use taskbell::Schedule;
use taskbell_tests::event_log::Event;
use taskbell_tests::machine::take_exclusive;

use super::rig_at;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::eventually;
use crate::support::api::Api;
use crate::support::faults::one_attempt;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, ids, in_seconds};

const MOVE_WITHIN: Duration = Duration::from_secs(5);
const FAILURES: &str = "SELECT taskId, error FROM TaskHistory WHERE outcome = 'failed'";

struct Pair {
    stack: OwnStack,
    address: Proxy,
    rig: Rig,
}

impl Pair {
    async fn start() -> Self {
        let (stack, [primary, _]) = OwnStack::start(&[], ["mysql", "replica"]);
        take_exclusive().await;
        let address = Proxy::to(&primary).await;
        // Use a long lease, so that no expiry hides a pool that is still on the old primary.
        let rig = Rig { lease: "10m", ..rig_at(&address.url).await }.with_accounts();
        Self { stack, address, rig }
    }

    async fn switch_over(&self) -> Instant {
        self.stack.switch_over(&self.address).await;
        Instant::now()
    }

    async fn all_is_done_soon_after(&self, switched: Instant) {
        self.rig.until("SELECT id FROM Task WHERE status NOT IN (3, 4)", &[]).await;
        assert!(switched.elapsed() < MOVE_WITHIN, "it took {:?}", switched.elapsed());
        assert_eq!(self.rig.sql(FAILURES).await, [""; 0]);
    }
}

#[tokio::test]
async fn every_pool_follows_a_switchover_and_no_attempt_is_spent() {
    let pair = Pair::start().await;
    let ((server, api), worker) = tokio::join!(pair.rig.api(), pair.rig.worker());
    running_handlers_continue_or_restart(&pair).await;
    clients_and_the_api_see_no_error(&pair, &api).await;
    a_read_only_server_counts_as_down(&pair, &api).await;
    drop((server, worker));
    an_account_that_could_still_write_moves_too(pair).await;
}

async fn running_handlers_continue_or_restart(pair: &Pair) {
    let rig = &pair.rig;
    let gate = json!({"gate": "switched"});
    let scripts = [
        ("writes after", json!(["effect", {"child": "wrote 1"}, gate, "effect"])),
        ("commits after", json!(["effect", "effect", {"child": "wrote 2"}, gate])),
        ("begins after", json!([gate, "effect", "effect"])),
        ("saves after", json!([gate, {"child": "saved"}, {"count_to": 2}])),
    ];
    for (id, steps) in &scripts {
        rig.add(id, json!({"do": steps}), one_attempt()).await;
    }
    // These leave idle connections in the handlers' pool.
    rig.add_many(ids("early", 6), json!({"do": ["effect", {"sleep": 100}]}), json!({})).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 3", &["8"]).await;

    let switched = pair.switch_over().await;
    rig.open_gate("switched");
    rig.add_many(ids("late", 20), json!({"do": ["effect"]}), one_attempt()).await;
    pair.all_is_done_soon_after(switched).await;
    let effects = "SELECT task, attempt, COUNT(*) FROM Effect WHERE task LIKE '%after' \
                   GROUP BY task, attempt ORDER BY task";
    let expected = ["begins after|1|2", "commits after|2|2", "saves after|1|2", "writes after|2|2"];
    assert_eq!(rig.sql(effects).await, expected);
    let late = "SELECT COUNT(*), MAX(attempt) FROM Effect WHERE task LIKE 'late%'";
    assert_eq!(rig.sql(late).await, ["20|1"]);
}

async fn clients_and_the_api_see_no_error(pair: &Pair, api: &Api) {
    let (rig, later) = (&pair.rig, json!({"nextTriggerTime": in_seconds(3600)}));
    rig.add_many(ids("waits", 4), Value::Null, later).await;
    let clients = [rig.client().await, rig.client().await, rig.client().await];
    let use_each = async || {
        for client in &clients {
            client.resume("waits0").await.unwrap();
        }
        api.read("tasks/waits0").await;
    };
    // Keep the connections in use until the switchover, so that the pools do not check them first.
    let keep_using = async {
        loop {
            use_each().await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = pair.switch_over() => {}
        () = keep_using => {}
    }
    clients[0].schedule_raw("job", (), Schedule::now()).id("scheduled").save().await.unwrap();
    assert!(clients[1].pause("waits1").await.unwrap());
    clients[2].operator("tester").set_limit("other", Some(1)).await.unwrap();
    api.post("tasks/waits2/pause", Value::Null).await.expect(204);
    assert_eq!(rig.sql("SELECT id FROM Task WHERE status = 2").await, ["waits1", "waits2"]);
    rig.sql("DELETE FROM Task WHERE id LIKE 'waits%'").await;
    rig.until_task("scheduled", "3|1").await;
}

async fn a_read_only_server_counts_as_down(pair: &Pair, api: &Api) {
    let rig = &pair.rig;
    let config = rig.configure("[handlers.other]\ncommand = ['true']");
    let flags = ["worker", "--config", &config, "--app", "shop", "--metrics-listen", "localhost:0"];
    let worker = Process::start("taskbell", &flags, &[]);
    let of_worker = Api::of(&worker).await;
    let both_say = async |value| {
        for process in [api, &of_worker] {
            let line = format!("database_up{{app=\"shop\"}} {value}");
            let has_line =
                async || process.get("/metrics").await.text.contains(&line).then_some(());
            eventually(&line, has_line).await;
        }
    };
    both_say(1).await;
    rig.add("saves", json!({"do": [{"gate": "off"}, {"child": "kept"}]}), one_attempt()).await;
    rig.until_started("saves").await;

    rig.add("late", json!({}), json!({"type": "unserved"})).await;
    pair.stack.run(&["sql", "SET GLOBAL read_only = ON"]).await;
    rig.open_gate("off");
    both_say(0).await;
    api.post("tasks/saves/pause", Value::Null).await.expect(503);
    api.read("tasks/saves").await;
    let says_so =
        async || api.get("tasks/late/why").await.text.contains("is read-only").then_some(());
    eventually("`why` blames the database", says_so).await;
    assert!(rig.events(Event::Stopped, "saves").is_empty());
    pair.stack.run(&["sql", "SET GLOBAL read_only = OFF"]).await;
    // The server has just read from the read-only database, and must not keep using that session.
    api.post("tasks", json!({"id": "posted", "type": "job"})).await.expect(201);
    both_say(1).await;
    rig.until_task("kept", "3|1").await;
    rig.until_task("saves", "3|1").await;
    assert_eq!(rig.history("saves", "outcome").await, ["succeeded"]);
    rig.sql("DELETE FROM Task WHERE id = 'late'").await;
}

/// These processes are idle and get no error that would make them reconnect. This case comes last
/// because it stops replication.
async fn an_account_that_could_still_write_moves_too(mut pair: Pair) {
    pair.stack.run(&["sql", "CREATE USER boss; GRANT ALL ON *.* TO boss"]).await;
    pair.rig.db.url = pair.rig.db.url.replace("taskbell:taskbell@", "boss@");
    let rig = &pair.rig;
    let _processes = rig.server_and_worker().await;
    let steps = json!(["effect", {"child": "boss wrote"}, {"gate": "again"}]);
    rig.add("boss", json!({"do": steps}), one_attempt()).await;
    rig.until_task("boss wrote", "3|1").await;
    let switched = pair.switch_over().await;
    let only_on_the_new_primary = "STOP REPLICA; SET sql_log_bin = 0; \
        INSERT INTO Task (id, type) VALUES ('after boss', 'job')";
    rig.sql(only_on_the_new_primary).await;
    rig.until_task("after boss", "3|1").await;
    assert!(switched.elapsed() < MOVE_WITHIN, "it took {:?}", switched.elapsed());

    rig.open_gate("again");
    pair.all_is_done_soon_after(Instant::now()).await;
    assert_eq!(rig.sql("SELECT attempt FROM Effect WHERE task = 'boss'").await, ["2"]);
}

#[tokio::test]
async fn a_handler_whose_session_is_killed_mid_statement_spends_no_attempt() {
    let rig = Rig::mysql().await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"attempts": [[{"sql": "KILL CONNECTION_ID()"}]], "do": ["effect"]});
    rig.add("a", script, one_attempt()).await;
    rig.until("SELECT status >= 3 FROM Task", &["1"]).await;
    assert_eq!(rig.history("a", "outcome").await, ["lost", "succeeded"]);
}
