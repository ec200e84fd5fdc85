//! Numeric weekdays in six fields, which Quartz and Spring count differently.

use super::cache;
use super::dialect::depends_on_numbering;
use super::field::{QUARTZ_WEEKDAY, number};
use crate::sentence::Sentence;
use crate::{say, text};

/// From Quartz's 1 to Spring's 7.
const DAYS: [&str; 8] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Names the days of a valid expression that Spring would run on other days.
pub fn weekday_note(expression: &str) -> Option<Sentence> {
    let text = text::to_plain(expression).to_ascii_uppercase();
    // Spring has no year field.
    let [.., field]: [&str; 6] = Vec::from_iter(text.split_whitespace()).try_into().ok()?;
    if !field.split(',').any(depends_on_numbering) || field == "1-7" {
        return None;
    }
    cache::pattern(expression).ok()?;
    let days = |one| Vec::from_iter(field.split(',').map(|item| named(item, one))).join(", ");
    Some(say!(
        "The weekday {field} means {days} here, as in Quartz, where 1 is Sunday. Spring counts \
         from Monday, and would read it as {spring}. Names such as MON-FRI mean the same in both.",
        field = field,
        days = days(0),
        spring = days(1),
    ))
}

/// `item` with names for its numbers, if 1 is `DAYS[one]`.
fn named(item: &str, one: usize) -> String {
    let name = |day: u16| DAYS[usize::from(day) - 1 + one];
    if item.contains('/')
        && depends_on_numbering(item)
        && let Ok(days) = QUARTZ_WEEKDAY.values(item)
    {
        return Vec::from_iter(days.map(name)).join(", ");
    }
    let (days, suffix) = item.split_at(item.find(['#', 'L']).unwrap_or(item.len()));
    let ends = days.split('-').map(|end| number(end, 1, 7).map_or(end, name));
    let days = Vec::from_iter(ends).join("-");
    if suffix.is_empty() { days } else { format!("{days} {suffix}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_named_as_quartz_and_as_spring_count_them() {
        for (field, quartz, spring) in [
            ("1", "Sunday", "Monday"),
            ("７", "Saturday", "Sunday"),
            ("2-6", "Monday-Friday", "Tuesday-Saturday"),
            ("1,wed", "Sunday, WED", "Monday, WED"),
            ("6#3", "Friday #3", "Saturday #3"),
            ("6L", "Friday L", "Saturday L"),
            ("*/3", "Sunday, Wednesday, Saturday", "Monday, Thursday, Sunday"),
        ] {
            let note = weekday_note(&format!(" 0 0 6 ?  * {field}")).unwrap().to_string();
            assert!(note.contains(&format!("means {quartz} here")), "{note}");
            assert!(note.contains(&format!("read it as {spring}.")), "{note}");
        }
    }

    #[test]
    fn what_spring_reads_alike_or_not_at_all_has_no_note() {
        for weekday in ["MON-FRI", "FRI#3", "*", "1-7", "1 2030", "8"] {
            assert_eq!(weekday_note(&format!("0 0 6 ? * {weekday}")), None, "{weekday}");
        }
        for expression in ["0 6 * * 1", "0 0 6 1 * ?", "@every 1d 1h 1m 1s 1ms", ""] {
            assert_eq!(weekday_note(expression), None, "{expression}");
        }
    }
}
