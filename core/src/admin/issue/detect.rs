//! Detects each kind of issue, and describes it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Expectations, Issue, Kind, Sample};
use crate::admin::slot_usage::{SlotHolder, SlotUsage};
use crate::admin::stats::Stat;
use crate::control::Control;
use crate::control::canary::Rollout;
use crate::name::Name;
use crate::route::Route;
use crate::rules::snapshot::Snapshot;
use crate::sentence::Sentence;
use crate::worker::Registration;
use crate::{duration, say, time};

/// Long enough for a worker to be restarted without a warning.
const UNSERVED_AFTER: Duration = Duration::from_secs(3);
const NO_FREE_SLOT_AFTER: Duration = Duration::from_secs(30);

pub const MIN_LONG_RUN: Duration = Duration::from_secs(60);
/// The window over which a type's usual duration is measured.
pub const USUAL_OVER: Duration = Duration::from_secs(30 * 86_400);
const MIN_SUCCESSES: u64 = 3;
const LONG_RUN_FACTOR: u32 = 3;

pub(super) fn of_type(kind: Kind, task_type: &Name, sample: Sample, sentence: Sentence) -> Issue {
    Issue {
        task_type: Some(task_type.clone()),
        tasks: sample.tasks,
        count: sample.count,
        ..Issue::new(kind, task_type.as_str(), sentence)
    }
}

/// `cause` is that of the first example, if the history has it.
pub fn invalid(task_type: &Name, rows: Sample, cause: Option<&str>) -> Issue {
    let name = task_type;
    let count = rows.shown();
    let sentence = match (rows.count, cause) {
        (1, Some(cause)) => {
            say!("a task of type `{name}` is invalid: {cause}", name = name, cause = cause)
        }
        (1, None) => say!("a task of type `{name}` is invalid", name = name),
        (_, Some(cause)) => say!(
            "{count} tasks of type `{name}` are invalid; the first: {cause}",
            count = count,
            name = name,
            cause = cause,
        ),
        (_, None) => say!("{count} tasks of type `{name}` are invalid", count = count, name = name),
    };
    of_type(Kind::Invalid, task_type, rows, sentence)
}

pub fn overdue(task_type: &Name, tasks: Sample, limit: Duration) -> Issue {
    let name = task_type;
    let limit = duration::format(limit);
    let sentence = match tasks.count {
        1 => say!(
            "a task of type `{name}` is overdue by more than {limit}",
            name = name,
            limit = limit
        ),
        _ => say!(
            "{count} tasks of type `{name}` are overdue by more than {limit}",
            count = tasks.shown(),
            name = name,
            limit = limit,
        ),
    };
    of_type(Kind::Overdue, task_type, tasks, sentence)
}

/// The duration above which a run is unusually long for its type, or `None` if there are too few
/// successes to tell. It is never below the longest success, since a type's tasks may differ
/// widely.
fn long_run_limit(usual: &Stat) -> Option<Duration> {
    let mean = usual.mean_duration().filter(|_| usual.succeeded >= MIN_SUCCESSES)?;
    Some(MIN_LONG_RUN.max(mean * LONG_RUN_FACTOR).max(usual.max_duration()?))
}

/// Takes the type's running runs, as their tasks and how long they have run.
pub fn running_long(
    task_type: &Name,
    runs: Vec<(String, Duration)>,
    usual: &Stat,
) -> Option<Issue> {
    let limit = long_run_limit(usual)?;
    let mut long = Sample::default();
    let mut longest = Duration::ZERO;
    for (task, took) in runs.into_iter().filter(|(_, took)| *took > limit) {
        long.add(1, [task]);
        longest = longest.max(took);
    }
    let took = duration::format(Duration::from_secs(longest.as_secs()));
    let name = task_type;
    let mean = duration::format(usual.mean_duration()?);
    let sentence = match long.count {
        0 => return None,
        1 => say!(
            "a run of type `{name}` has taken {took} so far, where {mean} is usual",
            name = name,
            took = took,
            mean = mean,
        ),
        _ => say!(
            "{count} runs of type `{name}` have taken up to {took} so far, where {mean} is usual",
            count = long.shown(),
            name = name,
            took = took,
            mean = mean,
        ),
    };
    Some(of_type(Kind::RunningLong, task_type, long, sentence))
}

/// Takes each queue's route, its length, and since when its first run has waited.
pub fn of_queues<'a>(
    queues: impl IntoIterator<Item = (&'a Route, usize, Timestamp)>,
    snapshot: &Snapshot,
) -> Vec<Issue> {
    let mut routes = BTreeMap::new();
    for (route, runs, since) in queues {
        let (all, first) = routes.entry(route).or_insert((0, since));
        *all += runs as u64;
        *first = since.min(*first);
    }
    let issues = routes.into_iter().filter_map(|(route, (count, since))| {
        let (kind, sentence) = of_queue(route, since, snapshot)?;
        let issue = of_type(kind, &route.task_type, Sample { count, tasks: Vec::new() }, sentence);
        Some(Issue { subject: route.key(), ..issue })
    });
    issues.collect()
}

fn of_queue(route: &Route, since: Timestamp, snapshot: &Snapshot) -> Option<(Kind, Sentence)> {
    let name = &route.task_type;
    let now = snapshot.at.now;
    let alive_until = snapshot.last_served(route);
    if alive_until.is_some_and(|until| until > now) {
        let sentence = say!(
            "runs of type `{name}` have waited over {limit} for a free slot",
            name = name,
            limit = duration::format(NO_FREE_SLOT_AFTER),
        );
        return (time::between(since, now) >= NO_FREE_SLOT_AFTER)
            .then_some((Kind::NoFreeSlot, sentence));
    }
    let sentence = match (&route.worker, &route.canary) {
        (Some(worker), _) => say!(
            "runs of type `{name}` wait for worker {worker}, which does not serve them",
            name = name,
            worker = worker,
        ),
        (None, Some(version)) => say!(
            "no worker serves type `{name}` at canary version `{version}`, so its tasks wait",
            name = name,
            version = version,
        ),
        (None, None) => say!("no worker serves type `{name}`, so its tasks wait", name = name),
    };
    let unserved_since = alive_until.map_or(since, |until| until.max(since));
    (time::between(unserved_since, now) >= UNSERVED_AFTER).then_some((Kind::NoWorker, sentence))
}

/// Rewords each `NoFreeSlot` issue to name the type whose runs hold the slots.
pub fn name_slot_holders(issues: &mut [Issue], holders: &[SlotHolder], snapshot: &Snapshot) {
    for issue in issues.iter_mut().filter(|issue| issue.kind == Kind::NoFreeSlot) {
        let route = Route::from_key(&issue.subject);
        let Some(usage) = SlotUsage::of(&route, holders, snapshot) else { continue };
        issue.sentence = say!(
            "runs of type `{holder}` hold the most slots, and runs of type `{name}` have waited over {limit} for a free slot",
            holder = usage.task_type,
            name = route.task_type,
            limit = duration::format(NO_FREE_SLOT_AFTER),
        );
    }
}

/// It lasts until the rollout is ended or replaced.
pub fn rolled_back(rollout: &Rollout) -> Option<Issue> {
    rollout.rolled_back.as_ref()?;
    let sentence = say!(
        "canary version `{version}` was rolled back: {failures} of its {attempts} attempts failed",
        version = rollout.version,
        failures = rollout.canary.failures,
        attempts = rollout.canary.attempts,
    );
    let scope = rollout.task_type.as_ref().map_or("", Name::as_str);
    let issue = Issue::new(Kind::RolledBack, format!("{scope}\t{}", rollout.version), sentence);
    Some(Issue { task_type: rollout.task_type.clone(), ..issue })
}

pub fn unknown_status((id, status): (String, i64)) -> Issue {
    let sentence = say!(
        "task {task} has status {status} and will never run; write 0 to run it or 2 to pause it",
        task = format!("{id:?}"),
        status = status,
    );
    Issue { tasks: vec![id.clone()], ..Issue::new(Kind::UnknownStatus, id, sentence) }
}

pub fn missing_parent((child, parent): (String, String)) -> Issue {
    let sentence = say!(
        "task {task} runs after {parent}, which is missing or invalid",
        task = format!("{child:?}"),
        parent = format!("{parent:?}"),
    );
    let issue = Issue::new(Kind::MissingParent, format!("{child}\t{parent}"), sentence);
    Issue { tasks: vec![child], ..issue }
}

/// A worker that listens on other queues finds its runs only by sweeping.
pub fn of_workers(snapshot: &Snapshot, expected: &Expectations) -> Vec<Issue> {
    let mut mismatches = BTreeMap::<_, u64>::new();
    for worker in snapshot.workers.iter().filter(|worker| worker.is_alive) {
        if let Some(found) = mismatch(&worker.registration, expected) {
            *mismatches.entry(found).or_default() += 1;
        }
    }
    let issues = mismatches.into_iter().map(|([setting, ours, theirs], count)| {
        let sentence = say!(
            "{setting}: this server uses `{ours}` and a worker `{theirs}`, so its runs start late",
            setting = setting,
            ours = ours,
            theirs = theirs,
        );
        let subject = format!("{setting}\t{theirs}");
        Issue { count, ..Issue::new(Kind::WorkerMismatch, subject, sentence) }
    });
    issues.collect()
}

/// The setting, the server's value and the worker's.
fn mismatch<'a>(worker: &'a Registration, expected: &'a Expectations) -> Option<[&'a str; 3]> {
    let found: [&str; 3] = match (worker.app.as_ref()?, expected.has_broker) {
        (app, true) if *app != expected.app => ["app", &expected.app, app],
        (_, true) => ["namespace", &expected.namespace, &worker.namespace],
        (_, false) => ["broker_url", "none", "a broker"],
    };
    (found[1] != found[2]).then_some(found)
}

pub fn held(control: &Control) -> Option<Issue> {
    let Control::Hold { task_type } = control else { return None };
    let sentence = match task_type {
        Some(name) => say!("type `{name}` is on hold", name = name),
        None => say!("the whole app is on hold"),
    };
    Some(Issue {
        task_type: task_type.clone(),
        ..Issue::new(Kind::Held, control.key().1, sentence)
    })
}
