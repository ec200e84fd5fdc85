//! Tables that someone has altered since they were migrated.

use std::process::Command;

use jiff::tz::Offset;
use serde_json::json;
use taskbell_migrations::{migrate, plan};

use super::adoption::TABLE;
use super::{migrate_command, migrated, schema, sql};
use crate::on_each_engine;
use crate::process::taskbell;
use crate::services::{Database, Engine};
use crate::support::rig::Rig;

on_each_engine!(all_differences_are_reported_at_once_and_then_repaired);

async fn all_differences_are_reported_at_once_and_then_repaired(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add("a", json!({}), json!({})).await;
    let (damage, differences) = match engine {
        Engine::MySql => (
            "ALTER TABLE Task MODIFY id varchar(256) COLLATE utf8mb4_unicode_ci NOT NULL, \
             DROP firstSeenAt; ALTER TABLE TaskRun DROP KEY IX_TaskRun_line; \
             ALTER TABLE TaskLock CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci",
            [
                "Task.id is in utf8mb4_unicode_ci",
                "Task lacks firstSeenAt",
                "TaskRun lacks the index IX_TaskRun_line",
                "TaskLock.mutexId is in utf8mb4_general_ci",
            ],
        ),
        Engine::Postgres => (
            "DROP FUNCTION taskbell_finish_key CASCADE; ALTER TABLE Task DROP firstSeenAt; \
             DROP INDEX IX_TaskRun_line",
            [
                "the schema lacks the function taskbell_finish_key",
                "Task lacks firstSeenAt",
                "TaskRun lacks the index IX_TaskRun_line",
                "Task lacks finishKey",
            ],
        ),
        Engine::Sqlite => (
            "DROP TRIGGER Task_times_inserted; ALTER TABLE Task DROP firstSeenAt; \
             DROP INDEX IX_TaskRun_line; ALTER TABLE TaskHistory DROP retryAt",
            [
                "Task lacks the trigger Task_times_inserted",
                "Task lacks firstSeenAt",
                "TaskRun lacks the index IX_TaskRun_line",
                "TaskHistory lacks retryAt",
            ],
        ),
    };
    rig.sql(damage).await;

    let config = rig.configure("");
    let worker = rig.start("test-worker", &[]);
    let server = rig.start_with("taskbell", &["server", "--config", &config], &[]);
    let reports = [
        taskbell(&["doctor", "--config", &config]).await,
        taskbell(&["task", "list", "--config", &config]).await,
        migrate_command(&rig.db, &[]).await,
    ];
    for difference in differences {
        for report in &reports {
            let text = format!("{}{}", report.stdout, report.stderr);
            assert!(!report.status.success() && text.contains(difference), "{difference}: {text}");
        }
        worker.wait_for_log(difference).await;
        server.wait_for_log(difference).await;
    }

    assert!(migrate_command(&rig.db, &["--yes"]).await.status.success());
    assert!(plan(&rig.db.url, None).await.unwrap().is_empty());
    let _worker = rig.worker().await;
    rig.until_task("a", "3|1").await;
}

#[tokio::test]
async fn the_users_columns_order_and_collation_are_kept_and_tasks_run() {
    let known = "SELECT COLLATION_NAME FROM information_schema.COLLATIONS WHERE COLLATION_NAME IN \
                 ('utf8mb4_unicode_ci', 'utf8mb4_0900_ai_ci', 'utf8mb4_bin')";
    for collation in sql(&Database::empty(Engine::MySql).await, known).await {
        let db = Database::empty(Engine::MySql).await;
        let own = "ALTER TABLE Task MODIFY type varchar(256) NOT NULL FIRST, \
                   ADD updateTime timestamp NULL ON UPDATE CURRENT_TIMESTAMP AFTER id, \
                   ADD tenant int NOT NULL DEFAULT 7";
        sql(&db, &format!("{}{own}", TABLE.replace("utf8mb4_general_ci", &collation))).await;
        let rig = Rig::on(db, Offset::UTC).await;
        let about = "WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'Task'";
        let table = format!("SELECT TABLE_COLLATION FROM information_schema.TABLES {about}");
        assert_eq!(rig.sql(&table).await, [collation]);
        let columns = format!(
            "SELECT COLUMN_NAME FROM information_schema.COLUMNS {about} \
             AND EXTRA NOT LIKE '%INVISIBLE%' ORDER BY ORDINAL_POSITION"
        );
        let columns = rig.sql(&columns).await.join(" ");
        assert!(columns.starts_with("type id updateTime firstTriggerTime"), "{columns}");
        assert!(columns.ends_with("priority tenant options groupId"), "{columns}");

        rig.add("a", json!({}), json!({"type": "Job"})).await;
        rig.add("A", json!({}), json!({"options": {"after": "a"}})).await;
        let _processes = rig.server_and_worker().await;
        rig.until("SELECT status, tenant FROM Task", &["3|7", "3|7"]).await;
    }
}

#[tokio::test]
async fn a_dump_with_the_generated_columns_values_loads_as_the_doctor_advises() {
    let rig = Rig::mysql().await;
    let report = taskbell(&["doctor", "--config", &rig.configure(""), "--timeout", "2s"]).await;
    let filter =
        report.stdout.split('`').find(|part| part.starts_with("sed ")).expect(&report.stdout);
    assert!(include_str!("../../../../docs/reference/migrate.md").contains(filter));

    let table = rig.sql("SHOW CREATE TABLE Task").await.concat();
    let row = "INSERT INTO Task (id, type, lane, typeKey, canaryKey, scheduleKey, finishKey, searchKey) \
               VALUES ('a', 'Job', 1, 'x', NULL, 'x', 'x', 'x')";
    let dump =
        rig.file("dump.sql", format!("DROP TABLE Task;\n{};\n{row}", &table["Task|".len()..]));
    let filtered = Command::new("sh").args(["-c", &format!("{filter} \"$0\""), &dump]).output();
    rig.sql(&String::from_utf8(filtered.unwrap().stdout).unwrap()).await;
    let refusal = taskbell(&["task", "list", "--config", &rig.configure("")]).await.stderr;
    assert!(refusal.contains("Task.lane is not generated"), "{refusal}");

    migrate(&rig.db.url, None).await.unwrap();
    assert_eq!(rig.sql("SELECT lane, typeKey FROM Task").await, ["12|job"]);
    assert_eq!(schema(&rig.db).await, schema(&migrated(Engine::MySql).await).await);
}
