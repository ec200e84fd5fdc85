//! When a task runs, as code says it.

use std::time::Duration;

use jiff::Timestamp;

use crate::duration;
use crate::task::{Invalid, TaskRow, first_due, new_plan};
use crate::time::{self, Moment};

/// When a task runs. "Now" is the database's clock, not this machine's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    delay: Duration,
    not_before: Option<Timestamp>,
    cron: Option<(String, String)>,
}

#[warn(missing_docs)]
impl Schedule {
    /// Once, as soon as a worker is free.
    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }

    /// Once, when `delay` has passed.
    pub fn after(delay: Duration) -> Self {
        Self { delay, not_before: None, cron: None }
    }

    /// Once, at `time`, or at once if that has passed.
    pub fn at(time: Timestamp) -> Self {
        Self::now().not_before(time)
    }

    /// At each time that a Quartz or Unix cron expression names in `zone`.
    pub fn cron(expression: &str, zone: &str) -> Result<Self, Invalid> {
        let cron = Some((expression.trim().to_owned(), zone.trim().to_owned()));
        let schedule = Self { cron, ..Self::now() };
        match schedule.row().recurrence()? {
            Some(_) => Ok(schedule),
            None => Err(Invalid::new("cronString", "is blank")),
        }
    }

    /// Now, and then each `period` after the last planned time.
    pub fn every(period: Duration) -> Self {
        Self::interval("@every", period)
    }

    /// Now, and then `delay` after the end of each round.
    pub fn fixed_delay(delay: Duration) -> Self {
        Self::interval("@delay", delay)
    }

    fn interval(word: &str, length: Duration) -> Self {
        let text = format!("{word} {}", duration::format(length));
        Self { cron: Some((text, String::new())), ..Self::now() }
    }

    /// Holds the first round back until `time`.
    #[must_use]
    pub fn not_before(self, time: Timestamp) -> Self {
        Self { not_before: Some(time::ceil(time)), ..self }
    }

    #[doc(hidden)]
    pub fn is_recurring(&self) -> bool {
        self.cron.is_some()
    }

    #[doc(hidden)]
    pub fn cron_string(&self) -> Option<String> {
        self.row().cron_string
    }

    /// What makes two declarations of a recurring task the same.
    #[doc(hidden)]
    pub fn as_declared(&self) -> impl serde::Serialize {
        (&self.cron, self.not_before)
    }

    /// A row with only the columns that say when to run.
    #[doc(hidden)]
    pub fn columns(&self, at: Moment) -> Result<TaskRow, Invalid> {
        let column = |time| time::to_column(time, at.column_zone);
        let mut row = self.row();
        let due = if self.is_recurring() {
            row.first_trigger_time = self.not_before.map(column);
            first_due(&row.timing(at.column_zone)?, at.now)?
        } else {
            // Leave `firstTriggerTime` unset, so that an operator can bring the task forward by
            // editing one column.
            let delayed = time::after(at.now, self.delay);
            let only_a_time = self.not_before.filter(|_| self.delay.is_zero());
            only_a_time.unwrap_or(self.not_before.map_or(delayed, |time| time.max(delayed)))
        };
        row.progress.next_trigger_time = Some(column(due));
        row.progress.plan = new_plan(&row, &row.timing(at.column_zone)?);
        Ok(row)
    }

    fn row(&self) -> TaskRow {
        let (cron_string, zone) = self.cron.clone().unzip();
        let time_zone_id = zone.filter(|zone| !zone.is_empty()).or(Some("GMT".into()));
        TaskRow { cron_string, time_zone_id, ..TaskRow::default() }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;

    fn next(schedule: Schedule) -> Result<String, Invalid> {
        let now = "2030-06-01T12:00:00Z".parse().unwrap();
        let row = schedule.columns(Moment { now, column_zone: Offset::constant(8) })?;
        Ok(row.progress.next_trigger_time.unwrap())
    }

    #[test]
    fn each_kind_gives_its_time_in_the_column_zone() {
        let july = "2030-07-01T00:00:00Z".parse().unwrap();
        let nightly = || Schedule::cron("0 3 * * *", "Asia/Shanghai").unwrap();
        for (schedule, due) in [
            (Schedule::now(), "2030-06-01 20:00:00.000"),
            (Schedule::after(Duration::from_secs(90)), "2030-06-01 20:01:30.000"),
            (Schedule::at(july), "2030-07-01 08:00:00.000"),
            (nightly(), "2030-06-02 03:00:00.000"),
            (nightly().not_before(july), "2030-07-02 03:00:00.000"),
        ] {
            assert_eq!(next(schedule).unwrap(), due);
        }
    }

    #[test]
    fn what_could_never_run_is_rejected() {
        assert_eq!(Schedule::cron(" ", "UTC").unwrap_err().column, "cronString");
        assert_eq!(Schedule::cron("@daily", "Mars").unwrap_err().column, "timeZoneId");
        assert!(next(Schedule::cron("0 0 30 2 *", "").unwrap()).is_err());
        assert!(next(Schedule::at(Timestamp::MIN)).is_err());
    }
}
