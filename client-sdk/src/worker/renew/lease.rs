//! Tracks how long an attempt's lease and lock are certain to stay valid.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use taskbell_backends::lock::LockGrant;
use taskbell_core::run::Lease;
use taskbell_core::size::Size;
use tokio::time::{Instant, sleep_until};

use crate::handler::cancel::{Cancel, Expiry};
use crate::handler::output::OutputBuffer;

/// The share of a lease or lock that may pass without a renewal before the handler is cancelled.
pub(crate) const CANCEL_AT: f64 = 0.75;
/// The share after which the handler is dropped. This is still before another worker can take over.
pub(crate) const DROP_AT: f64 = 0.95;

/// A lock that this worker has just taken or taken over.
#[derive(Clone)]
pub(crate) struct ActiveLock {
    pub held: LockGrant,
    pub validity: Validity,
}

/// A lease or lock is valid for `length` after the last call that confirmed it was sent.
#[derive(Clone, Copy)]
pub(crate) struct Validity {
    pub confirmed: Instant,
    pub length: Duration,
}

/// One attempt's lease and lock, and the state that it shares with the renewal loops.
pub(crate) struct ActiveLease {
    pub lease: Lease,
    pub(super) lease_validity: Mutex<Validity>,
    pub(super) lock: Option<(LockGrant, Mutex<Validity>)>,
    /// The run's count of marks, and when the renewal that last read it was sent.
    marks: Mutex<Option<(u64, Instant)>>,
    pub cancel: Arc<Cancel>,
    pub output: Arc<OutputBuffer>,
    pub trace_id: OnceLock<String>,
}

impl ActiveLease {
    pub(super) fn new(
        lease: Lease,
        validity: Validity,
        lock: Option<ActiveLock>,
        log_limit: Size,
    ) -> Self {
        Self {
            lease,
            lease_validity: Mutex::new(validity),
            lock: lock.map(|lock| (lock.held, Mutex::new(lock.validity))),
            marks: Mutex::default(),
            cancel: Arc::default(),
            output: Arc::new(OutputBuffer::new(log_limit)),
            trace_id: OnceLock::new(),
        }
    }

    /// A new mark confirms the lease from the previous reading. Otherwise a handler that saves
    /// checkpoints without a pause could lose it, because renewals skip a locked row.
    pub(super) fn note_marks(&self, count: u64, sent: Instant) {
        let previous = self.marks.lock().unwrap().replace((count, sent));
        if let Some((_, read_at)) = previous.filter(|(before, _)| count > *before) {
            let mut validity = self.lease_validity.lock().unwrap();
            validity.confirmed = validity.confirmed.max(read_at);
        }
    }

    pub fn has_lock(&self) -> bool {
        self.lock.is_some()
    }

    /// Returns when `share` of the lease or lock will have passed without a renewal, whichever is
    /// first, and the word "lease" or "lock".
    pub fn unconfirmed_at(&self, share: f64) -> (Instant, &'static str) {
        let at = |validity: &Mutex<Validity>| {
            let Validity { confirmed, length } = *validity.lock().unwrap();
            confirmed + length.mul_f64(share)
        };
        let lease = (at(&self.lease_validity), "lease");
        self.lock.as_ref().map_or(lease, |(_, validity)| lease.min((at(validity), "lock")))
    }

    /// Resolves at [`unconfirmed_at`](Self::unconfirmed_at), however often renewals move it.
    pub async fn unconfirmed(&self, share: f64) -> &'static str {
        loop {
            let (at, what) = self.unconfirmed_at(share);
            let has_come = || at <= Instant::now();
            if has_come() {
                return what;
            }
            // Check the clock on every poll. After the process was frozen, the handler's result can
            // arrive before the runtime fires its timers.
            let mut timer = pin!(sleep_until(at));
            poll_fn(|cx| if has_come() { Poll::Ready(()) } else { timer.as_mut().poll(cx) }).await;
        }
    }
}

impl Expiry for ActiveLease {
    #[cfg(feature = "remote")]
    fn at(&self, share: f64) -> Instant {
        self.unconfirmed_at(share).0
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use taskbell_core::run::RunKey;

    use super::*;

    #[tokio::test]
    async fn a_process_that_wakes_knows_of_its_lost_lease_before_any_timer_fires() {
        let validity = Validity { confirmed: Instant::now(), length: Duration::from_millis(100) };
        let lease = Lease { run: RunKey { task_id: "t".into(), shard: 0 }, token: 1 };
        let active = ActiveLease::new(lease, validity, None, taskbell_core::log::DEFAULT_LIMIT);
        let mut unconfirmed = pin!(active.unconfirmed(1.0));
        let early = unconfirmed.as_mut().now_or_never();
        std::thread::sleep(validity.length);
        assert_eq!(early.or_else(|| unconfirmed.now_or_never()), Some("lease"));
    }
}
