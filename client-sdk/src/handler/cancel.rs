//! Telling a handler to stop, and remembering why.

mod expiry;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use taskbell_core::rules::Ending;
use taskbell_core::run::retry::Policy;
use tokio_util::sync::CancellationToken;

pub(crate) use self::expiry::Expiry;

#[derive(Debug, Default)]
pub(crate) struct Cancel {
    token: CancellationToken,
    reason: OnceLock<Ending>,
    seen_by_handler: AtomicBool,
    expiry: OnceLock<Weak<dyn Expiry>>,
    /// Before the retry, if the handler fails.
    min_delay: OnceLock<Duration>,
}

impl Cancel {
    /// The first reason stands.
    pub fn fire(&self, reason: Ending) {
        let _ = self.reason.set(reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<&Ending> {
        self.reason.get()
    }

    pub async fn fired(&self) {
        self.token.cancelled().await;
    }

    /// Whether it has fired, for the handler to know.
    pub fn look(&self) -> bool {
        let fired = self.token.is_cancelled();
        self.seen_by_handler.fetch_or(fired, Ordering::SeqCst);
        fired
    }

    /// How an attempt ended, given how its handler did.
    ///
    /// A handler that was told to stop may return `Ok` with its work half done, so the reason
    /// decides. One that never saw a shutdown has done all of it, and need not run again.
    pub fn verdict(&self, handler: Ending) -> Ending {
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
        assert!(!cancel.look());
        cancel.fire(Ending::Interrupted);
        assert_eq!(cancel.verdict(Ending::Succeeded), Ending::Succeeded);
        assert!(cancel.look());
        assert_eq!(cancel.verdict(Ending::Succeeded), Ending::Interrupted);
    }

    #[test]
    fn the_first_reason_stands() {
        let cancel = Cancel::default();
        cancel.fire(Ending::Cancelled);
        cancel.fire(Ending::Interrupted);
        assert_eq!(cancel.verdict(Ending::Succeeded), Ending::Cancelled);
    }
}
