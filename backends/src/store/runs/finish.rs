//! Recording how attempts ended.

pub(crate) mod stored_reports;

use std::collections::HashMap;

use taskbell_core::rules::{self, Changes, Ending, Report};
use taskbell_core::run::{Lease, Run, RunKey};
use taskbell_core::time::Moment;
use tracing::warn;

use super::committed::Committed;
use super::renew::lease_row;
use super::{RunStore, kill, marked_tasks, renew, signals};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::task_run::{key_row, keys_to_lock};
use crate::store::tables::{task, task_run};

/// Once a transaction has created this many runs, further reports that split a round wait for the
/// next one.
const MAX_NEW_RUNS: usize = 2000;

/// The result of [`RunStore::finish`].
#[derive(Debug)]
pub struct Finished {
    /// The fencing tokens of the reports that must be sent again, because their rows were locked or
    /// they had to wait for another reason. Every other report was either recorded, or ignored
    /// because its lease had been lost.
    pub busy: Vec<u64>,
    pub committed: Committed,
}

/// Where the reports come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// A worker sent the report. It is ignored if the run already has a stored report.
    Worker,
    Stored,
}

impl RunStore {
    /// Records the reports. It is safe to repeat after an error whose outcome is unknown.
    pub async fn finish(&self, reports: &[Report]) -> Result<Finished> {
        self.db
            .with_connection(async |db| {
                let abandoned =
                    Vec::from_iter(reports.iter().filter(is_abandoned).map(|report| &report.lease));
                kill::by_lock_or_mark(db, abandoned).await?;
                self.finish_reports(db, reports, Source::Worker).await
            })
            .await
    }

    /// In one transaction, ends each reported lease that is still held.
    async fn finish_reports(
        &self,
        db: &mut Db<'_>,
        reports: &[Report],
        source: Source,
    ) -> Result<Finished> {
        let at = db.begin().await?;
        let (finished, late) = self.apply_reports(db, reports, source, at).await?;
        db.commit().await?;
        // The reports are already committed, so a failure here is only logged.
        if let Err(error) = uncount_lost_leases(db, late).await {
            warn!(%error, "cannot record that the worker of an expired lease was alive");
        }
        Ok(finished)
    }

    /// Writes the reports in the caller's transaction. Also returns the leases that had ended.
    pub(super) async fn apply_reports<'a>(
        &self,
        db: &mut Db<'_>,
        reports: &'a [Report],
        source: Source,
        at: Moment,
    ) -> Result<(Finished, Vec<&'a Lease>)> {
        // Lock the tasks, so that two shards that end together see each other's results.
        let ids = reports.iter().map(|report| report.lease.run.task_id.as_str()).collect();
        let tasks = match source {
            Source::Worker => task::by_ids(db, ids, Reading::WithoutData, Locking::Skip).await?,
            Source::Stored => marked_tasks::lock_tasks(db, ids, Reading::WithoutData).await?,
        };
        let mut runs =
            runs_under_leases(db, reports.iter().map(|report| &report.lease).collect(), source)
                .await?;

        // A row that was not returned is either deleted or locked. A read without locks shows
        // which.
        let leases = reports.iter().map(|report| &report.lease);
        let unseen = leases.filter(|lease| {
            !runs.contains_key(&lease.run) || !tasks.contains_key(&lease.run.task_id)
        });
        let mut statuses = renew::statuses(db, unseen.collect()).await?;
        statuses.retain(|_, status| status.has_report == (source == Source::Stored));

        let mut changes = Changes::default();
        let mut busy = Vec::new();
        let mut late = Vec::new();
        for report in reports {
            let lease = &report.lease;
            let run = runs.get(&lease.run).filter(|run| run.is_held_by(lease));
            match (run, statuses.get(lease)) {
                // The lease has expired, or the run is gone.
                (None, None) if source == Source::Worker => late.push(lease),
                (None, None) => {}
                // The lease stands, but another transaction has locked the run's row.
                (None, Some(_)) => busy.push(lease.token),
                // The task still exists, but another transaction has locked its row.
                (Some(_), Some(status)) if !status.orphaned => busy.push(lease.token),
                // This batch already inserts too many shards, so the split waits for the next.
                (Some(_), _)
                    if report.split.is_some() && changes.new_runs.len() >= MAX_NEW_RUNS =>
                {
                    busy.push(lease.token);
                }
                (Some(_), _) => {
                    let Some(run) = runs.remove(&lease.run) else { continue };
                    let task = tasks.get(&lease.run.task_id);
                    rules::finish(run, task, report, fastrand::f64(), at, &mut changes);
                }
            }
        }
        signals::queue_if_signalled(db, &mut changes.changed_runs, at.now).await?;
        let committed = self.writer.write(db, changes, at).await?;
        let refused =
            reports.iter().filter(|report| committed.was_refused(&report.lease.run.task_id));
        busy.extend(refused.map(|report| report.lease.token));
        Ok((Finished { busy, committed }, late))
    }
}

/// Locks the runs that are held under these leases and can accept a report from `source`, skipping
/// rows that are already locked.
async fn runs_under_leases(
    db: &mut Db<'_>,
    leases: Vec<&Lease>,
    source: Source,
) -> Result<HashMap<RunKey, Run>> {
    let sql = format!(
        "SELECT {run_columns} FROM {} WHERE r.report {} {}",
        renew::leased_runs(db),
        if source == Source::Stored { "IS NOT NULL" } else { "IS NULL" },
        db.engine.locking(Locking::Skip),
        run_columns = task_run::columns(db)
    );
    task_run::select(db, sql, keys_to_lock(leases.into_iter().map(lease_row))).await
}

/// Decrements `lostLeases` for late reports. A worker that reports on an expired lease was
/// disconnected and did not crash, so the expiry should not count against the run.
async fn uncount_lost_leases(db: &mut Db<'_>, late: Vec<&Lease>) -> Result<()> {
    let sql =
        format!("SELECT r.taskId, r.shard FROM {} WHERE r.lostLeases > 0", task_run::keyed(db));
    let keys = late.iter().map(|lease| key_row(&lease.run)).collect();
    for mut row in db.select_batch(sql, keys).await? {
        let sql = Sql::new(
            "UPDATE TaskRun SET lostLeases = lostLeases - 1 \
             WHERE taskId = ? AND shard = ? AND lostLeases > 0",
        );
        db.write(sql.bind(row.text()?).bind(row.int::<u32>()?)).await?;
    }
    Ok(())
}

/// Whether the handler was stopped from outside, so that its transaction may still be open.
fn is_abandoned(report: &&Report) -> bool {
    use Ending::{Cancelled, Died, Disconnected, Interrupted, Lost, TimedOut};
    matches!(
        report.ending,
        Lost(_) | Died(_) | Disconnected(_) | TimedOut(_) | Cancelled | Interrupted
    )
}
