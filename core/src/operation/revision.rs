//! Optimistic concurrency for operations: checks that a subject has not changed since an operator
//! saw it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::Operation;
use crate::name::digest;
use crate::task::definition::Definition;
use crate::task::{TaskRow, status};

/// The revision of a control or calendar that does not exist.
pub const ABSENT: &str = "none";
/// The field that distinguishes a hold or a drain from an identical earlier one.
const SET_AT: &str = "set_at";
/// The fields of a rollout that servers update as they count. They are not part of its revision.
const COUNTS: [&str; 3] = ["canary", "stable", "counted_to"];

/// The precondition of an operation: the state that the operator saw. Fields that are `None` are
/// not checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Precondition {
    pub revision: Option<String>,
    /// How many rounds the task had ended.
    pub round: Option<i64>,
}

/// The result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Effect {
    Changed,
    /// The subject was already in the requested state.
    Unchanged,
    /// Its subject is no longer as it was seen, so nothing was done.
    Stale,
}

/// The revisions of the task's definition and of its pause, joined by a dot. Only an edit changes
/// it.
#[cfg(feature = "admin")]
pub fn stable_revision(task: &TaskRow, zone: Offset) -> String {
    format!("{}.{}", Definition::of(task, zone).revision(), pause_of(task))
}

/// The [`stable_revision`], with a third part once a server has seen the task. That part
/// distinguishes it from a later task with the same id.
#[cfg(feature = "admin")]
pub fn task_revision(task: &TaskRow, zone: Offset) -> String {
    let parts = [Some(stable_revision(task, zone)), first_seen_of(task)];
    Vec::from_iter(parts.into_iter().flatten()).join(".")
}

/// Compares only the first part of a revision, because an edit of the definition does not affect a
/// pause.
pub fn is_same_definition(revision: &str, definition: &Definition) -> bool {
    revision.split('.').next() == Some(&definition.revision())
}

fn pause_of(task: &TaskRow) -> String {
    match task.progress.status {
        status::PAUSED => {
            task.progress.plan.paused.map_or(1, Timestamp::as_millisecond).to_string()
        }
        _ => "0".into(),
    }
}

fn first_seen_of(task: &TaskRow) -> Option<String> {
    task.progress.first_seen.map(|time| time.as_millisecond().to_string())
}

impl Precondition {
    #[cfg(feature = "admin")]
    pub fn at(revision: Option<String>) -> Self {
        Self { revision, round: None }
    }

    pub fn matches_task(&self, task: &TaskRow, operation: &Operation, zone: Offset) -> bool {
        let is_so_already = match operation {
            Operation::Pause { .. } => task.progress.status == status::PAUSED,
            Operation::Resume { .. } => task.progress.is_active(),
            _ => false,
        };
        let is_current = |seen: &String| {
            let mut parts = seen.split('.').skip(1);
            is_same_definition(seen, &Definition::of(task, zone))
                && parts.next().is_none_or(|pause| is_so_already || pause == pause_of(task))
                && parts.next().is_none_or(|first| first_seen_of(task).as_deref() == Some(first))
        };
        let is_about_the_round = match operation {
            Operation::Cancel { .. }
            | Operation::Signal { .. }
            | Operation::Rerun { round: None, .. } => true,
            Operation::RunNow { .. } | Operation::Delete { .. } => !task.is_recurring(),
            _ => false,
        };
        // Fewer rounds than were seen mean that another task has taken the id.
        let round = task.progress.round;
        self.revision.as_ref().is_none_or(is_current)
            && self.round.is_none_or(|seen| seen == round || (seen < round && !is_about_the_round))
    }

    /// The effect of replacing a stored control or calendar with `wanted`. `None` means that it
    /// does not exist.
    pub fn effect_on(&self, stored: Option<&Value>, wanted: Option<&Value>) -> Effect {
        let setting = |value: &Value| without(&without(value, &COUNTS), &[SET_AT]);
        if stored.map(setting) == wanted.map(setting) {
            Effect::Unchanged
        } else if self.revision.as_ref().is_some_and(|seen| *seen != revision_of(stored)) {
            Effect::Stale
        } else {
            Effect::Changed
        }
    }
}

/// Adds the time at which a control was set. A rollout gets none, because servers store it again
/// whenever they count.
pub fn stamped(mut value: Value, now: Timestamp) -> Value {
    if value.get(COUNTS[0]).is_none() {
        value[SET_AT] = json!(now);
    }
    value
}

fn without(value: &Value, fields: &[&str]) -> Value {
    let all = value.as_object().into_iter().flatten();
    all.filter(|(field, _)| !fields.contains(&field.as_str()))
        .map(|(a, b)| (a, b.clone()))
        .collect()
}

fn revision_of(stored: Option<&Value>) -> String {
    stored.map_or(ABSENT.into(), |value| digest(&[&without(value, &COUNTS).to_string()]))
}

/// The revisions of an app's controls and calendars, by kind and name.
#[cfg(feature = "admin")]
#[derive(Clone, Debug, Default)]
pub struct Revisions(BTreeMap<(String, String), String>);

#[cfg(feature = "admin")]
impl Revisions {
    pub fn add(&mut self, kind: String, name: String, stored: &Value) {
        self.0.insert((kind, name), revision_of(Some(stored)));
    }

    pub fn of(&self, (kind, name): (&str, &str)) -> &str {
        self.0.get(&(kind.to_owned(), name.to_owned())).map_or(ABSENT, String::as_str)
    }

    pub fn of_calendar(&self, name: &str) -> &str {
        self.of((super::CALENDAR, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Control;
    use crate::control::canary::Rollout;

    fn seen(stored: &Value) -> Precondition {
        Precondition::at(Some(revision_of(Some(stored))))
    }

    #[test]
    fn a_rollback_changes_a_rollouts_revision_and_counting_does_not() {
        let stored = |it: &Rollout| stamped(json!(Control::Rollout(it.clone())), Timestamp::MIN);
        let mut rollout = Rollout::new("v2", 10);
        let seen = seen(&stored(&rollout));
        let wider = json!(Control::Rollout(Rollout::new("v2", 50)));
        rollout.canary.attempts = 5;
        rollout.counted_to = 9;
        assert_eq!(seen.effect_on(Some(&stored(&rollout)), Some(&wider)), Effect::Changed);
        rollout.rolled_back = Some("it failed".into());
        assert_eq!(seen.effect_on(Some(&stored(&rollout)), Some(&wider)), Effect::Stale);
        assert_eq!(seen.effect_on(None, Some(&wider)), Effect::Stale);
    }

    #[test]
    fn a_later_hold_is_not_the_one_that_was_seen() {
        let hold = json!(Control::Hold { task_type: None });
        let [first, later] = [Timestamp::MIN, Timestamp::MAX].map(|at| stamped(hold.clone(), at));
        assert_eq!(seen(&first).effect_on(Some(&first), None), Effect::Changed);
        assert_eq!(seen(&first).effect_on(Some(&later), None), Effect::Stale);
        assert_eq!(seen(&first).effect_on(Some(&later), Some(&hold)), Effect::Unchanged);
    }

    #[test]
    fn a_task_is_not_the_one_seen_after_an_edit_a_pause_or_a_new_life() {
        let id = || "a".to_owned();
        let run = Operation::RunNow { task: id(), data: None };
        let resume = Operation::Resume { task: id() };
        let matches = |shown: &TaskRow, now: &TaskRow, operation: &Operation| {
            Precondition::at(Some(task_revision(shown, Offset::UTC))).matches_task(
                now,
                operation,
                Offset::UTC,
            )
        };
        let paused = |task: &mut TaskRow, second| {
            task.progress.plan = task.plan_when_paused(Timestamp::constant(second, 0));
            task.progress.status = status::PAUSED;
        };
        let new = TaskRow { task_type: "job".into(), ..TaskRow::default() };
        let mut shown = new.clone();
        shown.progress.first_seen = Some(Timestamp::UNIX_EPOCH);
        assert!(matches(&new, &shown, &run) && matches(&shown, &shown, &run));
        let changes: [&dyn Fn(&mut TaskRow); 5] = [
            &|it| it.data_map = Some("[1]".into()),
            &|it| it.progress.next_trigger_time = Some("2040-01-01 00:00:00.000".into()),
            &|it| it.progress.first_seen = None,
            &|it| it.progress.first_seen = Some(Timestamp::MAX),
            &|it| it.progress.status = status::PAUSED,
        ];
        for change in changes {
            let mut now = shown.clone();
            change(&mut now);
            assert!(!matches(&shown, &now, &run), "{now:?}");
        }
        let mut first = shown.clone();
        let mut second = shown.clone();
        paused(&mut first, 1);
        paused(&mut second, 2);
        assert!(matches(&first, &first, &resume) && !matches(&first, &second, &resume));
        assert!(matches(&first, &shown, &resume), "it is so already");
    }
}
