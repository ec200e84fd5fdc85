//! Telling whether something is still as an operator saw it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::Operation;
use crate::definition::Definition;
use crate::name::digest;
use crate::task::TaskRow;

/// The revision of a control or calendar that does not exist.
pub const ABSENT: &str = "none";
/// Tells a hold or a drain from an earlier one that looks the same.
const SET_AT: &str = "set_at";
/// What servers count in a rollout, which is no change to it.
const COUNTS: [&str; 3] = ["canary", "stable", "counted_to"];

/// What an operation was decided on. What is not given is not checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub revision: Option<String>,
    /// How many rounds the task had ended.
    pub round: Option<i64>,
}

/// What came of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Effect {
    Changed,
    /// It was so already.
    Unchanged,
    /// Its subject is no longer as it was seen, so nothing was done.
    Stale,
}

/// A task's revision without its time, data and context, which a list does not read.
pub fn brief_revision(task: &TaskRow) -> String {
    let definition = Definition::of(task, Offset::UTC);
    Definition { at: None, data: None, context: None, ..definition }.revision()
}

impl Seen {
    pub fn at(revision: Option<String>) -> Self {
        Self { revision, round: None }
    }

    pub fn matches_task(&self, task: &TaskRow, operation: &Operation, zone: Offset) -> bool {
        let is_current = |seen: &String| {
            *seen == brief_revision(task) || *seen == Definition::of(task, zone).revision()
        };
        let is_about_the_round = match operation {
            Operation::Cancel { .. } | Operation::Rerun { round: None, .. } => true,
            Operation::RunNow { .. } | Operation::Delete { .. } => !task.is_recurring(),
            _ => false,
        };
        // Fewer rounds than were seen mean that another task has taken the id.
        let round = task.progress.round;
        self.revision.as_ref().is_none_or(is_current)
            && self.round.is_none_or(|seen| seen == round || (seen < round && !is_about_the_round))
    }

    /// What replacing a stored control or calendar comes to. None is none.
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

impl Effect {
    pub fn changed_if(has_changed: bool) -> Self {
        if has_changed { Self::Changed } else { Self::Unchanged }
    }
}

/// The value to store. A rollout gets no time, since servers store it again as they count.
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

/// Those of an app's controls and calendars, by kind and name.
#[derive(Clone, Debug, Default)]
pub struct Revisions(BTreeMap<(String, String), String>);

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
    use crate::canary::Rollout;
    use crate::control::Control;

    fn seen(stored: &Value) -> Seen {
        Seen::at(Some(revision_of(Some(stored))))
    }

    #[test]
    fn a_rollback_changes_a_rollouts_revision_and_counting_does_not() {
        let stored = |it: &Rollout| stamped(json!(Control::Rollout(it.clone())), Timestamp::MIN);
        let mut rollout = Rollout::new("v2", 10);
        let (seen, wider) =
            (seen(&stored(&rollout)), json!(Control::Rollout(Rollout::new("v2", 50))));
        (rollout.canary.attempts, rollout.counted_to) = (5, 9);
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
}
