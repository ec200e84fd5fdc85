//! What can happen to a fleet, and the strategies that generate it.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::TASKS;
use super::expected::{CANARY, Order, TYPES, WORKERS};
use crate::control::canary::Verdict;
use crate::rules::Ending;
use crate::task::{TaskRow, status};

/// A one-shot task that is due now.
#[derive(Clone, Debug)]
pub struct TaskSpec {
    task_type: &'static str,
    mutex: Option<&'static str>,
    canary: Option<&'static str>,
    priority: i64,
    shards: u32,
    /// The time that passes before its round opens. With none, planned times are equal.
    pub seconds_later: u64,
    /// Set if an operator asked for the round, to whether the task was paused then.
    pub manual_ignores_pause: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Open {
        task: usize,
        spec: TaskSpec,
    },
    Claim {
        worker: usize,
        offers: Vec<Index>,
        limits_are_locked: bool,
    },
    End {
        run: Index,
        ending: Ending,
        assignee: Option<usize>,
    },
    /// Queues any waiting run, even out of turn, so that the claim rule must restore the order.
    Wake(Index),
    /// A shortcut for that many attempts whose workers died.
    SetLostLeases {
        run: Index,
        count: u32,
    },
    Reconcile,
    Edit {
        task: usize,
        edit: Edit,
    },
    Order(Order),
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// Moves `nextTriggerTime` to the future.
    Reschedule,
    /// Moves `firstTriggerTime` to the future.
    Postpone,
    SetStatus(i64),
    SetMutex(Option<&'static str>),
    SetPriority(i64),
    SetCanary(Option<&'static str>),
    BreakData,
    Cancel,
    Replace,
    Delete,
}

impl TaskSpec {
    pub fn row(&self, id: &str) -> TaskRow {
        TaskRow {
            id: id.into(),
            task_type: self.task_type.into(),
            mutex_id: self.mutex.map(Into::into),
            canary_version: self.canary.map(Into::into),
            priority: self.priority,
            options: Some(format!(r#"{{"shards": {}}}"#, self.shards)),
            ..TaskRow::default()
        }
    }
}

fn any_mutex() -> impl Strategy<Value = Option<&'static str>> {
    select(&[None, Some("ledger"), Some("ledger"), Some("stock")][..])
}

fn any_version() -> impl Strategy<Value = Option<&'static str>> {
    option::weighted(0.35, Just(CANARY))
}

pub fn any_task() -> impl Strategy<Value = TaskSpec> {
    let manual = option::weighted(0.2, any::<bool>());
    (select(&TYPES[..]), any_mutex(), any_version(), 1..=2i64, 1..=3u32, 0..=1u64, manual).prop_map(
        |(task_type, mutex, canary, priority, shards, seconds_later, manual_ignores_pause)| {
            TaskSpec {
                task_type,
                mutex,
                canary,
                priority,
                shards,
                seconds_later,
                manual_ignores_pause,
            }
        },
    )
}

fn any_edit() -> impl Strategy<Value = Edit> {
    let rare = vec![Edit::Postpone, Edit::BreakData, Edit::Cancel, Edit::Replace, Edit::Delete];
    prop_oneof![
        4 => Just(Edit::Reschedule),
        3 => Just(Edit::SetStatus(status::WAITING)),
        3 => select(&[status::PAUSED, status::PAUSED, status::DONE][..]).prop_map(Edit::SetStatus),
        2 => any_mutex().prop_map(Edit::SetMutex),
        1 => (1..=2i64).prop_map(Edit::SetPriority),
        1 => any_version().prop_map(Edit::SetCanary),
        3 => select(rare),
    ]
}

fn any_order() -> impl Strategy<Value = Order> {
    let verdicts = vec![None, Some(Verdict::Promoted), Some(Verdict::Aborted)];
    let worker = || option::weighted(0.3, 0..WORKERS.len());
    prop_oneof![
        4 => (select(&TYPES[..]), option::weighted(0.7, 1..=3u32))
            .prop_map(|(task_type, runs)| Order::Limit(task_type, runs)),
        2 => option::weighted(0.3, select(&TYPES[..])).prop_map(Order::HoldType),
        1 => proptest::bool::weighted(0.15).prop_map(Order::HoldApp),
        1 => worker().prop_map(Order::DrainWorker),
        1 => worker().prop_map(Order::DrainHost),
        5 => select(verdicts).prop_map(Order::Verdict),
    ]
}

pub fn any_action() -> impl Strategy<Value = Action> {
    let ending = select(vec![
        Ending::Succeeded,
        Ending::Succeeded,
        Ending::Succeeded,
        Ending::Blocked,
        Ending::Blocked,
        Ending::Interrupted,
        Ending::Died("gone".into()),
    ]);
    let claim = (0..WORKERS.len(), vec(any::<Index>(), 1..5), proptest::bool::weighted(0.1));
    prop_oneof![
        1 => Just(Action::Reconcile),
        4 => (0..TASKS, any_task()).prop_map(|(task, spec)| Action::Open { task, spec }),
        6 => claim.prop_map(|(worker, offers, limits_are_locked)| {
            Action::Claim { worker, offers, limits_are_locked }
        }),
        8 => (any::<Index>(), ending, option::weighted(0.7, 0..WORKERS.len()))
            .prop_map(|(run, ending, assignee)| Action::End { run, ending, assignee }),
        3 => any::<Index>().prop_map(Action::Wake),
        3 => (any::<Index>(), 2..=4u32).prop_map(|(run, count)| Action::SetLostLeases { run, count }),
        3 => (0..TASKS, any_edit()).prop_map(|(task, edit)| Action::Edit { task, edit }),
        3 => any_order().prop_map(Action::Order),
    ]
}
