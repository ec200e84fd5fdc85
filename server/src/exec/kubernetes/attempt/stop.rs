//! Deletes an attempt's Job or those before it, and waits until their pods have stopped.

use std::time::Duration;

use taskbell::remote::DetachExt;
use taskbell_backends::store::LeaseState;
use tokio::time::{sleep, timeout};

use super::{Attempt, MAX_RETRY_DELAY, MIN_RETRY_DELAY};
use crate::exec::kubernetes::cluster::{describe, status_code};
use crate::exec::kubernetes::namespace::CONFLICT;
use crate::exec::kubernetes::state::State;
use crate::exec::kubernetes::sweep::with_lease_states;

/// How long to wait for a watch to show that a pod has stopped, before asking again.
const STOP_CHECK_INTERVAL: Duration = Duration::from_secs(10);

impl Attempt<'_> {
    /// Returns once the Jobs of attempts that have ended are gone, with their pods.
    pub(super) async fn delete_earlier(&self, run_selector: &str) {
        loop {
            let list = || self.namespace.list(run_selector);
            let jobs = self.persist("its Job cannot be created", list).await;
            let Ok(mut jobs) = with_lease_states(self.cx.client(), jobs).await else {
                sleep(MAX_RETRY_DELAY).await;
                continue;
            };
            jobs.retain(|(job, lease)| *lease == LeaseState::Ended || job.is_deleting);
            let Some((earlier, _)) = jobs.pop() else { return };
            let seen = self.namespace.seen(&earlier.name);
            if !earlier.is_deleting {
                let delete = || self.namespace.delete(&earlier.name, None);
                self.persist("an earlier attempt's Job cannot be deleted", delete).await;
            }
            self.wait_for(format!("an earlier attempt's Job {} is not gone yet", earlier.name));
            let _ =
                timeout(STOP_CHECK_INTERVAL, self.namespace.changed(&earlier.name, &seen)).await;
        }
    }

    /// Deletes the Job, and waits until its pod has stopped. If the work had already ended by
    /// itself, it returns how, and keeps the Job until that is recorded.
    pub(super) async fn stop(&self) -> Option<State> {
        let waited_for = self.waiting_for.lock().unwrap().clone();
        let mut has_deleted = false;
        let state = loop {
            let seen = self.namespace.seen(self.job);
            let view = self.read().await;
            self.note_start(&view);
            // While its sidecars stop, a pod does not yet say how its work has ended.
            let awaits_result = !has_deleted && view.state() == State::Running;
            if view.has_stopped() && !awaits_result {
                break Some(view.state()).filter(|_| !has_deleted);
            }
            let must_delete = !view.has_stopped();
            let mut wait = STOP_CHECK_INTERVAL;
            self.wait_for("its pod has not stopped yet".into());
            if let Some(job) = view.job.filter(|job| must_delete && !job.is_deleting) {
                // A worker that takes over after this check changes the Job's version.
                let deleted = match self.cx.is_attended() {
                    true => Some(self.namespace.delete(self.job, job.version).await),
                    false => None,
                };
                match deleted {
                    Some(Ok(())) => has_deleted = true,
                    Some(Err(error)) if status_code(&error) != Some(CONFLICT) => {
                        self.wait_for(format!("its Job cannot be deleted: {}", describe(&error)));
                        wait = MAX_RETRY_DELAY;
                    }
                    _ => wait = MIN_RETRY_DELAY,
                }
            }
            let _ = timeout(wait, self.namespace.changed(self.job, &seen)).await;
        };
        self.set_waiting_for(waited_for);
        state.filter(|it| matches!(it, State::Succeeded | State::Failed(_) | State::OutOfMemory(_)))
    }
}
