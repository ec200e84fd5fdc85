//! Adopting a `Task` table that a user already has.

use jiff::tz::Offset;
use nix::sys::signal::Signal;
use sqlx::{Connection, Executor, MySqlConnection};
use taskbell_migrations::{Error, migrate, plan};

use super::{EAST, migrate_command, migrated, schema, sql, start_up};
use crate::process::Process;
use crate::services::{Database, Engine};
use crate::sql::try_sql;

pub const TABLE: &str = include_str!("task-table.sql");

const ROWS: &str = r#"SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO Task VALUES
  ('due', 'a', '2020-01-01', NULL, '{"名": "😀\\n"}', '2020-01-01 23:59:59', 0, '2020-01-01',
   'GMT+8', 'm ', 'v2', REPEAT('😀', 500), 0, 9),
  ('cron', 'a', '2020-01-01', '0 * * * * ?', '', '2020-01-01', 7, '2020-01-01',
   NULL, NULL, NULL, NULL, NULL, -1),
  ('in four hours', 'b', '2020-01-01', '', NULL, UTC_TIMESTAMP() + INTERVAL 4 HOUR, 0, 0,
   '', '', '', '', 1, 2),
  ('not begun', 'b', '9999-12-31 23:59:59', '', NULL, '2020-01-01', 0, 0, '', '', '', '', 0, 2),
  ('zero', 'b', 0, NULL, 'not json', 0, 0, 0, NULL, NULL, NULL, NULL, 0, 2),
  ('no month', 'b', '2020-01-01', NULL, NULL, '2020-00-10', 0, 0, NULL, NULL, NULL, NULL, 0, 2),
  ('no day', 'b', '2020-02-30', NULL, NULL, '2020-01-01', 0, 0, NULL, NULL, NULL, NULL, 0, 2),
  ('done', 'b', '2020-01-01', NULL, NULL, '2020-01-01', 1, 0, NULL, NULL, NULL, NULL, 3, 2),
  ('odd', 'b', '2020-01-01', NULL, NULL, '2020-01-01', 1, 0, NULL, NULL, NULL, NULL, 9, 2)"#;

async fn users_database() -> Database {
    let db = Database::empty(Engine::MySql).await;
    sql(&db, &format!("{TABLE}{ROWS}")).await;
    db
}

/// Returns every visible value, without the milliseconds and the `options` that adoption adds.
async fn rows(db: &Database) -> Vec<String> {
    let rows = sql(db, "SELECT * FROM Task ORDER BY id").await;
    let cells = |row: &String| row.split('|').take(14).collect::<Vec<_>>().join("|");
    rows.iter().map(|row| cells(row).replace(".000|", "|")).collect()
}

#[tokio::test]
async fn a_table_with_rows_is_shown_first_and_adopted_unchanged_with_yes() {
    let db = users_database().await;
    let before = rows(&db).await;

    let asked = migrate_command(&db, &[]).await;
    assert!(!asked.status.success() && asked.stderr.contains("--yes"), "{asked:?}");
    for line in [
        "Rows in Task: 9",
        "  Task: 9 rows, about 1 MiB",
        "  status NULL (waiting): 1",
        "  status 0 (waiting): 5",
        "  status 9 (unknown, never run): 1",
        "Would fire at once when a server starts: 2",
    ] {
        assert!(asked.stdout.lines().any(|printed| printed == line), "{line}: {asked:?}");
    }
    assert_eq!(sql(&db, "SHOW TABLES").await, ["Task"]);

    let adopted = migrate_command(&db, &["--yes"]).await;
    assert!(adopted.status.success(), "{adopted:?}");
    assert_eq!(rows(&db).await, before);
    assert_eq!(schema(&db).await, schema(&migrated(Engine::MySql).await).await);
    // A zero date counts as a time and not as NULL, so the server will report it.
    assert_eq!(sql(&db, "SELECT lane FROM Task WHERE id = 'zero'").await, ["2"]);
    assert!(migrate_command(&db, &[]).await.stdout.contains("already up to date"));
}

#[tokio::test]
async fn what_is_due_depends_on_the_columns_zone() {
    let db = users_database().await;
    let adoption = plan(&db.url, Some(EAST)).await.unwrap().adoption.unwrap();
    assert_eq!(adoption.statuses.iter().map(|count| count.due).sum::<u64>(), 3);
}

#[tokio::test]
async fn an_empty_table_needs_no_yes_and_keeps_what_its_owner_added() {
    let db = Database::empty(Engine::MySql).await;
    let additions = r"ALTER TABLE Task COMMENT '任务', ADD KEY mine (mutexId),
        MODIFY cronString varchar(200) COMMENT 'it''s \\ 表达式', MODIFY round int(11) NOT NULL,
        MODIFY id varchar(64) NOT NULL DEFAULT (uuid()), MODIFY contextMap longtext,
        MODIFY timeZoneId varchar(30) DEFAULT 'Asia/Shanghai';
        CREATE TABLE Note (id varchar(256) COLLATE utf8mb4_general_ci,
                           FOREIGN KEY (id) REFERENCES Task (id))";
    sql(&db, &format!("{TABLE}{additions}")).await;
    let output = migrate_command(&db, &[]).await;
    assert!(output.status.success(), "{output:?}");
    let schema = [schema(&db).await, sql(&db, "SHOW CREATE TABLE Note").await].concat().concat();
    for kept in [
        "任务",
        "KEY `mine`",
        r"COMMENT 'it''s \\ 表达式'",
        "REFERENCES `Task`",
        "uuid()",
        "`contextMap` longtext",
        "DEFAULT 'Asia/Shanghai'",
    ] {
        assert!(schema.contains(kept), "{kept}: {schema}");
    }
}

#[tokio::test]
async fn a_table_that_cannot_be_adopted_is_refused_with_every_reason() {
    for (change, causes) in [
        (
            "DROP mutexId, DROP canaryVersion, MODIFY nextTriggerTime datetime(6), \
             MODIFY id varchar(300) NOT NULL, MODIFY round int unsigned NOT NULL, \
             MODIFY priority int NULL, ADD cancelled int, ADD groupId int",
            &[
                "lacks mutexId, canaryVersion",
                "nextTriggerTime is datetime(6), not datetime(3)",
                "id is varchar(300), not varchar(256)",
                "unsigned, not int",
                "priority must be NOT NULL",
                "cancelled has a name that Taskbell needs",
                "groupId is int",
            ][..],
        ),
        (
            "DROP PRIMARY KEY, DROP KEY IX_Task_nextTriggerTime, ENGINE = MyISAM",
            &["primary key is (), not (id)", "MyISAM"],
        ),
        ("RENAME TO Jobs; CREATE VIEW Task AS SELECT * FROM Jobs", &["it is a view"]),
        (
            "ADD parent varchar(256), ADD CONSTRAINT up FOREIGN KEY (parent) REFERENCES Task (id)",
            &["the foreign key up"],
        ),
    ] {
        let db = Database::empty(Engine::MySql).await;
        sql(&db, &format!("{TABLE}ALTER TABLE Task {change}")).await;
        let refusal = migrate(&db.url, Some(EAST)).await.unwrap_err().to_string();
        assert!(causes.iter().all(|cause| refusal.contains(cause)), "{change}: {refusal}");
        assert!(sql(&db, "SHOW TABLES LIKE 'Task_%'").await.is_empty(), "{change}");
    }
}

#[tokio::test]
async fn a_table_in_another_character_set_is_converted_in_the_same_copy() {
    let db = Database::empty(Engine::MySql).await;
    let table = TABLE.replace("utf8mb4 COLLATE=utf8mb4_general_ci", "gbk");
    let row = "INSERT INTO Task (id, type, dataMap, round, firstTriggerTime, nextTriggerTime, \
               createTime) VALUES ('结算', 'job', '{\"名\": 1}', 0, NOW(), NOW(), NOW())";
    sql(&db, &format!("{table}{row}")).await;
    migrate(&db.url, Some(EAST)).await.unwrap();
    assert_eq!(sql(&db, "SELECT id, dataMap FROM Task").await, [r#"结算|{"名": 1}"#]);
    sql(&db, "INSERT INTO Task (id, type, dataMap) VALUES ('🔔', '🔔', '\"🔔\"')").await;
    assert!(plan(&db.url, None).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_foreign_key_outlasts_an_interruption_after_any_statement() {
    let with_notes = async || {
        let db = users_database().await;
        let notes = "CREATE TABLE Note (task varchar(100) COLLATE utf8mb4_general_ci NOT NULL, \
                     CONSTRAINT of_task FOREIGN KEY (task) REFERENCES Task (id) ON DELETE CASCADE); \
                     INSERT INTO Note VALUES ('DUE'), ('cron')";
        sql(&db, notes).await;
        db
    };
    let script = migrate_command(&with_notes().await, &["--print-sql"]).await.stdout;
    assert!(script.contains("Note: 2 rows"), "{script}");
    let statements: Vec<_> = script.split("\n\n").collect();
    let first = statements.iter().position(|sql| sql.contains("`Note`")).unwrap();
    for done in first + 1..statements.len() {
        let db = with_notes().await;
        sql(&db, &statements[..done].join("\n")).await;
        migrate(&db.url, Some(Offset::UTC)).await.unwrap();
        let left = sql(&db, "DELETE FROM Task WHERE id = 'due'; SELECT * FROM Note").await;
        assert_eq!(left, ["cron"], "after {done}");
        assert_eq!(sql(&db, "SELECT COUNT(*) FROM TaskSetting").await, ["3"], "after {done}");
    }
}

#[tokio::test]
async fn a_migration_cut_short_after_any_statement_can_be_finished() {
    let script = migrate_command(&users_database().await, &["--print-sql"]).await.stdout;
    let whole = schema(&migrated(Engine::MySql).await).await;
    let statements: Vec<_> = script.split("\n\n").collect();
    assert!(statements.iter().any(|sql| sql.starts_with("ALTER TABLE Task")), "{script}");
    for done in 1..=statements.len() {
        let db = users_database().await;
        let before = rows(&db).await;
        sql(&db, &statements[..done].join("\n")).await;
        assert_eq!(start_up(&db).await.is_ok(), done == statements.len(), "after {done}");
        migrate(&db.url, Some(Offset::UTC)).await.unwrap();
        assert_eq!((&schema(&db).await, rows(&db).await), (&whole, before), "after {done}");
    }
}

#[tokio::test]
async fn a_long_transaction_delays_adoption_but_not_the_app() {
    let db = users_database().await;
    let mut reader = MySqlConnection::connect(&db.url).await.unwrap();
    reader.execute("BEGIN; SELECT COUNT(*) FROM Task").await.unwrap();
    let args = ["migrate", "--yes", "--database-url", &db.url, "--column-time-zone", "UTC"];

    let first = Process::start("taskbell", &args, &[]);
    first.wait_for_log("trying again").await;
    let mut second = Process::start("taskbell", &args, &[]);
    second.wait_for_log("waiting for another").await;
    sql(&db, "SET lock_wait_timeout = 30; UPDATE Task SET round = 42 WHERE id = 'due'").await;

    first.signal(Signal::SIGKILL);
    second.wait_for_log("trying again").await;
    assert!(matches!(start_up(&db).await, Err(Error::Missing)));
    reader.execute("COMMIT").await.unwrap();
    assert!(second.exit().await.success());
    assert_eq!(sql(&db, "SELECT COUNT(*), MAX(round) FROM Task").await, ["9|42"]);
    assert_eq!(schema(&db).await, schema(&migrated(Engine::MySql).await).await);
}

#[tokio::test]
async fn a_check_on_a_column_that_changes_is_kept() {
    let db = Database::empty(Engine::MySql).await;
    sql(&db, TABLE).await;
    sql(&db, "ALTER TABLE Task MODIFY id varchar(256) NOT NULL CHECK (id <> 'banned')").await;
    migrate(&db.url, Some(Offset::UTC)).await.unwrap();
    sql(&db, "INSERT INTO Task (id, type) VALUES ('allowed', 'job')").await;
    let banned = try_sql(&db, "INSERT INTO Task (id, type) VALUES ('banned', 'job')");
    assert!(banned.await.unwrap_err().to_string().to_lowercase().contains("constraint"));
}
