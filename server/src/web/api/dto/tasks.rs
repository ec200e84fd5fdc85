//! The JSON forms of a task: its definition, its summary and its detail.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use taskbell_backends::store::{ProgressUpdate, admin};
use taskbell_core::admin::why::{Reason, Why};
use taskbell_core::operation::{stable_revision, task_revision};
use taskbell_core::rules;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::{Run, RunState};
use taskbell_core::schedule::cron::weekday_note;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::{DEFAULT_PRIORITY, State, TaskRow};
use utoipa::ToSchema;

use super::{BackfillView, SuspensionView};

/// JSON that is kept as text, so that long numbers lose no precision.
pub type RawJson = Box<RawValue>;

/// A task's definition. A PUT replaces all of it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskBody {
    /// If a POST has no id, one is generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub task_type: String,
    /// A Quartz or Unix cron expression, `@every 90s` or `@delay 90s`. Without it, the task runs
    /// once.
    pub cron: Option<String>,
    /// The time zone of `cron`. The default is GMT.
    pub time_zone: Option<String>,
    /// For a one-shot task, when it runs. The default is now, or the task's existing time. For a
    /// recurring task, the earliest time at which it runs.
    pub at: Option<Timestamp>,
    #[schema(value_type = Option<Value>)]
    pub data: Option<RawJson>,
    #[schema(value_type = Option<Value>)]
    pub context: Option<RawJson>,
    /// The same JSON as in the `options` column.
    #[schema(value_type = Option<Value>)]
    pub options: Option<RawJson>,
    pub mutex: Option<String>,
    pub canary: Option<String>,
    /// From 0 to 4. Higher priorities run first. The default is 2.
    pub priority: Option<i64>,
    /// Whose task it is, such as a tenant's. Groups take turns, and can be limited one by one.
    pub group: Option<String>,
}

impl TaskBody {
    pub fn definition(self) -> Definition {
        let text = |json: Option<RawJson>| json.map(|json| json.get().to_owned());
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
            group: self.group,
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
            group: task.group,
            priority: Some(task.priority),
        }
    }
}

/// Returns stored text as JSON. Text that is not valid JSON becomes a JSON string.
pub(super) fn verbatim(text: String) -> Option<RawJson> {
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
    /// The ids of the tasks that this one runs after.
    pub after: Vec<String>,
    /// When the task next runs. This is never on a day off or in the past. Null if it has no such
    /// time.
    pub next_time: Option<Timestamp>,
    /// The number of rounds that have ended.
    pub round: i64,
    pub priority: i64,
    pub mutex: Option<String>,
    pub canary: Option<String>,
    pub group: Option<String>,
    pub description: Option<String>,
    /// Whether the last round failed, for a task that has not ended.
    #[serde(default)]
    pub last_round_failed: bool,
    /// Pass it to a PUT or an operation, which then fails if the task has changed.
    #[serde(default)]
    pub revision: String,
}

impl TaskSummary {
    pub fn of(row: &TaskRow, snapshot: &Snapshot) -> Self {
        let Definition { task_type, cron, time_zone, mutex, canary, priority, group, .. } =
            Definition::of(row, snapshot.at.column_zone);
        let options = row.options().unwrap_or_default();
        Self {
            id: row.id.clone(),
            state: State::of(&row.progress),
            next_time: rules::next_run(row, snapshot),
            round: row.progress.round,
            revision: task_revision(row, snapshot.at.column_zone),
            description: options.description,
            last_round_failed: row.progress.last_failed_at.is_some() && !row.progress.has_ended(),
            after: options.after.unwrap_or_default(),
            task_type,
            cron,
            time_zone,
            priority,
            mutex,
            canary,
            group,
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
    /// You can edit this and PUT it back.
    pub definition: TaskBody,
    /// Pass it to a PUT or an operation, which then fails if someone else has edited the task.
    pub revision: String,
    /// Says which day a numeric weekday in a six-field expression means, because Spring numbers
    /// weekdays differently.
    pub cron_note: Option<String>,
    pub why: WhyView,
    /// The ids of the first 200 tasks that run after it.
    pub children: Vec<String>,
    /// The first 100 runs of the open round, with the running ones first.
    pub runs: Vec<RunView>,
    /// The backfill rounds that have not opened yet.
    pub backfill: Option<BackfillView>,
    /// History entries with this id up to this time belong to an earlier task, which was deleted.
    pub earlier_task_until: Option<Timestamp>,
}

impl From<admin::TaskDetail> for TaskDetail {
    fn from(detail: admin::TaskDetail) -> Self {
        let admin::TaskDetail { situation, progress, earlier_task_until, .. } = &detail;
        let zone = situation.snapshot.at.column_zone;
        let TaskSummary { id, state, next_time, round, .. } =
            TaskSummary::of(&situation.task, &situation.snapshot);
        let definition = Definition::of(&situation.task, zone);
        let view =
            |run: &Run| RunView::of(run, progress.get(&run.key.shard).cloned().unwrap_or_default());
        Self {
            id,
            state,
            next_time,
            round,
            revision: stable_revision(&situation.task, zone),
            cron_note: cron_note(&definition.cron),
            definition: TaskBody::of(definition),
            why: situation.why().into(),
            children: detail.children.clone(),
            backfill: situation.backfill_left().map(Into::into),
            earlier_task_until: *earlier_task_until,
            runs: detail.own_runs().iter().map(view).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WhyView {
    /// running, starting, scheduled, done, failed, invalid, paused, held, cancelling, no_worker,
    /// slots_busy, limited, ordered, mutex, retry, snoozed, delay, signal, parent or overdue.
    #[schema(value_type = String)]
    pub reason: Reason,
    pub sentence: String,
    /// Whether the task is stuck until someone acts.
    pub needs_someone: bool,
    /// Whether the last round failed, for a task that has not ended.
    pub last_round_failed: bool,
    /// The task that this one is waiting for.
    pub blocking_task: Option<String>,
    /// The app of `blocking_task`, if it is a different app.
    pub blocking_app: Option<String>,
}

impl From<Why> for WhyView {
    fn from(why: Why) -> Self {
        let sentence = why.sentences().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let Why { reason, blocker, needs_someone, last_round_failed, .. } = why;
        let (app, blocking_task) = blocker.map(|blocker| (blocker.app, blocker.task_id)).unzip();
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
    /// queued, leased, delayed, parked, limited, ordered, held or suspended.
    #[schema(value_type = String)]
    pub state: RunState,
    /// The number of attempts that have started.
    pub attempt: u32,
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub worker: Option<String>,
    pub progress: Option<Progress>,
    /// The tail of the running handler's log.
    pub output: Option<String>,
    /// What it waits for, if it is suspended.
    pub suspension: Option<SuspensionView>,
}

impl RunView {
    fn of(run: &Run, update: ProgressUpdate) -> Self {
        let (started_at, worker) =
            run.holder.clone().map(|holder| (holder.started_at, holder.worker)).unzip();
        Self {
            round: run.round,
            shard: run.key.shard,
            shards: run.shards,
            state: run.state,
            attempt: run.attempt,
            scheduled_at: run.scheduled_at,
            progress: update.progress.map(|(done, total)| Progress { done, total }),
            output: update.output,
            suspension: run.suspension.as_deref().cloned().map(Into::into),
            started_at,
            worker,
        }
    }
}

/// The progress that the running handler last reported.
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
    /// The same as a task's `cron_note`.
    pub cron_note: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FireTime {
    pub at: Timestamp,
}
