//! Detects jumps of the database's clock and outages. Both make live workers look dead.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use crate::time;

/// A smaller difference from the monotonic clock counts as drift, not as a jump.
const MIN_JUMP: Duration = Duration::from_secs(1);
/// A slower reply counts as an outage, because heartbeats were probably delayed too.
const MAX_RESPONSE_TIME: Duration = Duration::from_secs(2);
const MAX_DISRUPTIONS: usize = 100;

/// The database's time at some moment between `sent` and `received`.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    pub time: Timestamp,
    pub sent: Instant,
    pub received: Instant,
}

/// A clock jump or an outage.
#[derive(Debug)]
struct Disruption {
    time_before: Timestamp,
    ended: Instant,
}

/// What one process has seen of the database's clock.
#[derive(Debug, Default)]
pub struct ClockHistory {
    last: Option<ClockReading>,
    is_in_outage: bool,
    disruptions: Vec<Disruption>,
}

impl ClockHistory {
    pub fn note_outage(&mut self) {
        self.is_in_outage = true;
    }

    /// Records a reading. If the clock has jumped since the last one, returns by how much.
    pub fn note(&mut self, reading: ClockReading) -> Option<SignedDuration> {
        if self.last.is_some_and(|last| reading.sent < last.sent) {
            return None;
        }
        let was_in_outage = std::mem::take(&mut self.is_in_outage)
            || reading.received - reading.sent > MAX_RESPONSE_TIME;
        let last = self.last.replace(reading)?;
        let earliest = time::after(last.time, reading.sent - last.received);
        let latest = time::after(last.time, reading.received - last.sent);
        let jump = reading.time.duration_since(reading.time.clamp(earliest, latest));
        let jump = Some(jump).filter(|jump| jump.unsigned_abs() > MIN_JUMP);
        if was_in_outage || jump.is_some() {
            self.disruptions
                .insert(0, Disruption { time_before: last.time, ended: reading.received });
            self.disruptions.truncate(MAX_DISRUPTIONS);
        }
        jump
    }

    /// Returns until when a worker counts as alive, given the two times that its last heartbeat
    /// wrote.
    ///
    /// A worker that was alive before a disruption gets one full lease after it to send another
    /// heartbeat. A heartbeat dated in the future was written before the clock jumped back, so it
    /// counts only during that grace period.
    pub fn alive_until(
        &self,
        heartbeat_at: Timestamp,
        alive_until: Timestamp,
        now: ClockReading,
    ) -> Timestamp {
        let lease = time::between(heartbeat_at, alive_until);
        let survived =
            self.disruptions.iter().find(|disruption| alive_until > disruption.time_before);
        let grace = survived.map_or(Duration::ZERO, |disruption| {
            lease.saturating_sub(now.received - disruption.ended)
        });
        let is_from_the_future = heartbeat_at > time::after(now.time, MIN_JUMP);
        match (grace.is_zero(), is_from_the_future) {
            (true, false) => alive_until,
            (false, false) => alive_until.max(time::after(now.time, grace)),
            (_, true) => time::after(now.time, grace),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker's last heartbeat was at second 0, for ten seconds. Each reading is the monotonic
    /// clock's second and the database's. Returns the jumps, and whether it is alive at each
    /// reading.
    fn watch(readings: &[(u64, i64)], outage_before: Option<u64>) -> (Vec<i64>, Vec<bool>) {
        let at = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        let origin = Instant::now();
        let mut history = ClockHistory::default();
        let mut jumps = Vec::new();
        let mut alive = Vec::new();
        for &(real, shown) in readings {
            if outage_before == Some(real) {
                history.note_outage();
            }
            let sent = origin + Duration::from_secs(real);
            let now = ClockReading { time: at(shown), sent, received: sent };
            jumps.extend(history.note(now).map(|jump| jump.as_secs()));
            alive.push(history.alive_until(at(0), at(10), now) > now.time);
        }
        (jumps, alive)
    }

    #[test]
    fn an_unresponsive_worker_is_alive_for_one_lease() {
        assert_eq!(watch(&[(1, 1), (9, 9), (10, 10)], None), (vec![], vec![true, true, false]));
    }

    #[test]
    fn after_a_jump_either_way_it_has_one_lease_to_send_a_heartbeat() {
        for jump in [30, -3600] {
            let readings = [(1, 1), (2, 2 + jump), (11, 11 + jump), (12, 12 + jump)];
            assert_eq!(watch(&readings, None), (vec![jump], vec![true, true, true, false]));
        }
    }

    #[test]
    fn an_outage_excuses_only_a_worker_that_was_alive_before_it() {
        assert_eq!(watch(&[(1, 1), (60, 60), (70, 70)], Some(60)).1, [true, true, false]);
        assert_eq!(watch(&[(11, 11), (60, 60)], Some(60)).1, [false, false]);
    }
}
