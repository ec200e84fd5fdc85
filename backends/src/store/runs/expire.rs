//! Expires the leases that their workers have stopped renewing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_core::rules::expire::{LeaseRow, Renewals};
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::{Lease, Renewal};
use tokio::sync::watch;

use super::committed::{Committed, WriteFailure};
use super::finish::stored_reports;
use super::{RunStore, kill, renew};
use crate::store::tables::{distinct, task_run};
use crate::store::{Result, StoreError};

const BATCH: usize = 250;

/// The renewals that earlier calls of `expire_leases` have seen.
#[derive(Clone, Default)]
pub(crate) struct SeenRenewals {
    leases: Arc<Mutex<Renewals>>,
    has_detached_locks: watch::Sender<bool>,
}

impl RunStore {
    /// Checks every lease once, and ends those that earlier calls have shown to be expired. Call it
    /// about once a second.
    pub async fn expire_leases(&self, announce: impl Fn(Committed)) -> Result<()> {
        let gap = self.renewals.leases.lock().unwrap().begin_check(Instant::now());
        let rows = self.read_leases().await?;
        let expired = self.renewals.leases.lock().unwrap().end_check(rows, gap, Instant::now());
        // Store all the reports first, because no lock on `Task` can block that.
        for rows in expired.chunks(BATCH) {
            self.store_expiry_reports(rows).await?;
        }
        for rows in expired.chunks(BATCH) {
            let ids = distinct(rows.iter().map(|row| row.lease.run.task_id.clone()).collect());
            announce(self.finish_stored(&ids).await?);
        }
        Ok(())
    }

    /// Resolves if the last check found a detached attempt with a mutex, or once one does.
    pub async fn until_detached_locks(&self) {
        let _ = self.renewals.has_detached_locks.subscribe().wait_for(|found| *found).await;
    }

    /// Reads the leases that can expire. A task that has a stored report is quarantined
    /// instead, so that the retrier applies the report.
    async fn read_leases(&self) -> Result<Vec<LeaseRow>> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT {}; SELECT taskId, shard, token, {wake_at}, marks, leaseMillis, \
                     report IS NOT NULL, detachedAs IS NOT NULL, lockOwner IS NOT NULL \
                     FROM {} WHERE state = 'leased'",
                    db.engine.select_now(),
                    task_run::by_state(db),
                    wake_at = db.engine.select_time("wakeAt")
                );
                let sent = Instant::now();
                let mut rows = db.script(sql).await?.into_iter();
                let now =
                    db.clock.note(rows.next().ok_or_else(StoreError::no_row)?.time()?, sent).time;
                let mut leases = Vec::new();
                let mut has_detached_locks = false;
                for mut row in rows {
                    let lease = Lease { run: row.run_key()?, token: row.int()? };
                    let renewal = Renewal { until: row.time()?, marks: row.int()? };
                    // A lease from release 0.1.0 has no length, so its expiry time is compared with
                    // the clock.
                    let length = match row.optional_int()? {
                        Some(millis) => Duration::from_millis(millis.unsigned_abs()),
                        None if renewal.until <= now => Duration::ZERO,
                        None => Duration::MAX,
                    };
                    let (has_report, is_detached, has_lock) =
                        (row.flag()?, row.flag()?, row.flag()?);
                    if has_report {
                        let task_id = lease.run.task_id.as_str();
                        self.writer.quarantine.add([task_id], &WriteFailure::NotTried);
                    } else if is_detached {
                        has_detached_locks |= has_lock;
                    } else {
                        leases.push(LeaseRow { lease, renewal, length });
                    }
                }
                self.renewals.has_detached_locks.send_replace(has_detached_locks);
                Ok(leases)
            })
            .await
    }

    async fn store_expiry_reports(&self, rows: &[LeaseRow]) -> Result<()> {
        self.db
            .with_connection(async |db| {
                db.begin().await?;
                let locked = renew::lock_leases(db, rows.iter().map(|row| &row.lease)).await?;
                // A worker may have renewed since the rows were read.
                let expired =
                    rows.iter().filter(|row| locked.get(&row.lease.token) == Some(&row.renewal));
                let ending = Ending::Died("the worker stopped renewing its lease".into());
                let reports: Vec<_> =
                    expired.map(|row| Report::new(row.lease.clone(), ending.clone())).collect();
                stored_reports::store_reports(db, reports.iter().collect()).await?;
                let ended = Vec::from_iter(reports.iter().map(|report| &report.lease));
                kill::by_lock(db, ended).await?;
                db.commit().await?;
                // A worker that froze between its mark and its commit has locked its run. The next
                // check can then end the lease.
                let mut skipped = Vec::from_iter(rows.iter().map(|row| &row.lease));
                skipped.retain(|lease| !locked.contains_key(&lease.token));
                kill::by_lock_or_mark(db, skipped).await?;
                Ok(())
            })
            .await
    }
}
