//! Run now, cancel, rerun and backfill.

mod once;

use jiff::Timestamp;
use serde_json::json;
use taskbell::{Calendar, Error};
use taskbell_tests::event_log::Event;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, in_seconds, max_concurrent};

on_each_engine!(
    running_now_leaves_the_schedule_and_a_pause_alone,
    cancelling_ends_the_round_but_not_the_schedule,
    a_rerun_repeats_only_what_failed,
    a_backfill_runs_each_fire_time_in_order,
    a_row_that_replaces_another_does_not_inherit_its_requests,
    extra_rounds_get_their_turn_on_a_task_that_is_behind,
    turns_do_not_depend_on_the_order_of_a_servers_operations,
    a_pause_holds_a_manual_round_that_began_before_it,
    a_rerun_is_refused_where_it_would_do_the_wrong_work,
);

const FAR: &str = "2098-01-01 00:00:00.000";

fn refusal(result: Result<(), Error>) -> String {
    result.unwrap_err().to_string()
}

async fn running_now_leaves_the_schedule_and_a_pause_alone(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add(
        "daily",
        json!({"do": [{"sleep": 50}]}),
        json!({"nextTriggerTime": FAR, "cronString": "@daily"}),
    )
    .await;
    rig.add(
        "paused",
        json!({}),
        json!({"nextTriggerTime": FAR, "cronString": "@daily", "status": 2}),
    )
    .await;
    operator.run_now("daily").await.unwrap();
    operator.run_now_with("daily", json!({"other": 1})).await.unwrap();
    operator.run_now_with("daily", json!({"last": 1})).await.unwrap();
    operator.run_now("paused").await.unwrap();
    let rows = [format!("0|3|{FAR}"), format!("2|1|{FAR}")];
    rig.until("SELECT status, round, nextTriggerTime FROM Task ORDER BY id", &[&rows[0], &rows[1]])
        .await;

    let is_other: Vec<_> =
        rig.starts("daily").iter().map(|start| start.data.contains("other")).collect();
    assert_eq!(is_other, [false, true, false]);
    assert_eq!(max_concurrent(&rig.event_log(), |entry| entry.task == "daily"), 1);
    assert_eq!(rig.history("paused", "origin").await, ["manual"]);
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    assert!(matches!(operator.run_now("nobody").await, Err(Error::NoSuchTask(_))));
    assert!(
        refusal(operator.run_now_with("daily", "x".repeat(70_000)).await).starts_with("dataMap: ")
    );
}

async fn cancelling_ends_the_round_but_not_the_schedule(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    let operator = rig.operator().await;
    let row = json!({"cronString": "0 0 0 1 1 ? 2098", "nextTriggerTime": in_seconds(0), "options": {"shards": 3}});
    rig.add("a", json!({"do": [{"gate": "never"}]}), row).await;
    rig.until_started("a").await;
    operator.run_now("a").await.unwrap();
    operator.cancel("a").await.unwrap();
    rig.until_event(Event::SawCancel, "a", 1).await;
    rig.until("SELECT status, round, nextTriggerTime FROM Task", &[&format!("0|1|{FAR}")]).await;
    rig.run_barrier_task().await;
    assert_eq!(rig.history("a", "outcome").await, ["cancelled"; 3]);
    assert_eq!(
        refusal(operator.cancel("a").await),
        "task: has no round to cancel; to keep it from running, pause it, or delete it (`task rm`)"
    );

    rig.add("retrying", json!({"do": [{"fail": "no"}]}), json!({"options": {"backoff": "1h"}}))
        .await;
    rig.until("SELECT state FROM TaskRun", &["delayed"]).await;
    operator.cancel("retrying").await.unwrap();
    rig.until_task("retrying", "4|1").await;
}

async fn a_rerun_repeats_only_what_failed(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add(
        "a",
        json!({"shards": [{}, {"do": [{"give_up": "no"}]}]}),
        json!({"options": {"shards": 3}}),
    )
    .await;
    rig.until_task("a", "4|1").await;
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"gate": "go"}]}', options = '{"shards": 9}'"#)
        .await;
    assert!(refusal(operator.rerun("a", 1).await).contains("has not ended"));
    operator.rerun("a", 0).await.unwrap();
    assert!(refusal(operator.rerun("a", 0).await).contains("being rerun already"));
    rig.open_gate("go");
    rig.until_task("a", "3|2").await;

    let [first, _, _, again] = &rig.starts("a")[..] else { panic!("{:?}", rig.event_log()) };
    assert_eq!((again.shard, again.shards, again.scheduled_at), (1, 3, first.scheduled_at));
    assert!(refusal(operator.rerun("a", 0).await).contains("did not fail, or has been rerun"));
}

async fn a_backfill_runs_each_fire_time_in_order(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    operator.set_calendar("weekdays", Some(Calendar::new())).await.unwrap();
    let options = json!({"calendar": "weekdays"});
    let row = json!({"cronString": "0 9 * * *", "timeZoneId": "GMT+8", "nextTriggerTime": FAR, "options": options});
    rig.add("a", json!({}), row).await;
    let day = |day: u8| format!("2024-03-{day:02}T01:00:00Z").parse::<Timestamp>().unwrap();
    operator.backfill("a", day(7), day(12)).await.unwrap();
    rig.until("SELECT status, round, nextTriggerTime FROM Task", &[&format!("0|4|{FAR}")]).await;
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    let planned: Vec<_> = rig.starts("a").iter().map(|start| start.scheduled_at).collect();
    assert_eq!(planned, [7, 8, 11, 12].map(day));

    let hour = jiff::SignedDuration::from_hours(1);
    assert!(
        refusal(operator.backfill("a", day(1), Timestamp::now() + hour).await)
            .starts_with("until: ")
    );
    assert!(
        refusal(operator.backfill("a", day(1) + hour, day(1) + 2 * hour).await)
            .contains("no fire time")
    );
    assert!(refusal(operator.backfill("a", day(2), day(1)).await).starts_with("from: "));

    // Resuming would run the last fire time that was missed, but the backfill already covers it.
    let cron = "0 0 1 1-3 3 ? 2024,2098";
    rig.add(
        "gap",
        json!({}),
        json!({"cronString": cron, "nextTriggerTime": "2024-03-01 01:00:00", "status": 2}),
    )
    .await;
    operator.backfill("gap", day(1), day(3)).await.unwrap();
    rig.sql("UPDATE Task SET status = 0 WHERE id = 'gap'").await;
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    assert_eq!(rig.history("gap", "origin").await, ["backfill"; 3]);
}

async fn a_row_that_replaces_another_does_not_inherit_its_requests(engine: Engine) {
    let rig = Rig::new(engine).await;
    for id in ["deleted", "replaced"] {
        rig.add(id, json!({}), json!({"nextTriggerTime": FAR, "cronString": "@daily"})).await;
        rig.operator().await.run_now(id).await.unwrap();
    }
    rig.sql("DELETE FROM Task").await;
    rig.add("replaced", json!({}), json!({"nextTriggerTime": FAR})).await;
    let _processes = rig.server_and_worker().await;
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    rig.until_task("replaced", "0|0").await;
    assert!(rig.event_log().is_empty());
}

async fn extra_rounds_get_their_turn_on_a_task_that_is_behind(engine: Engine) {
    let rig = Rig::new(engine).await;
    let row = json!({"cronString": "@hourly", "nextTriggerTime": "2020-01-01 00:00:00", "options": {"misfire": "all"}});
    rig.add("a", json!({}), row).await;
    let (operator, hour) =
        (rig.operator().await, |hour| format!("2019-01-01T0{hour}:00:00Z").parse().unwrap());
    operator.backfill("a", hour(1), hour(3)).await.unwrap();
    let _processes = rig.server_and_worker().await;
    let first = ["backfill", "schedule", "backfill", "schedule", "backfill", "schedule"];
    rig.until("SELECT origin FROM TaskHistory ORDER BY id LIMIT 6", &first).await;
    operator.run_now("a").await.unwrap();
    rig.until("SELECT COUNT(*) FROM TaskHistory WHERE origin = 'manual'", &["1"]).await;
}

/// A round can end at any point during a server's poll, and two servers poll in any order.
async fn turns_do_not_depend_on_the_order_of_a_servers_operations(engine: Engine) {
    let rig = Rig::new(engine).await;
    let row = json!({"cronString": "@hourly", "nextTriggerTime": "2020-01-01 00:00:00", "options": {"misfire": "all"}});
    rig.add("a", json!({}), row).await;
    let hour = |hour| format!("2019-01-01T0{hour}:00:00Z").parse().unwrap();
    rig.operator().await.backfill("a", hour(1), hour(2)).await.unwrap();
    let (store, _worker) = tokio::join!(rig.store(), rig.worker());
    let due_work = store.runs().due_work().await.unwrap();
    let groups = [(due_work.due[0].clone(), 1)];
    let origins = "SELECT origin FROM TaskHistory ORDER BY id";

    store.runs().open_rounds(&groups).await.unwrap();
    store.runs().open_extras(&due_work, drop).await.unwrap();
    rig.until("SELECT COUNT(*) > 0 FROM TaskHistory", &["1"]).await;
    assert_eq!(rig.sql(origins).await, ["backfill"]);

    for _ in 0..2 {
        store.runs().open_extras(&due_work, drop).await.unwrap();
    }
    // The task's schedule has been checked by now, which moves it to another due group.
    let groups = [(store.runs().due_work().await.unwrap().due[0].clone(), 1)];
    store.runs().open_rounds(&groups).await.unwrap();
    rig.until("SELECT COUNT(*) > 1 FROM TaskHistory", &["1"]).await;
    assert_eq!(rig.sql(origins).await, ["backfill", "schedule"]);
}

async fn a_pause_holds_a_manual_round_that_began_before_it(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    rig.add(
        "a",
        json!({"do": [{"gate": "go"}]}),
        json!({"nextTriggerTime": FAR, "cronString": "@daily", "options": {"shards": 2}}),
    )
    .await;
    rig.operator().await.run_now("a").await.unwrap();
    rig.until_started("a").await;
    rig.sql("UPDATE Task SET status = 2").await;
    rig.open_gate("go");
    rig.until("SELECT state FROM TaskRun", &["held"]).await;
}

async fn a_rerun_is_refused_where_it_would_do_the_wrong_work(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, operator) = (rig.server().await, rig.operator().await);
    rig.add("a", json!({}), json!({"options": {"shards": 2}})).await;
    rig.until_task("a", "1|0").await;
    operator.cancel("a").await.unwrap();
    rig.until_task("a", "4|1").await;
    let _worker = rig.worker().await;
    operator.rerun("a", 0).await.unwrap();
    rig.until_task("a", "3|2").await;
    assert!(refusal(operator.rerun("a", 0).await).contains("has been rerun"));

    operator.run_now_with("a", json!({"do": [{"give_up": "no"}]})).await.unwrap();
    rig.until_task("a", "4|3").await;
    // Simulate history that an earlier release wrote.
    rig.sql("UPDATE TaskHistory SET givenData = NULL").await;
    assert!(refusal(operator.rerun("a", 2).await).contains("other data"));

    rig.add(
        "b",
        json!({"shards": [{"do": [{"give_up": "no"}]}]}),
        json!({"options": {"shards": 2}}),
    )
    .await;
    rig.until_task("b", "4|1").await;
    rig.sql("DELETE FROM TaskHistory WHERE outcome = 'succeeded'").await;
    assert!(refusal(operator.rerun("b", 0).await).contains("no longer whole"));
}
