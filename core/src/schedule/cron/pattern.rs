//! The wall-clock times that an expression matches. Zones play no part here.

use croner::Weekday as CronerWeekday;
use croner::parser::CronParser;
use jiff::civil::{Date, DateTime, Time, Weekday, date};

use super::CronError;
use super::dialect::{self, BeforeMonthEnd};

const FIRST_YEAR: i16 = 1970;
/// croner gives up in the year 5000.
const LAST_YEAR: i16 = 4999;

pub(super) struct Pattern {
    pub expression: String,
    pub follows_real_time: bool,
    search: croner::Cron,
    before_month_end: Option<BeforeMonthEnd>,
    /// The last day that matches. It is computed in advance, because croner searches every year up
    /// to 5000 before it reports no match.
    last_day: Option<Date>,
}

impl Pattern {
    pub fn parse(expression: &str) -> Result<Pattern, CronError> {
        let plain = dialect::read(expression)?;
        let parser = CronParser::builder().dom_and_dow(plain.both_day_fields).build();
        let search = parser.parse(&plain.fields);
        let mut pattern = Pattern {
            expression: expression.to_owned(),
            follows_real_time: plain.follows_real_time,
            search: search.map_err(|error| CronError::Unsupported(error.to_string()))?,
            before_month_end: plain.before_month_end,
            last_day: None,
        };
        pattern.last_day = pattern.find_last_day();
        Ok(pattern)
    }

    /// The first match at or after `from`.
    pub fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let last_day = self.last_day?;
        let mut from = from.max(date(FIRST_YEAR, 1, 1).to_datetime(Time::midnight()));
        while from.date() <= last_day {
            let found = self.search.find_next_occurrence(&from, true).ok();
            // From its last hour, croner can step into the year 5000.
            let found = found.filter(|found| found.date() <= last_day)?;
            if self.suits_month_end(found.date()) {
                return Some(found);
            }
            from = found.date().tomorrow().ok()?.to_datetime(Time::midnight());
        }
        None
    }

    fn find_last_day(&self) -> Option<Date> {
        let fields = &self.search.pattern;
        let years = (FIRST_YEAR..=LAST_YEAR).rev();
        let years = years.filter(|year| matches!(fields.year_match((*year).into()), Ok(true)));
        // Years have only 14 layouts of weekdays, so check just one year of each.
        let mut calendars_seen = [[false; 7]; 2];
        years
            .filter(|year| {
                let new_year = date(*year, 1, 1);
                let weekday = new_year.weekday().to_sunday_zero_offset() as usize;
                let seen = &mut calendars_seen[usize::from(new_year.in_leap_year())][weekday];
                !std::mem::replace(seen, true)
            })
            .flat_map(|year| (1..=12).rev().map(move |month| date(year, month, 1)))
            .filter(|first| matches!(fields.month_match(first.month() as u32), Ok(true)))
            .flat_map(|first| {
                let days = (1..=first.days_in_month()).rev();
                days.map(move |day| date(first.year(), first.month(), day))
            })
            .find(|day| self.matches_day_fields(*day))
    }

    fn matches_day_fields(&self, day: Date) -> bool {
        let from_sunday = day.weekday().to_sunday_zero_offset() as u32;
        let matched = self.search.pattern.day_match(
            day.year().into(),
            day.month() as u32,
            day.day() as u32,
            CronerWeekday::from_days_from_sunday(from_sunday),
        );
        matches!(matched, Ok(true)) && self.suits_month_end(day)
    }

    fn suits_month_end(&self, day: Date) -> bool {
        self.before_month_end.is_none_or(|rule| day_before_month_end(rule, day) == Some(day.day()))
    }
}

/// The day that `rule` picks in the month of `month`. The nearest weekday stays in that month.
fn day_before_month_end(rule: BeforeMonthEnd, month: Date) -> Option<i8> {
    let day = month.days_in_month() - rule.days;
    let weekday = Date::new(month.year(), month.month(), day).ok()?.weekday();
    Some(match weekday {
        _ if !rule.nearest_weekday => day,
        Weekday::Saturday if day == 1 => day + 2,
        Weekday::Saturday => day - 1,
        Weekday::Sunday if rule.days == 0 => day - 2,
        Weekday::Sunday => day + 1,
        _ => day,
    })
}
