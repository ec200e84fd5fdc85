//! Model tests: random sequences of opens, claims, endings and edits must keep every guarantee.
//!
//! This file follows one task through its rounds. [`fleet`] has several tasks and workers compete.

mod chain;
mod fleet;
mod store;
mod world;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use self::world::World;
use super::Ending;
use crate::run::retry::Policy;
use crate::task::{TaskRow, status};
use crate::{property, time};

const CASES: u32 = 400;
const MAX_ACTIONS: usize = 500;
const MAX_SHARDS: u32 = 3;

#[derive(Clone, Debug)]
struct TaskSpec {
    options: String,
    is_recurring: bool,
}

#[derive(Clone, Debug)]
enum Action {
    PassTime(Duration),
    Open,
    Claim {
        shard: u32,
    },
    End {
        shard: u32,
        jitter: f64,
        ending: EndingSpec,
    },
    Reconcile,
    /// If the task has been deleted, the user inserts `replacement` instead.
    Edit {
        edit: Edit,
        replacement: TaskSpec,
    },
}

/// An [`Ending`] without the retry policy, which is known only once the run is claimed.
#[derive(Clone, Debug)]
enum EndingSpec {
    Failed,
    TimedOut,
    Other(Ending),
}

/// What a user does by SQL, knowing nothing of the open round.
#[derive(Clone, Debug)]
enum Edit {
    Delete,
    Replace,
    SetStatus(i64),
    Reschedule { seconds: i64 },
    SetBrokenData(bool),
    SetMutex(bool),
    SetCanary(bool),
}

impl TaskSpec {
    fn row(&self) -> TaskRow {
        TaskRow {
            id: "a".into(),
            task_type: "report".into(),
            cron_string: self.is_recurring.then(|| "*/20 * * * * ?".into()),
            options: Some(self.options.clone()),
            ..TaskRow::default()
        }
    }
}

fn any_task() -> impl Strategy<Value = TaskSpec> {
    let misfire = select(&["once", "skip", "all"][..]);
    (1..=MAX_SHARDS, 1..=3, 0..=20, misfire, any::<bool>()).prop_map(
        |(shards, max_attempts, backoff, misfire, is_recurring)| {
            let options = serde_json::json!({
                "shards": shards,
                "max_attempts": max_attempts,
                "backoff": format!("{backoff}s"),
                "misfire": misfire,
            });
            TaskSpec { options: options.to_string(), is_recurring }
        },
    )
}

fn any_ending() -> impl Strategy<Value = EndingSpec> {
    let snoozed = |seconds| EndingSpec::Other(Ending::Snoozed(Duration::from_secs(seconds)));
    let others = vec![
        Ending::GaveUp("never".into()),
        Ending::Interrupted,
        Ending::Lost("no answer".into()),
        Ending::Blocked,
        Ending::Died("gone".into()),
        Ending::NotStarted,
    ];
    prop_oneof![
        4 => Just(EndingSpec::Other(Ending::Succeeded)),
        2 => Just(EndingSpec::Failed),
        1 => Just(EndingSpec::TimedOut),
        1 => (0..30u64).prop_map(snoozed),
        6 => select(others).prop_map(EndingSpec::Other),
    ]
}

fn any_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        3 => Just(Edit::SetStatus(status::WAITING)),
        2 => Just(Edit::SetStatus(status::PAUSED)),
        2 => (-100..100i64).prop_map(|seconds| Edit::Reschedule { seconds }),
        1 => any::<bool>().prop_map(Edit::SetBrokenData),
        1 => any::<bool>().prop_map(Edit::SetMutex),
        1 => any::<bool>().prop_map(Edit::SetCanary),
        1 => Just(Edit::Replace),
        1 => Just(Edit::Delete),
    ]
}

fn any_action() -> impl Strategy<Value = Action> {
    let millis = prop_oneof![1 => 0..1000u64, 2 => 0..20_000u64, 1 => 0..200_000u64];
    prop_oneof![
        2 => Just(Action::Open),
        3 => millis.prop_map(|millis| Action::PassTime(Duration::from_millis(millis))),
        4 => (0..MAX_SHARDS).prop_map(|shard| Action::Claim { shard }),
        4 => (0..MAX_SHARDS, 0.0..1.0, any_ending())
            .prop_map(|(shard, jitter, ending)| Action::End { shard, jitter, ending }),
        1 => Just(Action::Reconcile),
        2 => (any_edit(), any_task())
            .prop_map(|(edit, replacement)| Action::Edit { edit, replacement }),
    ]
}

fn apply_edit(world: &mut World, edit: Edit, replacement: &TaskSpec) {
    let text_if = |is_set: bool, text: &str| is_set.then(|| text.to_owned());
    match edit {
        Edit::Delete => world.replace(None),
        Edit::Replace => world.replace(Some(replacement.row())),
        Edit::SetStatus(status) => world.edit(|task| task.progress.status = status),
        Edit::Reschedule { seconds } => world.reschedule(seconds),
        Edit::SetBrokenData(is_set) => world.edit(|task| task.data_map = text_if(is_set, "{")),
        Edit::SetMutex(is_set) => world.edit(|task| task.mutex_id = text_if(is_set, "ledger")),
        Edit::SetCanary(is_set) => world.edit(|task| task.canary_version = text_if(is_set, "v2")),
    }
}

/// With `kills_workers`, every attempt kills its worker and nobody edits the task. Five lost leases
/// in a row would be too rare otherwise.
fn act(world: &mut World, action: Action, kills_workers: bool) {
    match action {
        Action::PassTime(span) => world.pass(span),
        Action::Open => world.open(),
        Action::Claim { shard } => world.claim(shard),
        Action::End { shard, jitter, ending } => {
            world.end(shard, jitter, |policy: Policy| match ending {
                _ if kills_workers => Ending::Died("killed".into()),
                EndingSpec::Failed => Ending::Failed("no".into(), policy),
                EndingSpec::TimedOut => Ending::TimedOut(policy),
                EndingSpec::Other(ending) => ending,
            })
        }
        Action::Reconcile => world.reconcile(),
        Action::Edit { .. } if kills_workers => world.pass(Duration::from_secs(10)),
        Action::Edit { replacement, .. } if world.task.is_none() => {
            world.replace(Some(replacement.row()));
        }
        Action::Edit { edit, replacement } => apply_edit(world, edit, &replacement),
    }
}

/// Once its owner has fixed and resumed it and handlers succeed, no task stays stuck.
fn settle(world: &mut World) {
    world.edit(|task| {
        task.data_map = None;
        if matches!(task.progress.status, status::PAUSED | status::INVALID) {
            task.progress.status = status::WAITING;
        }
    });
    let first_round = world.task.as_ref().map_or(0, |task| task.progress.round);
    for _ in 0..20 {
        world.reconcile();
        world.open();
        (0..MAX_SHARDS).for_each(|shard| world.claim(shard));
        (0..MAX_SHARDS).for_each(|shard| world.end(shard, 0.0, |_| Ending::Succeeded));
        let has_run = |task: &TaskRow| match task.is_recurring() {
            true => task.progress.round > first_round,
            false => matches!(task.progress.status, status::DONE | status::FAILED),
        };
        if world.runs.is_empty() && world.task.as_ref().is_none_or(has_run) {
            return;
        }
        world.pass(Duration::from_secs(30));
    }
    panic!("the task is stuck at {}", time::to_column(world.at.now, world.at.column_zone));
}

#[test]
fn no_order_of_events_breaks_a_guarantee() {
    let kills_workers = proptest::bool::weighted(0.125);
    let case = (-8..=8i8, any_task(), kills_workers, vec(any_action(), 0..MAX_ACTIONS));
    let reached = property::check(CASES, case, |(zone_hours, task, kills_workers, actions)| {
        let mut world = World::new(zone_hours, task.row());
        for action in actions {
            act(&mut world, action, kills_workers);
        }
        settle(&mut world);
        world.reached
    });
    property::assert_reached(
        reached,
        "succeeded failed timed_out gave_up snoozed interrupted lost skipped invalid held \
         withdrawn orphaned out_of_attempts out_of_leases",
    );
}
