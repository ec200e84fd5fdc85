//! The grants in docs/reference/operations.md and docs/guides/postgresql.md are sufficient. The tests
//! read them from those pages.

use jiff::tz::Offset;
use nix::sys::signal::Signal;
use serde_json::json;
use url::Url;

use crate::admin::api::controls::change_each_control;
use crate::admin::api::tasks::apply_each_task_action;
use crate::on_each_server_engine;
use crate::process::{Process, taskbell};
use crate::services::{Database, Engine, eventually, unique_name};
use crate::sql::sql;
use crate::support::api::Api;
use crate::support::rig::{Rig, in_seconds};

const PAGE: &str = include_str!("../../../docs/reference/operations.md");
const POSTGRES_PAGE: &str = include_str!("../../../docs/guides/postgresql.md");

/// A database account with the grants that the page gives to some of its roles.
pub struct Account {
    pub name: String,
    pub url: String,
}

impl Account {
    pub async fn create(db: &Database, roles: &[&str]) -> Self {
        Self::with(db, roles, |_| true).await
    }

    /// `is_wanted` chooses among the documented statements.
    async fn with(db: &Database, roles: &[&str], is_wanted: fn(&str) -> bool) -> Self {
        let (name, mut url) = (unique_name(), Url::parse(&db.url).unwrap());
        let password = if db.engine() == Engine::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
        let mut statements = Vec::new();
        for line in grants_on(db).await.iter().filter(|line| is_wanted(line)) {
            let (grant, grantees) = line.split(';').next().unwrap().split_once(" TO ").unwrap();
            if roles
                .iter()
                .any(|role| grantees.split(", ").any(|it| it == format!("taskbell_{role}")))
            {
                statements.push(format!("{grant} TO {name}"));
            }
        }
        assert!(!statements.is_empty(), "the docs have no GRANT for {roles:?}");
        sql(db, &format!("CREATE USER {name} {password} 'Secret-123'; {}", statements.join("; ")))
            .await;
        url.set_username(&name).unwrap();
        url.set_password(Some("Secret-123")).unwrap();
        Self { name, url: url.into() }
    }

    pub async fn remove(self, db: &Database) {
        let name = self.name;
        if db.engine() == Engine::Postgres {
            sql(db, &format!("REASSIGN OWNED BY {name} TO CURRENT_USER; DROP OWNED BY {name}"))
                .await;
        }
        sql(db, &format!("DROP USER {name}")).await;
    }
}

fn grants(page: &str) -> impl Iterator<Item = &str> {
    page.lines().filter(|line| line.starts_with("GRANT "))
}

/// The documented statements for this database's engine, with its own names.
async fn grants_on(db: &Database) -> Vec<String> {
    let database = Url::parse(&db.url).unwrap().path()[1..].to_owned();
    if db.engine() == Engine::Postgres {
        let schema = format!(" {}", sql(db, "SELECT current_schema()").await[0]);
        let on_tables = grants(PAGE).filter(|line| !line.contains('*'));
        let on_tables = on_tables.map(|line| line.replace(" shop", &schema));
        let own =
            |line: &str| line.replace(" jobs", &schema).replace(" shop", &format!(" {database}"));
        return on_tables.chain(grants(POSTGRES_PAGE).map(own)).collect();
    }
    let is_mariadb = sql(db, "SELECT VERSION()").await[0].contains("MariaDB");
    let other_kind = if is_mariadb { "-- MySQL" } else { "-- MariaDB" };
    let lines = grants(PAGE).filter(|line| !line.ends_with(other_kind));
    lines.map(|line| line.replace(" shop.", &format!(" {database}."))).collect()
}

/// On PostgreSQL, a role with only the documented grant creates the tables, in a schema that others
/// may not use by default.
async fn rig_on(engine: Engine) -> Rig {
    let mut db = Database::empty(engine).await;
    if engine == Engine::Postgres {
        db.url += "?search_path=jobs";
        let owner = Account::create(&db, &["migrate"]).await;
        taskbell_migrations::migrate(&owner.url, None).await.unwrap();
        owner.remove(&db).await;
    }
    Rig::on(db, Offset::UTC).await
}

on_each_server_engine!(
    a_server_and_a_worker_run_tasks_with_the_documented_grants,
    a_server_ends_the_transaction_of_another_account,
    one_account_for_both_needs_no_global_grant,
    the_api_needs_no_more_than_the_servers_grants,
);

/// Panics with the database's error, which names the missing privilege and the table.
fn assert_nothing_denied(role: &str, log: &str) {
    let is_refusal = |line: &&str| line.contains("denied") || line.contains("not owner of thread");
    if let Some(line) = log.lines().find(is_refusal) {
        panic!("the docs lack a GRANT to taskbell_{role}:\n{line}");
    }
}

/// Runs `job`, but fails as soon as a process logs a denied statement.
async fn watching(processes: &[(&str, &Process)], job: impl Future<Output = ()>) {
    let check_logs =
        || processes.iter().for_each(|(role, process)| assert_nothing_denied(role, &process.log()));
    let watch = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            check_logs();
        }
    };
    tokio::select! { () = job => check_logs(), () = watch => {} }
}

fn server(rig: &Rig, account: &Account) -> Process {
    let variables = [("TASKBELL_APPS__SHOP__DATABASE_URL", account.url.as_str())];
    Process::start("taskbell", &["server", "--config", &rig.configure("")], &variables)
}

async fn worker(rig: &Rig, account: &Account) -> Process {
    // The handlers' own table belongs to the app, so the page has no grant for it.
    rig.sql(&format!("GRANT ALL ON Effect TO {}", account.name)).await;
    let worker = rig.start("test-worker", &[("TASKBELL_DATABASE_URL", &account.url)]);
    watching(&[("worker", &worker)], worker.wait_for_log("worker has started")).await;
    worker
}

#[tokio::test]
async fn every_table_has_a_grant() {
    let rig = Rig::mysql().await;
    for table in rig.sql("SHOW TABLES LIKE 'Task%'").await {
        let is_granted = grants(PAGE).any(|line| line.contains(&format!(" shop.{table} ")));
        assert!(
            is_granted || table == "TaskMigration",
            "docs/reference/operations.md lacks `GRANT … ON shop.{table} TO …` for the server or the worker"
        );
    }
}

#[tokio::test]
async fn migrate_creates_and_adopts() {
    let old_row = "INSERT INTO Task (id, type, firstTriggerTime, nextTriggerTime, round, \
                   createTime) VALUES ('a', 'job', NOW(), NOW(), 0, NOW())";
    for before in [&[][..], &[include_str!("schema/task-table.sql"), old_row]] {
        let db = Database::empty(Engine::MySql).await;
        for statement in before {
            sql(&db, statement).await;
        }
        let account = Account::create(&db, &["migrate"]).await;
        let url = format!("--database-url={}", account.url);
        let output = taskbell(&["migrate", "--yes", "--column-time-zone=UTC", &url]).await;
        account.remove(&db).await;
        assert_nothing_denied("migrate", &output.stderr);
        assert!(output.status.success(), "{output:?}");
    }
}

async fn a_server_and_a_worker_run_tasks_with_the_documented_grants(engine: Engine) {
    let mut rig = rig_on(engine).await;
    rig.lock_url = None;
    rig.top_settings = "done_task_retention = '1d'".into();
    let long_ago = in_seconds(-40 * 86_400);
    rig.add("spent", json!({}), json!({"status": 3, "nextTriggerTime": long_ago})).await;
    rig.sql(&format!(
        "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, endedAt) \
         VALUES ('spent', 'job', 0, 0, 1, 'succeeded', '{long_ago}'); \
         INSERT INTO TaskAudit (at, actor, action, detail) VALUES ('2020-01-01', 'gone', 'pause', '{{}}'); \
         INSERT INTO TaskLock VALUES ('stale', 'nobody', '{long_ago}'), ('m', 'nobody', NOW())"
    ))
    .await;
    let retried = json!({"attempts": [[{"fail": "once"}]], "do": ["effect", {"child": "child"}]});
    rig.add("retried", retried, json!({})).await;
    rig.add("locked", json!({}), json!({"mutexId": "m", "options": {"shards": 3}})).await;
    rig.add("cron", json!({}), json!({"cronString": "* * * * * ?"})).await;
    rig.add("invalid", json!("{"), json!({})).await;
    rig.add("unserved", json!({}), json!({"type": "other"})).await;
    let deletes_itself = json!({"do": [{"sql": "DELETE FROM Task WHERE id = 'gone'"}]});
    rig.add("gone", deletes_itself, json!({})).await;

    let serving = Account::create(&rig.db, &["server"]).await;
    let working = Account::create(&rig.db, &["worker"]).await;
    let (server, worker) = (server(&rig, &serving), worker(&rig, &working).await);
    watching(&[("server", &server), ("worker", &worker)], async {
        let rows = "SELECT id, CASE id WHEN 'cron' THEN LEAST(round, 1) ELSE status END FROM Task ORDER BY id";
        let ended = ["child|3", "cron|1", "invalid|5", "locked|3", "retried|3", "unserved|1"];
        rig.until(rows, &ended).await;
        rig.sql("DELETE FROM Task").await;
        let left = "SELECT taskId FROM TaskRun UNION SELECT mutexId FROM TaskLock \
                    UNION SELECT taskId FROM TaskHistory WHERE taskId = 'spent' \
                    UNION SELECT actor FROM TaskAudit";
        rig.until(left, &[]).await;
    })
    .await;
    assert_eq!(rig.sql("SELECT task FROM Effect").await, ["retried"]);
    serving.remove(&rig.db).await;
    working.remove(&rig.db).await;
}

/// The next attempt needs a row that the frozen one has locked.
async fn a_frozen_transaction_is_ended(rig: &mut Rig, serving: &Account, working: &Account) {
    rig.lease = "4s";
    let rig = &*rig;
    rig.sql("INSERT INTO Effect VALUES ('a', 0, 0, 0)").await;
    let count = json!({"sql": "UPDATE Effect SET attempt = attempt + 1"});
    let script = json!({"do": [count, {"child": "holding"}, {"deaf_gate": "frozen"}]});
    let (server, frozen) = (server(rig, serving), worker(rig, working).await);
    rig.add("a", script, json!({})).await;
    watching(&[("server", &server), ("worker", &frozen)], async {
        let is_holding = async || rig.sql("SELECT 1 FROM Task WHERE id = 'holding'").await.pop();
        eventually("the handler holds the row", is_holding).await;
        frozen.signal(Signal::SIGSTOP);
        rig.open_gate("frozen");
        let _successor = worker(rig, working).await;
        rig.until_task("a", "3|1").await;
    })
    .await;
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"]);
}

async fn a_server_ends_the_transaction_of_another_account(engine: Engine) {
    let mut rig = rig_on(engine).await;
    let serving = Account::create(&rig.db, &["server"]).await;
    let working = Account::create(&rig.db, &["worker"]).await;
    a_frozen_transaction_is_ended(&mut rig, &serving, &working).await;
    serving.remove(&rig.db).await;
    working.remove(&rig.db).await;
}

async fn one_account_for_both_needs_no_global_grant(engine: Engine) {
    let mut rig = rig_on(engine).await;
    let on_tables = |line: &str| !line.contains(" *.* ") && !line.contains("pg_signal_backend");
    let both = Account::with(&rig.db, &["server", "worker"], on_tables).await;
    a_frozen_transaction_is_ended(&mut rig, &both, &both).await;
    both.remove(&rig.db).await;
}

async fn the_api_needs_no_more_than_the_servers_grants(engine: Engine) {
    let rig = rig_on(engine).await;
    let rig = rig.with_accounts();
    let serving = Account::create(&rig.db, &["server"]).await;
    let (server, _worker) = (server(&rig, &serving), rig.worker().await);
    let api = Api::of(&server).await.acting_as("admin");
    watching(&[("server", &server)], async {
        apply_each_task_action(&rig, &api).await;
        change_each_control(&api).await;
        tokio::join!(api.read("overview"), api.read("report"));
        assert_eq!(api.read("audit?limit=1").await["items"][0]["action"], "set_calendar");
    })
    .await;
    serving.remove(&rig.db).await;
}
