//! Detects that a lock service has lost state, and grants no lock until the old holders have
//! stopped.
//!
//! An epoch is a period in which the service has lost nothing. Its record is stored with the locks,
//! so anything that loses a lock also removes the record or shows that it is outdated. The worker
//! that detects a loss begins a new epoch, which stays closed for the longest lease that any worker
//! had.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{DEFAULT_TTL, Identity};

/// `longest_lease` is lowered once no worker has confirmed it for this many times its length.
const LEASES_UNTIL_UNUSED: u32 = 3;

/// The record that is stored as JSON in the lock service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub id: String,
    server: Option<String>,
    longest_lease: Duration,
    /// Counts how often a worker has confirmed that it has the longest lease.
    confirmations: u64,
    /// How long the epoch stays closed at its start. No lock is granted while it is closed.
    pub wait: Duration,
    pub is_open: bool,
}

/// What the service stores besides its locks.
#[derive(Clone, Debug, Default)]
pub struct ServiceState {
    /// An `Epoch` as JSON.
    pub record: Option<String>,
    /// The id of the server process, if the service reports one and a restart or a failover can
    /// lose its recent writes.
    pub server: Option<String>,
    /// Rises with each lock that is taken.
    pub changes: i64,
    /// For how long after this server was first seen its predecessor may still have renewed locks.
    pub overlap: Duration,
}

impl ServiceState {
    fn stored(&self) -> Option<Epoch> {
        serde_json::from_str(self.record.as_ref()?).ok()
    }

    /// Returns `None` if there is no record, or if it was written on another server.
    pub fn epoch(&self) -> Option<Epoch> {
        let is_here = |epoch: &Epoch| {
            epoch.server.as_ref().zip(self.server.as_ref()).is_none_or(|(then, now)| then == now)
        };
        self.stored().filter(is_here)
    }
}

/// The highest count of changes that was seen in an epoch.
#[derive(Clone)]
pub struct Progress {
    epoch_id: String,
    changes: i64,
}

/// What one process remembers about the service. After a loss, this is all that remains.
#[derive(Default)]
pub struct EpochTracker {
    pub known: Option<Identity>,
    pub progress: Option<Progress>,
    /// The id of an epoch whose count of changes has decreased.
    rolled_back: Option<String>,
    /// The last record that was read, and when it was first seen.
    unchanged: Option<(Epoch, Instant)>,
}

/// What a worker that checks in must do with the record.
pub enum Next {
    Keep(Identity),
    Write(Epoch),
}

impl EpochTracker {
    /// Detects a rollback of the service. `before` is `progress` from when `state` was requested,
    /// since replies may arrive out of order.
    pub fn observe(&mut self, state: &ServiceState, before: Option<Progress>) {
        let Some(Epoch { id, .. }) = state.epoch() else { return };
        let changes_in = |progress: Option<Progress>| {
            progress.filter(|seen| seen.epoch_id == id).map_or(0, |seen| seen.changes)
        };
        if state.changes < changes_in(before) {
            self.rolled_back = Some(id.clone());
        }
        let changes = changes_in(self.progress.take()).max(state.changes);
        self.progress = Some(Progress { epoch_id: id, changes });
    }

    /// Whether locks may be taken. That is always so for a process that has not checked in, because
    /// it runs no handlers and only probes the service.
    pub fn allows_locking(&self, state: &ServiceState) -> bool {
        self.known.as_ref().is_none_or(|known| {
            self.intact(state).is_some_and(|epoch| epoch.is_open && epoch.id == known.id)
        })
    }

    /// Whether neither this process nor the service knows of an earlier epoch.
    pub fn is_first_use(&self, state: &ServiceState) -> bool {
        self.known.is_none() && state.stored().is_none()
    }

    fn intact(&self, state: &ServiceState) -> Option<Epoch> {
        state.epoch().filter(|epoch| self.rolled_back.as_ref() != Some(&epoch.id))
    }

    /// Decides what a worker whose lease is `ttl` does with the record. On first use, `age` is how
    /// long the service is known to have lost nothing.
    pub fn next(
        &mut self,
        state: &ServiceState,
        ttl: Duration,
        age: Duration,
        now: Instant,
    ) -> Next {
        let remembered = self.known.as_ref().map_or(Duration::ZERO, |known| known.longest_lease);
        let Some(epoch) = self.intact(state) else {
            let stored = state.stored().map_or(Duration::ZERO, |epoch| epoch.longest_lease);
            let longest_lease = ttl.max(remembered).max(stored);
            let is_first = self.is_first_use(state);
            let wait = if is_first { DEFAULT_TTL.saturating_sub(age) } else { longest_lease };
            return Next::Write(Epoch {
                id: format!("{:010x}", fastrand::u64(..1 << 40)),
                server: state.server.clone(),
                longest_lease,
                confirmations: 0,
                wait,
                is_open: wait.is_zero(),
            });
        };
        self.unchanged.take_if(|(seen, _)| *seen != epoch);
        let unchanged = now - self.unchanged.get_or_insert((epoch.clone(), now)).1;

        let mut next = epoch.clone();
        next.server = next.server.or(state.server.clone());
        if self.known.as_ref().is_some_and(|known| known.id != epoch.id) && epoch.wait < remembered
        {
            // Whoever began this epoch did not know of the longest lease before it.
            next.wait = remembered;
            next.is_open = false;
            next.longest_lease = remembered.max(epoch.longest_lease);
        } else if ttl > epoch.longest_lease {
            next.longest_lease = ttl;
        } else if !epoch.is_open {
            next.is_open = unchanged >= epoch.wait + state.overlap;
        } else if ttl == epoch.longest_lease {
            next.confirmations += u64::from(unchanged >= ttl);
        } else if unchanged >= epoch.longest_lease.saturating_mul(LEASES_UNTIL_UNUSED) {
            next.longest_lease = ttl;
        }
        if next != epoch {
            return Next::Write(next);
        }
        let identity = Identity { id: epoch.id, longest_lease: epoch.longest_lease };
        Next::Keep(self.known.insert(identity).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A service that has long been up, and the time.
    struct World {
        service: ServiceState,
        now: Instant,
    }

    impl World {
        fn new() -> Self {
            Self { service: ServiceState::default(), now: Instant::now() }
        }

        /// Lets `seconds` pass, has a worker check in, and returns whether it may lock.
        fn after(&mut self, seconds: u64, (tracker, lease): &mut (EpochTracker, u64)) -> bool {
            self.now += Duration::from_secs(seconds);
            loop {
                tracker.observe(&self.service, tracker.progress.clone());
                match tracker.next(
                    &self.service,
                    Duration::from_secs(*lease),
                    Duration::MAX,
                    self.now,
                ) {
                    Next::Write(epoch) => self.service.record = serde_json::to_string(&epoch).ok(),
                    Next::Keep(_) => return tracker.allows_locking(&self.service),
                }
            }
        }
    }

    fn worker(lease: u64) -> (EpochTracker, u64) {
        (EpochTracker::default(), lease)
    }

    #[test]
    fn each_kind_of_loss_closes_the_service_for_the_longest_lease() {
        let losses: [fn(&mut ServiceState); 3] = [
            |state| state.record = None,
            |state| state.server = Some("b".into()),
            |state| state.changes -= 1,
        ];
        for lose in losses {
            let mut world = World::new();
            let mut short = worker(2);
            world.service.server = Some("a".into());
            world.service.changes = 7;
            assert!(world.after(0, &mut worker(60)) && world.after(0, &mut short));
            lose(&mut world.service);
            assert!(!world.after(0, &mut short) && !world.after(59, &mut short));
            assert!(world.after(1, &mut short));
        }
    }

    #[test]
    fn a_new_master_also_waits_out_the_old_ones_last_renewals() {
        let (mut world, mut worker) = (World::new(), worker(10));
        world.service.overlap = Duration::from_secs(1);
        world.service.server = Some("a".into());
        assert!(world.after(0, &mut worker));
        world.service.server = Some("b".into());
        assert_eq!([0, 10, 1].map(|it| world.after(it, &mut worker)), [false, false, true]);
    }

    #[test]
    fn a_worker_that_remembers_closes_what_a_new_one_opened() {
        let mut world = World::new();
        let mut old = worker(60);
        let mut new = worker(2);
        world.after(0, &mut old);
        world.service.record = None;
        assert!(world.after(0, &mut new));
        assert!(!world.after(0, &mut old) && !world.after(0, &mut new));
    }

    #[test]
    fn a_long_lease_counts_only_while_a_worker_has_it() {
        let mut world = World::new();
        let mut long = worker(60);
        let mut short = worker(2);
        let longest =
            |(tracker, _): &(EpochTracker, u64)| tracker.known.clone().unwrap().longest_lease;
        for _ in 0..10 {
            world.after(60, &mut long);
            world.after(0, &mut short);
        }
        assert_eq!(longest(&short).as_secs(), 60);
        world.after(180, &mut short);
        assert_eq!(longest(&short).as_secs(), 2);
    }
}
