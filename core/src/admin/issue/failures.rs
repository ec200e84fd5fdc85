//! The issues about failed rounds and failing attempts.

use super::detect::of_type;
use super::{Issue, Kind, MAX_EXAMPLES, Sample};
use crate::admin::stats::{Outcomes, TypeFailures};
use crate::name::Name;
use crate::say;

/// Rounds that have just failed, for alerts.
pub fn failed(failures: TypeFailures<'_>) -> Issue {
    let TypeFailures { task_type, rounds, tasks, error, noticed_at } = failures;
    let sentence = match rounds {
        1 => say!(
            "a round of type `{name}` failed permanently: {error}",
            name = task_type,
            error = error
        ),
        _ => say!(
            "{count} rounds of type `{name}` failed permanently; the last: {error}",
            count = rounds,
            name = task_type,
            error = error,
        ),
    };
    let tasks = tasks.into_iter().take(MAX_EXAMPLES).map(str::to_owned).collect();
    let sample = Sample { count: rounds, tasks };
    let issue = of_type(Kind::Failed, &Name::fold(task_type), sample, sentence);
    Issue { happened_at: Some(noticed_at), ..issue }
}

/// Tasks whose last round failed, however long ago. `error` is that of the first example.
pub fn still_failed(task_type: &Name, tasks: Sample, error: &str) -> Issue {
    let (name, count) = (task_type, tasks.shown());
    let sentence = match tasks.count {
        1 => say!(
            "the last round of a task of type `{name}` failed: {error}",
            name = name,
            error = error
        ),
        _ => say!(
            "the last rounds of {count} tasks of type `{name}` failed; the first: {error}",
            count = count,
            name = name,
            error = error,
        ),
    };
    of_type(Kind::Failed, task_type, tasks, sentence)
}

/// `runs` are the type's runs that have failed and will be retried.
pub fn failing(task_type: &Name, recent: &Outcomes, runs: Sample) -> Issue {
    let sentence = say!(
        "type `{name}` is failing, in {failures} of its last {attempts} attempts, and being retried: {error}",
        name = task_type,
        failures = recent.failures(),
        attempts = recent.attempts,
        error = recent.error,
    );
    of_type(Kind::Failing, task_type, runs, sentence)
}
