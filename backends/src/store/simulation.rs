//! What the SDK's test kit needs of its SQLite database.

use jiff::Timestamp;
use taskbell_core::run::Run;

use super::Result;
use super::tables::{RUN_COLUMNS, Row};
use crate::db::Sql;
use crate::store::RunStore;

impl RunStore {
    /// Stops the database's clock at `time`.
    pub async fn simulate(&self, time: Timestamp) -> Result<()> {
        let sql = Sql::new("REPLACE INTO TaskSetting (name, value) VALUES ('simulated_time', ?)");
        self.db.with_connection(async |db| db.write(sql.time(time)).await.map(drop)).await
    }

    /// The runs that are queued or leased, as of one instant.
    pub async fn moving_runs(&self) -> Result<Vec<Run>> {
        let sql =
            format!("SELECT {RUN_COLUMNS} FROM TaskRun AS r WHERE r.state IN ('queued', 'leased')");
        self.db
            .with_connection(async |db| db.select(Sql::new(sql)).await)
            .await?
            .iter_mut()
            .map(Row::run)
            .collect()
    }
}
