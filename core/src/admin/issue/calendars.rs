//! Calendars that are about to run out of dates.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::{Issue, Kind, MAX_EXAMPLES};
use crate::name::Name;
use crate::schedule::calendar::Calendar;
use crate::task::TaskRow;
use crate::{say, time};

const WARNING_PERIOD: Duration = Duration::from_secs(31 * 86_400);

pub struct EndingCalendar {
    pub name: Name,
    last_day: Date,
}

impl EndingCalendar {
    /// `None` if its last date is over a month away. One with only a weekend never runs out.
    pub fn of(name: Name, calendar: Calendar, now: Timestamp) -> Option<Self> {
        let (_, days_off, working_days) = calendar.into_parts();
        let last_day = days_off.into_iter().chain(working_days).max()?;
        let horizon = Offset::UTC.to_datetime(time::after(now, WARNING_PERIOD)).date();
        (last_day <= horizon).then_some(Self { name, last_day })
    }

    /// Returns an issue if any task that uses the calendar continues past its last date.
    pub fn issue(&self, users: &[TaskRow]) -> Option<Issue> {
        let last_day_of = |task: &TaskRow| {
            let until = task.options().ok()?.until?;
            let zone = task.zone().ok()?;
            Some(zone.to_datetime(until.0.in_zone(&zone)).date())
        };
        let goes_on = |task: &&TaskRow| last_day_of(task).is_none_or(|day| day > self.last_day);
        let ids = users.iter().filter(goes_on).map(|task| task.id.clone());
        let tasks: Vec<_> = ids.take(MAX_EXAMPLES).collect();
        let sentence = say!(
            "calendar `{name}` has no dates after {day}, so its tasks will run on later holidays; add the coming dates",
            name = self.name,
            day = self.last_day,
        );
        let issue = Issue::new(Kind::CalendarEnding, self.name.as_str(), sentence);
        (!tasks.is_empty()).then_some(Issue { tasks, ..issue })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn alerts(calendar: Calendar, options: &[&str]) -> bool {
        let user = |options: &&str| TaskRow {
            cron_string: Some("@daily".into()),
            options: Some(options.to_string()),
            ..TaskRow::default()
        };
        let users: Vec<_> = options.iter().map(user).collect();
        let now = "2030-12-01T08:00:00Z".parse().unwrap();
        EndingCalendar::of(Name::fold("cn"), calendar, now)
            .is_some_and(|it| it.issue(&users).is_some())
    }

    #[test]
    fn it_holds_from_a_month_before_the_last_date_while_a_task_needs_later_ones() {
        let off = |day| Calendar::new().days_off([date(2030, 5, 1), day]);
        assert!(alerts(off(date(2031, 1, 1)), &["{}"]));
        assert!(alerts(off(date(2030, 10, 7)), &["{}"]));
        assert!(!alerts(off(date(2031, 1, 2)), &["{}"]));
        assert!(!alerts(off(date(2030, 10, 7)).working_days([date(2031, 2, 1)]), &["{}"]));
        assert!(!alerts(Calendar::new(), &["{}"]));
        assert!(!alerts(off(date(2031, 1, 1)), &[]));
        assert!(!alerts(off(date(2031, 1, 1)), &[r#"{"until": "2031-01-01"}"#]));
        assert!(alerts(off(date(2031, 1, 1)), &[r#"{"until": "2031-01-02"}"#]));
    }
}
