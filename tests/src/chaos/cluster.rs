//! The cluster under test: the services, apps, servers and workers of one run.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::RwLock;
use url::Url;

use super::dialect::Dialect;
use super::gateway::Language;
use super::node::{Node, Role};
use super::record::Record;
use super::workload::Row;
use super::{Options, flow, unaffected};
use crate::event_log::{Entry, EventLog, STEP_LOG};
use crate::services::Database;
use crate::sql::Session;

pub const APPS: [&str; 2] = ["shop", "depot"];
pub const NAMESPACE: &str = "chaos";
/// Precedes those of the harness's own statements that must not take gap locks.
pub const READ_COMMITTED: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
const SERVERS: usize = 2;
const WORKERS_PER_APP: usize = 3;
/// A killed or frozen worker's runs need another worker to move to.
const WORKERS_PER_LANGUAGE: usize = 2;
/// `checkpoint` numbers the checkpoint or step that the effect commits with. It is NULL if it commits
/// with the run.
const CREATE_EFFECT: &str = "CREATE TABLE Effect (task varchar(256), token bigint, checkpoint int); \
     CREATE INDEX IX_Effect_task ON Effect (task)";
const ROWS_PER_INSERT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Database,
    Broker,
    Locks,
}

pub struct Cluster {
    pub options: Options,
    pub nodes: Vec<Node>,
    /// Holds the event log and the processes' logs.
    folder: TempDir,
    record: Mutex<Record>,
    /// One lock for each service. A fault takes it for writing while the service is down, and the
    /// harness takes it for reading while it uses the service. So the harness always knows whether
    /// its own statements took effect.
    uptime: [RwLock<()>; 3],
    /// The current primary database: its name in `scripts/stack`, and its URL.
    primary: Mutex<(&'static str, String)>,
    broker_url: String,
    lock_url: String,
    /// How far the database's clock is currently set back.
    pub setback: Mutex<Duration>,
    /// Held by the fault that is changing the database's clock, or by the workload to prevent that.
    pub clock: tokio::sync::Mutex<()>,
    pub is_workload_paused: AtomicBool,
}

impl Cluster {
    pub async fn start(options: Options) -> Self {
        let folder = tempfile::Builder::new().prefix("taskbell-evidence.").tempdir().unwrap();
        EventLog::open(&folder.path().join("ledger")).unwrap();
        EventLog::open(&folder.path().join(STEP_LOG)).unwrap();
        let dialect = options.database;
        let mut cluster = Self {
            options,
            nodes: Vec::new(),
            folder,
            record: Mutex::default(),
            uptime: Default::default(),
            primary: Mutex::new((dialect.name(), String::new())),
            broker_url: String::new(),
            lock_url: String::new(),
            setback: Mutex::default(),
            clock: Default::default(),
            is_workload_paused: AtomicBool::new(false),
        };
        cluster.primary.get_mut().unwrap().1 = cluster.stack(&["url", dialect.name()]).await;
        cluster.broker_url = cluster.stack(&["url", &cluster.options.broker]).await;
        cluster.lock_url = cluster.stack(&["url", &cluster.options.locks]).await;
        for app in APPS {
            cluster.sql(dialect.first_database, &format!("CREATE DATABASE {app}")).await;
            let (url, zone) = (cluster.database_url(app), Some(jiff::tz::Offset::UTC));
            taskbell_migrations::migrate(&url, zone).await.unwrap();
            cluster.sql(app, CREATE_EFFECT).await;
            if !cluster.options.figures {
                cluster.sql(app, &[dialect.setup, unaffected::SETUP].join(";")).await;
            }
        }
        if !cluster.options.figures {
            flow::set_limits(&cluster).await;
        }
        let mut groups = vec![(Role::Server, APPS.to_vec(), SERVERS)];
        groups.extend(APPS.map(|app| (Role::Worker, vec![app], WORKERS_PER_APP)));
        if !cluster.options.figures {
            groups.extend(Language::ALL.map(|language| {
                (Role::Gateway(language), vec![language.app()], WORKERS_PER_LANGUAGE)
            }));
        }
        for (role, apps, count) in groups {
            for number in 1..=count {
                cluster.nodes.push(Node::new(role, number, apps.clone(), &cluster).await);
            }
        }
        join_all(cluster.nodes.iter().map(async |node| node.lock(&cluster).await.start().await))
            .await;
        cluster
    }

    pub async fn kill_all(&self) {
        for node in &self.nodes {
            node.lock(self).await.end(Signal::SIGKILL).await;
        }
    }

    pub fn close(self, passed: bool) {
        if !passed || self.options.keep {
            println!(
                "The event logs (`ledger`, `{STEP_LOG}`) and the process logs are in {}",
                self.folder.keep().display()
            );
        }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.options.database
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub fn event_log(&self) -> Vec<Entry> {
        EventLog::read(&self.folder().join("ledger")).unwrap()
    }

    pub fn nodes(&self, role: Role) -> Vec<&Node> {
        self.nodes.iter().filter(|node| node.role == role).collect()
    }

    pub fn uptime(&self, service: Service) -> &RwLock<()> {
        &self.uptime[service as usize]
    }

    pub fn url(&self, service: Service) -> String {
        match service {
            Service::Database => self.primary.lock().unwrap().1.clone(),
            Service::Broker => self.broker_url.clone(),
            Service::Locks => self.lock_url.clone(),
        }
    }

    pub fn database_url(&self, app: &str) -> String {
        let mut url = Url::parse(&self.url(Service::Database)).unwrap();
        url.set_path(app);
        url.set_query(Some(self.dialect().without_tls));
        url.into()
    }

    /// The time on the database's clock, ignoring a temporary `setback`.
    pub fn latest_time(&self) -> Timestamp {
        self.record().clock_reached(Timestamp::now())
    }

    pub fn database_time(&self) -> Timestamp {
        self.latest_time() - *self.setback.lock().unwrap()
    }

    /// Sends new connections to the replica, which has been promoted and has this URL. Returns the
    /// names of the old primary and the new one.
    pub fn use_new_primary(&self, url: String) -> [&'static str; 2] {
        self.nodes.iter().flat_map(|node| &node.databases).for_each(|link| link.redirect(&url));
        let mut primary = self.primary.lock().unwrap();
        let mut names = self.dialect().servers;
        names.rotate_left(usize::from(primary.0 != self.dialect().name()));
        *primary = (names[1], url);
        names
    }

    /// Applies `verb` to a service: `start`, `stop`, `kill` or `wipe`.
    pub async fn control(&self, verb: &str, service: Service) {
        let name = match service {
            Service::Database => self.primary.lock().unwrap().0,
            Service::Broker => &self.options.broker,
            Service::Locks => &self.options.locks,
        };
        self.stack(&[verb, name]).await;
    }

    /// Runs a `scripts/stack` command and returns its output.
    pub async fn stack(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(&self.options.stack_script);
        crate::stack::run(command.args(arguments).env("TASKBELL_NAMESPACE", NAMESPACE)).await
    }

    /// Runs SQL on a new connection and returns the value of each row.
    pub async fn sql(&self, app: &str, sql: &str) -> Vec<String> {
        let _up = self.uptime(Service::Database).read().await;
        let (connection, values) = self.session(app, sql).await;
        connection.close().await.unwrap();
        values
    }

    /// Like `sql`, but keeps the connection open. The caller must hold the database's `uptime`
    /// lock.
    pub async fn session(&self, app: &str, sql: &str) -> (Session, Vec<String>) {
        let database = Database::at(self.database_url(app));
        loop {
            let mut session = Session::open(&database).await.unwrap();
            match session.run(sql).await {
                Err(sqlx::Error::Database(error))
                    if error.code().as_deref() == Some(self.dialect().deadlock) => {}
                rows => {
                    return (session, rows.unwrap_or_else(|error| panic!("{sql:.200}: {error}")));
                }
            }
        }
    }

    /// Inserts the rows and records them for the checker.
    pub async fn add(&self, rows: Vec<Row>) {
        self.insert(&rows).await;
        self.record().tasks.extend(rows.into_iter().map(|row| row.plan));
    }

    pub async fn insert(&self, rows: &[Row]) {
        for app in APPS {
            let rows: Vec<_> = rows.iter().filter(|row| row.plan.app == app).collect();
            for rows in rows.chunks(ROWS_PER_INSERT) {
                self.sql(app, &format!("INSERT {}", Row::into_task(rows.iter().copied()))).await;
            }
        }
    }
}
