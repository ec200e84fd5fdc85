//! Helpers for tests that inject a fault: a proxy to the database, and a user's open transaction.

use serde_json::{Value, json};
use taskbell_tests::machine::take_exclusive;
use url::Url;

use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::sql::Session;
use crate::support::rig::Rig;

/// Text that only a Rust handler's own transaction sends, for a proxy to find its COMMIT by.
pub const RUN_TRANSACTION: &str = "SAVEPOINT taskbell_run";

/// Columns for a task with one attempt, which fails if a fault is counted as a failed attempt.
pub fn one_attempt() -> Value {
    json!({"options": {"max_attempts": 1}})
}

impl Rig {
    /// Returns a rig with exclusive use of the machine, for a test that asserts a maximum delay.
    pub async fn alone(engine: Engine) -> Self {
        take_exclusive().await;
        Self::new(engine).await
    }

    /// Starts a proxy to the database. TLS is off, so that the proxy can see a COMMIT.
    pub async fn database_proxy(&self) -> Proxy {
        let mut url = Url::parse(&self.db.url).unwrap();
        url.set_query(Some(self.db.engine().pick("ssl-mode=disabled", "sslmode=disable")));
        Proxy::to(url.as_str()).await
    }

    /// Starts a server that reaches the database through the proxy.
    pub async fn server_behind(&mut self, database: &Proxy) -> Process {
        let direct = std::mem::replace(&mut self.db.url, database.url.clone());
        let server = self.server().await;
        self.db.url = direct;
        server
    }

    /// Starts a worker that reaches the database through the proxy.
    pub async fn worker_behind(&self, database: &Proxy) -> Process {
        self.worker_with(&[("TASKBELL_DATABASE_URL", &database.url)]).await
    }

    /// Runs `statements` in a user's transaction, and leaves it open.
    pub async fn open_transaction(&self, statements: &str) -> Session {
        let mut user = Session::open(&self.db).await.unwrap();
        user.run(&format!("BEGIN; {statements}")).await.unwrap();
        user
    }
}
