//! Which days are working days.

mod days;

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::civil::{Date, Weekday};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[cfg(feature = "admin")]
pub use self::days::{format_days, parse_days};

/// A search for a working day gives up after this many days, because a calendar may have none.
pub(crate) const MAX_DAYS_OFF: usize = 1000;

/// A week's pattern, with holidays and the working days that make up for them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// This is the stored format. A later release may add fields.
#[serde(default)]
#[must_use]
pub struct Calendar {
    /// 1 is Monday and 7 is Sunday.
    weekend: BTreeSet<i8>,
    days_off: BTreeSet<Date>,
    working_days: BTreeSet<Date>,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { weekend: [6, 7].into(), days_off: BTreeSet::new(), working_days: BTreeSet::new() }
    }
}

#[warn(missing_docs)]
impl Calendar {
    /// Monday to Friday.
    pub fn new() -> Self {
        Self::default()
    }

    /// The days of each week that are off, in place of Saturday and Sunday.
    pub fn weekend(self, days: impl IntoIterator<Item = Weekday>) -> Self {
        Self { weekend: days.into_iter().map(Weekday::to_monday_one_offset).collect(), ..self }
    }

    #[doc(hidden)]
    pub fn weekend_by_number(self, days: Vec<i8>) -> Self {
        Self { weekend: days.into_iter().collect(), ..self }
    }

    /// The weekend, the days off and the working days.
    #[doc(hidden)]
    pub fn into_parts(self) -> (Vec<i8>, Vec<Date>, Vec<Date>) {
        (
            Vec::from_iter(self.weekend),
            Vec::from_iter(self.days_off),
            Vec::from_iter(self.working_days),
        )
    }

    /// Adds holidays.
    pub fn days_off(mut self, days: impl IntoIterator<Item = Date>) -> Self {
        self.days_off.extend(days);
        self
    }

    /// Adds weekend days that are worked.
    pub fn working_days(mut self, days: impl IntoIterator<Item = Date>) -> Self {
        self.working_days.extend(days);
        self
    }

    /// Whether a task with this calendar runs on `day`.
    pub fn is_working_day(&self, day: Date) -> bool {
        let is_weekend = self.is_weekend(day.weekday().to_monday_one_offset());
        self.working_days.contains(&day) || !(is_weekend || self.days_off.contains(&day))
    }

    /// `day` counts from 1 for Monday.
    pub(crate) fn is_weekend(&self, day: i8) -> bool {
        self.weekend.contains(&day)
    }

    /// The number of holidays in the year of `day`, minus the weekend days that are worked.
    pub(crate) fn net_days_off(&self, day: Date) -> isize {
        let count =
            |days: &BTreeSet<Date>| days.range(day.first_of_year()..=day.last_of_year()).count();
        count(&self.days_off) as isize - count(&self.working_days) as isize
    }

    /// The start and end of the day that holds `time`, if it is a day off.
    pub(crate) fn day_off(
        &self,
        time: Timestamp,
        zone: &TimeZone,
    ) -> Option<(Date, [Timestamp; 2])> {
        let day = Some(zone.to_datetime(time).date()).filter(|day| !self.is_working_day(*day))?;
        let start = |day: Date| zone.to_timestamp(day.into()).ok();
        Some((day, [start(day)?, start(day.tomorrow().ok()?)?]))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let first = self.days_off.union(&self.working_days).next();
        if let Some(day) = first.filter(|day| day.year() < days::FIRST_YEAR) {
            return Err(format!("{day} is before {}; give the year in full", days::FIRST_YEAR));
        }
        if let Some(day) = self.days_off.intersection(&self.working_days).next() {
            return Err(format!("{day} is both a day off and a working day"));
        }
        match self.weekend.iter().find(|day| !(1..=7).contains(*day)) {
            Some(day) => Err(format!("weekend: {day} is not from 1 (Monday) to 7 (Sunday)")),
            None => Ok(()),
        }
    }
}
