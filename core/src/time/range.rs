//! The ends of a range of time, as operators type them into a filter.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{INSTANT, after, before, parse_day};
use crate::{duration, text};

/// A time, the start of a day, or a duration before `now`.
pub fn parse_start(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, String> {
    let dated = with_date(text, zone, now);
    super::parse(&dated, zone).or_else(|_| {
        let ago = duration::parse(dated.trim_end_matches(" ago"))
            .map(|span| before(now, span).max(Timestamp::UNIX_EPOCH));
        ago.map_err(|_| {
            format!("{text:?} is not a time such as 2030-01-31 09:00, or 2h for two hours ago")
        })
    })
}

/// Returns the first time after the range. The range includes the whole day, minute or second that
/// `text` names.
pub fn parse_end(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, String> {
    let start = parse_start(text, zone, now)?;
    let text = &with_date(text, zone, now);
    if let Some(day) = parse_day(text) {
        let next = day.tomorrow().and_then(|next| zone.to_timestamp(next.into()));
        return Ok(next.unwrap_or(Timestamp::MAX));
    }
    let plain = text::to_plain(text);
    let clock = plain.split_once(':').map_or("", |(_, rest)| rest);
    let clock = clock.split(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).next();
    let length = match clock.unwrap_or_default().len() {
        2 => Duration::from_secs(60),
        5 => Duration::from_secs(1),
        _ => INSTANT,
    };
    Ok(after(start, length))
}

/// Puts the date in place of "today" or "yesterday".
fn with_date(text: &str, zone: &TimeZone, now: Timestamp) -> String {
    let text = text::to_plain(text);
    let (first, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
    let today = zone.to_datetime(now).date();
    match first.to_lowercase().as_str() {
        "today" => format!("{today}{rest}"),
        "yesterday" => format!("{}{rest}", today.yesterday().unwrap_or(today)),
        _ => text.to_string(),
    }
}

pub fn parse_date(text: &str) -> Result<Date, String> {
    parse_day(text).ok_or_else(|| format!("{text:?} is not a date such as 2030-01-31"))
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;

    #[test]
    fn a_range_includes_all_that_its_end_names() {
        let zone = TimeZone::fixed(Offset::constant(8));
        let now = "2030-02-01T00:00Z".parse().unwrap();
        for (text, start, end) in [
            ("2030/1/31", "01-30T16:00:00", "01-31T16:00:00"),
            ("2030-01-31 10:00", "01-31T02:00:00", "01-31T02:01:00"),
            ("2030-01-31 03:00 +01", "01-31T02:00:00", "01-31T02:01:00"),
            ("2030-01-31 12:30 +10:30", "01-31T02:00:00", "01-31T02:01:00"),
            ("2030-01-31T02:00+00:00", "01-31T02:00:00", "01-31T02:01:00"),
            ("2030-01-31T02:00:00Z", "01-31T02:00:00", "01-31T02:00:01"),
            ("2030-01-31T02:00:00.999Z", "01-31T02:00:00.999", "01-31T02:00:01"),
            ("Yesterday", "01-30T16:00:00", "01-31T16:00:00"),
            ("today 02:00", "01-31T18:00:00", "01-31T18:01:00"),
            ("2h ago", "01-31T22:00:00", "01-31T22:00:00.001"),
            ("2h", "01-31T22:00:00", "01-31T22:00:00.001"),
        ] {
            let found = [parse_start, parse_end].map(|parse| parse(text, &zone, now).unwrap());
            assert_eq!(
                found,
                [start, end].map(|time| format!("2030-{time}Z").parse().unwrap()),
                "{text}"
            );
        }
        assert!(parse_start("soon", &zone, now).unwrap_err().contains("2h"));
    }
}
