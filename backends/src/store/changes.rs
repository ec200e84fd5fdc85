//! Writing what a rule decided.

use std::time::Duration;

use serde_json::{Value, json};
use taskbell_core::history::{Entry, Outcome};
use taskbell_core::limits::LONGEST_POLL;
use taskbell_core::rules::Changes;
use taskbell_core::run::{Holder, Run, RunState};
use taskbell_core::task::{Progress, status};
use taskbell_core::time::{self, Moment};
use tracing::{info, warn};

use super::Result;
use super::batch::Kind::{Int, Long, Short, TaskId};
use super::batch::{Column, Table};
use super::rows::{RUN_KEY, TASK_ID, key_row};
use super::session::{Db, utc};
use crate::broker::{Broker, Notice, Nudge};

const PROGRESS: Table = Table {
    name: "Task",
    key: &[Column("id", TaskId)],
    values: &[
        Column("status", Int),
        Column("round", Int),
        Column("nextTriggerTime", Short),
        Column("openRound", Short),
        Column("openRuns", Int),
        Column("failedRuns", Int),
    ],
};

fn progress_row((id, progress): (&String, &Progress)) -> Value {
    let Progress { status, round, next_trigger_time, open } = progress;
    let (runs, failed) = open.as_ref().map_or((0, 0), |open| (open.runs, open.failed));
    json!([id, status, round, next_trigger_time, open.as_ref().map(|open| &open.id), runs, failed])
}

const RUNS: Table = Table {
    name: "TaskRun",
    key: RUN_KEY,
    values: &[
        Column("shards", Int),
        Column("roundId", Short),
        Column("round", Int),
        Column("scheduledAt", Short),
        Column("type", Short),
        Column("canaryVersion", Short),
        Column("mutexId", Short),
        Column("priority", Int),
        Column("fellBack", Int),
        Column("state", Short),
        Column("line", Short),
        Column("place", Int),
        Column("wakeAt", Short),
        Column("attempt", Int),
        Column("failures", Int),
        Column("lostLeases", Int),
        Column("token", Int),
        Column("worker", Short),
        Column("via", Short),
        Column("startedAt", Short),
    ],
};

fn run_row(run: &Run) -> Value {
    let (line, place) = run.line();
    let [token, worker, via, started_at] = holder_cells(run.holder.as_ref());
    json!([
        run.key.task_id,
        run.key.shard,
        run.shards,
        run.round_id,
        run.round,
        utc(run.scheduled_at),
        run.placement.route.task_type,
        run.placement.route.canary,
        run.placement.mutex,
        run.placement.priority,
        u8::from(run.fell_back),
        run.state.as_str(),
        line,
        place,
        utc(run.wake_at),
        run.attempt,
        run.failures,
        run.lost_leases,
        token,
        worker,
        via,
        started_at,
    ])
}

const HISTORY: Table = Table {
    name: "TaskHistory",
    key: &[TASK_ID],
    values: &[
        Column("type", Short),
        Column("round", Int),
        Column("roundId", Short),
        Column("shard", Int),
        Column("attempt", Int),
        Column("outcome", Short),
        Column("error", Long),
        Column("note", Long),
        Column("output", Long),
        Column("data", Long),
        Column("canaryVersion", Short),
        Column("scheduledAt", Short),
        Column("endedAt", Short),
        Column("retryAt", Short),
        Column("fencingToken", Int),
        Column("worker", Short),
        Column("via", Short),
        Column("startedAt", Short),
    ],
};

fn history_row(entry: &Entry) -> Value {
    let [token, worker, via, started_at] = holder_cells(entry.holder.as_ref());
    json!([
        entry.task_id,
        entry.task_type,
        entry.round,
        entry.round_id,
        entry.shard,
        entry.attempt,
        entry.outcome.as_str(),
        entry.error,
        entry.note,
        entry.output,
        entry.data,
        entry.canary,
        entry.scheduled_at.map(utc),
        utc(entry.ended_at),
        entry.retry_at.map(utc),
        token,
        worker,
        via,
        started_at,
    ])
}

fn holder_cells(holder: Option<&Holder>) -> [Value; 4] {
    let Some(Holder { token, worker, via, started_at }) = holder else { return Default::default() };
    [json!(token), json!(worker), json!(via.as_str()), json!(utc(*started_at))]
}

/// What others must hear of once a step has committed.
#[derive(Debug, Default)]
#[must_use]
pub struct Applied {
    pub notices: Vec<Notice>,
    /// How soon the first thing that the step left waiting is due.
    pub due_in: Option<Duration>,
    pub history: Vec<Entry>,
}

impl Applied {
    fn of(changes: Changes, at: Moment) -> Self {
        let runs = || changes.new_runs.iter().chain(&changes.changed_runs);
        let notices = runs().filter(|run| run.state == RunState::Queued).map(|run| Notice {
            run: run.key.clone(),
            route: run.route(),
            priority: run.placement.priority,
            queued_at: run.wake_at,
        });
        let retries = runs().filter(|run| run.state == RunState::Delayed).map(|run| run.wake_at);
        let waiting = changes.tasks.values().filter(|task| task.status == status::WAITING);
        let rounds = waiting.map(|task| {
            let next = task.next_trigger_time.as_deref();
            next.and_then(|text| time::from_column(text, at.column_zone)).unwrap_or(at.now)
        });
        Self {
            notices: notices.collect(),
            due_in: retries.chain(rounds).min().map(|due| time::between(at.now, due)),
            history: changes.history,
        }
    }

    /// Tells the workers, the servers and the log.
    pub fn announce(self, app: &str, broker: Option<&dyn Broker>) {
        self.history.iter().for_each(|entry| log(app, entry));
        let Some(broker) = broker else { return };
        if !self.notices.is_empty() {
            broker.publish(app, self.notices);
        }
        if let Some(due_in) = self.due_in.filter(|due_in| *due_in < LONGEST_POLL) {
            broker.nudge(Nudge { app: app.to_owned(), due_in });
        }
    }
}

fn log(app: &str, entry: &Entry) {
    let Entry { task_id: task, round, shard, attempt, .. } = entry;
    let (outcome, error) = (entry.outcome.as_str(), entry.error.as_deref());
    match (entry.outcome, entry.retry_at) {
        (Outcome::Succeeded | Outcome::Snoozed, _) => {
            tracing::debug!(app, task, round, shard, attempt, outcome, "attempt ended");
        }
        (Outcome::Interrupted | Outcome::Cancelled, _) => {
            info!(app, task, round, shard, attempt, outcome, "attempt stopped");
        }
        (Outcome::Skipped, _) => info!(app, task, note = entry.note.as_deref(), "task misfired"),
        (Outcome::Invalid, _) => {
            warn!(app, task, error, "task is invalid; mend its row and set status = 0");
        }
        (_, Some(retry_at)) => {
            warn!(app, task, round, shard, attempt, outcome, error, %retry_at, "attempt failed");
        }
        (_, None) => warn!(app, task, round, shard, attempt, outcome, error, "run failed for good"),
    }
}

impl Db<'_> {
    /// The caller holds the lock on every row that this touches.
    pub async fn apply(&mut self, changes: Changes, at: Moment) -> Result<Applied> {
        self.delete_batch(&RUNS, changes.removed_runs.iter().map(key_row).collect()).await?;
        self.update_batch(&RUNS, changes.changed_runs.iter().map(run_row).collect()).await?;
        self.insert_batch(&RUNS, changes.new_runs.iter().map(run_row).collect()).await?;
        self.update_batch(&PROGRESS, changes.tasks.iter().map(progress_row).collect()).await?;
        self.insert_batch(&HISTORY, changes.history.iter().map(history_row).collect()).await?;
        Ok(Applied::of(changes, at))
    }

    pub async fn apply_and_commit(&mut self, changes: Changes, at: Moment) -> Result<Applied> {
        let applied = self.apply(changes, at).await?;
        self.commit().await?;
        Ok(applied)
    }
}
