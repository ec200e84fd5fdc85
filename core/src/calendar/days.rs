//! Dates as people type them.

use jiff::ToSpan;
use jiff::civil::Date;

use crate::typed;

/// No cron fires before it, so an earlier year is a slip.
pub(super) const FIRST_YEAR: i16 = 1970;
const MAX_RANGE_DAYS: i32 = 366;

/// The year must come first and have four digits: `01/02/27` is another day in each country.
pub(crate) fn parse_day(text: &str) -> Option<Date> {
    let plain = typed::to_plain(text);
    let parts: Vec<_> =
        plain.trim_end_matches(['日', '号']).split(['-', '/', '.', '年', '月']).collect();
    if !parts.iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit())) {
        return None;
    }
    let [year, month, day] = match parts[..] {
        [packed] if packed.len() == 8 => [&packed[..4], &packed[4..6], &packed[6..]],
        [year, month, day] if year.len() == 4 => [year, month, day],
        _ => return None,
    };
    Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
}

/// A list of dates, with `..` between the ends of a range.
pub fn parse_days(text: &str) -> Result<Vec<Date>, String> {
    let (plain, mut days) = (typed::to_plain(text).replace(" .. ", ".."), Vec::new());
    let is_gap = |c: char| c.is_whitespace() || ",;".contains(c);
    for item in plain.split(is_gap).filter(|item| !item.is_empty()) {
        let (from, until) = item.split_once("..").unwrap_or((item, item));
        let range = parse_day(from).zip(parse_day(until)).filter(|(from, until)| {
            from.year() >= FIRST_YEAR && (0..MAX_RANGE_DAYS).contains(&(*until - *from).get_days())
        });
        let (from, until) = range.ok_or_else(|| {
            format!(
                "{item:?} is not a date that starts with its year in full, such as 2030-01-31, \
                 or two within a year such as 2030-10-01..2030-10-07"
            )
        })?;
        days.extend(from.series(1.day()).take_while(|day| *day <= until));
    }
    Ok(days)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;
    use crate::calendar::Calendar;

    #[test]
    fn days_are_read_as_people_list_them() {
        let days = parse_days("2030-01-01，2030/2/3\r\n2030-10-01 .. 2030-10-02;").unwrap();
        let days: Vec<_> = days.iter().map(Date::to_string).collect();
        assert_eq!(days, ["2030-01-01", "2030-02-03", "2030-10-01", "2030-10-02"]);
        let clear = "2027.1.4、20270104 2027年1月4日 ２０２７－０１－０４";
        assert_eq!(parse_days(clear).unwrap(), [date(2027, 1, 4); 4]);
    }

    #[test]
    fn a_date_that_could_be_another_is_refused() {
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
