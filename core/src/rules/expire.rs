//! Detects expired leases. The database's clock may jump, so a server does not compare timestamps.
//! It must itself observe that a lease is not renewed for the lease's whole length.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::run::{Lease, Renewal};

/// At most this much of the time between two checks counts, because the database may have been down
/// in between.
const MAX_COUNTED_GAP: Duration = Duration::from_secs(2);

/// A lease as one check finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRow {
    pub lease: Lease,
    pub renewal: Renewal,
    pub length: Duration,
}

/// What one server has observed of the leases' renewals.
#[derive(Debug, Default)]
pub struct Renewals {
    /// By fencing token: the last renewal, and for how long it has been observed unchanged.
    observed: HashMap<u64, (Renewal, Duration)>,
    last_check: Option<Instant>,
}

impl Renewals {
    /// Returns the time that counts since the last check. If this check fails before
    /// [`Self::end_check`], the next one counts no time.
    pub fn begin_check(&mut self, now: Instant) -> Duration {
        self.last_check.take().map_or(Duration::ZERO, |last| MAX_COUNTED_GAP.min(now - last))
    }

    /// Takes all current leases, and returns the expired ones.
    pub fn end_check(&mut self, rows: Vec<LeaseRow>, gap: Duration, now: Instant) -> Vec<LeaseRow> {
        let before = std::mem::take(&mut self.observed);
        self.last_check = Some(now);
        let is_expired = |row: &LeaseRow| {
            let unchanged = before.get(&row.lease.token).filter(|(last, _)| *last == row.renewal);
            let unrenewed = unchanged.map_or(Duration::ZERO, |(_, so_far)| *so_far + gap);
            self.observed.insert(row.lease.token, (row.renewal, unrenewed));
            unrenewed >= row.length
        };
        rows.into_iter().filter(is_expired).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::run::RunKey;

    /// Each check is its second and the lease's `until`, or `None` if it fails. The lease is for
    /// three seconds. Returns the first second at which it has expired.
    fn expires_at(checks: &[(u64, Option<i64>)]) -> Option<u64> {
        let origin = Instant::now();
        let mut renewals = Renewals::default();
        let lease = Lease { run: RunKey { task_id: "a".into(), shard: 0 }, token: 1 };
        checks.iter().find_map(|&(second, until)| {
            let now = origin + Duration::from_secs(second);
            let gap = renewals.begin_check(now);
            let renewal = Renewal { until: Timestamp::from_second(until?).unwrap(), marks: 0 };
            let row = LeaseRow { lease: lease.clone(), renewal, length: Duration::from_secs(3) };
            renewals.end_check(vec![row], gap, now).first().map(|_| second)
        })
    }

    #[test]
    fn a_lease_expires_once_it_has_stayed_the_same_for_its_length() {
        let checks = [0, 1, 2, 3, 4, 5, 6].map(|second| (second, Some(second.min(2) as i64)));
        assert_eq!(expires_at(&checks), Some(5));
    }

    #[test]
    fn a_renewal_counts_whatever_time_it_writes() {
        let checks = [0, 1, 2, 3, 4, 5].map(|second| (second, Some(-3600 * second as i64)));
        assert_eq!(expires_at(&checks), None);
    }

    #[test]
    fn the_time_of_an_outage_does_not_count() {
        let mut checks = [0, 1, 2, 60, 61, 62].map(|second| (second, Some(0)));
        checks[2].1 = None;
        assert_eq!(expires_at(&checks), Some(62));
    }
}
