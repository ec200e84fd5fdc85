//! Taking back the leases that nobody renews.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_core::rules::expire::{LeaseRow, Renewals};
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::Lease;

use super::committed::{Committed, WriteFailure};
use super::finish::stored_reports;
use super::{RunStore, finish, renew};
use crate::store::tables::{distinct, task_run};
use crate::store::{Result, StoreError};

const BATCH: usize = 250;

#[derive(Clone, Default)]
pub(crate) struct SeenRenewals(Arc<Mutex<Renewals>>);

impl RunStore {
    /// Checks every lease once, and ends those that the earlier calls have shown to be expired.
    /// It is to be called about once a second.
    pub async fn expire_leases(&self, announce: impl Fn(Committed)) -> Result<()> {
        let gap = self.renewals.0.lock().unwrap().begin_check(Instant::now());
        let rows = self.read_leases().await?;
        let expired = self.renewals.0.lock().unwrap().end_check(rows, gap, Instant::now());
        // First all of this, which no lock on `Task` can hold up.
        for rows in expired.chunks(BATCH) {
            self.report_deaths(rows).await?;
        }
        for rows in expired.chunks(BATCH) {
            let ids = distinct(rows.iter().map(|row| row.lease.run.task_id.clone()).collect());
            announce(self.finish_stored(&ids).await?);
        }
        Ok(())
    }

    /// Tasks with a stored report are set aside on the way, which has it applied.
    async fn read_leases(&self) -> Result<Vec<LeaseRow>> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT {}; SELECT taskId, shard, token, {wake_at}, leaseMillis, report IS \
                     NOT NULL FROM {} WHERE state = 'leased'",
                    db.engine.select_now(),
                    task_run::by_state(db),
                    wake_at = db.engine.select_time("wakeAt")
                );
                let sent = Instant::now();
                let mut rows = db.script(sql).await?.into_iter();
                let now =
                    db.clock.note(rows.next().ok_or_else(StoreError::no_row)?.time()?, sent).time;
                let mut leases = Vec::new();
                for mut row in rows {
                    let (lease, until) =
                        (Lease { run: row.run_key()?, token: row.int()? }, row.time()?);
                    // A lease that 0.1.0 left behind has no length, so the clock decides.
                    let length = match row.optional_int()? {
                        Some(millis) => Duration::from_millis(millis.unsigned_abs()),
                        None if until <= now => Duration::ZERO,
                        None => Duration::MAX,
                    };
                    match row.flag()? {
                        true => self
                            .writer
                            .quarantine
                            .add([lease.run.task_id.as_str()], &WriteFailure::NotTried),
                        false => leases.push(LeaseRow { lease, until, length }),
                    }
                }
                Ok(leases)
            })
            .await
    }

    async fn report_deaths(&self, rows: &[LeaseRow]) -> Result<()> {
        self.db
            .with_connection(async |db| {
                db.begin().await?;
                let locked = renew::lock_leases(db, rows.iter().map(|row| &row.lease)).await?;
                // A worker may have renewed since the rows were read.
                let expired =
                    rows.iter().filter(|row| locked.get(&row.lease.token) == Some(&row.until));
                let ending = Ending::Died("the worker stopped renewing its lease".into());
                let reports: Vec<_> =
                    expired.map(|row| Report::new(row.lease.clone(), ending.clone())).collect();
                stored_reports::store_reports(db, reports.iter().collect()).await?;
                finish::evict_stopped(db, &reports).await;
                db.commit().await
            })
            .await
    }
}
