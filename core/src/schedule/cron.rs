//! Cron expressions, Unix and Quartz, and the instants at which they fire.
//!
//! `dialect` and `field` rewrite an expression in terms that croner reads as we mean them,
//! `pattern` finds wall-clock times with croner, and `clock` turns those into instants.

mod cache;
mod clock;
mod dialect;
mod error;
mod field;
mod pattern;
#[cfg(feature = "admin")]
mod weekday;

#[cfg(test)]
mod cases;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "admin")]
pub use dialect::{is_beyond_crontab, mean_the_same};
pub use error::CronError;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use pattern::Pattern;
#[cfg(feature = "admin")]
pub use weekday::weekday_note;

/// A cron expression in a time zone. It fires on whole seconds, in the years 1970 to 4999.
#[derive(Clone)]
pub struct Cron {
    pattern: Arc<Pattern>,
    zone: TimeZone,
}

impl Cron {
    /// Reads five fields as Unix cron, and six or seven as Quartz.
    ///
    /// An expression that never fires, such as one for 30 February, is accepted.
    pub fn parse(expression: &str, zone: TimeZone) -> Result<Cron, CronError> {
        Ok(Cron { pattern: cache::pattern(expression)?, zone })
    }

    /// The first fire time strictly after `after`, or `None` if it never fires again.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        // Earlier than 1970 in every zone, and far from where jiff's arithmetic ends.
        const BEFORE_ALL: Timestamp = Timestamp::constant(-2 * 86_400, 0);
        let after = Timestamp::from_second(floor_second(after.max(BEFORE_ALL))).ok()?;
        clock::next_after(&self.pattern, &self.zone, after)
    }

    /// The last fire time that is after `from` and not after `until`.
    pub fn latest_until(&self, from: Timestamp, until: Timestamp) -> Option<Timestamp> {
        let next = |after| self.next_after(after).filter(|time| *time <= until);
        let first = next(from)?;
        // Usually only one time is due.
        let Some(mut latest) = next(first) else { return Some(first) };

        // Bisecting with `next_after`, unlike a backward search, cannot disagree with it.
        let mut none_after = floor_second(until);
        while latest.as_second() < none_after {
            let middle = latest.as_second() + (none_after - latest.as_second()) / 2;
            match next(Timestamp::from_second(middle).ok()?) {
                Some(later) => latest = later,
                None => none_after = middle,
            }
        }
        Some(latest)
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cron").field(&self.pattern.expression).field(&self.zone).finish()
    }
}

fn floor_second(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}
