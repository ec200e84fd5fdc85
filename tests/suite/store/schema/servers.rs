//! MySQL servers with other settings than the test server's. A proxy simulates them by rewriting
//! statements.

use jiff::tz::Offset;
use taskbell_migrations::{migrate, plan};

use super::adoption::TABLE;
use super::{migrated, schema, sql};
use crate::proxy::Proxy;
use crate::services::{Database, Engine};

/// Returns the proxy, and the database's URL through it.
async fn rewriting(db: &Database, from: &'static str, to: &'static str) -> (Proxy, String) {
    let proxy = Proxy::to(&db.url).await;
    proxy.replace(from, to);
    let separator = if proxy.url.contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}ssl-mode=disabled", proxy.url);
    (proxy, url)
}

#[tokio::test]
async fn a_binary_log_of_statements_is_refused() {
    let db = Database::empty(Engine::MySql).await;
    let settings = "@@log_bin, @@binlog_format";
    let (proxy, url) = rewriting(&db, settings, "1        , 'STATEMENT'    ").await;
    let refusal = migrate(&url, Some(Offset::UTC)).await.unwrap_err().to_string();
    assert!(refusal.contains("binlog_format is STATEMENT") && refusal.contains("ROW"), "{refusal}");
    assert!(sql(&db, "SHOW TABLES").await.is_empty());

    // With the binary log off, its format does not matter.
    proxy.replace(settings, "0        , 'STATEMENT'    ");
    migrate(&url, Some(Offset::UTC)).await.unwrap();
}

#[tokio::test]
async fn concurrent_migrations_need_no_named_lock() {
    let db = Database::empty(Engine::MySql).await;
    sql(&db, TABLE).await;
    let (_proxy, url) = rewriting(&db, "GET_LOCK", "NOT_HERE").await;
    let mut migrators = tokio::task::JoinSet::new();
    for url in vec![url; 4] {
        migrators.spawn(async move { migrate(&url, Some(Offset::UTC)).await.unwrap() });
    }
    migrators.join_all().await;
    assert_eq!(schema(&db).await, schema(&migrated(Engine::MySql).await).await);
}

#[tokio::test]
async fn tables_in_lower_case_are_all_named_and_none_is_made_beside_them() {
    let db = migrated(Engine::MySql).await;
    let (whole, tables) = (schema(&db).await, sql(&db, "SHOW TABLES").await);
    // If the server lower-cases table names itself, there is nothing to rename.
    if sql(&db, "SELECT @@lower_case_table_names").await == ["0"] {
        for table in &tables {
            sql(&db, &format!("RENAME TABLE {table} TO {}", table.to_lowercase())).await;
        }
        // Renaming only one table is not enough.
        for first in ["DO 0", "RENAME TABLE task TO Task"] {
            sql(&db, first).await;
            let refusal = migrate(&db.url, Some(Offset::UTC)).await.unwrap_err().to_string();
            assert!(refusal.contains("taskrun TO TaskRun"), "{refusal}");
            assert_eq!(sql(&db, "SHOW TABLES").await.len(), tables.len());
        }
        let refusal = plan(&db.url, None).await.err().unwrap().to_string();
        sql(&db, refusal.split('`').nth(1).unwrap()).await;
    }
    assert!(plan(&db.url, None).await.unwrap().is_empty());
    assert_eq!(schema(&db).await, whole);
}

#[tokio::test]
async fn a_users_table_in_lower_case_is_not_ignored() {
    let db = Database::empty(Engine::MySql).await;
    sql(&db, &TABLE.replace("`Task`", "task")).await;
    let outcome = migrate(&db.url, Some(Offset::UTC)).await;
    if sql(&db, "SELECT @@lower_case_table_names").await == ["0"] {
        assert!(outcome.unwrap_err().to_string().contains("RENAME TABLE task TO Task"));
    } else {
        outcome.unwrap();
    }
}
