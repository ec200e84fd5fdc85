//! The syntax that all fields share: values, names, ranges, steps and lists.

use super::CronError;

pub(super) struct Field {
    name: &'static str,
    min: u16,
    max: u16,
    /// How many values pass before they repeat. Years do not.
    cycle: Option<u16>,
    /// The names of the values from `min` on.
    names: &'static [&'static str],
}

#[rustfmt::skip]
const MONTHS: &[&str] = &[
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
    "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER",
];
const WEEKDAYS: &[&str] =
    &["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

pub(super) const SECOND: Field = Field::cyclic("second", 0, 59);
pub(super) const MINUTE: Field = Field::cyclic("minute", 0, 59);
pub(super) const HOUR: Field = Field::cyclic("hour", 0, 23);
pub(super) const DAY: Field = Field::cyclic("day-of-month", 1, 31);
pub(super) const MONTH: Field = Field { names: MONTHS, ..Field::cyclic("month", 1, 12) };
pub(super) const QUARTZ_WEEKDAY: Field =
    Field { names: WEEKDAYS, ..Field::cyclic("weekday", 1, 7) };
pub(super) const UNIX_WEEKDAY: Field = Field { min: 0, ..QUARTZ_WEEKDAY };
pub(super) const YEAR: Field = Field { cycle: None, ..Field::cyclic("year", 1970, 2199) };

impl Field {
    const fn cyclic(name: &'static str, min: u16, max: u16) -> Field {
        Field { name, min, max, cycle: Some(max - min + 1), names: &[] }
    }

    pub fn error(&self, text: &str, cause: impl Into<String>) -> CronError {
        CronError::Field { field: self.name, text: text.to_owned(), cause: cause.into() }
    }

    /// Spells out every value that `text` stands for, as in `0,20,40`.
    pub fn spell_out(&self, text: &str) -> Result<String, CronError> {
        self.rewrite(text, |item| Ok(list(self.values(item)?)))
    }

    /// Rewrites each item of the list `text`.
    pub fn rewrite(
        &self,
        text: &str,
        item: impl Fn(&str) -> Result<String, String>,
    ) -> Result<String, CronError> {
        if text == "*" {
            return Ok(text.to_owned());
        }
        let items: Result<Vec<_>, _> = text.split(',').map(item).collect();
        items.map(|items| items.join(",")).map_err(|cause| self.error(text, cause))
    }

    /// The values of `*`, `a` or `a-b`, each with an optional `/step`. A range may wrap around.
    pub fn values(&self, item: &str) -> Result<impl Iterator<Item = u16>, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(step)?)),
            None => (item, None),
        };
        let (first, last) = match (range, range.split_once('-')) {
            ("", _) if step.is_none() => {
                return Err("a list has an empty item; put no space around a comma".into());
            }
            ("*" | "", _) => (self.min, self.max),
            (_, Some(("", _) | (_, ""))) => return Err("a range needs both ends, as in 1-5".into()),
            (_, Some((first, last))) => (self.value(first)?, self.value(last)?),
            (_, None) if step.is_some() => (self.value(range)?, self.max),
            (_, None) => self.value(range).map(|value| (value, value))?,
        };
        let last = match self.cycle {
            _ if first <= last => last,
            Some(cycle) => last + cycle,
            None => return Err(format!("{first} is after {last}")),
        };
        let min = self.min;
        let cycle = self.cycle.unwrap_or(u16::MAX);
        let values = (first..=last).step_by(step.unwrap_or(1).into());
        Ok(values.map(move |value| min + (value - min) % cycle))
    }

    /// Whether `item` is one value, or `*` or a rising range with an optional step.
    #[cfg(feature = "admin")]
    pub fn is_plain(&self, item: &str) -> bool {
        let range = item.split_once('/').map_or(item, |(range, _)| range);
        match range.split_once('-').map(|(first, last)| (self.value(first), self.value(last))) {
            Some((Ok(first), Ok(last))) => first <= last,
            _ => range == "*" || self.value(item).is_ok(),
        }
    }

    /// One number, or a name cut to three letters or more.
    pub fn value(&self, text: &str) -> Result<u16, String> {
        let Field { min, max, names, .. } = *self;
        let named = names.iter().position(|name| text.len() >= 3 && name.starts_with(text));
        let value = named.map(|index| min + index as u16).or_else(|| number(text, min, max));
        value.ok_or_else(|| match names {
            _ if text == "?" => "? belongs alone in the day-of-month or weekday field".into(),
            [first, .., last] => format!(
                "{text:?} is not a number from {min} to {max} or a name from {first:.3} to {last:.3}"
            ),
            _ => format!("{text:?} is not a number from {min} to {max}"),
        })
    }

    /// Counts from 0 for the field's first value, as croner numbers weekdays.
    pub fn days_from_sunday(&self, weekday: u16) -> u16 {
        (weekday - self.min) % 7
    }

    /// A step that is too long is rejected, since `*/90` would not mean every 90 minutes.
    fn step(&self, text: &str) -> Result<u16, String> {
        let max_step = self.cycle.unwrap_or(self.max - self.min);
        number(text, 1, max_step)
            .ok_or_else(|| format!("the step after / must be a number from 1 to {max_step}"))
    }
}

pub(super) fn number(text: &str, min: u16, max: u16) -> Option<u16> {
    text.parse().ok().filter(|number| !text.starts_with('+') && (min..=max).contains(number))
}

pub(super) fn list(values: impl Iterator<Item = u16>) -> String {
    values.map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}
