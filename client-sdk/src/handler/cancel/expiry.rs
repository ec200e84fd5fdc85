//! For handlers whose work goes on in other processes, and so does not stop with the worker.

use std::sync::Weak;
use std::time::Duration;

use taskbell_core::rules::Ending;
use tokio::time::Instant;

use super::Cancel;
use crate::Context;

pub(crate) trait Expiry: Send + Sync {
    /// When `share` of the attempt's lease or lock will have passed with no renewal.
    fn at(&self, share: f64) -> Instant;
}

impl Cancel {
    pub fn set_expiry(&self, expiry: Weak<dyn Expiry>) {
        let _ = self.expiry.set(expiry);
    }
}

#[doc(hidden)]
impl Context {
    /// When `share` of the lease or lock will have passed, if nothing is renewed from now.
    /// `None` if the attempt holds neither.
    pub fn expires_at(&self, share: f64) -> Option<Instant> {
        Some(self.0.cancel.expiry.get()?.upgrade()?.at(share))
    }

    /// Cancels the attempt as one whose lease could not be confirmed.
    pub fn cancel_as_lost(&self, cause: &str) {
        self.0.cancel.fire(Ending::Lost(cause.into()));
    }

    /// Whether a handler that was stopped midway may start again.
    pub fn has_failover(&self) -> bool {
        self.0.claim.work.options.failover != Some(false)
    }

    /// No other round has it, in any app.
    pub fn round_id(&self) -> &str {
        &self.0.claim.run.round_id
    }

    /// If the attempt fails, its retry waits at least this long.
    pub fn delay_retry(&self, wait: Duration) {
        let _ = self.0.cancel.min_delay.set(wait);
    }
}
