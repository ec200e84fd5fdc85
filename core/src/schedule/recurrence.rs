//! What `cronString` can say: a cron expression, `@every 90s` or `@delay 90s`.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::cron::Cron;
use crate::{duration, text, time};

const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub enum Recurrence {
    Cron(Cron),
    /// From one planned time to the next, so it does not drift.
    Every(Duration),
    /// From the end of one round to the start of the next.
    Delay(Duration),
}

impl Recurrence {
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        let plain = text::to_plain(text).to_lowercase();
        if let Some(length) = plain.strip_prefix("@every") {
            return interval("@every", length).map(Self::Every);
        }
        if let Some(length) = plain.strip_prefix("@delay") {
            return interval("@delay", length).map(Self::Delay);
        }
        Cron::parse(text, zone).map(Self::Cron).map_err(|error| error.to_string())
    }

    /// The first fire time strictly after `after`. An interval counts from `anchor`, which is any
    /// fire time.
    pub fn next_after(&self, anchor: Timestamp, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => cron.next_after(after),
            Self::Every(period) => on_grid(anchor, *period, after, 1),
            Self::Delay(delay) => Some(time::after(after, *delay)),
        }
    }

    /// The last fire time that is after the fire time `from` and not after `until`.
    pub fn latest_until(&self, from: Timestamp, until: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => cron.latest_until(from, until),
            Self::Every(period) => {
                on_grid(from, *period, until, 0).filter(|fire_time| *fire_time > from)
            }
            Self::Delay(_) => None,
        }
    }

    /// The first fire time at or after `earliest`.
    pub fn first_from(&self, anchor: Timestamp, earliest: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Delay(_) => Some(earliest),
            _ => self.next_after(anchor, time::before(earliest, Duration::from_nanos(1))),
        }
    }

    /// The fire times after `after`. For `@delay`, this assumes that rounds take no time.
    pub fn upcoming(&self, anchor: Timestamp, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(anchor, after), |fire_time| {
            self.next_after(*fire_time, *fire_time)
        })
    }
}

fn interval(word: &str, text: &str) -> Result<Duration, String> {
    match duration::parse(text.trim()).map_err(|cause| format!("{word}: {cause}"))? {
        length if length < MIN_INTERVAL => Err(format!("{word}: the shortest is 100ms")),
        // Columns hold milliseconds.
        length => Ok(Duration::from_millis(length.as_millis() as u64)),
    }
}

/// The fire time `steps` past the last one that is not after `time`.
fn on_grid(anchor: Timestamp, period: Duration, time: Timestamp, steps: i128) -> Option<Timestamp> {
    let anchor = anchor.as_nanosecond();
    let period = period.as_nanos() as i128;
    let periods = (time.as_nanosecond() - anchor).div_euclid(period) + steps;
    Timestamp::from_nanosecond(anchor + periods * period).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn an_interval_keeps_to_its_grid() {
        let every = Recurrence::parse(" @EVERY 1m 30s", TimeZone::UTC).unwrap();
        assert_eq!(every.next_after(at(10), at(10)), Some(at(100)));
        assert_eq!(every.next_after(at(1000), at(0)), Some(at(10)));
        assert_eq!(every.first_from(at(10), at(100)), Some(at(100)));
        assert_eq!(every.latest_until(at(10), at(279)), Some(at(190)));
        assert_eq!(every.latest_until(at(10), at(99)), None);
    }

    #[test]
    fn a_bad_interval_names_its_word() {
        for text in ["@every", "@every 90", "@every 1ms", "@delay -5s"] {
            let error = Recurrence::parse(text, TimeZone::UTC).unwrap_err();
            assert!(error.starts_with(&text[..6]), "{error}");
        }
    }
}
