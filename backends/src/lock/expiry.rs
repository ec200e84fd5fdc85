//! When a lock that was not released has expired, though the service's clock may step.
//!
//! A lock has expired once we have seen it unrenewed for its whole length on our own monotonic
//! clock. Its expiry time only shortens that wait, while the service's clock keeps pace with ours.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use taskbell_core::name::Name;

/// A larger difference between the two clocks is a step.
const TOLERANCE_MILLIS: i64 = 100;
/// Longer than a live holder takes to renew. In a longer gap between samples, the clock may have
/// stepped back and forward again.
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

    /// The least and the most that the service's clock has gained on ours since `earlier`.
    fn gain_since(&self, earlier: &Self) -> (i64, i64) {
        let gain = |passed: Duration| self.now - earlier.now - passed.as_millis() as i64;
        (gain(self.received - earlier.sent), gain(self.sent - earlier.received))
    }
}

/// A lock as the service holds it.
pub struct Entry {
    /// Changes with each renewal.
    pub version: String,
    /// In milliseconds on the service's clock.
    pub expires: i64,
    /// The holder's, which may differ from ours.
    pub ttl: Duration,
}

#[derive(Default)]
pub struct Expiry(Mutex<State>);

#[derive(Default)]
struct State {
    clock: Option<Clock>,
    sightings: HashMap<Name, Sighting>,
    pruned: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Clock {
    /// The first sample since the last step.
    first: Sample,
    latest: Instant,
    gapless_since: Instant,
}

struct Sighting {
    version: String,
    first: Instant,
    latest: Instant,
}

impl Expiry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says for how long the service's clock is known not to have stepped.
    pub fn note(&self, sample: Sample) -> Duration {
        sample.sent - self.state().note(sample).first.received
    }

    /// `sample` was read together with `entry`, or before it.
    pub fn has_expired(&self, mutex: &Name, entry: &Entry, sample: Sample) -> bool {
        let mut state = self.state();
        let clock = state.note(sample);
        let unchanged = sample.sent - state.first_seen(mutex, &entry.version, sample.received);
        let margin = sample.gain_since(&clock.first).1.max(0) + TOLERANCE_MILLIS;
        let is_clock_trusted = sample.sent - clock.first.received >= entry.ttl
            && (sample.sent - clock.gapless_since >= entry.ttl || unchanged >= RENEWAL_GAP);
        unchanged >= entry.ttl || (is_clock_trusted && sample.now - margin >= entry.expires)
    }
}

impl State {
    fn note(&mut self, sample: Sample) -> Clock {
        self.clock.take_if(|clock| {
            let (least, most) = sample.gain_since(&clock.first);
            least > TOLERANCE_MILLIS || most < -TOLERANCE_MILLIS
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
            self.sightings.retain(|_, sighting| now - sighting.latest < FORGET_AFTER);
            self.pruned = Some(now);
        }
        let same = self.sightings.get(mutex).filter(|sighting| sighting.version == version);
        let first = same.map_or(now, |sighting| sighting.first);
        let sighting = Sighting { version: version.to_owned(), first, latest: now };
        self.sightings.insert(mutex.clone(), sighting);
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a lock of 10 s that is first looked at in second 20 counts as expired.
    /// The clock has been sampled each second from `watched_from`, and is `offset` seconds ahead.
    fn expiry(watched_from: i64, expires: i64, offset: impl Fn(i64) -> i64) -> i64 {
        let (expiry, start, mutex) = (Expiry::default(), Instant::now(), Name::normalize("m"));
        let sample = |second: i64| {
            let at = start + Duration::from_secs(second.unsigned_abs());
            Sample { now: (second + offset(second)) * 1000, sent: at, received: at }
        };
        for second in watched_from..20 {
            expiry.note(sample(second));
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
    fn a_step_neither_shortens_a_lock_nor_prolongs_it() {
        assert_eq!(expiry(0, 29, |second| if second < 20 { 0 } else { 30 }), 30);
        assert_eq!(expiry(0, 29, |second| if second < 20 { 0 } else { -3600 }), 30);
    }
}
