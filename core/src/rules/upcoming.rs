//! When a task will run, for showing to an operator.

use jiff::Timestamp;

use super::advance::fire_time_after;
use super::edits::replanned;
use super::fire_times::FireTimes;
use super::snapshot::Snapshot;
use crate::name::Name;
use crate::schedule::calendar::{Calendar, MAX_DAYS_OFF};
use crate::task::{Invalid, TaskRow, Timing, first_due, is_never, status};
use crate::time::Moment;

/// Returns the first of the task's [`upcoming`] times. The snapshot must have the task's calendar.
pub fn next_run(task: &TaskRow, snapshot: &Snapshot) -> Option<Timestamp> {
    let at = snapshot.at;
    let options = task.options().ok()?;
    if !task.progress.is_active() && task.progress.status != status::PAUSED {
        return None;
    }
    if options.after.is_some() {
        return task.next_time(at.column_zone).filter(|time| *time >= at.now);
    }
    let calendar = options.calendar.and_then(|name| {
        let calendar = snapshot.calendars.get(&name)?.clone()?;
        Some((name, calendar))
    });
    upcoming(task, calendar.as_slice(), at, 1).ok()?.pop()
}

/// Returns the task's next times, assuming that rounds are quick and nothing is edited. None is in
/// the past: a recurring task's missed fire times are left out, and an overdue one-shot task is due
/// now.
pub fn upcoming(
    task: &TaskRow,
    calendars: &[(Name, Calendar)],
    at: Moment,
    max: usize,
) -> Result<Vec<Timestamp>, Invalid> {
    let progress = replanned(task, at)?;
    let options = &task.options()?;
    let timing =
        Timing { next: progress.next_time(at.column_zone)?, ..task.timing(at.column_zone)? };
    let due = first_due(&timing, at.now)?;
    let is_open = progress.open.is_some();
    if options.after.is_some() || is_never(due) {
        return Ok(Vec::new());
    }
    let Some(recurrence) = &timing.recurrence else {
        let will_run = due > at.now || (progress.is_active() && !is_open);
        return Ok(Vec::from_iter(will_run.then_some(due.max(at.now))));
    };
    let mut next = Some(due);
    if due < at.now || (due == at.now && is_open) {
        next = fire_time_after(recurrence, &progress.plan, due, at.now)?
            .and_then(|fire_time| recurrence.first_from(fire_time, fire_time.max(at.now)));
    }
    let find = |name: &Name| {
        let found = calendars.iter().find(|(known, _)| known == name).map(|(_, calendar)| calendar);
        found.ok_or_else(|| Invalid::unknown_calendar(name))
    };
    let calendar = options.calendar.as_ref().map(find).transpose()?;
    let fire_times = FireTimes { recurrence, zone: &timing.zone, options, calendar };
    let mut times = Vec::new();
    for _ in 0..max + MAX_DAYS_OFF {
        let rounds = progress.round + i64::from(is_open) + times.len() as i64;
        let Some(fire_time) = next.filter(|fire_time| {
            times.len() < max && fire_times.is_within_bounds(*fire_time, rounds)
        }) else {
            break;
        };
        next = match fire_times.skip_day_off(fire_time) {
            Some(skip) => skip.resume,
            None => {
                times.push(fire_time);
                recurrence.next_after(fire_time, fire_time)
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
        let cron_string = Some("0 9 * * *".into());
        let options = Some(options.into());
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
