//! The URLs of the test services, a private database for each test, and polling.

use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection};
use tempfile::TempDir;
use url::Url;

/// How long a test waits for anything. It is generous because tests may share two cores with the
/// services. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);

fn url_from(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run the tests with scripts/test"))
}

pub fn mysql_url() -> String {
    url_from("TASKBELL_TEST_MYSQL_URL")
}

pub fn postgres_url() -> String {
    url_from("TASKBELL_TEST_POSTGRES_URL")
}

pub fn pgbouncer_url() -> String {
    url_from("TASKBELL_TEST_PGBOUNCER_URL")
}

/// Whether tests reach their PostgreSQL databases through PgBouncer.
pub fn is_pooled() -> bool {
    std::env::var("TASKBELL_TEST_POOLED").is_ok_and(|value| value == "1")
}

pub fn broker_url() -> String {
    url_from("TASKBELL_TEST_BROKER_URL")
}

pub fn redis_url() -> String {
    url_from("TASKBELL_TEST_REDIS_URL")
}

pub fn zookeeper_url() -> String {
    url_from("TASKBELL_TEST_ZOOKEEPER_URL")
}

/// Returns a name for a database or namespace that no other test uses.
pub fn unique_name() -> String {
    format!("tbtest_{}", &uuid::Uuid::now_v7().simple().to_string()[20..])
}

/// Polls until `probe` returns a value, and panics after `DEADLINE`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    MySql,
    Postgres,
    Sqlite,
}

impl Engine {
    pub fn of(url: &str) -> Self {
        match url.split(':').next() {
            Some("sqlite") => Self::Sqlite,
            Some("postgres" | "postgresql") => Self::Postgres,
            _ => Self::MySql,
        }
    }

    /// Picks the value for this engine, in a test that runs only on database servers.
    pub fn pick<T>(self, mysql: T, postgres: T) -> T {
        match self {
            Self::MySql => mysql,
            Self::Postgres => postgres,
            Self::Sqlite => panic!("SQLite is not a database server"),
        }
    }
}

/// An empty database, removed on drop.
pub struct Database {
    pub url: String,
    location: Location,
}

enum Location {
    Server { server: String, name: String },
    Folder { _folder: TempDir },
    External,
}

impl Database {
    /// Refers to a database on a server that the test owns. Dropping this does not remove it.
    pub fn at(url: String) -> Self {
        Self { url, location: Location::External }
    }

    pub fn engine(&self) -> Engine {
        Engine::of(&self.url)
    }

    pub async fn empty(engine: Engine) -> Self {
        crate::machine::share().await;
        match engine {
            Engine::MySql | Engine::Postgres => {
                let server = if engine == Engine::MySql { mysql_url() } else { postgres_url() };
                let name = unique_name();
                on_server(&server, format!("CREATE DATABASE {name}")).await.unwrap();
                let has_pooler = engine == Engine::Postgres && is_pooled();
                let address = if has_pooler { pgbouncer_url() } else { server.clone() };
                let mut url = Url::parse(&address).unwrap();
                url.set_path(&name);
                Self { url: url.into(), location: Location::Server { server, name } }
            }
            Engine::Sqlite => {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}", folder.path().join("app.db").display());
                Self { url, location: Location::Folder { _folder: folder } }
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Location::Server { server, name } = &self.location else { return };
        // A failed test's open transaction must not hang the suite.
        let sql = match self.engine() {
            Engine::Postgres => format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"),
            _ => format!("SET lock_wait_timeout = 2; DROP DATABASE IF EXISTS {name}"),
        };
        let server = server.clone();
        let cleaner = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(on_server(&server, sql))
        });
        let _ = cleaner.join();
    }
}

async fn on_server(server: &str, sql: String) -> sqlx::Result<()> {
    if Engine::of(server) == Engine::Postgres {
        let mut connection = PgConnection::connect(server).await?;
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
        return connection.close().await;
    }
    let mut connection = MySqlConnection::connect(server).await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
    connection.close().await
}

/// Defines one test for each engine from each `async fn name(engine: Engine)`.
#[macro_export]
macro_rules! on_each_engine {
    ($($case:ident),+ $(,)?) => {$(
        $crate::on_engines!($case, mysql: MySql, postgres: Postgres, sqlite: Sqlite);
    )+};
}

/// Like `on_each_engine!`, for tests that need a database server: its connections, or its row locks.
#[macro_export]
macro_rules! on_each_server_engine {
    ($($case:ident),+ $(,)?) => {$(
        $crate::on_engines!($case, mysql: MySql, postgres: Postgres);
    )+};
}

/// Like `on_each_engine!`, for what PostgreSQL lacks: a column time zone, or a database of 0.1.0.
#[macro_export]
macro_rules! on_mysql_and_sqlite {
    ($($case:ident),+ $(,)?) => {$(
        $crate::on_engines!($case, mysql: MySql, sqlite: Sqlite);
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_engines {
    ($case:ident, $($name:ident: $engine:ident),+) => {
        mod $case {$(
            #[tokio::test]
            async fn $name() {
                super::$case($crate::services::Engine::$engine).await;
            }
        )+}
    };
}
