//! Handles runs that no worker will advance, so a server has to.

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::{RouteOverride, RunState};

use super::lines::QueueHead;
use super::{QueueStore, lines};
use crate::db::batch::{Column, Kind};
use crate::db::value::cells;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::tables::{snapshot, task_run};

impl QueueStore {
    /// Returns the mutexes that have waiting runs but no holder in this app, so no run will pass
    /// them on.
    pub async fn unheld_mutexes(&self) -> Result<Vec<Name>> {
        self.db
            .with_connection(async |db| {
                let parked = lines::line_names(db, RunState::Parked).await?;
                let sql = format!(
                    "SELECT j.line FROM {} WHERE (SELECT 1 FROM {} WHERE r.state = 'leased' AND \
                     r.line = j.line LIMIT 1) IS NULL",
                    db.engine.batch(&[Column("line", Kind::Short)]),
                    task_run::by_state(db),
                );
                let mut rows =
                    db.select_batch(sql, parked.iter().map(|it| cells![it]).collect()).await?;
                rows.iter_mut().map(|row| Ok(Name::fold(&row.text()?))).collect()
            })
            .await
    }

    /// Returns the mutexes that have runs waiting for an earlier ordered task.
    pub async fn mutexes_with_order(&self) -> Result<Vec<Name>> {
        let lines =
            self.db.with_connection(async |db| lines::line_names(db, RunState::Ordered).await);
        Ok(lines.await?.iter().map(|line| Name::fold(line)).collect())
    }

    /// Sends a batch of a canary's runs, queued by `until`, to the stable workers.
    pub async fn reroute_to_stable(
        &self,
        queue: &QueueHead,
        until: Timestamp,
    ) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_with_limits(db).await?;
                let until = if queue.since > snapshot.at.now { super::END_OF_TIME } else { until };
                let line = queue.route.key();
                let due = Some((queue.place(), until));
                let mut runs =
                    super::lock_first(db, RunState::Queued, &line, due, super::WAKE_BATCH).await?;
                runs.iter_mut().for_each(|run| run.route_override = Some(RouteOverride::Fallback));
                super::requeue(db, runs, &snapshot, |_| false).await
            })
            .await
    }
}
