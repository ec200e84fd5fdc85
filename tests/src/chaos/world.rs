//! The services, apps, servers and workers of one run.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row as _};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::RwLock;

use super::Options;
use super::member::{Member, Role};
use super::record::Record;
use super::workload::Row;
use crate::ledger::{Ledger, Line};
use crate::services::{broker_url, mysql_url, redis_url, zookeeper_url};

pub const APPS: [&str; 2] = ["shop", "depot"];
pub const NAMESPACE: &str = "chaos";
const SERVERS: usize = 2;
const WORKERS_PER_APP: usize = 3;
const ROWS_PER_INSERT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Database,
    Broker,
    Locks,
}

pub struct World {
    pub options: Options,
    pub members: Vec<Member>,
    /// Holds the ledger and the logs.
    folder: TempDir,
    record: Mutex<Record>,
    /// Written while a service is down, and read while the harness uses it. So the harness always
    /// knows whether a statement of its own took effect.
    uptime: [RwLock<()>; 3],
}

impl World {
    pub async fn start(options: Options) -> Self {
        let folder = tempfile::Builder::new().prefix("taskbell-evidence.").tempdir().unwrap();
        Ledger::open(&folder.path().join("ledger")).unwrap();
        let (members, record, uptime) = Default::default();
        let mut world = Self { options, members, folder, record, uptime };
        for app in APPS {
            world.sql("", &format!("CREATE DATABASE {app}")).await;
            let (url, zone) = (world.database_url(app), Some(jiff::tz::Offset::UTC));
            taskbell_migrations::migrate(&url, zone).await.unwrap();
            world
                .sql(app, "CREATE TABLE Effect (task varchar(256), token bigint, KEY (task))")
                .await;
        }
        let servers = (1..=SERVERS).map(|number| (number, None));
        let workers = APPS.map(|app| (1..=WORKERS_PER_APP).map(move |number| (number, Some(app))));
        for (number, app) in servers.chain(workers.into_iter().flatten()) {
            world.members.push(Member::new(number, app, &world).await);
        }
        join_all(world.members.iter().map(async |it| it.hold(&world).await.start().await)).await;
        world
    }

    pub async fn kill_all(&self) {
        for member in &self.members {
            member.hold(self).await.end(Signal::SIGKILL).await;
        }
    }

    pub fn close(self, passed: bool) {
        if !passed || self.options.keep {
            println!("The ledger and the logs are in {}", self.folder.keep().display());
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub fn ledger(&self) -> Vec<Line> {
        Ledger::read(&self.folder().join("ledger")).unwrap()
    }

    pub fn members(&self, role: Role) -> Vec<&Member> {
        self.members.iter().filter(|member| member.role == role).collect()
    }

    pub fn uptime(&self, service: Service) -> &RwLock<()> {
        &self.uptime[service as usize]
    }

    pub fn url(&self, service: Service) -> String {
        match service {
            Service::Database => mysql_url(),
            Service::Broker => broker_url(),
            Service::Locks if self.options.locks == "redis" => redis_url(),
            Service::Locks => zookeeper_url(),
        }
    }

    /// Without TLS, so that a proxy can see a COMMIT.
    pub fn database_url(&self, app: &str) -> String {
        format!("{}/{app}?ssl-mode=disabled", mysql_url())
    }

    /// `verb` is `start`, `stop` or `kill`.
    pub async fn control(&self, verb: &str, service: Service) {
        let name = match service {
            Service::Database => "mysql",
            Service::Broker => "rabbitmq",
            Service::Locks => &self.options.locks,
        };
        self.stack(&[verb, name]).await;
    }

    pub async fn stack(&self, arguments: &[&str]) {
        let output =
            Command::new(&self.options.stack_script).args(arguments).output().await.unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "scripts/stack {arguments:?}: {errors}");
    }

    /// Runs SQL as a user would, and gives the first value of each row.
    pub async fn sql(&self, app: &str, sql: &str) -> Vec<String> {
        const DEADLOCK: Option<&str> = Some("40001");
        let _up = self.uptime(Service::Database).read().await;
        let mut connection = MySqlConnection::connect(&self.database_url(app)).await.unwrap();
        let rows = loop {
            match connection.fetch_all(AssertSqlSafe(sql.to_owned())).await {
                Err(sqlx::Error::Database(error)) if error.code().as_deref() == DEADLOCK => {}
                rows => break rows.unwrap_or_else(|error| panic!("{sql:.200}: {error}")),
            }
        };
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get_unchecked(0)).collect()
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
