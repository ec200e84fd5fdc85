//! The basics: each due row opens exactly one round, and never early.

use std::collections::HashSet;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use taskbell_core::time;
use taskbell_tests::event_log::Event;
use taskbell_tests::machine::take_exclusive;

use crate::services::{Database, Engine};
use crate::sql::sql;
use crate::support::rig::{Rig, column, ids, in_seconds, max_concurrent};
use crate::{on_each_engine, on_each_server_engine, on_mysql_and_sqlite};

on_each_engine!(
    a_plain_insert_runs_once_and_is_recorded,
    a_one_shot_task_waits_for_its_time,
    cron_rounds_are_consecutive_and_none_is_early,
    rounds_of_a_slow_task_never_overlap,
    missed_fire_times_follow_the_misfire_policy,
    higher_priorities_run_first,
);

on_mysql_and_sqlite!(columns_can_be_kept_in_another_zone);

on_each_server_engine!(
    three_servers_and_three_workers_complete_10_000_tasks_once_each_by_queue,
    a_database_server_needs_no_broker_or_lock_service,
);

async fn a_plain_insert_runs_once_and_is_recorded(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let data = json!({"note": "null, \"quoted\" \\ 订单 😀"});
    rig.add("a", data.clone(), json!({"type": " JOB ", "contextMap": {"tenant": 7}})).await;
    rig.until_task("a", "3|1").await;

    let [start] = &rig.starts("a")[..] else { panic!("{:?}", rig.event_log()) };
    assert_eq!((start.round, start.attempt, start.shard, start.shards), (0, 1, 0, 1));
    assert_eq!((&start.data, &start.context), (&data.to_string(), &json!({"tenant": 7})));
    let recorded =
        rig.history("a", "type, round, shard, attempt, outcome, error, fencingToken, data");
    assert_eq!(recorded.await, [format!("job|0|0|1|succeeded|NULL|{}|{data}", start.token)]);
    let in_order = "scheduledAt <= startedAt AND startedAt <= endedAt, \
                    (SELECT pid FROM TaskWorker WHERE TaskWorker.id = worker)";
    assert_eq!(rig.history("a", in_order).await, [format!("1|{}", start.pid)]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

async fn a_one_shot_task_waits_for_its_time(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let (soon, past) = (in_seconds(2), in_seconds(-86_400));
    rig.add("next", json!({}), json!({"nextTriggerTime": soon})).await;
    rig.add("first", json!({}), json!({"firstTriggerTime": soon})).await;
    rig.add("bound", json!({}), json!({"firstTriggerTime": soon, "nextTriggerTime": past})).await;
    rig.add("old", json!({}), json!({"nextTriggerTime": past, "options": {"misfire": "skip"}}))
        .await;
    rig.until_all_done().await;
    for (id, due) in [("next", &soon), ("first", &soon), ("bound", &soon), ("old", &past)] {
        let [start] = &rig.starts(id)[..] else { panic!("{:?}", rig.event_log()) };
        assert_eq!(&column(start.scheduled_at), due, "{id}");
        assert!(start.at >= start.scheduled_at, "{start:?}");
    }
}

async fn cron_rounds_are_consecutive_and_none_is_early(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker());
    let _second_server = rig.server().await;
    rig.sql("INSERT INTO Task (id, type, cronString) VALUES ('tick', 'job', '* * * * * ?')").await;
    let starts = rig.until_event(Event::Started, "tick", 5).await;
    for (round, start) in starts.iter().enumerate() {
        let fire_time = starts[0].scheduled_at + SignedDuration::from_secs(round as i64);
        assert_eq!((start.round as usize, start.scheduled_at), (round, fire_time));
        assert!(start.at >= fire_time && fire_time.subsec_nanosecond() == 0, "{start:?}");
    }

    let row = rig.sql("SELECT round, nextTriggerTime FROM Task").await.concat();
    let (round, next) = row.split_once('|').unwrap();
    let rounds = SignedDuration::from_secs(round.parse().unwrap());
    assert!(rounds.as_secs() >= 4);
    assert_eq!(next, column(starts[0].scheduled_at + rounds));
}

async fn rounds_of_a_slow_task_never_overlap(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker());
    rig.add("slow", json!({"do": [{"sleep": 1300}]}), json!({"cronString": "* * * * * ?"})).await;
    rig.until_event(Event::Started, "slow", 3).await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}

/// The tasks have missed three hours of fire times, five minutes apart. The next is minutes away,
/// so it does not fall due during the test.
async fn missed_fire_times_follow_the_misfire_policy(engine: Engine) {
    let rig = Rig::new(engine).await;
    let latest = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60 - 120).unwrap();
    let fire_time = |index: i64| latest + SignedDuration::from_mins(5 * index);
    let cron = format!("{}-59/5 * * * *", latest.as_second() / 60 % 5);
    for policy in ["once", "skip", "all"] {
        let options = json!({"misfire": policy});
        let row = json!({"cronString": cron, "nextTriggerTime": column(fire_time(-35)), "options": options});
        rig.add(policy, json!({}), row).await;
    }
    let _processes = rig.server_and_worker().await;
    let rows = [("all", 36), ("once", 1), ("skip", 0)];
    let rows = rows.map(|(id, rounds)| format!("{id}|0|{rounds}|{}", column(fire_time(1))));
    let query = "SELECT id, status, round, nextTriggerTime FROM Task ORDER BY id";
    rig.until(query, &rows.each_ref().map(String::as_str)).await;

    let planned = |id| rig.starts(id).iter().map(|start| start.scheduled_at).collect::<Vec<_>>();
    assert_eq!(planned("all"), (-35..=0).map(fire_time).collect::<Vec<_>>());
    assert_eq!((planned("once"), planned("skip")), (vec![latest], vec![]));
    let skipped = "SELECT taskId, note FROM TaskHistory WHERE outcome = 'skipped' ORDER BY taskId";
    let expected = [
        format!("once|skipped 35 missed fire times, {} to {}", fire_time(-35), fire_time(-1)),
        format!("skip|skipped 36 missed fire times, {} to {latest}", fire_time(-35)),
    ];
    assert_eq!(rig.sql(skipped).await, expected);
}

async fn columns_can_be_kept_in_another_zone(engine: Engine) {
    const EAST: Offset = Offset::constant(8);
    let mut rig = Rig::on(Database::empty(engine).await, EAST).await;
    rig.app_settings = "column_time_zone = '+08:00'".into();
    let _processes = rig.server_and_worker().await;
    let due = Timestamp::from_second(Timestamp::now().as_second() + 2).unwrap();
    let row =
        json!({"nextTriggerTime": time::to_column(due, EAST), "cronString": "0 0 3 1 1 ? 2099"});
    rig.add("a", json!({}), row).await;
    rig.until_task("a", "0|1").await;

    let start = rig.until_started("a").await;
    assert!(start.scheduled_at == due && start.at >= due, "{start:?}");
    assert_eq!(rig.sql("SELECT nextTriggerTime FROM Task").await, ["2099-01-01 11:00:00.000"]);
    assert_eq!(rig.history("a", "scheduledAt").await, [column(due)]);
}

async fn higher_priorities_run_first(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    rig.add("first", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("first").await;
    for (queued, priority) in [-3, 2, 1, 9, 3].into_iter().enumerate() {
        rig.add(&format!("p{priority}"), json!({}), json!({"priority": priority})).await;
        let query = "SELECT COUNT(*) FROM TaskRun WHERE state = 'queued'";
        rig.until(query, &[&(queued + 1).to_string()]).await;
    }
    // Once this row of the lowest priority is queued, the others have been published.
    rig.add("last", json!({}), json!({"priority": 0})).await;
    rig.until_task("last", "1|0").await;
    rig.open_gate("go");
    rig.until_all_done().await;
    let order = rig.event_log().into_iter().filter(|entry| entry.event == Event::Started);
    let order: Vec<_> = order.map(|entry| entry.task).collect();
    assert_eq!(order, ["first", "p9", "p3", "p2", "p1", "p-3", "last"]);
}

async fn three_servers_and_three_workers_complete_10_000_tasks_once_each_by_queue(engine: Engine) {
    // If other tests starved the broker of CPU, workers would correctly fall back to the sweep.
    take_exclusive().await;
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker(), rig.worker());
    let _more_servers = (rig.server().await, rig.server().await);
    rig.run_barrier_task().await;
    rig.add_many(ids("t", 10_000), json!({}), json!({})).await;
    rig.until_all_done().await;

    let starts = rig.event_log().into_iter().filter(|entry| entry.event == Event::Started).skip(1);
    let starts: Vec<_> = starts.collect();
    assert_eq!(starts.len(), 10_000);
    assert_eq!(starts.iter().map(|start| &start.task).collect::<HashSet<_>>().len(), 10_000);
    assert_eq!(starts.iter().map(|start| start.pid).collect::<HashSet<_>>().len(), 3);
    let history =
        "SELECT outcome, COUNT(*), COUNT(DISTINCT taskId) FROM TaskHistory GROUP BY outcome";
    assert_eq!(rig.sql(history).await, ["succeeded|10001|10001"]);
    let by_queue = rig.sql("SELECT COUNT(*) FROM TaskHistory WHERE via = 'queue'").await.concat();
    assert!(by_queue.parse::<u32>().unwrap() >= 9900, "only {by_queue} came by queue");
}

async fn a_database_server_needs_no_broker_or_lock_service(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.broker_url = None;
    rig.lock_url = None;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker());
    rig.add_many(ids("t", 1500), json!({}), json!({})).await;
    rig.until_all_done().await;
    let history = "SELECT via, outcome, COUNT(*) FROM TaskHistory GROUP BY via, outcome";
    assert_eq!(rig.sql(history).await, ["sweep|succeeded|1500"]);
}

#[tokio::test]
async fn the_rows_of_an_adopted_table_run() {
    let db = Database::empty(Engine::MySql).await;
    sql(&db, include_str!("../store/schema/task-table.sql")).await;
    let rows = "SET sql_mode = ''; INSERT INTO Task \
        (id, type, firstTriggerTime, nextTriggerTime, createTime, round, cronString, status) VALUES \
        ('due', 'job', '2020-01-01', '2020-01-01', '2020-01-01', 0, NULL, NULL), \
        ('yearly', 'job', '2020-01-01', '2020-01-01', '0000-00-00', 41, '0 0 0 1 1 ?', 1), \
        ('paused', 'job', '2020-01-01', '2020-01-01', '2020-01-01', 0, NULL, 2)";
    sql(&db, rows).await;
    let rig = Rig::on(db, Offset::UTC).await;
    let _processes = rig.server_and_worker().await;
    let query = "SELECT id, status, round FROM Task ORDER BY id";
    rig.until(query, &["due|3|1", "paused|2|0", "yearly|0|42"]).await;
    assert_eq!(rig.starts("yearly")[0].round, 41);
}
