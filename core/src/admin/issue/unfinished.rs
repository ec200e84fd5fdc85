//! Issues for rounds that have not succeeded by their `finish_by`.

use std::collections::BTreeMap;

use super::{Issue, Kind, MAX_EXAMPLES};
use crate::chain::{Lateness, Unfinished};
use crate::name::Name;
use crate::task::TaskRow;
use crate::{say, time};

const MAX_ISSUES: usize = 200;

/// Returns one issue for each task that recurs or has parents, and one for each type of the other
/// tasks.
pub fn unfinished(tasks: Vec<(Lateness, TaskRow)>) -> Vec<Issue> {
    let mut groups = BTreeMap::<String, Vec<(Unfinished, &TaskRow)>>::new();
    for (lateness, task) in tasks.iter().filter(|(lateness, _)| !lateness.rounds.is_empty()) {
        let subject = match task.is_recurring() || task.has_parents() {
            true => format!("{}\t{}", Name::fold(&task.task_type), task.id),
            false => Name::fold(&task.task_type).to_string(),
        };
        groups
            .entry(subject)
            .or_default()
            .extend(lateness.rounds.iter().map(|round| (*round, task)));
    }
    groups.into_iter().take(MAX_ISSUES).map(|(subject, rounds)| issue(subject, rounds)).collect()
}

fn issue(subject: String, mut rounds: Vec<(Unfinished, &TaskRow)>) -> Issue {
    rounds.sort_by_key(|(round, _)| std::cmp::Reverse(round.deadline));
    let (latest, task) = rounds[0];
    let count = rounds.len();
    let shown = |time| time::in_zone(time, &task.zone().unwrap_or(jiff::tz::TimeZone::UTC));
    let id = format!("{:?}", task.id);
    let planned = shown(latest.scheduled_at);
    let deadline = shown(latest.deadline);
    let sentence = match count {
        1 => say!(
            "the round of task {task} for {planned} was to finish by {deadline}, and has not succeeded",
            task = id,
            planned = planned,
            deadline = deadline,
        ),
        _ => say!(
            "{count} rounds have not succeeded in time; the latest is that of task {task} for {planned}, which was to finish by {deadline}",
            count = count,
            task = id,
            planned = planned,
            deadline = deadline,
        ),
    };
    let mut tasks: Vec<_> = rounds.iter().map(|(_, task)| task.id.clone()).collect();
    tasks.dedup();
    tasks.truncate(MAX_EXAMPLES);
    Issue {
        task_type: Some(Name::fold(&task.task_type)),
        tasks,
        count: count as u64,
        happened_at: Some(latest.deadline),
        ..Issue::new(Kind::Unfinished, subject, sentence)
    }
}
