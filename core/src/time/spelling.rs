//! Parses dates and times as people type them. A date is unambiguous if it starts with a four-digit
//! year or names its month.

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;

use super::zone;
use crate::text;

/// An earlier year is taken to be abbreviated, and is rejected.
pub(super) const FIRST_YEAR: i16 = 1000;
#[rustfmt::skip]
const DATE_FORMATS: [&str; 11] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d",
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y",
];

/// A typed date or time, spelled so that jiff reads it.
pub(crate) fn to_iso(text: &str) -> String {
    let plain = text::to_plain(text).to_uppercase();
    respelled(&plain).unwrap_or(plain)
}

/// A date with no time.
pub(crate) fn parse_day(text: &str) -> Option<Date> {
    let plain = text::to_plain(text);
    leading_date(&plain).filter(|(_, rest)| rest.is_empty()).map(|(date, _)| date)
}

fn respelled(text: &str) -> Option<String> {
    let (date, rest) = leading_date(text)?;
    let rest = rest.trim_start_matches(['T', ',', ' ']);
    if rest.is_empty() {
        return Some(date.to_string());
    }

    let (hour, rest) = digits(rest, 2)?;
    let end = rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c));
    let (minutes, rest) = rest.split_at(end.unwrap_or(rest.len()));
    let (hour, zone) = match rest.trim_start().split_at_checked(2) {
        Some(("AM" | "PM", _)) if !(1..=12).contains(&hour) => return None,
        Some(("AM", zone)) => (hour % 12, zone),
        Some(("PM", zone)) => (hour % 12 + 12, zone),
        _ => (hour, rest),
    };
    let local = format!("{date}T{hour:02}{}", if minutes.is_empty() { ":00" } else { minutes });
    if zone.is_empty() {
        return Some(local);
    }
    // jiff would drop a zone in brackets that has no offset before it.
    let zone = zone.trim_start();
    let bracketed = zone.strip_prefix('[').and_then(|zone| zone.strip_suffix(']'));
    let name = bracketed.unwrap_or(zone);
    let instant = || zone::parse(name).ok()?.to_timestamp(local.parse::<DateTime>().ok()?).ok();
    Some(instant().map_or_else(|| format!("{local}{name}"), |instant| instant.to_string()))
}

/// The date that `text` starts with, and the rest.
pub(crate) fn leading_date(text: &str) -> Option<(Date, &str)> {
    let is_packed = text.bytes().take_while(u8::is_ascii_digit).count() == 8;
    DATE_FORMATS.into_iter().chain(is_packed.then_some("%Y%m%d")).find_map(|format| {
        let (read, end) = BrokenDownTime::parse_prefix(format, text).ok()?;
        let date = read.to_date().ok()?;
        let rest = text.get(end..)?;
        (date.year() >= FIRST_YEAR && !rest.starts_with(|c: char| c.is_ascii_digit()))
            .then_some((date, rest.trim_start_matches(['日', '号'])))
    })
}

/// The number of up to `max` digits that `text` starts with, and the rest.
fn digits(text: &str, max: usize) -> Option<(u16, &str)> {
    let count = text.bytes().take_while(u8::is_ascii_digit).count();
    Some((text[..count].parse().ok().filter(|_| count <= max)?, &text[count..]))
}

#[cfg(test)]
mod tests {
    use jiff::tz::{Offset, TimeZone};

    use crate::time::parse;

    const ZONE: TimeZone = TimeZone::fixed(Offset::constant(8));

    #[test]
    fn what_is_clear_is_read() {
        for text in [
            "2027/01/04 21:00",
            "2027/1/4 9:00 pm",
            "2027.1.4  9PM",
            "2027-1-4, 21:00:00.000",
            "2027年1月4日 21：00",
            "2027-01-04 14:00 +0100",
            "2027/01/04 8:00 GMT-5",
            "2027-01-04 13:00z",
            "2027-01-04T22:00[Asia/Tokyo]",
            "2027-01-04 22:00 Asia/Tokyo",
            "20270104T130000Z",
            "4 Jan 2027 21:00",
            "January 4, 2027, 9:00 PM",
        ] {
            assert_eq!(parse(text, &ZONE), Ok("2027-01-04T13:00Z".parse().unwrap()), "{text}");
        }
        assert_eq!(parse("2027/1/4 12:00 AM", &ZONE), parse("2027年1月4日", &ZONE));
    }

    #[test]
    fn what_is_unclear_is_rejected() {
        for text in [
            "01/04/2027 09:00",
            "27/01/04",
            "4 Jan 27",
            "0027-01-04 09:00",
            "0027-01-04T09:00:00Z",
            "2027/13/01",
            "2027/1/4 13:00 PM",
            "2027/1/4 9.30",
            "2027-01-04 09:00 CST",
            "2027-01-04T09:00[Mars/Olympus]",
        ] {
            assert!(parse(text, &ZONE).is_err(), "{text}");
        }
    }
}
