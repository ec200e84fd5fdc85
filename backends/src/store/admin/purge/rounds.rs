//! Deletes the rows of `TaskRound` that are past their retention.

use std::time::Duration;

use taskbell_core::time;

use super::{PAGE_ROWS, Purged};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::admin::AdminStore;

/// Longer than the time for which a round is reported as unfinished.
const MIN_RETENTION: Duration = Duration::from_secs(8 * 86_400);

impl AdminStore {
    /// Deletes a page of the records that have not changed for `retention`. A task keeps its last
    /// round, and the periods that are ready to run.
    pub async fn purge_rounds(&self, retention: Duration) -> Result<Purged<()>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = time::before(now, retention.max(MIN_RETENTION));
                let sql = Sql::new(format!(
                    "SELECT d.taskId, {scheduled_at}, t.id IS NOT NULL AND ( \
                     COALESCE(d.pending, '') = 'ready' OR (SELECT 1 FROM TaskRound AS l {} WHERE \
                     l.taskId = d.taskId AND l.scheduledAt > d.scheduledAt AND l.round IS NOT \
                     NULL AND l.isManual = FALSE LIMIT 1) IS NULL) FROM TaskRound AS d LEFT JOIN \
                     Task AS t ON t.id = d.taskId WHERE d.changedAt < ? ORDER BY d.changedAt \
                     LIMIT {PAGE_ROWS}",
                    db.engine.force_index("PRIMARY"),
                    scheduled_at = db.engine.select_time("d.scheduledAt")
                ));
                let page = db.select(sql.bind(cutoff)).await?;
                let next = (page.len() == PAGE_ROWS).then_some(());
                let mut deleted = 0;
                for mut row in page {
                    let (id, time, stays) = (row.text()?, row.time()?, row.flag()?);
                    let key = "WHERE taskId = ? AND scheduledAt = ? AND changedAt < ?";
                    let sql = match stays {
                        // Updating `changedAt` keeps the row out of the next scan.
                        true => {
                            Sql::new(format!("UPDATE TaskRound SET changedAt = ? {key}")).bind(now)
                        }
                        false => Sql::new(format!("DELETE FROM TaskRound {key}")),
                    };
                    let matched = db.write(sql.bind(id).bind(time).bind(cutoff)).await?;
                    deleted += if stays { 0 } else { matched as usize };
                }
                Ok(Purged { deleted, next })
            })
            .await
    }
}
