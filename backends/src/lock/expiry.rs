//! Decides when an unreleased lock has expired, even if the service's clock jumps.
//!
//! A lock has expired once this process has seen it unrenewed for its whole TTL, on the local
//! monotonic clock. The lock's stored expiry time can shorten that wait, but only while the
//! service's clock keeps pace with the local one.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use taskbell_core::name::Name;

/// A larger difference between the two clocks counts as a clock jump.
const TOLERANCE_MILLIS: i64 = 100;
/// Longer than the time between a live holder's renewals. During a longer gap between samples, the
/// clock may have jumped back and forward again.
const RENEWAL_GAP: Duration = Duration::from_millis(1500);
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The service's clock in milliseconds, as it was at some time between `sent` and `received`.
#[derive(Clone, Copy)]
pub struct Sample {
    pub now: i64,
    sent: Instant,
    received: Instant,
}

impl Sample {
    pub fn new(now: i64, sent: Instant) -> Self {
        Self { now, sent, received: Instant::now() }
    }

    /// The range of how many milliseconds the service's clock has gained on ours since `earlier`.
    fn gain_since(&self, earlier: &Self) -> RangeInclusive<i64> {
        let gain = |passed: Duration| self.now - earlier.now - passed.as_millis() as i64;
        gain(self.received - earlier.sent)..=gain(self.sent - earlier.received)
    }
}

/// A lock as the service stores it.
pub struct Entry {
    /// Changes with each renewal.
    pub version: String,
    /// In milliseconds on the service's clock.
    pub expires: i64,
    /// The holder's TTL, which may differ from this process's.
    pub ttl: Duration,
}

/// Tracks the service's clock, and when each lock was last seen to change.
#[derive(Default)]
pub struct Expiry(Mutex<State>);

#[derive(Default)]
struct State {
    clock: Option<Clock>,
    observations: HashMap<Name, Observation>,
    pruned: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Clock {
    /// The first sample since the last clock jump.
    first: Sample,
    latest: Instant,
    /// Since then, no two samples have been more than `RENEWAL_GAP` apart.
    gapless_since: Instant,
}

/// When one version of a lock was first and last seen.
struct Observation {
    version: String,
    first: Instant,
    latest: Instant,
}

impl Expiry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records a sample, and returns for how long the service's clock is known not to have jumped.
    pub fn record_sample(&self, sample: Sample) -> Duration {
        sample.sent - self.state().record_clock(sample).first.received
    }

    /// `sample` must have been read together with `entry`, or before it.
    pub fn has_expired(&self, mutex: &Name, entry: &Entry, sample: Sample) -> bool {
        let mut state = self.state();
        let clock = state.record_clock(sample);
        let unchanged = sample.sent - state.first_seen(mutex, &entry.version, sample.received);
        let margin = (*sample.gain_since(&clock.first).end()).max(0) + TOLERANCE_MILLIS;
        let is_clock_trusted = sample.sent - clock.first.received >= entry.ttl
            && (sample.sent - clock.gapless_since >= entry.ttl || unchanged >= RENEWAL_GAP);
        unchanged >= entry.ttl || (is_clock_trusted && sample.now - margin >= entry.expires)
    }
}

impl State {
    fn record_clock(&mut self, sample: Sample) -> Clock {
        self.clock.take_if(|clock| {
            let gain = sample.gain_since(&clock.first);
            *gain.start() > TOLERANCE_MILLIS || *gain.end() < -TOLERANCE_MILLIS
        });
        let at = sample.received;
        let clock =
            self.clock.get_or_insert(Clock { first: sample, latest: at, gapless_since: at });
        if at - clock.latest > RENEWAL_GAP {
            clock.gapless_since = at;
        }
        clock.latest = at;
        *clock
    }

    fn first_seen(&mut self, mutex: &Name, version: &str, now: Instant) -> Instant {
        if self.pruned.is_none_or(|pruned| now - pruned > FORGET_AFTER) {
            self.observations.retain(|_, observation| now - observation.latest < FORGET_AFTER);
            self.pruned = Some(now);
        }
        let same =
            self.observations.get(mutex).filter(|observation| observation.version == version);
        let first = same.map_or(now, |observation| observation.first);
        let observation = Observation { version: version.to_owned(), first, latest: now };
        self.observations.insert(mutex.clone(), observation);
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the second at which a 10 s lock, first read in second 20, counts as expired. The
    /// clock is sampled every second from `watched_from`, and is `offset` seconds ahead.
    fn expiry(watched_from: i64, expires: i64, offset: impl Fn(i64) -> i64) -> i64 {
        let expiry = Expiry::default();
        let start = Instant::now();
        let mutex = Name::fold("m");
        let sample = |second: i64| {
            let at = start + Duration::from_secs(second.unsigned_abs());
            Sample { now: (second + offset(second)) * 1000, sent: at, received: at }
        };
        for second in watched_from..20 {
            expiry.record_sample(sample(second));
        }
        let ttl = Duration::from_secs(10);
        let entry = Entry { version: "1".into(), expires: expires * 1000, ttl };
        (20..).find(|second| expiry.has_expired(&mutex, &entry, sample(*second))).unwrap()
    }

    #[test]
    fn a_steady_clock_is_trusted_once_it_has_been_watched_for_a_locks_length() {
        assert_eq!(expiry(0, 15, |_| 0), 20);
        assert_eq!(expiry(0, 24, |_| 0), 25);
        assert_eq!(expiry(17, 15, |_| 0), 27);
    }

    #[test]
    fn a_clock_jump_neither_shortens_a_lock_nor_prolongs_it() {
        assert_eq!(expiry(0, 29, |second| if second < 20 { 0 } else { 30 }), 30);
        assert_eq!(expiry(0, 29, |second| if second < 20 { 0 } else { -3600 }), 30);
    }
}
