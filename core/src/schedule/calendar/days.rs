//! Dates as people type them.

use jiff::ToSpan;
use jiff::civil::Date;

use crate::text;
use crate::time::leading_date;

/// No cron fires before this year, so an earlier one is a typo.
pub(super) const FIRST_YEAR: i16 = 1970;
#[cfg(feature = "admin")]
const MAX_RANGE_DAYS: i32 = 366;

/// The date or the range that `text` starts with, and the rest.
#[cfg(feature = "admin")]
fn leading_range(text: &str) -> Option<(Date, Date, &str)> {
    let (from, rest) = leading_date(text)?;
    let (until, rest) = rest.strip_prefix("..").map_or(Some((from, rest)), leading_date)?;
    Some((from, until, rest))
}

/// A list of dates, with `..` between the ends of a range.
#[cfg(feature = "admin")]
pub fn parse_days(text: &str) -> Result<Vec<Date>, String> {
    let plain = text::to_plain(text).replace(" .. ", "..");
    let mut days = Vec::new();
    let is_gap = |c: char| c.is_whitespace() || ",;".contains(c);
    let mut left = plain.trim_start_matches(is_gap);
    while !left.is_empty() {
        let range = leading_range(left).filter(|(from, until, rest)| {
            rest.chars().next().is_none_or(is_gap)
                && from.year() >= FIRST_YEAR
                && (0..MAX_RANGE_DAYS).contains(&(*until - *from).get_days())
        });
        let (from, until, rest) = range.ok_or_else(|| {
            let item = left.split(is_gap).next().unwrap_or_default();
            format!(
                "{item:?} is not a date with its year in full, such as 2030-01-31 or 31 Jan 2030, \
                 or two within a year such as 2030-10-01..2030-10-07"
            )
        })?;
        left = rest.trim_start_matches(is_gap);
        days.extend(from.series(1.day()).take_while(|day| *day <= until));
    }
    Ok(days)
}

/// The reverse of [`parse_days`], for sorted dates. Consecutive days become a range.
#[cfg(feature = "admin")]
pub fn format_days(days: &[Date]) -> Vec<String> {
    let runs = days.chunk_by(|day, next| day.tomorrow().is_ok_and(|tomorrow| tomorrow == *next));
    let ranges = runs.flat_map(|run| run.chunks(MAX_RANGE_DAYS as usize));
    let text = |range: &[Date]| match range {
        [first, .., last] => format!("{first}..{last}"),
        _ => range[0].to_string(),
    };
    ranges.map(text).collect()
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::schedule::calendar::Calendar;

    #[test]
    fn days_are_read_as_people_list_them() {
        let days = parse_days("2030-01-01，2030/2/3\r\n2030-10-01 .. 2030-10-02;").unwrap();
        assert_eq!(format_days(&days), ["2030-01-01", "2030-02-03", "2030-10-01..2030-10-02"]);
        let clear = "2027.1.4、20270104 2027年1月4日 ２０２７－０１－０４";
        assert_eq!(parse_days(clear).unwrap(), [date(2027, 1, 4); 4]);
        let named = "4 Jan 2027, Jan 4, 2027\n4 January 2027 .. 04-jan-2027 2027年1月4号";
        assert_eq!(parse_days(named).unwrap(), [date(2027, 1, 4); 4]);
        assert!(parse_days("4 Jan 27").is_err());
    }

    #[test]
    fn a_date_that_could_be_another_is_rejected() {
        let unclear = "27-01-04 01/02/27 1/2/2030 270104 01022027 0027-01-04 227-01-04 2030-+1-04 \
                       2030-02-30 2030-10-02..2030-10-01 2030-01-01..2040-01-01 27-01-04..27-01-05";
        for text in unclear.split_whitespace() {
            assert!(parse_days(text).unwrap_err().contains(text), "{text}");
        }
        for calendar in [Calendar::days_off, Calendar::working_days] {
            let error = calendar(Calendar::new(), [date(27, 1, 4)]).check().unwrap_err();
            assert!(error.contains("0027-01-04"), "{error}");
        }
    }
}
