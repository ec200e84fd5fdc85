//! Writes UTC offsets as text, and reads the time zone from a database URL.

use jiff::tz::Offset;

/// Formats an offset as `column_time_zone` is written: `UTC` or `+08:00`.
pub fn zone_name(zone: Offset) -> String {
    if zone == Offset::UTC { "UTC".into() } else { zone_value(zone) }
}

/// Formats an offset as it is stored. UTC is `+00:00` too, because SQLite's triggers add the value
/// to times.
pub fn zone_value(zone: Offset) -> String {
    let (sign, minutes) = (if zone.is_negative() { '-' } else { '+' }, zone.seconds().abs() / 60);
    format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

/// Returns the `timezone` parameter of a MySQL URL.
pub fn zone_in_url(url: &str) -> Option<String> {
    let url = url::Url::parse(url.trim()).ok()?;
    let mut pairs = url.query_pairs();
    let (_, zone) = pairs.find(|(key, _)| key == "timezone" || key == "time-zone")?;
    // In a query string, the `+` of `+08:00` is decoded as a space.
    Some(zone.replace(' ', "+"))
}
