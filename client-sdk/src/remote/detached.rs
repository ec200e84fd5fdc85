//! What a handler needs when its work goes on without the worker, as a Kubernetes Job does.
//!
//! Once an attempt is detached, a shutdown or a lost lease records nothing. Its handler is dropped,
//! and is called again for the same attempt by the worker that takes it over. After any other
//! cancellation the handler may take as long as it needs to stop the work.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::LeaseState;
use taskbell_core::redact::Redactor;
use taskbell_core::run::Lease;

use super::ContextExt;
use crate::{Client, Context, Error, HandlerOptions, Outcome};

/// Makes a worker take over the detached attempts of the handler's type.
pub fn may_detach(options: HandlerOptions) -> HandlerOptions {
    HandlerOptions { may_detach: true, ..options }
}

/// Looks up the leases of attempts. Each comes with the id of its round.
pub async fn lease_states(
    client: &Client,
    leases: &[(&Lease, &str)],
) -> Result<Vec<LeaseState>, Error> {
    Ok(client.store.runs().lease_states(leases).await?)
}

/// Methods of [`Context`] for a handler that detaches its attempts.
pub trait DetachExt {
    /// Records where the work is. The work may start only after this has returned `Ok`.
    fn detach(&self, location: &str) -> impl Future<Output = Outcome> + Send;

    /// Where the work is, if the attempt was taken over.
    fn detached_as(&self) -> Option<&str>;

    /// Resolves when the work of a detached attempt must be stopped.
    fn must_stop(&self) -> impl Future<Output = ()> + Send;

    /// Whether the lease was renewed so recently that no other worker can have taken it over.
    fn is_attended(&self) -> bool;

    fn lease(&self) -> &Lease;

    /// The time since the attempt started, on whichever worker.
    fn age(&self) -> Duration;

    /// The time until the attempt's timeout, if it has one. `default` is the handler's.
    fn time_left(&self, default: Option<Duration>) -> Option<Duration>;

    /// Sets what the attempt is waiting for, which `why` shows.
    fn set_waiting_for(&self, cause: Option<&str>);

    /// Drops what was logged before a takeover, because the log will be read again from its start.
    fn restart_log(&self);

    /// Hides the redacted values of `json` too. After a takeover, the task's row may no longer have
    /// the data that the work was given. Call it before anything is logged.
    fn hide_values_of(&self, json: &str);

    /// Hides in `text` what the log hides.
    fn redacted(&self, text: &str) -> String;
}

impl DetachExt for Context {
    async fn detach(&self, location: &str) -> Outcome {
        let Client { store, settings, .. } = self.client();
        let mut backoff = Backoff::new(settings.app_name(), "record where a run's work is");
        let write = || store.runs().detach(self.lease(), location, settings.lease);
        tokio::select! {
            is_held = backoff.retry(write) => match is_held {
                true => self.0.cancel.set_detached(),
                false => self.cancel_as_lost("its lease was taken back"),
            },
            () = self.cancelled() => {}
        }
        // A cancellation that came first may already have been handled as for any other attempt.
        self.check_cancelled()
    }

    fn detached_as(&self) -> Option<&str> {
        self.0.claim.taken_over.as_ref()?.detached_as.as_deref()
    }

    async fn must_stop(&self) {
        self.0.cancel.requested().await;
        if self.0.cancel.is_left() {
            std::future::pending().await
        }
    }

    fn is_attended(&self) -> bool {
        let is_recent = self.expires_at(0.5).is_some_and(|at| at > tokio::time::Instant::now());
        is_recent && !self.0.cancel.is_left()
    }

    fn lease(&self) -> &Lease {
        &self.0.claim.lease
    }

    fn age(&self) -> Duration {
        self.elapsed()
    }

    fn time_left(&self, default: Option<Duration>) -> Option<Duration> {
        let timeout = self.0.claim.work.options.timeout.map(|text| text.0).or(default)?;
        Some(timeout.saturating_sub(self.elapsed()))
    }

    fn set_waiting_for(&self, cause: Option<&str>) {
        self.0.output.set_waiting_for(cause);
    }

    fn restart_log(&self) {
        self.0.output.restart();
    }

    fn hide_values_of(&self, json: &str) {
        let claim = &self.0.claim;
        let sources = [json, &claim.work.data, &claim.work.context];
        self.0.output.hide_with(&Redactor::new(&claim.redacted_keys, sources));
    }

    fn redacted(&self, text: &str) -> String {
        self.0.output.redacted(text)
    }
}
