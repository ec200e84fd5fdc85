//! Finishing a run and claiming its mutex's next waiter in one transaction, so that the worker can
//! keep the lock. `TaskRun` names a holder throughout, so no other run can get in between.

use taskbell_core::rules::Report;
use taskbell_core::rules::claim::is_routed_to;
use taskbell_core::run::Run;

use super::RunStore;
use super::claim::{Claim, Claimant, Offer};
use super::committed::Committed;
use super::finish::Source;
use crate::lock::LockGrant;
use crate::store::Result;
use crate::store::tables::{snapshot, task_run};

/// The result of [`RunStore::hand_over`].
#[derive(Debug)]
pub struct HandedOver {
    /// Has no history if the report was not recorded. It must then be sent to `finish`.
    pub committed: Committed,
    /// The run that holds the lock now.
    pub next: Option<Claim>,
}

impl RunStore {
    /// Records the report of the run that holds `held`. Claims the first waiter too, unless it is
    /// routed elsewhere or `accepts` refuses it.
    pub async fn hand_over(
        &self,
        report: &Report,
        held: &LockGrant,
        claimant: &Claimant,
        accepts: impl FnOnce(&Run) -> bool,
    ) -> Result<HandedOver> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin(db).await?;
                let reports = std::slice::from_ref(report);
                let (finished, _) =
                    self.apply_reports(db, reports, Source::Worker, snapshot.at).await?;
                let committed = finished.committed;
                let mut next = None;
                if !committed.history.is_empty()
                    && let Some(run) = task_run::lock_first_waiter(db, &held.mutex).await?
                    && is_routed_to(&claimant.worker, &run, &snapshot.controls)
                    && run.scheduled_at <= snapshot.at.now
                    && accepts(&run)
                {
                    let offers = [Offer::queued(run.key.clone())];
                    let runs = [(run.key.clone(), run)].into();
                    let leasing = self.lease(db, claimant, &offers, runs, snapshot, Some(held));
                    next = leasing.await?.claims.pop();
                } else {
                    db.commit().await?;
                }
                Ok(HandedOver { committed, next })
            })
            .await
    }
}
