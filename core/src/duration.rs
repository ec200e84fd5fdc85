//! Durations as users write them: `"500ms"`, `"90s"`, `"1h 30m"`, `"2d"`.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::text;

/// The upper bounds of every exported histogram, in seconds.
pub const HISTOGRAM_BUCKETS: [f64; 13] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

/// Ten years: longer than any real wait, and safe to add to any time that a column holds.
pub const MAX: Duration = Duration::from_secs(3650 * 86_400);

const EXPECTED: &str = r#"a duration with a unit, such as "500ms", "30s" or "1h 30m""#;

pub fn parse(text: &str) -> Result<Duration, String> {
    let unreadable = || format!("{text:?} is not {EXPECTED}");
    let span: Span = text::to_plain(text).to_lowercase().parse().map_err(|_| unreadable())?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| unreadable())?;
    match Duration::try_from(signed) {
        Ok(duration) if duration <= MAX => Ok(duration),
        Ok(_) => Err(format!("{text:?} is longer than ten years")),
        Err(_) => Err(format!("{text:?} is negative")),
    }
}

pub fn format(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// For people: rounded to two units at most, such as `3d 4h`, `2m 5s`, `4.2s` or `35ms`.
#[cfg(feature = "admin")]
pub fn roughly(duration: Duration) -> String {
    let precision: u128 = match duration.as_secs() {
        0 => 1,
        1..10 => 100,
        10..3600 => 1000,
        3600..86_400 => 60_000,
        _ => 3_600_000,
    };
    let rounded = (duration.as_micros() + precision * 500) / (precision * 1000) * precision;
    let (seconds, millis) = ((rounded / 1000) as u64, rounded % 1000);
    let pair = |(size, unit): (u64, &str), (lesser_size, lesser): (u64, &str)| match seconds % size
        / lesser_size
    {
        0 => format!("{}{unit}", seconds / size),
        rest => format!("{}{unit} {rest}{lesser}", seconds / size),
    };
    match seconds {
        0 => format!("{millis}ms"),
        1..10 if millis >= 100 => format!("{seconds}.{}s", millis / 100),
        1..60 => format!("{seconds}s"),
        60..3600 => pair((60, "m"), (1, "s")),
        3600..86_400 => pair((3600, "h"), (60, "m")),
        _ => pair((86_400, "d"), (3600, "h")),
    }
}

/// Returns `first` doubled `times` times, but at most `max`.
pub fn doubled(first: Duration, times: u32, max: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(max)
}

/// Returns the delay that follows `previous` in an exponential backoff from `min` to `max`.
pub fn next_backoff(previous: Duration, min: Duration, max: Duration) -> Duration {
    doubled(previous, 1, max).max(min.min(max))
}

/// A duration that serde reads and writes as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurationText(pub Duration);

impl Serialize for DurationText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format(self.0))
    }
}

impl<'de> Deserialize<'de> for DurationText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TextVisitor)
    }
}

struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = DurationText;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<DurationText, E> {
        parse(text).map(DurationText).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(feature = "admin")]
    #[test]
    fn a_duration_for_people_is_rounded() {
        let micros = [1_600, 999_600, 4_260_000, 59_600_000, 7_190_000_000];
        assert_eq!(
            micros.map(Duration::from_micros).map(roughly),
            ["2ms", "1s", "4.3s", "1m", "2h"]
        );
    }

    #[test]
    fn usual_spellings_are_read() {
        for (text, millis) in [
            ("500ms", 500),
            (" 60S ", 60_000),
            ("1h30m", 5_400_000),
            ("1.5s", 1500),
            ("2 minutes", 120_000),
            ("1d", 86_400_000),
            ("PT5M", 300_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_rejected() {
        assert!(parse("60").unwrap_err().contains("with a unit"));
        assert!(parse("1 month").is_err());
        assert!(parse("-5s").unwrap_err().contains("negative"));
        assert!(parse("4000d").unwrap_err().contains("ten years"));
    }

    #[test]
    fn what_is_written_reads_back() {
        for duration in [Duration::ZERO, Duration::from_millis(90_250), MAX] {
            assert_eq!(parse(&format(duration)), Ok(duration));
        }
    }
}
