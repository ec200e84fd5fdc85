//! Decides which app goes next when several want the same lock.
//!
//! An app passes a lock to its own next run immediately, but another app retries only once a second
//! and would never find it free. So an app that keeps failing to get the lock is given priority.

/// An app gets priority once its failed attempts span this long. That is less than the second
/// between retries.
const PRIORITY_AFTER_MILLIS: i64 = 750;
/// An app that has not tried for this long no longer counts as waiting.
pub const WAITER_TTL_MILLIS: i64 = 3000;

/// An app that waits for a lock, with the times of its first and latest failed attempt, in
/// milliseconds on the service's clock.
pub struct Waiter {
    pub app: String,
    pub first: i64,
    pub latest: i64,
}

/// One lock's holder and waiters, as read from the service.
#[derive(Default)]
pub struct LockState {
    /// The `LockGrant::owner` of the lock.
    pub owner: Option<String>,
    /// The entry that an expired lock left behind, which the next holder must replace.
    pub expired: Option<String>,
    pub waiters: Vec<Waiter>,
    /// The service's clock. It is read only if there are waiters.
    pub now: i64,
}

impl LockState {
    /// Whether the lock is free, and no other app has priority.
    pub fn is_available_to(&self, app: &str) -> bool {
        let has_priority = |waiter: &&Waiter| waiter.latest - waiter.first >= PRIORITY_AFTER_MILLIS;
        let live = self.waiters.iter().filter(|waiter| !self.has_expired(waiter));
        let next = live.filter(has_priority).min_by_key(|waiter| (waiter.first, &waiter.app));
        self.owner.is_none() && next.is_none_or(|waiter| waiter.app == app)
    }

    /// Uses the absolute difference, so that a backward clock jump does not keep a waiter alive.
    pub fn has_expired(&self, waiter: &Waiter) -> bool {
        (self.now - waiter.latest).abs() > WAITER_TTL_MILLIS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_to(waiters: &[(&str, i64, i64)], now: i64) -> Vec<&'static str> {
        let waiter =
            |&(app, first, latest): &(&str, _, _)| Waiter { app: app.into(), first, latest };
        let lock = LockState {
            waiters: waiters.iter().map(waiter).collect(),
            now,
            ..LockState::default()
        };
        ["a", "b", "c"].into_iter().filter(|app| lock.is_available_to(app)).collect()
    }

    #[test]
    fn a_brief_wait_gives_no_priority() {
        assert_eq!(available_to(&[("a", 0, 749)], 2000), ["a", "b", "c"]);
        assert_eq!(available_to(&[("a", 0, 750)], 2000), ["a"]);
    }

    #[test]
    fn the_longest_waiter_goes_first_while_it_keeps_asking() {
        let waiters = [("a", 500, 3000), ("b", 0, 1000)];
        assert_eq!(available_to(&waiters, 4000), ["b"]);
        assert_eq!(available_to(&waiters, 4001), ["a"]);
        assert_eq!(available_to(&waiters, 6001), ["a", "b", "c"]);
        assert_eq!(available_to(&waiters, -60_000), ["a", "b", "c"]);
    }
}
