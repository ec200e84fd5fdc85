//! The queries that the SDK's test kit runs on its SQLite database.

use jiff::Timestamp;
use taskbell_core::run::Run;

use super::RunStore;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_run;

impl RunStore {
    /// Stops the database's clock at `time`.
    pub async fn set_simulated_time(&self, time: Timestamp) -> Result<()> {
        let sql = Sql::new("REPLACE INTO TaskSetting (name, value) VALUES ('simulated_time', ?)");
        self.db.with_connection(async |db| db.write(sql.bind(time)).await.map(drop)).await
    }

    /// Shortens to nothing the delays that a task's runs are suspended for, and makes those runs due.
    /// Returns whether there were any.
    pub async fn skip_delays(&self, task_id: &str, now: Timestamp) -> Result<bool> {
        let shorten = Sql::new(
            "UPDATE TaskStep SET waitMillis = 0 WHERE kind = 'delay' AND state = 'started' \
             AND (stepsId, name) IN (SELECT stepsId, json_extract(suspension, '$.name') \
             FROM TaskRun WHERE taskId = ? AND state = 'suspended')",
        );
        let wake = Sql::new(
            "UPDATE TaskRun SET wakeAt = ? WHERE taskId = ? AND state = 'suspended' \
             AND json_array_length(suspension, '$.signals') = 0",
        );
        self.db
            .with_connection(async |db| {
                db.write(shorten.bind(task_id)).await?;
                Ok(db.write(wake.bind(now).bind(task_id)).await? > 0)
            })
            .await
    }

    /// The runs that are queued or leased, as of one instant.
    pub async fn active_runs(&self) -> Result<Vec<Run>> {
        self.db
            .with_connection(async |db| {
                let columns = task_run::columns(db);
                let sql = format!(
                    "SELECT {columns} FROM TaskRun AS r WHERE r.state IN ('queued', 'leased')"
                );
                db.select(Sql::new(sql)).await?.iter_mut().map(Row::run).collect()
            })
            .await
    }
}
