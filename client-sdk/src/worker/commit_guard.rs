//! Stops a handler's transaction from committing once another worker may have its lease or lock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use taskbell_backends::lock::CommitGuard;
use taskbell_core::rules::Ending;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::renew::{ActiveLease, CANCEL_AT};
use crate::handler::cancel::CLEANUP_TIMEOUT;

/// The database counts its timeouts in whole seconds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct LeaseCommitGuard {
    active: Arc<ActiveLease>,

    closed: CancellationToken,
    /// The latest time at which an unconfirmed COMMIT can still take effect.
    in_doubt_until: Mutex<Option<Instant>>,
}

impl LeaseCommitGuard {
    pub fn new(active: Arc<ActiveLease>) -> Arc<Self> {
        Arc::new(Self {
            active,
            closed: CancellationToken::new(),
            in_doubt_until: Mutex::default(),
        })
    }

    /// Rejects every later commit, such as a checkpoint's whose handler was dropped. Returns the
    /// latest time at which a commit that was already sent can take effect.
    pub fn close(&self) -> Option<Instant> {
        self.closed.cancel();
        *self.in_doubt_until.lock().unwrap()
    }

    fn is_lost(&self) -> bool {
        matches!(self.active.cancel.reason(), Some(Ending::Lost(_)))
    }

    fn time_left(&self) -> Duration {
        self.active.unconfirmed_at(1.0).0 - Instant::now()
    }
}

impl CommitGuard for LeaseCommitGuard {
    fn expired(&self) -> BoxFuture<'_, ()> {
        // A handler that is cancelled but still has its lease gets time to save its work.
        let cancelled = async {
            self.active.cancel.requested().await;
            if !self.is_lost() {
                sleep(CLEANUP_TIMEOUT).await;
            }
        };
        let expired = async {
            tokio::select! {
                _ = self.active.unconfirmed(CANCEL_AT) => {}
                () = self.closed.cancelled() => {}
                () = cancelled => {}
            }
        };
        expired.boxed()
    }

    fn commit_timeout(&self) -> Option<Duration> {
        let seconds = || Duration::from_secs(self.time_left().mul_f64(CANCEL_AT).as_secs());
        self.active.has_lock().then(|| seconds().max(MIN_TIMEOUT))
    }

    fn begin_commit(&self, timeout: Option<Duration>) -> bool {
        let mut in_doubt_until = self.in_doubt_until.lock().unwrap();
        let may_commit = !self.closed.is_cancelled()
            && !self.is_lost()
            && Instant::now() < self.active.unconfirmed_at(CANCEL_AT).0
            && timeout.is_none_or(|timeout| timeout <= self.time_left().max(MIN_TIMEOUT));
        if may_commit {
            *in_doubt_until = timeout.map(|timeout| Instant::now() + timeout);
        }
        may_commit
    }

    fn committed(&self) {
        *self.in_doubt_until.lock().unwrap() = None;
    }
}
