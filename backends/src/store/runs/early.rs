//! What a worker reads before it starts the runs that it has claimed before they were due.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_core::control::Controls;
use taskbell_core::task::TaskRow;
use taskbell_core::time;

use super::RunStore;
use crate::db::Db;
use crate::db::batch::listed;
use crate::store::Result;
use crate::store::tables::snapshot;
use crate::store::tables::task::Reading;

/// A reading of the database's clock, which had happened by `received`.
#[derive(Clone, Copy, Debug)]
pub struct PreciseTime {
    pub(super) now: Timestamp,
    received: Instant,
}

impl PreciseTime {
    pub(super) async fn read(db: &mut Db<'_>) -> Result<Self> {
        let sql = format!("SELECT {}", db.engine.select_precise_now());
        let now = db.script_row(sql).await?.time()?;
        Ok(Self { now, received: Instant::now() })
    }

    /// An instant by which the database's clock has reached `time`, or `max_wait` has passed.
    pub fn instant_of(self, time: Timestamp, max_wait: Duration) -> Instant {
        self.received + time::between(self.now, time).min(max_wait)
    }
}

impl RunStore {
    pub async fn precise_time(&self) -> Result<PreciseTime> {
        self.db.with_connection(async |db| PreciseTime::read(db).await).await
    }

    /// Returns the ids of the tasks whose rows are still as given, or none if the controls are not.
    /// It takes one round trip, since handlers are waiting.
    pub async fn unchanged_tasks(
        &self,
        tasks: &[&TaskRow],
        controls: &Controls,
    ) -> Result<HashSet<String>> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT TRUE, {} FROM Task AS t {} WHERE t.id IN ({}); SELECT FALSE, {}",
                    Reading::Whole.columns(db),
                    db.engine.force_index("PRIMARY"),
                    listed(tasks, |task| db.literal(&task.id)),
                    snapshot::control_values(),
                );
                let (mut unchanged, mut control_rows) = (HashSet::new(), Vec::new());
                for mut row in db.script(sql).await? {
                    if row.flag()? {
                        let task = row.task()?.filter(|task| tasks.contains(&task));
                        unchanged.extend(task.map(|task| task.id));
                    } else {
                        control_rows.push(row);
                    }
                }
                if snapshot::read_controls(control_rows) != *controls {
                    unchanged.clear();
                }
                Ok(unchanged)
            })
            .await
    }
}
