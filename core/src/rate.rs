//! Rates as users write them: `"100/s"`, `"600/m"`, `"5/10s"`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{duration, text};

const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(24 * 3600);
const MAX_PER_SECOND: u64 = 1_000_000;

/// A rate limit, such as `"50/s"`: at most `count` starts in any `period`.
///
/// It is parsed from a count, a slash and a period of one second to 24 hours.
///
/// ```
/// # use taskbell_core::rate::Rate;
/// let rate: Rate = "5/10s".parse().unwrap();
/// assert_eq!((rate.count(), rate.period().as_secs()), (5, 10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// The most starts in a period.
    pub fn count(self) -> u32 {
        self.count
    }

    /// The length of time that the count applies to.
    pub fn period(self) -> Duration {
        self.period
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, period) = count_and_period(text)?;
        if !(MIN_PERIOD..=MAX_PERIOD).contains(&period) {
            return Err(format!("{text:?} must have a period from a second to 24 hours"));
        }
        if u64::from(count) > MAX_PER_SECOND * period.as_secs() {
            return Err(format!("{text:?} is more than {MAX_PER_SECOND} a second"));
        }
        Ok(Self { count, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = duration::format(self.period);
        let is_one_unit = ["1s", "1m", "1h"].contains(&period.as_str());
        write!(f, "{}/{}", self.count, if is_one_unit { &period[1..] } else { &period })
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

/// Returns the time from one event to the next.
pub fn parse_interval(rate: &str) -> Result<Duration, String> {
    count_and_period(rate).map(|(count, period)| period / count)
}

fn count_and_period(rate: &str) -> Result<(u32, Duration), String> {
    let plain = text::to_plain(rate);
    let parts = plain.split_once('/').and_then(|(count, period)| {
        let period = period.trim();
        let period = duration::parse(period).or_else(|_| duration::parse(&format!("1{period}")));
        Some((count.trim().parse().ok()?, period.ok()?))
    });
    parts
        .filter(|(count, period)| *count > 0 && !period.is_zero())
        .ok_or_else(|| format!("{rate:?} is not a rate such as 100/s, 600/m or 1000/h"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_written_as_it_reads_back() {
        for (typed, written) in
            [(" 50 / SEC", "50/s"), ("600/60s", "600/m"), ("5/10s", "5/10s"), ("9/d", "9/24h")]
        {
            let rate: Rate = typed.parse().unwrap();
            assert_eq!((rate.to_string().as_str(), written.parse()), (written, Ok(rate)));
        }
    }

    #[test]
    fn a_rate_that_cannot_be_kept_is_refused_with_its_cause() {
        for (text, cause) in [
            ("5/500ms", "from a second to 24 hours"),
            ("5/25h", "from a second to 24 hours"),
            ("1000001/s", "more than 1000000 a second"),
            ("50", "not a rate"),
        ] {
            assert!(text.parse::<Rate>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_rate_needs_a_count_and_a_unit() {
        for text in ["10/s", " 10 / sec ", "600/m", "600/MIN", "36000/h", "50/5s", "１０／s"] {
            assert_eq!(parse_interval(text), Ok(Duration::from_millis(100)), "{text}");
        }
        for text in ["10", "0/s", "-1/s", "10/", "10/0s", "/s", "1.5/s"] {
            assert!(parse_interval(text).unwrap_err().contains("100/s"), "{text}");
        }
    }
}
