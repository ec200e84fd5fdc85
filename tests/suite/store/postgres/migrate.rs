//! `taskbell migrate`, and PostgreSQL's own programs.

use futures_util::future::join_all;
use serde_json::json;
use taskbell_tests::stack::run;
use tokio::process::Command;

use super::{assert_migrates, assert_refused, empty, migrate, rig_in, with_parameter};
use crate::sql::sql;
use crate::support::rig::Rig;

const TABLES: &str = "SELECT COUNT(*) FROM pg_tables WHERE tablename LIKE 'task%'";

async fn psql(url: &str, script: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    run(Command::new("psql").args(["-X", "-v", "ON_ERROR_STOP=1", url, "-f"]).arg(file.path()))
        .await;
}

#[tokio::test]
async fn concurrent_migrators_take_turns_and_only_one_changes_anything() {
    let db = empty().await;
    let url = with_parameter(&db.url, "search_path", "jobs");
    let mut changed = 0;
    for output in join_all([(); 3].map(|()| migrate(&url, &[]))).await {
        assert!(output.status.success(), "{output:?}");
        changed += usize::from(output.stdout.contains("migrated"));
    }
    assert_eq!(changed, 1);
    assert_migrates(&url, "already up to date").await;
}

#[tokio::test]
async fn psql_applies_the_printed_script() {
    let db = empty().await;
    let url = with_parameter(&db.url, "search_path", "\"My Jobs\",public");
    let script = migrate(&url, &["--print-sql"]).await.stdout;
    assert_eq!(sql(&db, TABLES).await, ["0"]);
    psql(&db.url, &script).await;
    assert_migrates(&url, "already up to date").await;
    assert_eq!(sql(&db, &format!("{TABLES} AND schemaname <> 'My Jobs'")).await, ["0"]);
}

#[tokio::test]
async fn a_users_table_named_task_is_left_alone() {
    let db = empty().await;
    sql(&db, "CREATE TABLE task (id int PRIMARY KEY); INSERT INTO task VALUES (7)").await;
    assert_refused(&db.url, &["--yes"], "?search_path=jobs").await;
    assert_eq!(sql(&db, TABLES).await, ["1"]);

    let rig = rig_in(&db, "jobs,public").await;
    let _processes = rig.server_and_worker().await;
    rig.run_transactional_task("a").await;
    assert_eq!(sql(&db, "SELECT * FROM task").await, ["7"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_and_nothing_is_left() {
    let db = empty().await;
    assert_refused(&db.url, &["--column-time-zone=+08:00"], "remove column_time_zone").await;
    sql(&db, "CREATE TYPE TaskStep AS ENUM ()").await;
    assert_refused(&db.url, &[], "failed: type \"taskstep\" already exists\n").await;
    assert_eq!(sql(&db, TABLES).await, ["0"]);

    let name = format!("{}_latin1", sql(&db, "SELECT current_database()").await[0]);
    let has_icu =
        sql(&db, "SELECT current_setting('server_version_num')::int >= 150000").await == ["1"];
    let provider = if has_icu { "LOCALE_PROVIDER libc" } else { "" };
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'");
    sql(&db, &format!("{create} {provider}")).await;
    let output = migrate(&format!("{}_latin1", db.url), &[]).await;
    sql(&db, &format!("DROP DATABASE {name} WITH (FORCE)")).await;
    assert!(output.stderr.contains("LATIN1, so use one that was created with"), "{output:?}");
}

#[tokio::test]
async fn a_dump_is_restored_and_runs_in_a_renamed_schema() {
    let (source, target) = tokio::join!(empty(), empty());
    let old = rig_in(&source, "jobs").await;
    let processes = old.server_and_worker().await;
    old.run_transactional_task("before").await;
    drop(processes);
    let ordered = json!({"type": " JOB ", "mutexId": "Ä", "options": {"ordered": true}});
    old.add("z", json!({}), ordered.clone()).await;

    // pg_dump refuses a server that is newer than itself.
    let folder = sql(&source, "SELECT setting FROM pg_config WHERE name = 'BINDIR'").await.concat();
    let mut pg_dump = Command::new(format!("{folder}/pg_dump"));
    let dump = run(pg_dump.args(["--schema=jobs", &source.url])).await;
    psql(&target.url, &format!("{dump}\nALTER SCHEMA jobs RENAME TO moved;")).await;
    assert_migrates(&with_parameter(&target.url, "search_path", "moved"), "already up to date")
        .await;

    // The dump still lists the old worker as alive, and a restored mutex waits for a lease.
    let namespace = old.namespace.clone();
    let new = Rig { namespace, lease: "2s", ..rig_in(&target, "moved").await };
    new.add("a", json!({}), ordered).await;
    let _processes = new.server_and_worker().await;
    new.until_all_done().await;
    let by_token =
        "SELECT taskId FROM TaskHistory WHERE outcome = 'succeeded' ORDER BY fencingToken";
    assert_eq!(new.sql(by_token).await, ["before", "z", "a"]);
}
