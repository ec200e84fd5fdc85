//! The option `finish_by`.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::{duration, text, time};

/// When a round must have succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishBy {
    /// This long after its planned time.
    After(Duration),
    /// When the task's zone next shows this time of day.
    At(Time),
}

impl FinishBy {
    pub fn deadline(self, planned: Timestamp, zone: &TimeZone) -> Timestamp {
        match self {
            Self::After(length) => time::after(planned, length),
            Self::At(at) => days_around(planned, at, zone)
                .find(|time| *time > planned)
                .unwrap_or(Timestamp::MAX),
        }
    }

    /// The latest planned time whose deadline is not after `now`.
    pub fn latest_passed(self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        match self {
            Self::After(length) => time::before(now, length),
            Self::At(at) => {
                let passed = days_around(now, at, zone).filter(|time| *time <= now).last();
                time::before(passed.unwrap_or(Timestamp::MIN), time::INSTANT)
            }
        }
    }
}

/// Returns the time of day `at` on each of the five days around `time`, in order.
fn days_around(time: Timestamp, at: Time, zone: &TimeZone) -> impl Iterator<Item = Timestamp> {
    let today = zone.to_datetime(time).date();
    let days = (-2..=2).filter_map(move |days: i32| today.checked_add(days.days()).ok());
    days.filter_map(move |day| zone.to_timestamp(day.to_datetime(at)).ok())
}

impl FromStr for FinishBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text::to_plain(text);
        let at = |format| Time::strptime(format, &plain).ok();
        let read = match plain.contains(':') {
            true => at("%H:%M").or_else(|| at("%H:%M:%S")).map(Self::At),
            false => duration::parse(text).ok().filter(|length| !length.is_zero()).map(Self::After),
        };
        read.ok_or_else(|| {
            format!(r#"{text:?} is not a duration such as "5h", or a time of day such as "06:00""#)
        })
    }
}

impl Display for FinishBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(length) => f.write_str(&duration::format(*length)),
            Self::At(at) if at.second() == 0 => at.strftime("%H:%M").fmt(f),
            Self::At(at) => at.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_follows_the_planned_time_in_the_tasks_zone() {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        for (text, planned, deadline) in [
            ("5h", "2030-03-31T01:00+01", "2030-03-31T07:00+02"),
            ("06:00", "2030-03-31T01:00+01", "2030-03-31T06:00+02"),
            (" 6：00", "2030-01-01T23:00+01", "2030-01-02T06:00+01"),
            ("06:00:00", "2030-01-01T06:00+01", "2030-01-02T06:00+01"),
            ("02:30", "2030-03-31T01:00+01", "2030-03-31T03:30+02"),
        ] {
            let finish_by = text.parse::<FinishBy>().unwrap();
            let planned = planned.parse().unwrap();
            let deadline = deadline.parse().unwrap();
            assert_eq!(finish_by.deadline(planned, &zone), deadline, "{text}");
            assert!(finish_by.latest_passed(deadline, &zone) >= planned, "{text}");
            let just_before = time::before(deadline, Duration::from_millis(1));
            assert!(finish_by.latest_passed(just_before, &zone) < planned, "{text}");
            assert_eq!(finish_by.to_string().parse(), Ok(finish_by));
        }
        for text in ["6", "25:00", "0s", "-1h", "soon", "2030-01-01 06:00"] {
            assert!(text.parse::<FinishBy>().unwrap_err().contains(text), "{text}");
        }
    }
}
