//! Times as `datetime(3)` columns hold them: text with milliseconds and no zone.

#[cfg(feature = "admin")]
pub mod range;
mod spelling;
pub mod zone;

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

pub(crate) use self::spelling::{leading_date, parse_day, to_iso};

/// The resolution of a time column.
pub const INSTANT: Duration = Duration::from_millis(1);

/// The database's time when a transaction began, and the offset that its `Task` columns are stored
/// in.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Timestamp,
    pub column_zone: Offset,
}

/// Formats a time for a column. The text sorts chronologically, and is what both databases return.
pub fn to_column(time: Timestamp, zone: Offset) -> String {
    format!("{:.3}", zone.to_datetime(time)).replacen('T', " ", 1)
}

/// Parses a column. Returns `None` for a date that MySQL stores but that does not exist, such as
/// `0000-00-00`.
pub fn from_column(text: &str, zone: Offset) -> Option<Timestamp> {
    let civil: DateTime = text.parse().ok()?;
    // `9999-12-31`, a common way to say "never", lies just past the last timestamp.
    Some(zone.to_timestamp(civil).unwrap_or(Timestamp::MAX))
}

/// A time as someone typed it. With no offset, it is a time in `zone`.
pub fn parse(text: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let plain = to_iso(text);
    let in_zone = || zone.to_timestamp(plain.parse::<DateTime>().ok()?).ok();
    (plain.parse().ok().or_else(in_zone))
        .filter(|time| Offset::UTC.to_datetime(*time).year() >= spelling::FIRST_YEAR)
        .ok_or_else(|| format!("{text:?} is not a time such as 2030-01-31T09:00:00Z"))
}

/// RFC 3339, with the offset that `zone` has at that time.
#[cfg(feature = "admin")]
pub fn in_zone(time: Timestamp, zone: &TimeZone) -> String {
    match zone.to_offset(time) {
        Offset::UTC => time.to_string(),
        offset => time.display_with_offset(offset).to_string(),
    }
}

/// Rounds up to a millisecond, so that storing a time never makes it earlier.
pub fn ceil(time: Timestamp) -> Timestamp {
    let millis = (time.as_nanosecond() + 999_999).div_euclid(1_000_000);
    Timestamp::from_nanosecond(millis * 1_000_000).unwrap_or(Timestamp::MAX)
}

/// Adds `delay` and rounds up to a millisecond. It saturates on overflow.
pub fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).map_or(Timestamp::MAX, ceil)
}

/// Subtracts `span`. It saturates on overflow.
pub fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

/// Zero if `later` is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    Duration::try_from(later.duration_since(earlier)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_type_it() {
        let zone = TimeZone::fixed(Offset::constant(8));
        for text in
            ["2030-01-31 9:00", "2030-01-31 01:00 utc", "2030-01-31T09:00+08:00[Asia/Shanghai]"]
        {
            assert_eq!(parse(text, &zone), Ok("2030-01-31T01:00Z".parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn columns_are_kept_in_their_zone() {
        let time = "2030-01-01T20:00:00.5Z".parse().unwrap();
        assert_eq!(to_column(time, Offset::constant(8)), "2030-01-02 04:00:00.500");
        assert_eq!(from_column("2030-01-02 04:00:00.500", Offset::constant(8)), Some(time));
    }

    #[test]
    fn dates_outside_the_calendar_are_not_times() {
        for text in ["0000-00-00 00:00:00.000", "2026-00-10 00:00:00", "2026-02-30 00:00:00"] {
            assert_eq!(from_column(text, Offset::UTC), None);
        }
        assert_eq!(from_column("9999-12-31 23:59:59.000", Offset::UTC), Some(Timestamp::MAX));
    }

    #[test]
    fn a_stored_time_is_never_earlier_than_the_one_asked_for() {
        let time = "2030-01-01T00:00:00.0001Z".parse().unwrap();
        assert_eq!(to_column(ceil(time), Offset::UTC), "2030-01-01 00:00:00.001");
    }
}
