//! Connecting to the server, and asking whether it is still the primary.

use sqlx::mysql::MySqlConnectOptions;
use sqlx::{ConnectOptions, MySqlConnection};
use taskbell_migrations::driver::Connection;

use super::zone::SessionZone;
use crate::db::engine::ConnectionStatus;
use crate::db::error::{Result, StoreError};
use crate::db::row::Row;

pub(super) const NOW: &str = "CAST(UTC_TIMESTAMP(3) AS CHAR)";

/// `super_read_only` implies `read_only`. Aurora's readers set only `innodb_read_only`.
pub(super) fn status_columns() -> String {
    format!("@@read_only, @@innodb_read_only, @@time_zone, {NOW}")
}

/// The LIMIT overrides a `sql_select_limit` of 0.
pub(super) fn select_status() -> String {
    format!("SELECT {} LIMIT 1", status_columns())
}

pub(super) struct Server {
    pub target: MySqlConnectOptions,
    pub zone: SessionZone,
}

impl Server {
    pub fn new(target: MySqlConnectOptions, zone: Option<String>) -> Self {
        // The driver would set UTC, and add two modes to the server's.
        let target = target.timezone(None).pipes_as_concat(false).no_engine_substitution(false);
        let zone = SessionZone { of_url: zone, of_columns: Default::default() };
        Self { target: target.disable_statement_logging(), zone }
    }

    pub async fn connect(&self) -> Result<MySqlConnection> {
        let mut connection = self.target.connect().await.map_err(StoreError::Connect)?;
        self.zone.set_by_name(&mut connection).await?;
        Ok(connection)
    }

    /// Checks whether the server is read-only, and corrects the session's time zone. `script` must
    /// return one row that begins with [`status_columns`].
    pub async fn check(
        &self,
        connection: &mut dyn Connection,
        script: String,
    ) -> Result<ConnectionStatus> {
        let mut row = Row::of_script(connection, script).await?;
        let is_on = |value: &String| value != "0" && value != "OFF";
        let is_read_only = [row.text()?, row.text()?].iter().any(is_on);
        let valid_for = self.zone.correct(connection, &row.text()?, row.time()?).await?;
        Ok(ConnectionStatus { is_read_only, valid_for })
    }
}
