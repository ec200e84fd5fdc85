//! The statistics agree with the history, whatever order its rows commit in.

mod health;

use std::time::Duration;

use jiff::tz::{TimeZone, offset};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use taskbell_backends::store::Store;
use taskbell_core::admin::stats::{Resolution, Stat};

use crate::services::{Engine, eventually};
use crate::sql::Session;
use crate::support::rig::{Rig, column, ids, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    two_servers_count_each_attempt_once,
    days_are_split_in_any_zone_and_old_buckets_are_purged,
    the_audit_log_is_purged_and_history_is_counted_before_its_purge,
);

on_each_server_engine!(a_row_that_commits_long_after_later_ones_is_counted);

const MINUTE: Duration = Duration::from_secs(60);
const DAY: i64 = 86_400;

/// Inserts attempts that started 100 ms late and took two seconds.
fn history(task_type: &str, outcome: &str, rows: usize, ended: Timestamp) -> String {
    let [planned, started, ended] =
        [2100, 2000, 0].map(|millis| column(ended - SignedDuration::from_millis(millis)));
    let row = format!(
        "('a', '{task_type}', 0, 0, 1, '{outcome}', 'schedule', '{planned}', '{started}', '{ended}')"
    );
    format!(
        "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, origin, \
         scheduledAt, startedAt, endedAt) VALUES {}",
        vec![row; rows].join(","),
    )
}

fn ago(seconds: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_secs(seconds)
}

async fn roll_up(store: &Store) {
    while store.admin().roll_up_history().await.unwrap() {}
}

async fn total(store: &Store, since: Timestamp, interval: Duration) -> Stat {
    let mut total = Stat::default();
    store
        .admin()
        .series(None, since, interval)
        .await
        .unwrap()
        .iter()
        .for_each(|(_, stat)| total.merge(stat));
    total
}

async fn two_servers_count_each_attempt_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.sql(&history("old", "succeeded", 5200, ago(600))).await;
    let _processes = tokio::join!(rig.server(), rig.server_and_worker());
    rig.add_many(ids("good", 200), json!({}), json!({})).await;
    let options = json!({"options": {"max_attempts": 2, "backoff": "1ms"}});
    rig.add_many(ids("bad", 10), json!({"do": [{"fail": "no"}]}), options).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status < 3", &["0"]).await;

    let store = rig.store().await;
    let is_counted =
        async || Some(total(&store, ago(3600), MINUTE).await).filter(|stat| stat.ended() >= 5410);
    let fine = eventually("the servers have counted every run", is_counted).await;
    assert_eq!((fine.succeeded, fine.failed, fine.failed_attempts), (5400, 10, 20));
    assert_eq!(fine.lateness.count(), 5410);
    assert_eq!(fine.lateness_percentile(50.0), Some(Duration::from_millis(100)));
    roll_up(&store).await;
    assert_eq!(total(&store, ago(DAY), 30 * MINUTE).await, fine);
    assert!(
        store.admin().series(None, ago(3600), MINUTE).await.unwrap().len() > 60,
        "empty intervals are included"
    );
}

async fn days_are_split_in_any_zone_and_old_buckets_are_purged(engine: Engine) {
    let rig = Rig::new(engine).await;
    let kathmandu = TimeZone::fixed(offset(5) + SignedDuration::from_mins(45));
    let day = kathmandu.to_datetime(ago(5 * DAY)).date();
    let midnight = kathmandu.to_timestamp(day.into()).unwrap();
    let store = rig.store().await;
    for (task_type, outcome, rows, second) in [
        ("job", "succeeded", 1, -1),
        ("job", "succeeded", 3, 0),
        ("job", "gave_up", 1, 0),
        ("对账", "succeeded", 2, DAY - 1),
        ("unread", "invalid", 1, 0),
        ("job", "of_a_later_release", 1, 0),
    ] {
        let ended = midnight + SignedDuration::from_secs(second);
        rig.sql(&history(task_type, outcome, rows, ended)).await;
        roll_up(&store).await;
    }
    let report = store.admin().report(day, day, &kathmandu).await.unwrap();
    let lines =
        report.iter().map(|(day, name, stat)| (*day, &name[..], stat.ended(), stat.success_rate()));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [(day, "job", 4, Some(0.75)), (day, "对账", 2, Some(1.0))]
    );
    assert_eq!(report[0].2.mean_duration(), Some(Duration::from_secs(2)));
    let all = async || {
        store.admin().report(jiff::civil::Date::MIN, jiff::civil::Date::MAX, &kathmandu).await
    };
    assert_eq!(all().await.unwrap().len(), 3);

    let kept = Timestamp::now().duration_since(midnight).unsigned_abs() + MINUTE;
    store.admin().purge_stats(Resolution::Quarter, kept).await.unwrap();
    assert_eq!(all().await.unwrap(), report);
}

async fn the_audit_log_is_purged_and_history_is_counted_before_its_purge(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.app_settings = "history_retention = '1m'".into();
    rig.sql(&history("job", "succeeded", 600, ago(600))).await;
    for days in [366, 364] {
        let row = format!("('{}', '{days}', 'pause', '')", in_seconds(-days * DAY));
        rig.sql(&format!("INSERT INTO TaskAudit (at, actor, action, detail) VALUES {row}")).await;
    }
    let _server = rig.server().await;
    rig.until("SELECT actor FROM TaskAudit UNION SELECT taskId FROM TaskHistory", &["364"]).await;
    assert_eq!(total(&rig.store().await, ago(3600), MINUTE).await.succeeded, 600);
}

async fn a_row_that_commits_long_after_later_ones_is_counted(engine: Engine) {
    let rig = Rig::new(engine).await;
    let store = rig.store().await;
    let counted = async || {
        roll_up(&store).await;
        total(&store, ago(3600), MINUTE).await.succeeded
    };
    let gaps = async || {
        let cursor = rig.sql("SELECT value FROM TaskMemo WHERE name = 'history'").await.concat();
        serde_json::from_str::<Value>(&cursor).unwrap()["gaps"].as_array().unwrap().len()
    };
    // These rows are so old that a timeout alone would stop tracking the gaps in their ids.
    let rows = |count| history("job", "succeeded", count, ago(600));
    let mut slow = Session::open(&rig.db).await.unwrap();
    slow.run(&format!("BEGIN; {}", rows(2))).await.unwrap();
    rig.sql(&format!("BEGIN; {}; COMMIT; BEGIN; {}; ROLLBACK; {}", rows(1), rows(4), rows(1)))
        .await;
    assert_eq!((counted().await, counted().await), (2, 2));
    // PostgreSQL shows that a transaction is writing, but not into which gap.
    assert_eq!(gaps().await, engine.pick(1, 2));
    slow.run("COMMIT").await.unwrap();
    assert_eq!((counted().await, counted().await), (4, 4));
    assert_eq!(gaps().await, 0);

    rig.sql(engine.pick("TRUNCATE TaskHistory", "TRUNCATE TaskHistory RESTART IDENTITY")).await;
    rig.sql(&history("job", "succeeded", 1, Timestamp::now())).await;
    assert_eq!((counted().await, counted().await), (5, 5));
}
