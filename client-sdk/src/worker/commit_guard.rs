//! Keeping a handler's transaction from committing once its lease or lock may have passed on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use taskbell_backends::lock::CommitGuard;
use taskbell_core::rules::Ending;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::attempt::{CANCEL_AT, DROP_AFTER};
use super::renew::Holding;

/// The database counts its timeouts in whole seconds.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Guard {
    holding: Arc<Holding>,
    has_lock: bool,
    closed: CancellationToken,
    /// Until when a COMMIT that was not confirmed can still take effect.
    in_doubt_until: Mutex<Option<Instant>>,
}

impl Guard {
    pub fn new(holding: Arc<Holding>, has_lock: bool) -> Arc<Self> {
        let (closed, in_doubt_until) = Default::default();
        Arc::new(Self { holding, has_lock, closed, in_doubt_until })
    }

    /// Refuses every later commit, such as that of a checkpoint whose handler was dropped. Says
    /// until when one that was already sent can take effect.
    pub fn close(&self) -> Option<Instant> {
        self.closed.cancel();
        *self.in_doubt_until.lock().unwrap()
    }

    fn is_lost(&self) -> bool {
        matches!(self.holding.cancel.reason(), Some(Ending::Lost(_)))
    }

    fn time_left(&self) -> Duration {
        self.holding.unconfirmed_at(1.0).0 - Instant::now()
    }
}

impl CommitGuard for Guard {
    fn lapsed(&self) -> BoxFuture<'_, ()> {
        // A handler that is cancelled for another reason may still save its work.
        let cancelled = async {
            self.holding.cancel.fired().await;
            if !self.is_lost() {
                sleep(DROP_AFTER).await;
            }
        };
        let lapsed = async {
            tokio::select! {
                _ = self.holding.unconfirmed(CANCEL_AT) => {}
                () = self.closed.cancelled() => {}
                () = cancelled => {}
            }
        };
        lapsed.boxed()
    }

    fn commit_timeout(&self) -> Option<Duration> {
        let seconds = || Duration::from_secs(self.time_left().mul_f64(CANCEL_AT).as_secs());
        self.has_lock.then(|| seconds().max(MIN_TIMEOUT))
    }

    fn begin_commit(&self, timeout: Option<Duration>) -> bool {
        let mut in_doubt_until = self.in_doubt_until.lock().unwrap();
        let may = !self.closed.is_cancelled()
            && !self.is_lost()
            && Instant::now() < self.holding.unconfirmed_at(CANCEL_AT).0
            && timeout.is_none_or(|timeout| timeout <= self.time_left().max(MIN_TIMEOUT));
        if may {
            *in_doubt_until = timeout.map(|timeout| Instant::now() + timeout);
        }
        may
    }

    fn committed(&self) {
        *self.in_doubt_until.lock().unwrap() = None;
    }
}
