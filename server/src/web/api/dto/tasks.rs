//! Tasks.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use taskbell_backends::store::{ProgressUpdate, admin};
use taskbell_core::admin::why::{Reason, Why};
use taskbell_core::control::operation::{stable_revision, task_revision};
use taskbell_core::rules;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::{Run, RunState};
use taskbell_core::schedule::cron::weekday_note;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::{DEFAULT_PRIORITY, State, TaskRow};
use utoipa::ToSchema;

use super::BackfillView;

/// JSON as it was written, so that no digit of a long number is lost.
pub type Verbatim = Box<RawValue>;

/// What a task is. A PUT replaces all of it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskBody {
    /// Made up if a POST has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub task_type: String,
    /// A Quartz or Unix expression, `@every 90s` or `@delay 90s`. With none, it runs once.
    pub cron: Option<String>,
    /// The cron's zone; GMT by default.
    pub time_zone: Option<String>,
    /// When a one-shot task runs (by default now, or its old time), or the earliest that a
    /// recurring one does.
    pub at: Option<Timestamp>,
    #[schema(value_type = Option<Value>)]
    pub data: Option<Verbatim>,
    #[schema(value_type = Option<Value>)]
    pub context: Option<Verbatim>,
    /// As in the `options` column.
    #[schema(value_type = Option<Value>)]
    pub options: Option<Verbatim>,
    pub mutex: Option<String>,
    pub canary: Option<String>,
    /// From 0 to 4, higher first; 2 by default.
    pub priority: Option<i64>,
}

impl TaskBody {
    pub fn definition(self) -> Definition {
        let text = |json: Option<Verbatim>| json.map(|json| json.get().to_owned());
        Definition {
            task_type: self.task_type,
            cron: self.cron,
            time_zone: self.time_zone,
            at: self.at,
            data: text(self.data),
            context: text(self.context),
            options: text(self.options),
            mutex: self.mutex,
            canary: self.canary,
            priority: self.priority.unwrap_or(DEFAULT_PRIORITY.into()),
        }
    }

    pub fn of(task: Definition) -> Self {
        Self {
            id: None,
            task_type: task.task_type,
            cron: task.cron,
            time_zone: task.time_zone,
            at: task.at,
            data: task.data.and_then(verbatim),
            context: task.context.and_then(verbatim),
            options: task.options.and_then(verbatim),
            mutex: task.mutex,
            canary: task.canary,
            priority: Some(task.priority),
        }
    }
}

/// Text that is not JSON becomes a string.
pub(super) fn verbatim(text: String) -> Option<Verbatim> {
    serde_json::from_str(&text).or_else(|_| to_raw_value(&text)).ok()
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskSummary {
    pub id: String,
    #[serde(rename = "type")]
    pub task_type: String,
    /// waiting, running, paused, done, failed or invalid.
    #[schema(value_type = String)]
    pub state: State,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// The tasks that it runs after.
    pub after: Vec<String>,
    /// When it next runs: never on a day off, or in the past. Null if it has no such time.
    pub next_time: Option<Timestamp>,
    /// Rounds ended so far.
    pub round: i64,
    pub priority: i64,
    pub mutex: Option<String>,
    pub canary: Option<String>,
    pub description: Option<String>,
    /// For an operation on the task, or a PUT.
    #[serde(default)]
    pub revision: String,
}

impl TaskSummary {
    pub fn of(row: &TaskRow, snapshot: &Snapshot) -> Self {
        let Definition { task_type, cron, time_zone, mutex, canary, priority, .. } =
            Definition::of(row, snapshot.at.column_zone);
        let options = row.options().unwrap_or_default();
        Self {
            id: row.id.clone(),
            state: State::of(&row.progress),
            next_time: rules::next_run(row, snapshot),
            round: row.progress.round,
            revision: task_revision(row, snapshot.at.column_zone),
            description: options.description,
            after: options.after.unwrap_or_default(),
            task_type,
            cron,
            time_zone,
            priority,
            mutex,
            canary,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskDetail {
    pub id: String,
    #[schema(value_type = String)]
    pub state: State,
    pub next_time: Option<Timestamp>,
    pub round: i64,
    /// Can be edited and PUT back.
    pub definition: TaskBody,
    /// Pass it to that PUT, or to an operation, to have it refused if someone else has edited the task.
    pub revision: String,
    /// Which day a numeric weekday in six fields means, as Spring counts differently.
    pub cron_note: Option<String>,
    pub why: WhyView,
    /// The first 100 of the open round, the running ones first.
    pub runs: Vec<RunView>,
    /// The rounds of its backfills that have not opened.
    pub backfill: Option<BackfillView>,
    /// Up to this time, the history under its id is that of a task which was deleted.
    pub earlier_task_until: Option<Timestamp>,
}

impl From<admin::TaskDetail> for TaskDetail {
    fn from(detail: admin::TaskDetail) -> Self {
        let admin::TaskDetail { situation, progress: news, earlier_task_until, .. } = &detail;
        let zone = situation.snapshot.at.column_zone;
        let TaskSummary { id, state, next_time, round, .. } =
            TaskSummary::of(&situation.task, &situation.snapshot);
        let definition = Definition::of(&situation.task, zone);
        let view =
            |run: &Run| RunView::of(run, news.get(&run.key.shard).cloned().unwrap_or_default());
        Self {
            id,
            state,
            next_time,
            round,
            revision: stable_revision(&situation.task, zone),
            cron_note: cron_note(&definition.cron),
            definition: TaskBody::of(definition),
            why: situation.why().into(),
            backfill: situation.backfill_left().map(Into::into),
            earlier_task_until: *earlier_task_until,
            runs: detail.own_runs().iter().map(view).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WhyView {
    /// running, starting, scheduled, done, failed, invalid, paused, held, cancelling, no_worker,
    /// slots_busy, limited, mutex, retry, snoozed, parent or overdue.
    #[schema(value_type = String)]
    pub reason: Reason,
    pub sentence: String,
    /// It will stay as it is until someone acts.
    pub needs_someone: bool,
    /// Said of a task that has not ended.
    pub last_round_failed: bool,
    /// The task that it waits for.
    pub blocking_task: Option<String>,
    /// That task's app, if it is another.
    pub blocking_app: Option<String>,
}

impl From<Why> for WhyView {
    fn from(why: Why) -> Self {
        let sentence = why.sentences().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let Why { reason, blocker, needs_someone, last_round_failed, .. } = why;
        let (app, blocking_task) = blocker.map(|it| (it.app, it.task_id)).unzip();
        Self {
            reason,
            sentence,
            needs_someone,
            last_round_failed,
            blocking_task,
            blocking_app: app.flatten(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RunView {
    pub round: u32,
    pub shard: u32,
    pub shards: u32,
    /// queued, leased, delayed, parked, limited or held.
    #[schema(value_type = String)]
    pub state: RunState,
    /// Starts so far.
    pub attempt: u32,
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub worker: Option<String>,
    pub progress: Option<Progress>,
    /// The end of what the running handler has logged.
    pub output: Option<String>,
}

impl RunView {
    fn of(run: &Run, news: ProgressUpdate) -> Self {
        let (started_at, worker) = run.holder.clone().map(|it| (it.started_at, it.worker)).unzip();
        Self {
            round: run.round,
            shard: run.key.shard,
            shards: run.shards,
            state: run.state,
            attempt: run.attempt,
            scheduled_at: run.scheduled_at,
            progress: news.progress.map(|(done, total)| Progress { done, total }),
            output: news.output,
            started_at,
            worker,
        }
    }
}

/// As the running handler last reported it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

pub fn cron_note(cron: &Option<String>) -> Option<String> {
    Some(weekday_note(cron.as_deref()?)?.to_string())
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FireTimes {
    pub items: Vec<FireTime>,
    /// As in a task.
    pub cron_note: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FireTime {
    pub at: Timestamp,
}
