//! Recurring tasks whose next times an earlier release computed.

use jiff::tz::Offset;

use super::restored;
use crate::on_mysql_and_sqlite;
use crate::services::Engine;
use crate::sql::sql;
use crate::support::rig::{Rig, in_seconds};

on_mysql_and_sqlite!(recurring_tasks_keep_their_times_and_then_follow_edits);

async fn recurring_tasks_keep_their_times_and_then_follow_edits(engine: Engine) {
    let (db, soon) = (restored("0.1.0", engine).await, in_seconds(1800));
    let rows = format!(
        r#"INSERT INTO Task (id, type, cronString, nextTriggerTime, status, round, options) VALUES
           ('s-cron', 'job', '0 0 0 1 1 ? 2090', '2090-01-01', 0, 0, NULL),
           ('s-ended', 'job', '@daily', NULL, 3, 7, '{{"max_rounds": 7}}'),
           ('s-every', 'job', '@every 1h', '{soon}', 0, 7, NULL),
           ('s-moved', 'job', '@daily', '2091-02-03 04:05:06', 0, 7, NULL),
           ('s-paused', 'job', '@daily', '2024-01-01', 2, 7, NULL),
           ('s-stopped', 'job', '@daily', '2024-01-01', 3, 7, NULL)"#
    );
    sql(&db, &rows).await;
    let times =
        "SELECT status, CAST(nextTriggerTime AS CHAR) FROM Task WHERE id LIKE 's-%' ORDER BY id";
    let before = sql(&db, times).await;
    let rig = Rig::on(db, Offset::UTC).await;
    let _server = rig.server().await;
    rig.until("SELECT id FROM Task WHERE id LIKE 's-%' AND scheduleSeen IS NULL", &[]).await;
    assert_eq!(rig.sql(times).await, before);

    rig.sql("UPDATE Task SET cronString = '0 0 0 1 1 ? 2080', options = NULL WHERE id LIKE 's-%'")
        .await;
    let [waiting, paused] = [0, 2].map(|status| format!("{status}|2080-01-01 00:00:00.000"));
    rig.until(times, &[&waiting, &waiting, &waiting, &before[3], &paused, &before[5]]).await;
}
