//! What Unix, Quartz and Spring each mean by an expression.

use super::CronError;
use super::field::{self, DAY, Field, HOUR, MINUTE, MONTH, SECOND, YEAR, list, number};
use crate::text;

const MAX_EXPRESSION_BYTES: usize = 2048;

/// An expression in a form that is the same for all dialects.
#[derive(PartialEq)]
pub(super) struct Normalized {
    /// Seven fields for croner, with no names, ranges or steps. Sunday is 0.
    pub fields: String,
    /// Whether a day must match both day fields, or only one.
    pub both_day_fields: bool,
    /// Narrows the day-of-month field, which then holds every day that this could be.
    pub before_month_end: Option<BeforeMonthEnd>,
    /// Whether it fires at regular intervals through a clock change, rather than at fixed times of
    /// day.
    pub follows_real_time: bool,
}

/// Quartz's `L-3` and `L-3W`, which croner lacks.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct BeforeMonthEnd {
    pub days: i8,
    pub nearest_weekday: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Unix,
    Quartz,
}

pub(super) fn read(expression: &str) -> Result<Normalized, CronError> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(CronError::TooLong(MAX_EXPRESSION_BYTES));
    }
    let text = text::to_plain(expression).to_ascii_uppercase();
    if text.starts_with("TZ=") || text.starts_with("CRON_TZ=") {
        return Err(CronError::InlineZone);
    }
    let text = match text.as_str() {
        "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
        "@MONTHLY" => "0 0 1 * *",
        "@WEEKLY" => "0 0 * * 0",
        "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
        "@HOURLY" => "0 * * * *",
        other if other.starts_with('@') => {
            return Err(CronError::UnknownShorthand(expression.trim().to_owned()));
        }
        fields => fields,
    };
    let mut fields: Vec<&str> = text.split_whitespace().collect();
    let count = fields.len();
    let dialect = if count == 5 { Dialect::Unix } else { Dialect::Quartz };
    if dialect == Dialect::Unix {
        fields.insert(0, "0");
    }
    if fields.len() == 6 {
        fields.push("*");
    }
    translate(dialect, fields.try_into().map_err(|_| CronError::FieldCount(count))?)
}

/// Whether both are valid, and differ in no more than their spelling.
#[cfg(feature = "admin")]
pub fn mean_the_same(one: &str, other: &str) -> bool {
    matches!((read(one), read(other)), (Ok(one), Ok(other)) if one == other)
}

/// Whether five fields borrow from Quartz: `22-2`, `5/15`, `L`, `W` or `#`. Cron daemons refuse
/// those, or read them otherwise.
#[cfg(feature = "admin")]
pub fn is_beyond_crontab(expression: &str) -> bool {
    let text = text::to_plain(expression).to_ascii_uppercase();
    let mut fields =
        [&MINUTE, &HOUR, &DAY, &MONTH, &field::UNIX_WEEKDAY].into_iter().zip(text.split(' '));
    !text.starts_with('@')
        && fields.any(|(field, items)| !items.split(',').all(|item| field.is_plain(item)))
}

fn translate(dialect: Dialect, fields: [&str; 7]) -> Result<Normalized, CronError> {
    let [second, minute, hour, day, month, weekday, year] = fields;
    let before_month_end = before_month_end(day)?;
    let fields = [
        SECOND.spell_out(second)?,
        MINUTE.spell_out(minute)?,
        HOUR.spell_out(hour)?,
        match before_month_end {
            Some(rule) => list(rule.possible_days()),
            None => DAY.rewrite(any_for_question_mark(day), day_item)?,
        },
        MONTH.spell_out(month)?,
        dialect.weekday().rewrite(any_for_question_mark(weekday), |item| dialect.weekdays(item))?,
        YEAR.spell_out(year)?,
    ];
    dialect.reject_ambiguous_days(day, weekday)?;
    Ok(Normalized {
        fields: fields.join(" "),
        // Debian looks only at the first character, so `*/2` counts as unrestricted.
        both_day_fields: dialect == Dialect::Quartz || is_wildcard(day) || is_wildcard(weekday),
        before_month_end,
        follows_real_time: is_wildcard(minute) || is_wildcard(hour.trim_start_matches('0')),
    })
}

fn is_wildcard(field: &str) -> bool {
    field.starts_with(['*', '/'])
}

fn any_for_question_mark(field: &str) -> &str {
    if field == "?" { "*" } else { field }
}

fn day_item(item: &str) -> Result<String, String> {
    match (item, item.strip_suffix('W')) {
        ("L" | "LW", _) => Ok(item.to_owned()),
        _ if item.starts_with("L-") => Err("L-n cannot be part of a list".into()),
        (_, Some("")) => Err("W needs a day before it, as in 15W".into()),
        (_, Some(day)) => Ok(format!("{}W", DAY.value(day)?)),
        (_, None) => Ok(list(DAY.values(item)?)),
    }
}

fn before_month_end(day: &str) -> Result<Option<BeforeMonthEnd>, CronError> {
    let Some(rest) = day.strip_prefix("L-").filter(|rest| !rest.contains(',')) else {
        return Ok(None);
    };
    let days = number(rest.strip_suffix('W').unwrap_or(rest), 0, 30)
        .ok_or_else(|| DAY.error(day, "L- must be followed by a number from 0 to 30"))?;
    Ok(Some(BeforeMonthEnd { days: days as i8, nearest_weekday: rest.ends_with('W') }))
}

impl BeforeMonthEnd {
    /// Months have 28 to 31 days, and the nearest weekday is at most two days away.
    fn possible_days(self) -> impl Iterator<Item = u16> {
        ((26 - self.days).max(1)..=(33 - self.days).min(31)).map(|day| day as u16)
    }
}

impl Dialect {
    fn weekday(self) -> &'static Field {
        match self {
            Dialect::Unix => &field::UNIX_WEEKDAY,
            Dialect::Quartz => &field::QUARTZ_WEEKDAY,
        }
    }

    fn weekdays(self, item: &str) -> Result<String, String> {
        let field = self.weekday();
        let one = |text| field.value(text).map(|weekday| field.days_from_sunday(weekday));
        if let Some((weekday, nth)) = item.split_once('#') {
            let nth = number(nth, 1, 5).ok_or("# must be followed by a number from 1 to 5")?;
            return Ok(format!("{}#{nth}", one(weekday)?));
        }
        match item.strip_suffix('L') {
            Some("") if self == Dialect::Quartz => Ok(one("SAT")?.to_string()),
            Some("") => Err("L needs a weekday before it, as in FRIL".into()),
            Some(weekday) => Ok(format!("{}L", one(weekday)?)),
            None => Ok(list(field.values(item)?.map(|weekday| field.days_from_sunday(weekday)))),
        }
    }

    /// Rejects day fields whose meaning depends on which dialect the author had in mind.
    fn reject_ambiguous_days(self, day: &str, weekday: &str) -> Result<(), CronError> {
        const MISSING_FIELD: &str = "? belongs to Quartz expressions, which have 6 or 7 fields; \
            add the missing field, or write * for Unix cron";
        const SPRING_OR_QUARTZ: &str = "1 is Sunday in Quartz but Monday in Spring; write names \
            such as MON-FRI, or put ? in the day-of-month field for Quartz's numbers";
        match self {
            Dialect::Unix if day == "?" => Err(DAY.error(day, MISSING_FIELD)),
            Dialect::Unix if weekday == "?" => Err(self.weekday().error(weekday, MISSING_FIELD)),
            Dialect::Unix if day.starts_with("L-") && weekday != "*" => {
                Err(DAY.error(day, "L-n needs * in the weekday field"))
            }
            Dialect::Quartz if day != "?" && weekday.split(',').any(depends_on_numbering) => {
                Err(self.weekday().error(weekday, SPRING_OR_QUARTZ))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the item's meaning depends on which day is number 1. That is so for `2`, `2-6` and
/// `*/2`, but not for `MON#2` or `MON-FRI/2`.
pub(super) fn depends_on_numbering(weekdays: &str) -> bool {
    let (days, step) = weekdays.split_once(['/', '#']).unwrap_or((weekdays, "1"));
    days.contains(|c: char| c.is_ascii_digit()) || (is_wildcard(weekdays) && step != "1")
}
