//! Steps for handlers in other processes.

use std::time::Duration;

use taskbell_core::rules::Waited;
use taskbell_core::run::step::{Step, Wait};

use crate::handler::context::Attempt;
use crate::transaction::Part;
use crate::{Context, Outcome, Stop};

/// The steps of an attempt. A gateway worker checks its handler's calls itself, so `store` and
/// `check_wait` do not, and are safe to repeat.
pub struct RemoteSteps(pub Context);

impl RemoteSteps {
    pub fn has_stored(&self) -> bool {
        self.0.0.claim.steps_id.is_some()
    }

    /// What earlier attempts have stored.
    pub async fn stored(&self) -> Result<&[Step], Stop> {
        self.0.stored_steps().await
    }

    /// `commits` is how many steps and checkpoints the handler has seen commit before this one.
    pub async fn store(&self, step: Step, commits: Option<u32>) -> Outcome {
        step.check().map_err(Stop::give_up)?;
        let Attempt { transaction, claim, cancel, .. } = &*self.0.0;
        self.0.check_commit(
            transaction.commit_part(&claim.lease, Part::Step(step), commits, cancel).await?,
        )
    }

    pub async fn check_wait(&self, wait: &Wait) -> Result<Waited, Stop> {
        self.0.check_wait(wait).await
    }

    /// Deletes the task's unread signals with these names.
    pub async fn drop_signals(&self, names: &[&str]) -> Outcome {
        let names = Vec::from_iter(names.iter().map(ToString::to_string));
        Ok(self.0.client().store.runs().drop_signals(&self.0.0.claim.run, &names).await?)
    }

    /// Like [`Context::wait_for_signal`], but any of `signals` ends the step `name`. Returns that
    /// signal's name and JSON data.
    pub async fn wait_for_any_signal(
        &self,
        name: &str,
        signals: &[&str],
        timeout: Duration,
    ) -> Result<Option<(String, String)>, Stop> {
        let signals = signals.iter().map(ToString::to_string).collect();
        let step = self.0.wait(Wait { signals, ..Wait::delay(name, timeout) }).await?;
        Ok(step.signal.zip(step.value))
    }
}
