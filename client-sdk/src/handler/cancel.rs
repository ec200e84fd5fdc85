//! Asks a handler to stop, and keeps the reason.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use taskbell_core::rules::Ending;
use taskbell_core::run::retry::Policy;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long a cancelled handler has to clean up before it is dropped.
pub(crate) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Predicts when an attempt's lease or lock expires.
pub(crate) trait Expiry: Send + Sync {
    /// When `share` of the lease or lock will have passed with no renewal.
    #[cfg(feature = "remote")]
    fn at(&self, share: f64) -> Instant;
}

#[derive(Debug, Default)]
pub(crate) struct Cancel {
    token: CancellationToken,
    reason: OnceLock<Ending>,
    seen_by_handler: AtomicBool,
    expiry: OnceLock<Weak<dyn Expiry>>,
    /// The minimum delay before the retry, if the handler fails.
    min_delay: OnceLock<Duration>,
    /// The handler starts no work until it has detached the attempt.
    may_detach: AtomicBool,
    /// The attempt's work goes on without this worker.
    is_detached: AtomicBool,
    /// Cancelled by a shutdown or a lost lease or lock, whatever came before. If the attempt is
    /// detached, this worker then leaves it to another.
    leaving: CancellationToken,
}

impl Cancel {
    /// Cancels the attempt. If it is called again, the first reason is kept.
    pub fn request(&self, reason: Ending) {
        if matches!(reason, Ending::Interrupted | Ending::Lost(_)) {
            self.leaving.cancel();
        }
        self.request_end(reason);
    }

    /// Like [`request`](Self::request), but a detached attempt ends too, whatever the reason.
    pub fn request_end(&self, reason: Ending) {
        let _ = self.reason.set(reason);
        self.token.cancel();
    }

    pub fn set_may_detach(&self, may_detach: bool) {
        self.may_detach.store(may_detach, Ordering::SeqCst);
    }

    pub fn may_detach(&self) -> bool {
        self.may_detach.load(Ordering::SeqCst)
    }

    pub fn set_detached(&self) {
        self.is_detached.store(true, Ordering::SeqCst);
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached.load(Ordering::SeqCst)
    }

    pub async fn leaving(&self) {
        self.leaving.cancelled().await;
    }

    /// Whether the attempt is detached, and no longer this worker's.
    #[cfg(feature = "remote")]
    pub fn is_left(&self) -> bool {
        self.is_detached() && self.leaving.is_cancelled()
    }

    pub fn set_expiry(&self, expiry: Weak<dyn Expiry>) {
        let _ = self.expiry.set(expiry);
    }

    /// Returns `None` once the attempt no longer holds its lease.
    #[cfg(feature = "remote")]
    pub fn expires_at(&self, share: f64) -> Option<Instant> {
        Some(self.expiry.get()?.upgrade()?.at(share))
    }

    #[cfg(feature = "remote")]
    pub fn set_min_retry_delay(&self, delay: Duration) {
        let _ = self.min_delay.set(delay);
    }

    pub fn reason(&self) -> Option<&Ending> {
        self.reason.get()
    }

    pub async fn requested(&self) {
        self.token.cancelled().await;
    }

    /// Returns whether the attempt is cancelled, and notes that the handler has seen it.
    pub fn observe(&self) -> bool {
        let requested = self.token.is_cancelled();
        self.seen_by_handler.fetch_or(requested, Ordering::SeqCst);
        requested
    }

    /// Decides how the attempt ended, given how its handler ended.
    ///
    /// A cancelled handler may return `Ok` with its work half done, so the reason for the
    /// cancellation wins. The exception is a handler that never saw a shutdown: it has done all its
    /// work, and need not run again.
    pub fn final_ending(&self, handler: Ending) -> Ending {
        let handler = match (handler, self.min_delay.get()) {
            (Ending::Failed(error, policy), Some(&min_delay)) => {
                Ending::Failed(error, Policy { min_delay, ..policy })
            }
            (handler, _) => handler,
        };
        match self.reason() {
            None => handler,
            Some(Ending::Interrupted) if !self.seen_by_handler.load(Ordering::SeqCst) => handler,
            Some(reason) => reason.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_that_saw_the_shutdown_is_run_again_whatever_it_returns() {
        let cancel = Cancel::default();
        assert!(!cancel.observe());
        cancel.request(Ending::Interrupted);
        assert_eq!(cancel.final_ending(Ending::Succeeded), Ending::Succeeded);
        assert!(cancel.observe());
        assert_eq!(cancel.final_ending(Ending::Succeeded), Ending::Interrupted);
    }

    #[test]
    fn the_first_reason_is_kept() {
        let cancel = Cancel::default();
        cancel.request(Ending::Cancelled);
        cancel.request(Ending::Interrupted);
        assert_eq!(cancel.final_ending(Ending::Succeeded), Ending::Cancelled);
    }
}
