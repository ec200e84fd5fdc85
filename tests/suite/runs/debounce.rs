//! Debounced saves.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::Connection;
use taskbell::{Client, Draft, Error, Schedule};

use crate::services::Engine;
use crate::sql::Session;
use crate::support::rig::Rig;
use crate::support::shell::Shell;
use crate::{on_each_engine, on_each_server_engine, with_connection};

on_each_engine!(
    a_save_replaces_the_data_and_moves_the_time_up_to_the_bound,
    saves_during_a_run_give_one_more_and_a_later_one_starts_again,
    constant_saves_do_not_keep_the_task_from_running_and_the_last_is_not_lost,
);

on_each_server_engine!(first_saves_in_concurrent_transactions_do_not_deadlock);

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(20);

fn draft(client: &Client, data: Value) -> Draft {
    client.schedule_raw("job", data, Schedule::now()).id("a")
}

fn data_of_starts(rig: &Rig) -> Vec<Value> {
    let data = |text: &str| serde_json::from_str::<Value>(text).unwrap()["n"].clone();
    rig.starts("a").iter().map(|start| data(&start.data)).collect()
}

async fn a_save_replaces_the_data_and_moves_the_time_up_to_the_bound(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    let save = async |n: u32, hours| {
        draft(&client, json!(n)).debounce(hours * HOUR, 3 * HOUR).save().await.unwrap();
        let times = "nextTriggerTime, debounceUntil";
        let row = rig.sql(&format!("SELECT dataMap, {times}, status FROM Task")).await.remove(0);
        let [data, due, bound, status] = Vec::from_iter(row.split('|')).try_into().unwrap();
        assert_eq!(data, n.to_string());
        [due, bound, status].map(str::to_owned)
    };
    let [first, bound, _] = save(1, 1).await;
    let [second, same_bound, _] = save(2, 2).await;
    assert!(first < second && second < bound && same_bound == bound);

    rig.sql("UPDATE Task SET debounceUntil = nextTriggerTime, status = 2").await;
    assert_eq!(save(3, 3).await, [&second, &second, "2"]);
    rig.sql("UPDATE Task SET status = 4").await;
    let [due, new_bound, status] = save(4, 3).await;
    assert!(due > second && due == new_bound && status == "0");

    rig.sql("UPDATE Task SET debounceUntil = '2020-01-01 00:00:00.000'").await;
    let [due, next_bound, _] = save(5, 1).await;
    assert!(first < due && due < second && next_bound > new_bound, "a moved time ends the burst");

    let nameless = client.schedule_raw("job", (), Schedule::now()).debounce(HOUR, HOUR);
    for refused in [nameless, draft(&client, json!(5)).debounce(HOUR, BRIEF)] {
        assert!(matches!(refused.save().await, Err(Error::Invalid(it)) if it.column == "debounce"));
    }
}

async fn saves_during_a_run_give_one_more_and_a_later_one_starts_again(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, client) = (rig.server_and_worker().await, rig.client().await);
    let save = async |n| {
        let script = json!({"n": n, "do": [{"gate": "go"}]});
        draft(&client, script).debounce(BRIEF, HOUR).save().await.unwrap();
    };
    save(1).await;
    rig.until_started("a").await;
    save(2).await;
    save(3).await;
    rig.open_gate("go");
    rig.until_task("a", "3|2").await;
    save(4).await;
    rig.until_task("a", "3|3").await;
    assert_eq!(data_of_starts(&rig), [1, 3, 4]);
}

async fn constant_saves_do_not_keep_the_task_from_running_and_the_last_is_not_lost(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, client) = (rig.server_and_worker().await, rig.client().await);
    let mut last = 0;
    let saving = async {
        while rig.starts("a").len() < 3 {
            last += 1;
            let draft = draft(&client, json!({"n": last}));
            draft.debounce(5 * BRIEF, 5 * BRIEF).save().await.unwrap();
        }
    };
    tokio::time::timeout(crate::services::DEADLINE, saving).await.unwrap();
    rig.until_all_done().await;
    assert_eq!(data_of_starts(&rig).last().unwrap(), last);
}

async fn first_saves_in_concurrent_transactions_do_not_deadlock(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    let save = async |id: &str, n: u32, commits: bool| {
        with_connection!(&mut Session::open(&rig.db).await.unwrap(), connection => {
            let mut tx = connection.begin().await.unwrap();
            draft(&client, json!(n)).id(id).debounce(HOUR, HOUR).save_in(&mut tx).await.unwrap();
            if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
        });
    };
    save("undone", 0, false).await;
    join_all((0..8).map(|n| save("a", n, true))).await;
    assert_eq!(rig.sql("SELECT id FROM Task").await, ["a"]);
}

#[tokio::test]
async fn the_command_line_debounces_through_the_api() {
    let rig = Rig::new(Engine::Sqlite).await;
    let shell = Shell::beside(&rig);
    for data in [1, 2] {
        shell.ok(&format!("task add a -t job --data {data} --debounce 1h --max-wait 2h")).await;
    }
    let row = "SELECT dataMap, nextTriggerTime < debounceUntil FROM Task";
    assert_eq!(rig.sql(row).await, ["2|1"]);
    let refused = shell.exits(5, "task add a -t job --debounce 1h --max-wait 1m", &[]).await;
    assert!(refused.stderr.contains("at least the quiet time"), "{refused:?}");
}
