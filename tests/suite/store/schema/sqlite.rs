//! The triggers and checks with which SQLite's schema imitates MySQL's column types.

use taskbell_migrations::{migrate, plan};

use super::{EAST, migrated, sql, try_sql};
use crate::services::{Database, Engine};

const TIMES: [&str; 3] = ["firstTriggerTime", "nextTriggerTime", "createTime"];

fn writes(column: &str, value: &str) -> [String; 2] {
    [
        format!("REPLACE INTO Task (id, type, {column}) VALUES ('a', 't', {value})"),
        format!("UPDATE Task SET {column} = {value}"),
    ]
}

#[tokio::test]
async fn times_are_stored_in_one_format_and_zone() {
    let db = Database::empty(Engine::Sqlite).await;
    migrate(&db.url, Some(EAST)).await.unwrap();
    for (written, kept) in [
        ("'2030-01-31'", "2030-01-31 00:00:00.000"),
        ("'2030-01-31 08:05'", "2030-01-31 08:05:00.000"),
        ("'2030-01-31T08:05:09.123456'", "2030-01-31 08:05:09.123"),
        ("'2030-01-31 24:00:00.000'", "2030-02-01 00:00:00.000"),
        ("'2030-01-31T20:00:00Z'", "2030-02-01 04:00:00.000"),
        ("'2030-01-31T08:00:00.5+08:00'", "2030-01-31 08:00:00.500"),
        ("'2030-01-31 08:00:00-03:30'", "2030-01-31 19:30:00.000"),
        ("'9999-12-31 23:59:59'", "9999-12-31 23:59:59.000"),
    ] {
        for column in TIMES {
            for write in writes(column, written) {
                let script =
                    format!("PRAGMA recursive_triggers = ON; {write}; SELECT {column} FROM Task");
                assert_eq!(sql(&db, &script).await, [kept], "{write}");
            }
        }
    }
}

#[tokio::test]
async fn what_is_not_a_time_is_refused_by_its_column() {
    let db = migrated(Engine::Sqlite).await;
    sql(&db, "INSERT INTO Task (id, type) VALUES ('a', 't')").await;
    let before = sql(&db, "SELECT * FROM Task").await;
    for written in [
        "''",
        "'now'",
        "'08:00'",
        "2030",
        "1896076800",
        "'31/01/2030'",
        "'0000-00-00 00:00:00'",
        "'2030-02-30 00:00:00.000'",
        "'2030-01-31 25:00'",
        "'2030-01-31 08:00 CET'",
        "'9999-12-31 23:00-05:00'",
    ] {
        for column in TIMES {
            for write in writes(column, written) {
                let error = try_sql(&db, &write).await.expect_err(&write).to_string();
                assert!(
                    error.contains(&format!("Task.{column} must be a time")),
                    "{write}: {error}"
                );
            }
        }
    }
    assert_eq!(sql(&db, "SELECT * FROM Task").await, before);
}

#[tokio::test]
async fn only_migrating_creates_the_file_and_it_is_in_wal_mode() {
    let db = Database::empty(Engine::Sqlite).await;
    assert!(!plan(&db.url, None).await.unwrap().is_empty());
    assert!(!std::fs::exists(db.url.trim_start_matches("sqlite://")).unwrap());
    migrate(&db.url, None).await.unwrap();
    assert_eq!(sql(&db, "PRAGMA journal_mode").await, ["wal"]);
}

#[tokio::test]
async fn a_users_table_is_refused_and_kept() {
    let db = Database::empty(Engine::Sqlite).await;
    sql(&db, "CREATE TABLE task (id text); INSERT INTO task VALUES ('mine')").await;
    assert!(migrate(&db.url, None).await.unwrap_err().to_string().contains("rename it"));
    assert_eq!(
        sql(&db, "SELECT name FROM sqlite_master; SELECT * FROM task").await,
        ["task", "mine"]
    );
}
