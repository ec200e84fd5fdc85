//! What a handler needs when its work runs in a child process, which does not stop with the worker.

use std::time::Duration;

use taskbell_core::rules::Ending;
use tokio::time::Instant;

use crate::Context;

/// Methods of [`Context`] that only the server uses.
pub trait ContextExt {
    /// When `share` of the lease or lock will have passed, if there are no more renewals. Returns
    /// `None` if the attempt holds neither.
    fn expires_at(&self, share: f64) -> Option<Instant>;

    /// Cancels the attempt because its lease could not be confirmed.
    fn cancel_as_lost(&self, cause: &str);

    /// Whether a handler that was stopped midway may start again.
    fn has_failover(&self) -> bool;

    /// The round's id, which is unique across all apps.
    fn round_id(&self) -> &str;

    /// Sets the minimum delay before the retry, if the attempt fails.
    fn delay_retry(&self, wait: Duration);

    /// Adds text to the attempt's log as it is, without a time.
    fn write_log(&self, text: &str);

    /// How many bytes of the log are kept.
    fn log_limit(&self) -> usize;

    /// Sets the part of the log that the history keeps, instead of its end.
    fn set_log_excerpt(&self, text: &str);
}

impl ContextExt for Context {
    fn expires_at(&self, share: f64) -> Option<Instant> {
        self.0.cancel.expires_at(share)
    }

    fn cancel_as_lost(&self, cause: &str) {
        self.0.cancel.request(Ending::Lost(cause.into()));
    }

    fn has_failover(&self) -> bool {
        self.0.claim.work.options.failover != Some(false)
    }

    fn round_id(&self) -> &str {
        &self.0.claim.run.round_id
    }

    fn delay_retry(&self, wait: Duration) {
        self.0.cancel.set_min_retry_delay(wait);
    }

    fn log_limit(&self) -> usize {
        self.client().settings.log_limit.0 as usize
    }

    fn write_log(&self, text: &str) {
        self.0.output.write(text);
    }

    fn set_log_excerpt(&self, text: &str) {
        self.0.output.set_excerpt(text);
    }
}
