//! Time zones by IANA name, or by offset as Java writes them.

use jiff::tz::{self, Offset, TimeZone};

use crate::text;

/// Java's limit, and beyond any real zone.
const MAX_OFFSET_SECONDS: i32 = 18 * 3600;

/// Reads an IANA name in any case, or an offset such as `GMT+8` (east of Greenwich). Blank is GMT.
pub fn parse(text: &str) -> Result<TimeZone, String> {
    let text = text::to_plain(text);
    match written_offset(&text)? {
        Some(offset) => Ok(TimeZone::fixed(offset)),
        None => named(&text).ok_or_else(|| unknown_zone(&text)),
    }
}

/// Reads a fixed offset such as `UTC`, `+08:00` or `GMT+8`.
///
/// Named zones are rejected: where clocks go back, a stored local time means two instants.
pub fn parse_offset(text: &str) -> Result<Offset, String> {
    let text = text::to_plain(text);
    written_offset(&text)?.ok_or_else(|| {
        let cause = match named(&text) {
            Some(_) => "is a named zone, whose offset can change",
            None => "is not an offset",
        };
        format!(r#"{text:?} {cause}; give a fixed offset such as "+08:00" or "UTC""#)
    })
}

fn named(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown())
}

/// Parses an offset, or returns `None` if `text` does not look like one. jiff is not used, because
/// it would read `GMT+8` as west, like POSIX.
fn written_offset(text: &str) -> Result<Option<Offset>, String> {
    let compact = text.split_whitespace().collect::<String>().to_ascii_uppercase();
    if ["", "Z", "UT", "UTC", "GMT", "GMT0", "ETC/UTC", "ETC/GMT"].contains(&compact.as_str()) {
        return Ok(Some(Offset::UTC));
    }
    let signed = ["UTC", "UT", "GMT"].iter().find_map(|prefix| compact.strip_prefix(prefix));
    let (sign, digits) = match signed.unwrap_or(&compact).split_at_checked(1) {
        Some(("+", digits)) => (1, digits),
        Some(("-", digits)) => (-1, digits),
        _ => return Ok(None),
    };
    offset_seconds(digits)
        .filter(|seconds| *seconds <= MAX_OFFSET_SECONDS)
        .and_then(|seconds| Offset::from_seconds(sign * seconds).ok())
        .map(Some)
        .ok_or_else(|| {
            format!(
                "{text:?} is not an offset from -18:00 to +18:00; \
                 write hours and minutes, as in \"+08:00\" or \"GMT-03:30\""
            )
        })
}

/// Reads `h`, `hh`, `hhmm`, `hhmmss`, `h:mm`, `hh:mm` or `hh:mm:ss`.
fn offset_seconds(digits: &str) -> Option<i32> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let (hours, minutes, seconds) = match *digits.split(':').collect::<Vec<_>>() {
        [packed] if packed.len() == 6 => (&packed[..2], &packed[2..4], &packed[4..]),
        [packed] if packed.len() == 4 => (&packed[..2], &packed[2..], "00"),
        [hours] => (hours, "00", "00"),
        [hours, minutes] => (hours, minutes, "00"),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let sixtieths = |part: &str| part.parse::<i32>().ok().filter(|n| part.len() == 2 && *n < 60);
    let hours = hours.parse::<i32>().ok().filter(|_| hours.len() <= 2)?;
    Some(hours * 3600 + sixtieths(minutes)? * 60 + sixtieths(seconds)?)
}

fn unknown_zone(text: &str) -> String {
    match zone_of_city(text) {
        Some(name) => format!("{text:?} is not a time zone; did you mean {name:?}?"),
        None => format!(
            "{text:?} is not a time zone; give an IANA name such as \"America/Chicago\", \
             or an offset such as \"GMT+8\""
        ),
    }
}

/// The zone named after the city that `text` ends with.
fn zone_of_city(text: &str) -> Option<String> {
    let city = text.rsplit('/').next()?.replace(' ', "_").to_ascii_lowercase();
    // The usual guess for China's zone, which IANA names after its largest city.
    let ending = if city == "beijing" { "/shanghai".to_owned() } else { format!("/{city}") };
    let mut names = tz::db().available().map(|name| name.as_str().to_owned());
    names.find(|name| name.to_ascii_lowercase().ends_with(&ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_is_gmt() {
        assert_eq!(parse(" \t").unwrap().to_fixed_offset().unwrap(), Offset::UTC);
    }

    #[test]
    fn offsets_are_read_as_people_type_them() {
        for (text, minutes) in
            [("utc", 0), ("Etc/UTC", 0), ("GMT +8", 480), ("＋08：00", 480), ("UTC−3:30", -210)]
        {
            assert_eq!(parse_offset(text).map(Offset::seconds), Ok(minutes * 60), "{text}");
        }
    }

    #[test]
    fn a_named_zone_is_not_a_fixed_offset() {
        let error = parse_offset("Asia/Shanghai").unwrap_err();
        assert!(error.contains("named zone") && error.contains("give a fixed offset"), "{error}");
        assert!(parse_offset("08:00").unwrap_err().contains("not an offset"));
    }

    #[test]
    fn an_error_offers_a_remedy() {
        for (text, remedy) in [
            ("new york", "America/New_York"),
            ("Asia/Beijing", "Asia/Shanghai"),
            ("Europe/Tokyo", "Asia/Tokyo"),
            ("CST", "IANA name"),
            ("GMT+5.5", "hours and minutes"),
            ("+八点", "hours and minutes"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(remedy), "{error}");
        }
    }
}
