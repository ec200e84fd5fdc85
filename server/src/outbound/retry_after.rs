//! Parses the `Retry-After` header.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderValue;

/// A wait of zero would cause a busy loop.
const MIN_WAIT: Duration = Duration::from_secs(1);
/// Some services send a Unix time instead of a number of seconds.
const MAX_WAIT: Duration = Duration::from_secs(86_400);

/// Returns how long to wait. The header holds either seconds or a date.
pub fn retry_after(header: &HeaderValue, now: Timestamp) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => {
            let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text).ok()?;
            now.duration_until(date).try_into().unwrap_or_default()
        }
    };
    Some(wait.clamp(MIN_WAIT, MAX_WAIT))
}
