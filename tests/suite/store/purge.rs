//! The purge deletes what is past its retention, and nothing else.

use std::time::Duration;

use jiff::tz::Offset;
use serde_json::json;

use crate::services::{Database, Engine};
use crate::sql::Session;
use crate::support::rig::{Rig, ids, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    two_servers_purge_the_history_after_30_days,
    a_purge_stops_at_recent_rows_but_not_at_those_from_the_future,
    only_one_shot_tasks_that_are_long_done_are_deleted,
);

on_each_server_engine!(a_task_that_is_being_revived_stays_and_holds_up_no_other);

const DAY: i64 = 86_400;
const A_DAY: Duration = Duration::from_secs(DAY as u64);
const HISTORY: &str = "SELECT taskId, COUNT(*) FROM TaskHistory GROUP BY taskId ORDER BY taskId";

async fn add_history(rig: &Rig, task: &str, rows: usize, days_ago: i64) {
    let row = format!("('{task}', 'job', 0, 0, 1, 'succeeded', '{}')", in_seconds(-days_ago * DAY));
    let columns = "taskId, type, round, shard, attempt, outcome, endedAt";
    rig.sql(&format!("INSERT INTO TaskHistory ({columns}) VALUES {}", vec![row; rows].join(",")))
        .await;
}

async fn add_done(rig: &Rig, id: &str, seconds_ago: i64) {
    rig.add(id, json!({}), json!({"status": 3, "nextTriggerTime": in_seconds(-seconds_ago)})).await;
}

async fn two_servers_purge_the_history_after_30_days(engine: Engine) {
    let rig = Rig::new(engine).await;
    add_history(&rig, "old", 2200, 31).await;
    add_history(&rig, "young", 3, 29).await;
    add_history(&rig, "old", 1, 31).await;
    add_done(&rig, "kept by default", 400 * DAY).await;
    let servers = tokio::join!(rig.server(), rig.server());
    rig.until(HISTORY, &["young|3"]).await;
    assert_eq!(rig.sql("SELECT id FROM Task").await, ["kept by default"]);
    for log in [servers.0.log(), servers.1.log()] {
        assert!(!log.contains("cannot purge"), "{log}");
    }
}

async fn a_purge_stops_at_recent_rows_but_not_at_those_from_the_future(engine: Engine) {
    let rig = Rig::new(engine).await;
    add_history(&rig, "future", 600, -1000).await;
    add_history(&rig, "old", 300, 2).await;
    add_history(&rig, "young", 1100, 0).await;
    let store = rig.store().await;
    let first = store.admin().purge_history(A_DAY, None).await.unwrap();
    let second = store.admin().purge_history(A_DAY, first.next).await.unwrap();
    assert_eq!((first.deleted, second.deleted, second.next), (0, 300, None));
    assert_eq!(rig.sql(HISTORY).await, ["future|600", "young|1100"]);
}

async fn only_one_shot_tasks_that_are_long_done_are_deleted(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "done_task_retention = '7d'".into();
    rig.app_settings = "history_retention = 'forever'".into();
    // Add more than a page of each, all with the same time. The rows that must stay sort first.
    let long_ago = in_seconds(-8 * DAY);
    let row =
        |status| json!({"status": status, "nextTriggerTime": long_ago, "cronString": " \t\r"});
    rig.add_many(ids("failed", 600), json!({}), row(4)).await;
    rig.add_many(ids("spent", 600), json!({}), row(3)).await;
    for (id, status) in [("cron", 3), ("invalid", 5), ("late", 3), ("paused", 2), ("due", 0)] {
        rig.add(id, json!({}), row(status)).await;
    }
    rig.sql("UPDATE Task SET cronString = '0 0 0 1 1 ? 2020' WHERE id = 'cron'").await;
    add_done(&rig, "recent", 6 * DAY).await;
    add_history(&rig, "spent0", 1, 400).await;
    add_history(&rig, "late", 1, 6).await;

    add_done(&rig, "parent", 8 * DAY).await;
    rig.sql(r#"UPDATE Task SET options = '{"after": "parent"}' WHERE id = 'paused'"#).await;
    rig.sql(
        "INSERT INTO TaskLink (parentId, childId, ordinal, state, fresh) \
             VALUES ('parent', 'paused', 0, 'unmet', 0)",
    )
    .await;

    let _server = rig.server().await;
    let others = "SELECT id FROM Task WHERE status <> 4 ORDER BY id LIMIT 8";
    rig.until(others, &["cron", "due", "invalid", "late", "parent", "paused", "recent"]).await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task WHERE status = 4").await, ["600"]);
    assert_eq!(rig.sql(HISTORY).await, ["late|1", "spent0|1"]);
}

async fn a_task_that_is_being_revived_stays_and_holds_up_no_other(engine: Engine) {
    let rig = Rig::new(engine).await;
    add_done(&rig, "revived", 2 * DAY).await;
    add_done(&rig, "spent", 2 * DAY).await;
    let (store, mut user) = (rig.store().await, Session::open(&rig.db).await.unwrap());
    user.run("BEGIN; UPDATE Task SET status = 0 WHERE id = 'revived'").await.unwrap();
    assert_eq!(store.admin().purge_done_tasks(A_DAY, None).await.unwrap().deleted, 1);
    user.run("COMMIT").await.unwrap();

    let _processes = rig.server_and_worker().await;
    rig.until_task("revived", "3|1").await;
    assert_eq!(store.admin().purge_done_tasks(A_DAY, None).await.unwrap().deleted, 0);
}

#[tokio::test]
async fn a_task_that_an_uncommitted_row_refers_to_holds_up_no_other_on_postgres() {
    let rig = Rig::new(Engine::Postgres).await;
    add_done(&rig, "referred", 2 * DAY).await;
    add_done(&rig, "spent", 2 * DAY).await;
    rig.sql("CREATE TABLE receipt (task varchar(256) REFERENCES Task ON DELETE CASCADE)").await;
    let (store, mut user) = (rig.store().await, Session::open(&rig.db).await.unwrap());
    user.run("BEGIN; INSERT INTO receipt VALUES ('referred')").await.unwrap();
    assert_eq!(store.admin().purge_done_tasks(A_DAY, None).await.unwrap().deleted, 1);
    assert_eq!(rig.sql("SELECT id FROM Task").await, ["referred"]);
}

/// The purge reads its page while the user writes, and then waits for SQLite's one write lock.
#[tokio::test]
async fn a_task_revived_after_its_page_was_read_stays_on_sqlite() {
    let rig = Rig::new(Engine::Sqlite).await;
    add_done(&rig, "revived", 2 * DAY).await;
    let (store, mut user) = (rig.store().await, Session::open(&rig.db).await.unwrap());
    user.run("BEGIN IMMEDIATE; UPDATE Task SET status = 0").await.unwrap();
    let mut purge = std::pin::pin!(store.admin().purge_done_tasks(A_DAY, None));
    tokio::time::timeout(Duration::from_millis(500), &mut purge).await.unwrap_err();
    user.run("COMMIT").await.unwrap();
    assert_eq!(purge.await.unwrap().deleted, 0);
}

#[tokio::test]
async fn a_task_ages_in_the_zone_of_its_columns() {
    let rig = Rig::on(Database::empty(Engine::MySql).await, Offset::constant(-8)).await;
    add_done(&rig, "young", DAY + 7 * 3600).await;
    add_done(&rig, "old", DAY + 9 * 3600).await;
    rig.store().await.admin().purge_done_tasks(A_DAY, None).await.unwrap();
    assert_eq!(rig.sql("SELECT id FROM Task").await, ["young"]);
}
