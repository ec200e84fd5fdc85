//! Runs the table in clients/cases against each client. All cases run at once on one worker.

mod case;
mod check;
mod newer_server;
mod rows;

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use self::case::Case;
use self::check::Observer;
use super::programs::Language::{self, Java, Python};
use super::programs::{rig_with_zone, url_of};
use crate::services::{DEADLINE, Database, Engine};
use crate::sql::sql;
use crate::support::rig::Rig;

#[tokio::test]
async fn java_on_mysql_over_a_socket() {
    run_table(Java, Engine::MySql, "ws").await;
}

#[tokio::test]
async fn java_on_postgres_over_a_socket() {
    run_table(Java, Engine::Postgres, "ws").await;
}

#[tokio::test]
async fn java_on_sqlite_by_polling() {
    run_table(Java, Engine::Sqlite, "http").await;
}

#[tokio::test]
async fn python_on_mysql_over_a_socket() {
    run_table(Python, Engine::MySql, "ws").await;
}

#[tokio::test]
async fn python_on_postgres_over_a_socket() {
    run_table(Python, Engine::Postgres, "ws").await;
}

#[tokio::test]
async fn python_on_sqlite_by_polling() {
    run_table(Python, Engine::Sqlite, "http").await;
}

async fn run_table(language: Language, engine: Engine, scheme: &str) {
    let cases = Case::all_for(language, engine);
    let (mut rig, migrated, empty, sqlite) = tokio::join!(
        rig_with_zone(engine),
        Rig::new(engine),
        Database::empty(engine),
        Rig::new(Engine::Sqlite)
    );
    sql(&empty, "CREATE TABLE Effect (task text, round int, shard int, attempt int)").await;
    let others = json!({"migrated": migrated.db.url, "empty": empty.url, "sqlite": sqlite.db.url});

    // No case lets a lease expire, however busy the machine is.
    rig.lease = "1m";
    let start = Timestamp::now();
    for case in &cases {
        case.insert(&rig).await;
    }
    let server = rig.server().await;
    let url = newer_server::in_front_of(&url_of(&server, "http").await).await;
    let url = url.replacen("http", scheme, 1);
    let worker = language.scripted(&rig, &url, &[("TEST_OTHER_DATABASES", &others.to_string())]);
    let canary = language.scripted(&rig, &url, &[("TASKBELL_CANARY", "v2")]);
    let observer = Observer { rig: &rig, workers: [&worker, &canary], start };
    let failures = failures_of(cases.iter().collect(), &observer).await;
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

/// Checks the cases until all pass, or none has begun to pass for `DEADLINE`. A case can fail at
/// first, because a server has yet to act on what its handler wrote.
async fn failures_of(mut pending: Vec<&Case>, observer: &Observer<'_>) -> Vec<String> {
    let mut deadline = Instant::now() + DEADLINE;
    loop {
        let ended = observer.ended_tasks().await;
        let (mut failing, mut failures) = (Vec::new(), Vec::new());
        for case in pending {
            let faults = match ended.contains(&case.id) {
                true => observer.faults_of(case).await,
                false => vec!["its round has not ended".into()],
            };
            if faults.is_empty() {
                deadline = Instant::now() + DEADLINE;
            } else {
                failures.push(format!("{}\n    {}", case.name, faults.join("\n    ")));
                failing.push(case);
            }
        }
        if failing.is_empty() || Instant::now() > deadline {
            return failures;
        }
        pending = failing;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
