//! The main fixture: one app with its own database, and the servers and workers that a test starts
//! for it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::Value;
use taskbell::{Client, Operator, Settings};
use taskbell_backends::store::{Store, StoreOptions};
use taskbell_tests::event_log::{Entry, Event, EventLog};
use tempfile::TempDir;

use crate::process::Process;
use crate::services::{DEADLINE, Database, Engine, broker_url, eventually, redis_url, unique_name};
pub use crate::sql::column;
use crate::sql::sql;

/// An app under test. To change its settings, set the fields before starting any process.
pub struct Rig {
    pub db: Database,
    pub app: String,
    pub namespace: String,
    pub broker_url: Option<String>,
    pub lock_url: Option<String>,
    pub lease: &'static str,
    /// Extra lines for the top of the configuration file. `app_settings` go into the app's section.
    pub top_settings: String,
    pub app_settings: String,
    /// Holds the configuration file, the event log and the gates.
    pub folder: PathBuf,
    pub _folder: TempDir,
}

impl Rig {
    /// A rig on MySQL or PostgreSQL also uses RabbitMQ and Redis. One on SQLite uses no other service.
    pub async fn new(engine: Engine) -> Self {
        Self::on(Database::empty(engine).await, Offset::UTC).await
    }

    pub async fn mysql() -> Self {
        Self::new(Engine::MySql).await
    }

    pub async fn on(db: Database, column_zone: Offset) -> Self {
        taskbell_migrations::migrate(&db.url, Some(column_zone)).await.unwrap();
        let columns = "task varchar(256), round int, shard int, attempt int";
        sql(&db, &format!("CREATE TABLE IF NOT EXISTS Effect ({columns})")).await;
        let folder = tempfile::tempdir().unwrap();
        EventLog::open(&folder.path().join("ledger")).unwrap();
        let has_services = !db.url.starts_with("sqlite");
        Self {
            db,
            app: "shop".into(),
            namespace: unique_name(),
            broker_url: has_services.then(broker_url),
            lock_url: has_services.then(redis_url),
            lease: "10s",
            top_settings: String::new(),
            app_settings: String::new(),
            folder: folder.path().to_owned(),
            _folder: folder,
        }
    }

    /// Creates another app in the same namespace, which writes to the same event log.
    pub async fn neighbour(&self, app: &str) -> Self {
        self.neighbour_on(self.db.engine(), app).await
    }

    pub async fn neighbour_on(&self, engine: Engine, app: &str) -> Self {
        Self {
            app: app.into(),
            namespace: self.namespace.clone(),
            lock_url: self.lock_url.clone(),
            folder: self.folder.clone(),
            ..Self::new(engine).await
        }
    }

    pub fn app_section(&self) -> String {
        format!("[apps.{}]\ndatabase_url = '{}'\n{}\n", self.app, self.db.url, self.app_settings)
    }

    /// Writes the configuration file with `more` at its end, and returns its path.
    pub fn configure(&self, more: &str) -> String {
        let url =
            |name, url: &Option<String>| format!("{name} = '{}'", url.as_deref().unwrap_or(""));
        let lines = [
            format!(
                "listen = '127.0.0.1:0'\nnamespace = '{}'\nlease = '{}'",
                self.namespace, self.lease
            ),
            url("broker_url", &self.broker_url),
            url("lock_url", &self.lock_url),
            self.top_settings.clone(),
            self.app_section(),
            more.to_owned(),
        ];
        let (draft, path) = (self.folder.join("draft"), self.folder.join("taskbell.toml"));
        std::fs::write(&draft, lines.join("\n")).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Writes a file in the rig's folder, and returns its path.
    pub fn file(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        let path = self.folder.join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub async fn server(&self) -> Process {
        self.server_with("").await
    }

    pub async fn server_with(&self, more: &str) -> Process {
        let server =
            Process::start("taskbell", &["server", "--config", &self.configure(more)], &[]);
        server.wait_for_log(&format!("serving app app={:?}", self.app)).await;
        server
    }

    /// Starts a `test-worker` for the type `job`.
    pub async fn worker(&self) -> Process {
        self.worker_with(&[]).await
    }

    pub async fn worker_with(&self, variables: &[(&str, &str)]) -> Process {
        let worker = self.start("test-worker", variables);
        worker.wait_for_log("worker has started").await;
        worker
    }

    pub async fn server_and_worker(&self) -> (Process, Process) {
        tokio::join!(self.server(), self.worker())
    }

    /// Starts a program that is built on the SDK, with the variables that point it at this app.
    pub fn start(&self, program: &str, more: &[(&str, &str)]) -> Process {
        self.start_with(program, &[], more)
    }

    pub fn start_with(&self, program: &str, args: &[&str], more: &[(&str, &str)]) -> Process {
        let variables = [
            ("TASKBELL_APP", self.app.as_str()),
            ("TASKBELL_DATABASE_URL", &self.db.url),
            ("TASKBELL_BROKER_URL", self.broker_url.as_deref().unwrap_or("")),
            ("TASKBELL_LOCK_URL", self.lock_url.as_deref().unwrap_or("")),
            ("TASKBELL_NAMESPACE", &self.namespace),
            ("TASKBELL_LEASE", self.lease),
            ("TEST_FOLDER", self.folder.to_str().unwrap()),
        ];
        Process::start(program, args, &[&variables, more].concat())
    }

    pub async fn client(&self) -> Client {
        let settings = Settings::new(&self.db.url).app(&self.app).namespace(&self.namespace);
        Client::connect(self.broker_url.iter().fold(settings, Settings::broker_url)).await.unwrap()
    }

    pub async fn operator(&self) -> Operator {
        self.client().await.operator("tester")
    }

    /// Opens the store, for a test that does a server's or a worker's operations itself.
    pub async fn store(&self) -> Store {
        let options = StoreOptions::new(1, Duration::from_secs(60));
        Store::open(&self.db.url.as_str().into(), None, options).await.unwrap()
    }

    pub async fn sql(&self, statement: &str) -> Vec<String> {
        sql(&self.db, statement).await
    }

    /// Inserts a task of type `job` with this script, and `columns` such as `{"priority": 4}`.
    pub async fn add(&self, id: &str, script: Value, columns: Value) {
        self.add_many([id.to_owned()], script, columns).await;
    }

    pub async fn add_many(
        &self,
        ids: impl IntoIterator<Item = String>,
        script: Value,
        mut columns: Value,
    ) {
        let columns = columns.as_object_mut().unwrap();
        columns.entry("type").or_insert("job".into());
        columns.entry("dataMap").or_insert(script);
        let names = columns.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let values =
            columns.values().map(|value| self.literal(value)).collect::<Vec<_>>().join(", ");
        let rows = ids.into_iter().map(|id| format!("({}, {values})", self.literal(&id.into())));
        let rows = rows.collect::<Vec<_>>().join(", ");
        self.sql(&format!("INSERT INTO Task (id, {names}) VALUES {rows}")).await;
    }

    fn literal(&self, value: &Value) -> String {
        let text = match value {
            Value::Null | Value::Number(_) => return value.to_string(),
            Value::String(text) => text.replace('\'', "''"),
            json => json.to_string().replace('\'', "''"),
        };
        let has_escapes = self.db.engine() == Engine::MySql;
        format!("'{}'", if has_escapes { text.replace('\\', "\\\\") } else { text })
    }

    /// Waits until a query returns these rows.
    pub async fn until(&self, query: &str, expected: &[&str]) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let rows = self.sql(query).await;
            if rows == expected {
                return;
            }
            assert!(Instant::now() < deadline, "{query}\n  gives {rows:?}\n  not {expected:?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until a task has this `status|round`, such as `3|1` for done after one round.
    pub async fn until_task(&self, id: &str, status_and_round: &str) {
        self.until(
            &format!("SELECT status, round FROM Task WHERE id = '{id}'"),
            &[status_and_round],
        )
        .await;
    }

    /// Waits until every task is done. It times out only if progress stops, so a large backlog does
    /// not fail on a busy machine. Finished shards count as progress, because with many sharded
    /// tasks none is done until most runs are.
    pub async fn until_all_done(&self) {
        const COUNTS: &str = "SELECT COUNT(*) FROM Task WHERE status <> 3; \
            SELECT COUNT(*) FROM TaskHistory WHERE outcome = 'succeeded' AND shards > 1";
        let count = async || -> [u32; 2] {
            let counts = self.sql(COUNTS).await;
            [0, 1].map(|at| counts[at].parse().unwrap())
        };
        let [mut left, mut succeeded] = count().await;
        while left > 0 {
            [left, succeeded] =
                eventually(&format!("fewer than {left} tasks are left"), async || {
                    // Poll less often when many tasks are left, since counting them competes with
                    // running them.
                    tokio::time::sleep(Duration::from_millis(left.min(1000).into())).await;
                    Some(count().await).filter(|now| now[0] < left || now[1] > succeeded)
                })
                .await;
        }
    }

    /// Runs a new task of the lowest priority to completion. Anything that was due earlier has then
    /// had its chance to run.
    pub async fn run_barrier_task(&self) {
        let id = unique_name();
        self.add(&id, Value::Null, serde_json::json!({"priority": 0})).await;
        self.until_task(&id, "3|1").await;
    }

    /// Returns these columns of the task's rows in `TaskHistory`, oldest first.
    pub async fn history(&self, id: &str, columns: &str) -> Vec<String> {
        self.sql(&format!("SELECT {columns} FROM TaskHistory WHERE taskId = '{id}' ORDER BY id"))
            .await
    }

    /// Lets handlers continue past the script step `{"gate": name}`.
    pub fn open_gate(&self, name: &str) {
        std::fs::write(self.folder.join(name), "").unwrap();
    }

    pub fn event_log(&self) -> Vec<Entry> {
        EventLog::read(&self.folder.join("ledger")).unwrap()
    }

    pub fn events(&self, event: Event, id: &str) -> Vec<Entry> {
        self.event_log()
            .into_iter()
            .filter(|entry| entry.event == event && entry.task == id)
            .collect()
    }

    pub fn starts(&self, id: &str) -> Vec<Entry> {
        self.events(Event::Started, id)
    }

    pub async fn until_event(&self, event: Event, id: &str, count: usize) -> Vec<Entry> {
        let what = format!("{id} has {count} of {event:?}");
        eventually(&what, async || {
            Some(self.events(event, id)).filter(|found| found.len() >= count)
        })
        .await
    }

    pub async fn until_started(&self, id: &str) -> Entry {
        self.until_event(Event::Started, id, 1).await.remove(0)
    }
}

/// Returns the time this many seconds from now, formatted for a UTC column.
pub fn in_seconds(seconds: i64) -> String {
    column(Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
}

pub fn ids(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |index| format!("{prefix}{index}"))
}

/// Returns the highest number of handlers that ran at once, among the entries that `counts`
/// accepts.
pub fn max_concurrent(event_log: &[Entry], counts: impl Fn(&Entry) -> bool) -> i32 {
    let changes = event_log.iter().filter(|entry| counts(entry)).map(|entry| match entry.event {
        Event::Started => 1,
        Event::SawCancel => 0,
        Event::Stopped => -1,
    });
    changes.fold((0, 0), |(now, max), change| (now + change, max.max(now + change))).1
}
