//! The workload's tasks with durable steps: their plans, their signals, and what they have stored.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{APPS, Cluster};
use super::dialect::Dialect;
use super::workload::{Row, all_kinds};
use crate::event_log::{EventLog, STEP_LOG, StepEntry};
use crate::script::refund::{ANSWER, DELAY, EFFECTS, Refund};

/// A run takes its signal at the timeout even if nothing woke it. So only a timeout that no run of
/// the harness reaches shows that a wake-up was missed.
const ENDLESS_MILLIS: u64 = 30 * 24 * 3600 * 1000;
/// How far a signal may be from the moment that it aims at.
const SPREAD_MILLIS: u64 = 300;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct PlannedRefund {
    pub script: Refund,
    pub signals: Vec<SendTime>,
}

/// When the harness sends a signal. It sends any that are left when the task has ended.
#[derive(Clone, Copy, Debug)]
pub enum SendTime {
    AtOnce,
    /// This many milliseconds after the start of this delay or wait was stored.
    After(&'static str, u64),
}

#[derive(Clone, Debug)]
pub struct SentSignal {
    pub app: &'static str,
    pub task: String,
    /// Its data, which no other signal has.
    pub number: u64,
    /// A real time by which it had committed.
    pub committed: Timestamp,
}

/// A row of `TaskStep`.
#[derive(Clone, Debug, Deserialize)]
pub struct StoredStep {
    pub app: String,
    pub task: String,
    pub name: String,
    pub state: String,
    pub token: u64,
    pub value: Option<u64>,
}

#[derive(Default)]
pub struct RefundObservations {
    /// Each of these must have completed a refund.
    pub types: BTreeSet<&'static str>,
    pub log: Vec<StepEntry>,
    pub stored: Vec<StoredStep>,
    /// The number of each signal that is left in `TaskSignal`.
    pub unread: Vec<u64>,
}

pub fn plan(lease: Duration, rng: &mut Rng) -> PlannedRefund {
    use SendTime::{After, AtOnce};
    let leases = |count: f64| lease.mul_f64(count).as_millis() as u64;
    let (delay, short, unwind) = (leases(0.15), leases(0.25), leases(0.15));
    let (spread, lead) = (rng.u64(..2 * SPREAD_MILLIS), SPREAD_MILLIS);
    let near = |step, millis: u64| After(step, (millis + spread).saturating_sub(lead));
    let (timeout, unwind, signals) = match rng.u8(..10) {
        0 => (short, 0, vec![AtOnce]),
        // Only the first of two may be taken.
        1 => (ENDLESS_MILLIS, 0, vec![AtOnce, near(DELAY, delay)]),
        // As the wait starts.
        2 | 3 => (ENDLESS_MILLIS, 0, vec![near(DELAY, delay)]),
        // After the wait has found none, and before the run is suspended.
        4 | 5 => (ENDLESS_MILLIS, unwind, vec![After(ANSWER, 0)]),
        6 => (ENDLESS_MILLIS, 0, vec![After(ANSWER, short / 2)]),
        7 | 8 => (short, 0, vec![near(ANSWER, short)]),
        _ => (short, 0, vec![After(ANSWER, short * 2)]),
    };
    let (work, writes_first, call_fails) = (leases(rng.f64() / 8.0), rng.bool(), rng.u8(..5) == 0);
    let script = Refund { work, delay, timeout, unwind, writes_first, call_fails };
    PlannedRefund { script, signals }
}

/// A refund that waits for nothing.
pub fn quick_plan(rng: &mut Rng) -> PlannedRefund {
    let script = Refund { timeout: ENDLESS_MILLIS, writes_first: rng.bool(), ..Refund::default() };
    PlannedRefund { script, signals: vec![SendTime::AtOnce] }
}

/// Makes the row's handler go through the refund before the rest of its script.
pub fn add_to(row: &mut Row, refund: PlannedRefund) {
    match row.script.get_mut("do").and_then(|actions| actions.as_array_mut()) {
        Some(actions) => actions.insert(0, json!({"refund": refund.script})),
        None => row.script["refund"] = json!(refund.script),
    }
    row.plan.checkpoints = EFFECTS.len() as u32;
    row.plan.refund = Some(refund);
}

/// Inserts the signals of all recorded refunds by plain SQL, each at its time, until `is_over`.
pub async fn send_signals(cluster: &Cluster, is_over: impl Fn() -> bool) {
    let (mut tasks_seen, mut unsent) = (0, HashMap::<_, Vec<_>>::new());
    while !is_over() {
        for task in &cluster.record().tasks[tasks_seen..] {
            let times = task.refund.iter().flat_map(|refund| &refund.signals);
            unsent.entry(task.app).or_default().extend(times.map(|time| (task.id.clone(), *time)));
            tasks_seen += 1;
        }
        for (app, unsent) in &mut unsent {
            let due = take_due(cluster, app, unsent).await;
            send(cluster, app, due).await;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Removes the signals whose time has come, and returns their tasks' ids.
async fn take_due(
    cluster: &Cluster,
    app: &str,
    unsent: &mut Vec<(String, SendTime)>,
) -> Vec<String> {
    if unsent.is_empty() {
        return Vec::new();
    }
    let ids = Vec::from_iter(unsent.iter().map(|(id, _)| format!("'{id}'"))).join(", ");
    let Dialect { json_array, now, microseconds_between, .. } = cluster.dialect();
    let age = microseconds_between("p.storedAt", now);
    let sql = format!(
        "SELECT {json_array}(r.taskId, p.name, GREATEST(0, {age})) \
         FROM TaskRun AS r JOIN TaskStep AS p ON p.stepsId = r.stepsId \
         WHERE r.taskId IN ({ids}) AND p.state = 'started'; \
         SELECT {json_array}(id, NULL, 0) FROM Task WHERE id IN ({ids}) AND status >= 3"
    );
    // The age of each start, by task and step. A task that has ended has an entry with no step.
    let mut ages = HashMap::new();
    for row in cluster.sql(app, &sql).await {
        let (id, step, age): (String, Option<String>, u64) = serde_json::from_str(&row).unwrap();
        ages.insert((id, step), age / 1000);
    }
    let due = unsent.extract_if(.., |(id, time)| match *time {
        SendTime::AtOnce => true,
        SendTime::After(step, millis) => {
            ages.contains_key(&(id.clone(), None))
                || ages.get(&(id.clone(), Some(step.into()))).is_some_and(|age| *age >= millis)
        }
    });
    due.map(|(id, _)| id).collect()
}

async fn send(cluster: &Cluster, app: &'static str, tasks: Vec<String>) {
    if tasks.is_empty() {
        return;
    }
    let numbered = Vec::from_iter(tasks.into_iter().zip(cluster.record().signals.len() as u64..));
    let rows = numbered.iter().map(|(task, number)| format!("('{task}', '{ANSWER}', '{number}')"));
    let rows = Vec::from_iter(rows).join(", ");
    cluster.sql(app, &format!("INSERT INTO TaskSignal (taskId, name, data) VALUES {rows}")).await;
    let committed = Timestamp::now();
    let sent =
        numbered.into_iter().map(|(task, number)| SentSignal { app, task, number, committed });
    cluster.record().signals.extend(sent);
}

pub async fn gather(cluster: &Cluster) -> RefundObservations {
    let refund_kinds = all_kinds().filter(|kind| kind.is_refund);
    let mut observed = RefundObservations {
        types: refund_kinds.map(|kind| kind.task_type()).collect(),
        log: EventLog::read_as(&cluster.folder().join(STEP_LOG)).unwrap(),
        ..RefundObservations::default()
    };
    let json_array = cluster.dialect().json_array;
    for app in APPS {
        let steps = format!(
            "SELECT {json_array}('{app}', taskId, name, state, fencingToken, \
             CAST(NULLIF(value, 'null') AS DECIMAL(20))) FROM TaskStep"
        );
        let rows = cluster.sql(app, &steps).await;
        observed
            .stored
            .extend(rows.iter().map(|row| serde_json::from_str::<StoredStep>(row).unwrap()));
        let numbers = cluster.sql(app, "SELECT data FROM TaskSignal").await;
        observed.unread.extend(numbers.iter().map(|number| number.parse::<u64>().unwrap()));
    }
    observed
}
