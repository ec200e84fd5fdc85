//! Rows from 0.1.0 that refer to a task by its id in another letter case.

use jiff::tz::Offset;
use taskbell_migrations::migrate;

use super::restored;
use crate::on_mysql_and_sqlite;
use crate::services::{Database, Engine};
use crate::sql::sql;
use crate::support::rig::Rig;

/// Simulates a user who changed the ids' case, which 0.1.0 did not treat as a change.
pub const UPPERCASE_IDS: &str = "UPDATE Task SET id = UPPER(id)";

/// Checks that every row's task id matches a task byte for byte, whatever the collation.
pub async fn assert_ids_match_their_tasks(db: &Database) {
    let columns = "TaskRun.taskId TaskHistory.taskId TaskRequest.taskId TaskAudit.taskId \
                   TaskLink.parentId TaskLink.childId";
    for (table, column) in columns.split(' ').filter_map(|name| name.split_once('.')) {
        let has_task = format!(
            "SELECT DISTINCT HEX({column}) IN (SELECT HEX(id) FROM Task) FROM {table} \
             WHERE {column} IS NOT NULL"
        );
        assert_eq!(sql(db, &has_task).await, ["1"], "{table}.{column}");
    }
    let options = "SELECT options FROM Task WHERE id = 'CHILD' \
                   UNION ALL SELECT options FROM TaskLink WHERE ordinal = 0";
    assert_eq!(sql(db, options).await, [r#"{"after": ["RETRYING","DONE"]}"#; 2]);
}

on_mysql_and_sqlite!(rows_with_an_id_in_another_case_still_belong_to_their_task);

async fn rows_with_an_id_in_another_case_still_belong_to_their_task(engine: Engine) {
    let db = restored("0.1.0", engine).await;
    sql(&db, UPPERCASE_IDS).await;
    let late = r#"INSERT INTO Task (id, type, options) VALUES
        ('late', 'job', ' {"max_attempts":  2, "after": "Child"}'),
        ('orphan', 'job', '{"after": ["Nobody"]}')"#;
    sql(&db, late).await;
    let mut rig = Rig::on(db, Offset::UTC).await;
    rig.top_settings = "history_retention = 'forever'".into();
    assert_ids_match_their_tasks(&rig.db).await;
    assert_eq!(
        rig.sql("SELECT options FROM Task WHERE id IN ('late', 'orphan') ORDER BY id").await,
        [r#" {"max_attempts":  2, "after": "CHILD"}"#, r#"{"after": ["Nobody"]}"#]
    );

    rig.open_gate("go");
    let _processes = rig.server_and_worker().await;
    rig.until_task("late", "3|1").await;
    rig.until_task("RUNNING", "3|2").await;
    assert_eq!(rig.history("RETRYING", "attempt, outcome").await, ["1|failed", "2|succeeded"]);
}

#[tokio::test]
async fn ids_are_matched_even_if_a_dba_has_made_the_column_case_sensitive() {
    let db = restored("0.1.0", Engine::MySql).await;
    sql(&db, UPPERCASE_IDS).await;
    sql(&db, "ALTER TABLE Task MODIFY id varchar(256) COLLATE utf8mb4_bin NOT NULL").await;
    sql(&db, "INSERT INTO Task (id, type) VALUES ('Future', 'job')").await;
    sql(&db, "UPDATE TaskAudit SET taskId = 'Future' WHERE id = 1").await;
    migrate(&db.url, None).await.unwrap();
    assert_ids_match_their_tasks(&db).await;
    assert_eq!(sql(&db, "SELECT taskId FROM TaskAudit WHERE id = 1").await, ["Future"]);
}
