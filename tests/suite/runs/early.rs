//! Rounds that are opened and claimed just before they are due.

use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use taskbell_core::name::digest;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::proxy::Commit;
use crate::services::{Engine, eventually};
use crate::sql::column;
use crate::support::rig::Rig;

on_each_server_engine!(
    rounds_open_before_they_are_due_and_none_starts_early,
    an_edit_before_the_due_time_stops_a_run_that_was_claimed_early,
    a_run_that_was_claimed_early_gets_the_data_as_of_its_due_time,
);

async fn rounds_open_before_they_are_due_and_none_starts_early(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let batches = AtomicUsize::new(0);
    // On a busy machine, a server may be too late for all of a batch.
    eventually("a round has opened before it was due", async || {
        let batch = batches.fetch_add(1, Ordering::Relaxed);
        let first = Timestamp::now() + SignedDuration::from_millis(1500);
        for number in 0..40 {
            let due = column(first + SignedDuration::from_millis(number * number));
            let mutex = (number % 4 == 0).then_some("m");
            let columns = json!({"nextTriggerTime": due, "mutexId": mutex});
            rig.add(&format!("{batch}-{number}"), json!({}), columns).await;
        }
        rig.until_all_done().await;
        let early = "SELECT DISTINCT mutexId IS NULL FROM Task WHERE firstSeenAt < nextTriggerTime";
        let are_without_mutex = rig.sql(early).await;
        assert!(!are_without_mutex.contains(&"0".into()));
        are_without_mutex.into_iter().next()
    })
    .await;
    for start in rig.event_log().iter().filter(|entry| entry.event == Event::Started) {
        assert!(start.at >= start.scheduled_at && start.attempt == 1, "{start:?}");
    }
    assert_eq!(
        rig.sql("SELECT taskId FROM TaskHistory WHERE startedAt < scheduledAt").await,
        [""; 0]
    );
}

/// Commits `edit` after a worker has claimed the task `t` early, and waits until `outcome` returns
/// `expected`. Returns the data of each start.
async fn edit_a_claimed_task(
    engine: Engine,
    edit: &str,
    outcome: &str,
    expected: &str,
) -> Vec<String> {
    let rig = Rig::new(engine).await;
    rig.add("t", json!({}), json!({"cronString": "* * * * * ?"})).await;
    let store = rig.store().await;
    eventually("the round has opened", async || {
        let group = store.runs().due_work().await.unwrap().due.pop()?;
        store.runs().open_rounds(&[(group, 1)]).await.unwrap().committed.messages.pop()
    })
    .await;
    // A worker cannot tell this from a round that is due in a moment.
    let due = "'2080-01-01 00:00:00.000'";
    let planned = rig.sql("SELECT nextTriggerTime FROM Task").await.concat();
    rig.sql(&format!(
        "UPDATE Task SET schedulePlan = REPLACE(schedulePlan, '{planned}', {due}), \
         nextTriggerTime = {due}; UPDATE TaskRun SET scheduledAt = {due}, earlyOptions = '{}'",
        digest(&[""])
    ))
    .await;
    let database = rig.database_proxy().await;
    let claimed = database.stall_at(Commit::Reply, "SET state = 'leased'");
    let _worker = rig.worker_behind(&database).await;
    claimed.await;
    rig.until("SELECT state FROM TaskRun", &["leased"]).await;
    rig.sql(edit).await;
    database.restore();
    rig.until(outcome, &[expected]).await;
    rig.starts("t").into_iter().map(|start| start.data).collect()
}

async fn an_edit_before_the_due_time_stops_a_run_that_was_claimed_early(engine: Engine) {
    for edit in [
        "UPDATE Task SET status = 2",
        "UPDATE Task SET nextTriggerTime = '2081-01-01 00:00:00'",
        "UPDATE Task SET cronString = '7 0 3 * * ?'",
        "UPDATE Task SET type = 'other'",
        r#"UPDATE Task SET options = '{"shards": 3}'"#,
        r#"INSERT INTO TaskControl (kind, name, value) VALUES ('hold', '', '{"kind": "hold"}')"#,
    ] {
        let starts =
            edit_a_claimed_task(engine, edit, "SELECT state, attempt FROM TaskRun", "held|0").await;
        assert_eq!(starts, [""; 0], "{edit}");
    }
    let starts =
        edit_a_claimed_task(engine, "DELETE FROM Task", "SELECT COUNT(*) FROM TaskRun", "0").await;
    assert_eq!(starts, [""; 0]);
}

async fn a_run_that_was_claimed_early_gets_the_data_as_of_its_due_time(engine: Engine) {
    let ended = "SELECT attempt, outcome FROM TaskHistory WHERE outcome <> 'skipped'";
    let edit = r#"UPDATE Task SET dataMap = '{"do": []}'"#;
    assert_eq!(edit_a_claimed_task(engine, edit, ended, "1|succeeded").await, [r#"{"do": []}"#]);
}
