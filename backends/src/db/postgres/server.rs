//! Connecting to the server, the settings of the store's transactions, and the tables' schema.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sqlx::{ConnectOptions, PgConnection};
use taskbell_core::name::digest;
use taskbell_migrations::driver::Connection;
use taskbell_migrations::postgres::{PostgresTarget, Session, literal};

use crate::db::error::{Result, StoreError};
use crate::db::row::Row;

/// A condition on `pg_locks`, which lists the locks of every database.
pub(super) const IN_THIS_DATABASE: &str =
    "database = (SELECT oid FROM pg_database WHERE datname = current_database())";
/// It is off on a standby, and on a former primary with `default_transaction_read_only`.
pub(super) const IS_WRITABLE: &str = "current_setting('transaction_read_only') = 'off'";

/// The tables go from empty to full in seconds, so a plan must not depend on their statistics. These
/// leave the planner only index scans and nested loops, in the order of the query's joins. An index
/// scan also marks the entries of dead rows, so that the next one skips them.
const PLANNER_SETTINGS: [&str; 7] = [
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "join_collapse_limit = 1",
    "random_page_cost = 1",
    "jit = off",
];

pub(super) struct Server {
    pub target: PostgresTarget,
    /// Statements that make the server end a transaction, and so release its row locks, if this
    /// process freezes while it is idle or reading.
    pub set_timeouts: String,
    store_settings: Arc<str>,
    /// Known from the first connection that finds the tables.
    schema: OnceLock<Schema>,
}

struct Schema {
    quoted_name: String,
    key: i64,
}

impl Server {
    pub fn new(target: PostgresTarget, lease: Duration) -> Self {
        let seconds = lease.as_secs().max(2);
        let set_timeouts = format!(
            "SET LOCAL idle_in_transaction_session_timeout = '{seconds}s';\
             SET LOCAL tcp_user_timeout = '{seconds}s';SET LOCAL statement_timeout = 0;"
        );
        let planner = PLANNER_SETTINGS.map(|setting| format!("SET LOCAL {setting};")).concat();
        let store_settings = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;{}{set_timeouts}{};{planner}",
            target.local_settings(),
            super::waits::CONTROL.restore_lock_waits,
        );
        Self {
            target,
            set_timeouts,
            store_settings: store_settings.into(),
            schema: OnceLock::new(),
        }
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        self.target.options.connect().await.map_err(StoreError::Connect)
    }

    pub async fn connect_for_store(&self) -> Result<Session> {
        let mut session = Session::new(self.connect().await?, self.store_settings.clone());
        if self.schema.get().is_none() {
            let sql = "SELECT nspname FROM pg_namespace \
                       WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('TaskRun'))";
            if let Some(row) = session.script(sql.into()).await?.pop() {
                let name = Row::new(row).text()?;
                let key = i64::from_str_radix(&digest(&[&name])[..15], 16).unwrap_or_default();
                self.schema.get_or_init(|| Schema { quoted_name: literal::identifier(&name), key });
            }
        }
        Ok(session)
    }

    pub fn qualified(&self, table: &str) -> String {
        self.schema.get().map_or(table.into(), |schema| format!("{}.{table}", schema.quoted_name))
    }

    /// A positive number that tells this app's advisory locks and notifications from those of an app
    /// in another schema.
    pub fn schema_key(&self) -> i64 {
        self.schema.get().map_or(0, |schema| schema.key)
    }
}

/// `first` is sent in the same round trip. It is empty or ends in a semicolon.
pub(super) async fn is_read_only(connection: &mut dyn Connection, first: &str) -> Result<bool> {
    let sql = format!("{first}SHOW transaction_read_only");
    Ok(Row::of_script(connection, sql).await?.text()? != "off")
}
