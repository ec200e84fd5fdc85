//! Rates as users write them: `"100/s"`, `"600/m"`, `"5/10s"`.

use std::time::Duration;

use crate::{duration, text};

/// Returns the time from one event to the next.
pub fn parse_interval(rate: &str) -> Result<Duration, String> {
    let plain = text::to_plain(rate);
    let interval = plain.split_once('/').and_then(|(count, period)| {
        let period = period.trim();
        let period = duration::parse(period).or_else(|_| duration::parse(&format!("1{period}")));
        period.ok().filter(|period| !period.is_zero())?.checked_div(count.trim().parse().ok()?)
    });
    interval.ok_or_else(|| format!("{rate:?} is not a rate such as 100/s, 600/m or 1000/h"))
}

#[cfg(test)]
mod tests {
    use super::*;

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
