//! What only PostgreSQL has: schemas, poolers, aborted transactions and text without NUL.

mod migrate;
mod schemas;
mod servers;
mod sessions;
mod text;

use jiff::tz::Offset;
use serde_json::json;
use url::Url;

use crate::process::{Output, taskbell};
use crate::services::{Database, Engine, pgbouncer_url};
use crate::sql::try_sql;
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

async fn empty() -> Database {
    Database::empty(Engine::Postgres).await
}

/// Returns a rig that uses no other service.
async fn rig_on(db: Database) -> Rig {
    Rig { broker_url: None, lock_url: None, ..Rig::on(db, Offset::UTC).await }
}

/// Returns a rig in a schema of the database.
async fn rig_in(db: &Database, schema: &str) -> Rig {
    rig_on(Database::at(with_parameter(&db.url, "search_path", schema))).await
}

fn with_parameter(url: &str, name: &str, value: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.query_pairs_mut().append_pair(name, value);
    url.into()
}

fn through_pgbouncer(db: &Database) -> Database {
    let mut url = Url::parse(&pgbouncer_url()).unwrap();
    url.set_path(Url::parse(&db.url).unwrap().path());
    Database::at(url.into())
}

async fn migrate(url: &str, more: &[&str]) -> Output {
    taskbell(&[&["migrate", "--database-url", url], more].concat()).await
}

async fn assert_migrates(url: &str, outcome: &str) {
    let output = migrate(url, &[]).await;
    assert!(output.status.success() && output.stdout.contains(outcome), "{output:?}");
}

async fn assert_refused(url: &str, more: &[&str], cause: &str) {
    let output = migrate(url, more).await;
    assert!(!output.status.success() && output.stderr.contains(cause), "{cause}: {output:?}");
}

impl Rig {
    /// Runs a task with a mutex, whose handler commits two checkpoints and then completes, each with
    /// an effect.
    async fn run_transactional_task(&self, id: &str) {
        let mut columns = one_attempt();
        columns["mutexId"] = "m".into();
        self.add(id, json!({"do": [{"count_to": 2}, "effect"]}), columns).await;
        self.until_succeeded(id).await;
        assert_eq!(
            self.sql(&format!("SELECT COUNT(*) FROM Effect WHERE task = '{id}'")).await,
            ["3"]
        );
    }

    async fn until_succeeded(&self, id: &str) {
        self.until(&format!("SELECT status >= 3 FROM Task WHERE id = '{id}'"), &["1"]).await;
        assert_eq!(self.history(id, "outcome, error").await, ["succeeded|NULL"]);
    }
}

#[tokio::test]
async fn the_readmes_insert_runs_as_it_is() {
    let mut blocks = include_str!("../../../README.md").split("```");
    let insert = blocks.find_map(|block| block.strip_prefix("sql\n")).unwrap();
    let rig = rig_on(empty().await).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_TYPES", "report")]));
    rig.sql(insert).await;
    assert_eq!(rig.until_started("sales").await.data, r#"{"to": "finance"}"#);
}

#[tokio::test]
async fn a_time_outside_the_years_1_to_9999_is_refused() {
    let rig = rig_on(empty().await).await;
    for time in ["infinity", "-infinity", "10000-01-01 00:00+00", "0001-12-31 00:00+00 BC"] {
        let insert =
            format!("INSERT INTO Task (id, type, nextTriggerTime) VALUES ('a', 't', '{time}')");
        let error = try_sql(&rig.db, &insert).await.unwrap_err().to_string();
        assert!(error.contains("years 1 to 9999"), "{error}");
    }
}

#[tokio::test]
async fn one_server_serves_a_mysql_app_and_a_postgres_app() {
    let postgres = Rig::new(Engine::Postgres).await;
    let namespace = postgres.namespace.clone();
    let mysql = Rig { app: "billing".into(), namespace, ..Rig::mysql().await };
    let other_app = mysql.app_section();
    let _processes =
        tokio::join!(postgres.server_with(&other_app), postgres.worker(), mysql.worker());
    tokio::join!(postgres.run_transactional_task("a"), mysql.run_transactional_task("a"));
}
