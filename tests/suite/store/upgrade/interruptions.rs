//! Upgrades that are interrupted.

use jiff::tz::Offset;
use nix::sys::signal::Signal;
use taskbell_migrations::{migrate, plan};

use super::id_case::{UPPERCASE_IDS, assert_ids_match_their_tasks};
use super::restored;
use crate::on_mysql_and_sqlite;
use crate::process::Process;
use crate::services::Engine;
use crate::sql::{Session, sql};
use crate::store::schema::{migrated, schema, start_up};
use crate::support::rig::Rig;

on_mysql_and_sqlite!(an_upgrade_that_stops_after_any_statement_is_finished_by_the_next);

async fn an_upgrade_that_stops_after_any_statement_is_finished_by_the_next(engine: Engine) {
    let old = async || {
        let db = restored("0.1.0", engine).await;
        sql(&db, UPPERCASE_IDS).await;
        db
    };
    let script = plan(&old().await.url, None).await.unwrap().script();
    let statements: Vec<_> = script.split("\n\n").collect();
    let new = schema(&migrated(engine).await).await;
    // Start at the first statement that changes anything.
    for done in 2..statements.len() {
        let db = old().await;
        sql(&db, &statements[..done].join("\n")).await;
        assert!(start_up(&db).await.is_err(), "after {done}");
        // SQLite has rolled everything back. On MySQL, 0.1.0 must refuse to start on the
        // half-changed schema.
        let oldest = sql(&db, "SELECT value FROM TaskSetting WHERE name = 'oldest_release'").await;
        assert_eq!(oldest, [if engine == Engine::MySql { "0.2.0" } else { "0.1.0" }]);

        let rest = plan(&db.url, None).await.unwrap().script();
        let copies = |script: &str| script.matches("ALTER TABLE Task\n").count();
        assert!(copies(&statements[..done].concat()) + copies(&rest) <= 1, "after {done}: {rest}");
        migrate(&db.url, None).await.unwrap();
        assert_eq!(schema(&db).await, new, "after {done}");
        assert_ids_match_their_tasks(&db).await;
    }
}

#[tokio::test]
async fn the_work_is_finished_though_migrate_was_killed_midway() {
    let db = restored("0.1.0", Engine::MySql).await;
    let mut reader = Session::open(&db).await.unwrap();
    reader.run("BEGIN; SELECT COUNT(*) FROM TaskLink").await.unwrap();
    let mut first = Process::start("taskbell", &["migrate", "-y", "--database-url", &db.url], &[]);
    first.wait_for_log("trying again").await;
    first.signal(Signal::SIGKILL);
    first.exit().await;
    reader.run("COMMIT").await.unwrap();
    let left = plan(&db.url, None).await.unwrap().script();
    assert!(
        left.contains("ALTER TABLE TaskLink") && !left.contains("ALTER TABLE TaskRun"),
        "{left}"
    );

    let rig = Rig::on(db, Offset::UTC).await;
    rig.open_gate("go");
    let _processes = rig.server_and_worker().await;
    rig.until_task("child", "3|1").await;
    rig.until_task("running", "3|2").await;
}
