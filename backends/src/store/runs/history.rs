//! What workers and the test kit read about rounds: their requests and their history.

use taskbell_core::run::Run;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::Request;

use super::RunStore;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_history, task_request};

impl RunStore {
    /// The request that the run's round was opened with, if any.
    pub async fn request_of(&self, run: &Run) -> Result<Option<Request>> {
        self.db
            .with_connection(async |db| {
                task_request::of_round(db, &run.key.task_id, &run.round_id).await
            })
            .await
    }

    /// Returns how each shard of the run's round ended, in shard order.
    pub async fn shard_endings(&self, run: &Run) -> Result<Vec<Entry>> {
        let filter = format!("AND h.step IS NULL AND h.shards = {}", run.shards);
        let (id, time) = (&run.key.task_id, run.scheduled_at);
        let mut endings = Vec::new();
        // The newest rows usually cover every shard. A round that resumes another also has shards
        // in earlier rounds, and needs the query without a limit.
        for limit in [format!("LIMIT {}", run.shards), String::new()] {
            if endings.len() < run.shards as usize {
                endings = self
                    .db
                    .with_connection(async |db| {
                        task_history::endings(db, id, time, &filter, &limit).await
                    })
                    .await?;
            }
        }
        endings.sort_by_key(|entry| entry.shard);
        Ok(endings)
    }

    /// The history after the row `id`, oldest first, with the id of the last row.
    #[cfg(feature = "scheduler")]
    pub async fn history_after(&self, mut id: u64) -> Result<(Vec<Entry>, u64)> {
        self.db
            .with_connection(async |db| {
                let columns = task_history::columns(db);
                let sql = format!(
                    "SELECT h.id, {columns} FROM TaskHistory AS h WHERE h.id > ? ORDER BY h.id"
                );
                let mut entries = Vec::new();
                for mut row in db.select(Sql::new(sql).bind(id)).await? {
                    id = row.int()?;
                    entries.push(row.entry()?);
                }
                Ok((entries, id))
            })
            .await
    }
}
