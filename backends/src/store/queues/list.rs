//! Lists the queues with their exact lengths.

use jiff::Timestamp;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;

use super::{QueueHead, QueueStore};
use crate::store::tables::task_run;
use crate::store::{Result, StoreError};

/// The queued runs of one route and priority.
#[derive(Clone, Debug)]
pub struct Queue {
    pub route: Route,
    pub priority: u8,
    pub runs: usize,
    pub since: Timestamp,
}

impl Queue {
    /// The route, run count and oldest time, as issue detection takes them.
    pub fn summary(&self) -> (&Route, usize, Timestamp) {
        (&self.route, self.runs, self.since)
    }
}

impl QueueStore {
    /// Returns the non-empty queues and the current time. It reads every queued run, to count them.
    pub async fn list(&self) -> Result<(Vec<Queue>, Timestamp)> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT line, place, COUNT(*), {wake_at} FROM {} WHERE state = 'queued' \
                     GROUP BY line, place; SELECT {}",
                    task_run::by_state(db),
                    db.engine.select_now(),
                    wake_at = db.engine.select_time("MIN(wakeAt)")
                );
                let mut rows = db.script(sql).await?;
                let now = rows.pop().ok_or_else(StoreError::no_row)?.time()?;
                let queues = rows.iter_mut().map(|row| {
                    Ok(Queue {
                        route: Route::from_key(&row.text()?),
                        priority: MAX_PRIORITY.saturating_sub(row.int()?),
                        runs: row.int()?,
                        since: row.time()?,
                    })
                });
                Ok((queues.collect::<Result<_>>()?, now))
            })
            .await
    }

    /// Returns the first runs in a queue that were queued by `until`.
    pub async fn queued(
        &self,
        queue: &Queue,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        let Queue { route, priority, since, .. } = queue.clone();
        let wanted = [(QueueHead { route, priority, since }, Some(until), limit)];
        Ok(self.queued_in(&wanted).await?.concat())
    }
}
