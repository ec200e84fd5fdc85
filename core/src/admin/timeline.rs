//! What will fire in the next 24 hours.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::name::Name;
use crate::rules;
use crate::schedule::calendar::Calendar;
use crate::task::TaskRow;
use crate::time::{self, Moment};

pub const LENGTH: Duration = Duration::from_secs(24 * 3600);
/// A row with more times than `MAX_TIMES` has only the first in each interval of this length.
pub const INTERVAL: Duration = Duration::from_secs(15 * 60);
const MAX_TIMES: usize = 96;

/// The tasks of one type that share a schedule, or its one-shot tasks.
#[derive(Clone, Debug)]
pub struct TimelineRow {
    /// The one that fires first.
    pub task: TaskRow,
    pub tasks: u64,
    pub times: Vec<Timestamp>,
    /// It fires more often than `times` says.
    pub is_thinned: bool,
}

/// Returns the first `max_rows` rows to fire, and whether there are more. With `row_of`, they are
/// the tasks that share that task's row, each in a row of its own.
pub fn rows(
    tasks: Vec<TaskRow>,
    row_of: Option<&str>,
    calendars: &[(Name, Calendar)],
    at: Moment,
    max_rows: usize,
) -> (Vec<TimelineRow>, bool) {
    let first_time = |task: &TaskRow| next_times(task, calendars, at, at.now, 1).pop();
    let mut groups: Vec<_> = groups(tasks, row_of)
        .into_iter()
        .filter_map(|mut group| {
            group.sort_by(|a, b| a.progress.next_trigger_time.cmp(&b.progress.next_trigger_time));
            Some((group.iter().find_map(first_time)?, group))
        })
        .collect();
    groups.sort_by_key(|(first, _)| *first);
    let has_more = groups.len() > max_rows;
    let row = |(_, mut group): (_, Vec<TaskRow>)| {
        let (times, tasks) = match group[0].is_recurring() {
            true => (fire_times(&group[0], calendars, at), group.len()),
            false => {
                let times: Vec<_> = group.iter().filter_map(first_time).collect();
                let count = times.len();
                (times, count)
            }
        };
        let is_thinned = times.len() > MAX_TIMES;
        let times = if is_thinned { thinned(times, at.now) } else { times };
        TimelineRow { task: group.swap_remove(0), tasks: tasks as u64, times, is_thinned }
    };
    (groups.into_iter().take(max_rows).map(row).collect(), has_more)
}

/// The tasks of each row.
fn groups(tasks: Vec<TaskRow>, row_of: Option<&str>) -> Vec<Vec<TaskRow>> {
    let mut groups = BTreeMap::<_, Vec<TaskRow>>::new();
    for task in tasks {
        groups.entry((Name::fold(&task.task_type), schedule_of(&task))).or_default().push(task);
    }
    let Some(id) = row_of else { return groups.into_values().collect() };
    let group = groups.into_values().find(|group| group.iter().any(|task| task.id == id));
    group.into_iter().flatten().map(|task| vec![task]).collect()
}

/// Recurring tasks with the same key fire at the same times.
fn schedule_of(task: &TaskRow) -> Option<String> {
    let options = task.is_recurring().then(|| task.options().unwrap_or_default())?;
    let rounds = options.max_rounds.map(|max| (max, task.progress.round));
    let TaskRow { cron_string, time_zone_id, progress, .. } = task;
    let next = &progress.next_trigger_time;
    Some(format!(
        "{:?}",
        (cron_string, time_zone_id, next, options.calendar, options.until, rounds)
    ))
}

/// All of a recurring task's times, or at least one for each interval in which it fires.
fn fire_times(task: &TaskRow, calendars: &[(Name, Calendar)], at: Moment) -> Vec<Timestamp> {
    if let Some(max) = task.options().ok().and_then(|options| options.max_rounds) {
        return next_times(
            task,
            calendars,
            at,
            at.now,
            (max as usize).min(LENGTH.as_secs() as usize),
        );
    }
    let mut times = next_times(task, calendars, at, at.now, MAX_TIMES + 1);
    while let Some(last) = times.last().filter(|_| times.len() > MAX_TIMES) {
        let from = time::after(at.now, INTERVAL * (interval_of(*last, at.now) + 1));
        let Some(next) = next_times(task, calendars, at, from, 1).pop().filter(|next| next > last)
        else {
            break;
        };
        times.push(next);
    }
    times
}

fn next_times(
    task: &TaskRow,
    calendars: &[(Name, Calendar)],
    at: Moment,
    from: Timestamp,
    max: usize,
) -> Vec<Timestamp> {
    let mut times =
        rules::upcoming(task, calendars, Moment { now: from, ..at }, max).unwrap_or_default();
    times.retain(|time| *time < time::after(at.now, LENGTH));
    times
}

fn interval_of(time: Timestamp, now: Timestamp) -> u32 {
    time::between(now, time).div_duration_f64(INTERVAL) as u32
}

fn thinned(mut times: Vec<Timestamp>, now: Timestamp) -> Vec<Timestamp> {
    times.sort();
    times.dedup_by_key(|time| interval_of(*time, now));
    times
}

#[cfg(test)]
mod tests {
    use jiff::tz::Offset;

    use super::*;

    #[test]
    fn tasks_that_share_a_schedule_share_a_row_and_frequent_ones_show_when_they_rest() {
        let at = Moment { now: "2030-01-04T00:00:30Z".parse().unwrap(), column_zone: Offset::UTC };
        let task = |cron: &str| TaskRow {
            task_type: "job".into(),
            cron_string: Some(cron.into()),
            ..TaskRow::default()
        };
        let tasks = ["0 9 * * *", "* * 3,20 * * ?", "0 9 * * *", "0 9 1 6 *"].map(task);
        let (rows, has_more) = rows(tasks.into(), None, &[], at, 5);
        let hours = |row: &TimelineRow| {
            let mut hours: Vec<_> =
                row.times.iter().map(|time| time.as_second() / 3600 % 24).collect();
            hours.dedup();
            (row.tasks, row.is_thinned, hours)
        };
        assert_eq!(
            Vec::from_iter(rows.iter().map(hours)),
            [(1, true, vec![3, 20]), (2, false, vec![9])]
        );
        assert!(!has_more);
    }

    #[test]
    fn a_row_of_one_shot_tasks_starts_with_the_earliest() {
        let at = Moment { now: "2030-01-04T00:00:00Z".parse().unwrap(), column_zone: Offset::UTC };
        let task = |(id, hour): (&str, u8)| {
            let mut task = TaskRow { id: id.into(), task_type: "job".into(), ..TaskRow::default() };
            task.progress.next_trigger_time = Some(format!("2030-01-04 {hour}:00:00"));
            task
        };
        let (rows, _) = rows([("late", 20), ("early", 10)].map(task).into(), None, &[], at, 5);
        assert!(rows[0].task.id == "early" && rows[0].times.is_sorted(), "{rows:?}");
    }
}
