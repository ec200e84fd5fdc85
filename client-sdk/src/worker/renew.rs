//! Renewing the leases and locks of a worker's runs, and knowing how long they are sure to last.

mod progress;

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::{Held, Locks};
use taskbell_backends::store::Store;
use taskbell_core::rules::Ending;
use taskbell_core::run::Lease;
use tokio::time::{Instant, sleep, sleep_until};

use self::progress::Bulletins;
use crate::Settings;
use crate::handler::cancel::{Cancel, Expiry};
use crate::handler::output::Journal;

/// A renewal also learns of a deleted task, so a long lease must not make it rare.
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// A lease or lock is certain for `length` from the sending of the last call that confirmed it.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub confirmed: Instant,
    pub length: Duration,
}

/// What one attempt holds.
pub(crate) struct Holding {
    pub lease: Lease,
    lease_term: Mutex<Term>,
    lock: Option<(Held, Mutex<Term>)>,
    pub cancel: Arc<Cancel>,
    pub journal: Arc<Journal>,
    pub trace_id: OnceLock<String>,
}

impl Holding {
    /// When `share` of the lease or lock will have gone unconfirmed, and which of them is first.
    pub fn unconfirmed_at(&self, share: f64) -> (Instant, &'static str) {
        let at = |term: &Mutex<Term>| {
            let Term { confirmed, length } = *term.lock().unwrap();
            confirmed + length.mul_f64(share)
        };
        let lease = (at(&self.lease_term), "lease");
        self.lock.as_ref().map_or(lease, |(_, term)| lease.min((at(term), "lock")))
    }

    /// Resolves at [`unconfirmed_at`](Self::unconfirmed_at), however often renewals move it.
    pub async fn unconfirmed(&self, share: f64) -> &'static str {
        loop {
            let (at, what) = self.unconfirmed_at(share);
            let has_come = || at <= Instant::now();
            if has_come() {
                return what;
            }
            // After a freeze, the handler's end can be heard of before the runtime fires timers.
            let mut timer = pin!(sleep_until(at));
            poll_fn(|cx| if has_come() { Poll::Ready(()) } else { timer.as_mut().poll(cx) }).await;
        }
    }
}

impl Expiry for Holding {
    fn at(&self, share: f64) -> Instant {
        self.unconfirmed_at(share).0
    }
}

pub(crate) struct Keeper {
    app: String,
    store: Store,
    locks: Arc<dyn Locks>,
    lease: Duration,
    holdings: Mutex<HashMap<u64, Arc<Holding>>>,
    /// Set once every handler is to stop, for attempts that were still taking their mutex then.
    ending_all: OnceLock<Ending>,
}

/// Is renewed until dropped.
pub(crate) struct Kept<'a> {
    keeper: &'a Keeper,
    pub holding: Arc<Holding>,
}

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        self.keeper.holdings.lock().unwrap().remove(&self.holding.lease.token);
    }
}

impl Keeper {
    pub fn new(store: Store, locks: Arc<dyn Locks>, settings: &Settings) -> Self {
        let (holdings, ending_all) = Default::default();
        let (app, lease) = (settings.app_name().to_owned(), settings.lease);
        Self { app, store, locks, lease, holdings, ending_all }
    }

    pub fn keep(&self, lease: Lease, confirmed: Instant, lock: Option<(Held, Term)>) -> Kept<'_> {
        let holding = Arc::new(Holding {
            lease,
            lease_term: Mutex::new(Term { confirmed, length: self.lease }),
            lock: lock.map(|(held, term)| (held, Mutex::new(term))),
            cancel: Arc::default(),
            journal: Arc::default(),
            trace_id: OnceLock::new(),
        });
        holding.cancel.set_expiry(Arc::<Holding>::downgrade(&holding));
        self.ending_all.get().inspect(|&reason| holding.cancel.fire(reason.clone()));
        self.holdings.lock().unwrap().insert(holding.lease.token, holding.clone());
        Kept { keeper: self, holding }
    }

    pub fn holding(&self, token: u64) -> Option<Arc<Holding>> {
        self.holdings.lock().unwrap().get(&token).cloned()
    }

    pub fn trace_id(&self, token: u64) -> Option<String> {
        self.holding(token)?.trace_id.get().cloned()
    }

    pub fn cancel_all(&self, reason: &Ending) {
        let _ = self.ending_all.set(reason.clone());
        self.holdings().iter().for_each(|holding| holding.cancel.fire(reason.clone()));
    }

    pub async fn keep_leases(&self) {
        let mut backoff = Backoff::new(&self.app, "renew leases");
        let mut bulletins = Bulletins::new();
        loop {
            let holdings = self.due_after(self.lease, |holding| Some(&holding.lease_term)).await;
            let leases: Vec<_> = holdings.iter().map(|holding| holding.lease.clone()).collect();
            let carried = bulletins.collect(&holdings);
            let sent = Instant::now();
            let renewal =
                backoff.check(self.store.runs().renew(&leases, self.lease, &carried).await);
            for (lease, _) in &carried {
                let standing = renewal.as_ref().ok().and_then(|standings| standings.get(lease));
                if !standing.is_some_and(|standing| standing.renewed) {
                    self.holding(lease.token).inspect(|holding| holding.journal.send_again());
                }
            }
            let Ok(standings) = renewal else {
                bulletins.hold_back(self.lease);
                continue;
            };
            for holding in holdings {
                let Some(standing) = standings.get(&holding.lease) else {
                    holding.cancel.fire(Ending::Lost("its lease was taken back".into()));
                    continue;
                };
                if standing.renewed {
                    holding.lease_term.lock().unwrap().confirmed = sent;
                }
                if standing.orphaned || standing.cancelled {
                    holding.cancel.fire(Ending::Cancelled);
                }
            }
        }
    }

    pub async fn keep_locks(&self) {
        let mut backoff = Backoff::new(&self.app, "renew locks");
        loop {
            let length = self.locks.validity();
            let holdings = self.due_after(length, |holding| Some(&holding.lock.as_ref()?.1)).await;
            let locks = || holdings.iter().filter_map(|it| Some((it, it.lock.as_ref()?)));
            let held: Vec<_> = locks().map(|(_, (held, _))| held.clone()).collect();
            let confirmed = Instant::now();
            let Ok(renewed) = backoff.check(self.locks.renew(&held).await) else { continue };
            for ((holding, (held, term)), renewed) in locks().zip(renewed) {
                if renewed {
                    *term.lock().unwrap() = Term { confirmed, length: self.locks.validity() };
                } else {
                    holding.cancel.fire(Ending::Lost(format!("its lock `{}` is gone", held.mutex)));
                }
            }
        }
    }

    /// Waits for the next round of renewals that has something to renew. Runs that have only just
    /// begun are left out: most end before they need one.
    async fn due_after(
        &self,
        length: Duration,
        term: fn(&Holding) -> Option<&Mutex<Term>>,
    ) -> Vec<Arc<Holding>> {
        let interval = (length / 5).min(MAX_INTERVAL);
        let is_due = |term: &Mutex<Term>| term.lock().unwrap().confirmed.elapsed() >= interval / 4;
        loop {
            sleep(interval).await;
            let mut holdings = self.holdings();
            holdings.retain(|holding| term(holding).is_some_and(is_due));
            if !holdings.is_empty() {
                return holdings;
            }
        }
    }

    fn holdings(&self) -> Vec<Arc<Holding>> {
        self.holdings.lock().unwrap().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use taskbell_core::run::RunKey;

    use super::*;

    #[tokio::test]
    async fn a_process_that_wakes_knows_of_its_lost_lease_before_any_timer_fires() {
        let term = Term { confirmed: Instant::now(), length: Duration::from_millis(100) };
        let lease = Lease { run: RunKey { task_id: "t".into(), shard: 0 }, token: 1 };
        let (cancel, journal, trace_id) = Default::default();
        let holding =
            Holding { lease, lease_term: Mutex::new(term), lock: None, cancel, journal, trace_id };
        let mut unconfirmed = pin!(holding.unconfirmed(1.0));
        let early = unconfirmed.as_mut().now_or_never();
        std::thread::sleep(term.length);
        assert_eq!(early.or_else(|| unconfirmed.now_or_never()), Some("lease"));
    }
}
