//! When a task will run, for showing to an operator.

use jiff::Timestamp;

use super::slots::{Slots, first_due};
use crate::calendar::Calendar;
use crate::name::Name;
use crate::task::{Invalid, TaskRow};
use crate::time::Moment;

/// A calendar may have no working day at all.
const MOST_DAYS_OFF: usize = 1000;

/// Its next times, if each round is quick and nothing is edited.
pub fn upcoming(
    task: &TaskRow,
    calendars: &[(Name, Calendar)],
    at: Moment,
    most: usize,
) -> Result<Vec<Timestamp>, Invalid> {
    let (timing, options) = (task.timing(at.column_zone)?, &task.options()?);
    let mut next = Some(first_due(&timing, at.now)?).filter(|_| options.after.is_none());
    let Some(recurrence) = &timing.recurrence else { return Ok(Vec::from_iter(next)) };
    let find = |name: &Name| {
        let found = calendars.iter().find(|(known, _)| known == name).map(|(_, it)| it);
        found.ok_or_else(|| Invalid::unknown_calendar(name))
    };
    let calendar = options.calendar.as_ref().map(find).transpose()?;
    let slots = Slots { recurrence, zone: &timing.zone, options, calendar };
    let mut times = Vec::new();
    for _ in 0..most + MOST_DAYS_OFF {
        let rounds = task.progress.round + times.len() as i64;
        let Some(slot) = next.filter(|slot| times.len() < most && slots.reach(*slot, rounds))
        else {
            break;
        };
        next = match slots.skip_day_off(slot) {
            Some(skip) => skip.resume,
            None => {
                times.push(slot);
                recurrence.next_after(slot, slot)
            }
        };
    }
    Ok(times)
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;

    fn days(options: &str, calendar: Calendar) -> Vec<String> {
        let (cron_string, options) = (Some("0 9 * * *".into()), Some(options.into()));
        let task = TaskRow { cron_string, options, ..TaskRow::default() };
        let friday = Moment { now: "2030-01-04T00:00Z".parse().unwrap(), column_zone: Offset::UTC };
        let times = upcoming(&task, &[(Name::fold("work"), calendar)], friday, 3).unwrap();
        times.iter().map(|time| time.to_string()[8..10].to_owned()).collect()
    }

    #[test]
    fn days_off_and_ends_are_heeded() {
        assert_eq!(days("{}", Calendar::new()), ["04", "05", "06"]);
        assert_eq!(days(r#"{"calendar": "work"}"#, Calendar::new()), ["04", "07", "08"]);
        assert_eq!(days(r#"{"max_rounds": 2}"#, Calendar::new()), ["04", "05"]);
        assert_eq!(days(r#"{"until": "2030-01-04"}"#, Calendar::new()), ["04"]);
        let never = Calendar::new().weekend_by_number((1..=7).collect());
        assert_eq!(days(r#"{"calendar": "work"}"#, never), [""; 0]);
    }
}
