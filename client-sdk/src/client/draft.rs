//! A task that is not saved yet.

use std::time::Duration;

use serde::Serialize;
use taskbell_backends::store::{Connection, Edit, NewTask};
use taskbell_core::duration::DurationText;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::name::{Name, digest};
use taskbell_core::task::definition::check_id;
use taskbell_core::task::options::{FinishBy, Options, Shards, Text, Until};
use taskbell_core::task::{DEFAULT_PRIORITY, TaskRow};
use uuid::Uuid;

use crate::{
    AsConnection, Client, Declared, Error, Invalid, Misfire, Schedule, Strategy, Timestamp,
    TraceContext,
};

/// A task from [`Client::schedule`], to be saved or declared.
#[derive(Debug)]
#[must_use = "a draft does nothing until it is saved or declared"]
pub struct Draft {
    client: Client,
    id: Option<String>,
    row: TaskRow,
    schedule: Schedule,
    options: Options,
    inherited_canary: Option<Name>,
    trace: Option<TraceContext>,
    fault: Option<Invalid>,
}

/// What saving a task did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The id that was given, or else a new UUID.
    pub id: String,
    /// False if a task had this id already. That task is left as it was.
    pub created: bool,
}

impl Draft {
    pub(crate) fn new(
        client: Client,
        task_type: &str,
        data: impl Serialize,
        schedule: Schedule,
    ) -> Self {
        let (task_type, priority) = (task_type.trim().to_owned(), DEFAULT_PRIORITY.into());
        let mut draft = Self {
            inherited_canary: client.inherited_canary(),
            trace: client.current_trace(),
            client,
            id: None,
            row: TaskRow { task_type, priority, ..TaskRow::default() },
            schedule,
            options: Options::default(),
            fault: None,
        };
        draft.row.data_map = draft.json("dataMap", data);
        draft
    }

    /// Unique in the app, so a task that is saved twice exists once.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Runs with the same mutex never overlap.
    pub fn mutex(mut self, mutex_id: impl Into<String>) -> Self {
        self.row.mutex_id = Some(mutex_id.into().trim().to_owned());
        self
    }

    /// From 0 to 4, higher first. The default is 2.
    pub fn priority(mut self, priority: u8) -> Self {
        self.row.priority = priority.min(MAX_PRIORITY).into();
        self
    }

    /// Only workers of this version get it.
    pub fn canary(mut self, version: impl Into<String>) -> Self {
        self.row.canary_version = Some(version.into().trim().to_owned());
        self
    }

    /// Only stable workers get it, even if a canary's handler schedules it.
    pub fn stable(mut self) -> Self {
        (self.row.canary_version, self.inherited_canary) = (None, None);
        self
    }

    /// JSON that the handler gets beside the data, such as a tenant. The current trace is added to
    /// an object that has no `traceparent`.
    pub fn context(mut self, context: impl Serialize) -> Self {
        self.row.context_map = self.json("contextMap", context);
        self
    }

    /// Splits each round into this many runs.
    pub fn shards(mut self, count: u32) -> Self {
        self.options.shards = Some(Shards::Count(count));
        self
    }

    /// Runs each round once on every live worker.
    pub fn broadcast(mut self) -> Self {
        self.options.shards = Some(Shards::Broadcast);
        self
    }

    /// How shards are spread over workers.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.options.strategy = Some(Text(strategy));
        self
    }

    /// With `false`, a shard fails when its worker is gone, and does not move to another.
    pub fn failover(mut self, enabled: bool) -> Self {
        self.options.failover = Some(enabled);
        self
    }

    /// Shards that rounds leave out.
    pub fn disabled_shards(mut self, shards: impl IntoIterator<Item = u32>) -> Self {
        self.options.disabled_shards = Some(shards.into_iter().collect());
        self
    }

    /// Runs it once for each period of these tasks, when all have succeeded for that period. Its
    /// schedule says only when it starts to listen for them.
    pub fn after_tasks(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.after = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Raises an alert if a round has not succeeded this long after its planned time.
    pub fn finish_within(mut self, length: Duration) -> Self {
        self.options.finish_by = Some(Text(FinishBy::After(length)));
        self
    }

    /// Raises an alert if a round has not succeeded by the next such time of day in the task's zone.
    pub fn finish_by(mut self, time: crate::Time) -> Self {
        self.options.finish_by = Some(Text(FinishBy::At(time)));
        self
    }

    /// Starts each round up to this much after its planned time.
    pub fn jitter(mut self, most: Duration) -> Self {
        self.options.jitter = Some(DurationText(most));
        self
    }

    /// A recurring task ends with its last slot that is not after `time`.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.options.until = Some(Text(Until::Instant(time)));
        self
    }

    /// A recurring task ends after this many rounds.
    pub fn max_rounds(mut self, rounds: u32) -> Self {
        self.options.max_rounds = Some(rounds);
        self
    }

    /// A recurring task runs only on the working days of this calendar.
    pub fn calendar(mut self, name: &str) -> Self {
        self.options.calendar = Some(Name::normalize(name));
        self
    }

    /// A parameter for each shard, as in `0=Beijing,1=Shanghai`.
    pub fn shard_params(mut self, parameters: impl Into<String>) -> Self {
        self.options.shard_params = Some(parameters.into());
        self
    }

    /// What a recurring task does about missed slots.
    pub fn misfire(mut self, policy: Misfire) -> Self {
        self.options.misfire = Some(policy);
        self
    }

    /// How late a slot must be to count as missed. The default is a minute.
    pub fn misfire_after(mut self, lateness: Duration) -> Self {
        self.options.misfire_after = Some(DurationText(lateness));
        self
    }

    /// How many failures end a run.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = Some(attempts);
        self
    }

    /// The wait before the first retry. It doubles with each failure, up to an hour.
    pub fn backoff(mut self, first_wait: Duration) -> Self {
        self.options.backoff = Some(DurationText(first_wait));
        self
    }

    /// How long an attempt may take.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = Some(DurationText(limit));
        self
    }

    /// A note for operators.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.options.description = Some(text.into());
        self
    }

    /// Inserts the task, unless its id is taken.
    pub async fn save(self) -> Result<Saved, Error> {
        self.insert(None).await
    }

    /// Inserts the task in the caller's transaction, so that it exists only if that commits.
    pub async fn save_in(self, tx: &mut impl AsConnection) -> Result<Saved, Error> {
        self.insert(Some(tx.as_connection())).await
    }

    /// Makes sure that a recurring task exists. Any number of instances may call it at start-up.
    ///
    /// The row is written only if the declaration differs from the one last applied, so it leaves
    /// an operator's edits alone. It never undoes a pause, and moves the next time only along with
    /// the cron or its zone. The id is the task's type unless one is given.
    pub async fn declare(mut self) -> Result<Declared, Error> {
        if !self.schedule.is_recurring() && self.options.after.is_none() {
            let cause = "only a recurring task can be declared; save a one-shot task with an id";
            return Err(Invalid::new("cronString", cause).into());
        }
        self.id.get_or_insert_with(|| self.row.task_type.clone());
        let task = self.checked()?;
        self.client.declare(&task).await
    }

    async fn insert(mut self, connection: Option<&mut dyn Connection>) -> Result<Saved, Error> {
        let inherited = self.inherited_canary.as_ref().map(Name::to_string);
        self.row.canary_version = self.row.canary_version.or(inherited);
        let traced =
            self.trace.as_ref().and_then(|it| it.added_to(self.row.context_map.as_deref()));
        self.row.context_map = traced.or(self.row.context_map);
        let task = self.checked()?;
        let id = task.row.id.clone();
        Ok(Saved { id, created: self.client.edit(Edit::Insert(Box::new(task)), connection).await? })
    }

    /// Applies the checks that a server would, so that no row is saved only to become invalid.
    fn checked(&mut self) -> Result<NewTask, Invalid> {
        self.fault.take().map_or(Ok(()), Err)?;
        let id = self.id.take().unwrap_or_else(|| Uuid::now_v7().to_string());
        check_id(&id)?;
        let (options, cron_string) = (self.options.to_json(), self.schedule.cron_string());
        let row = TaskRow { id, options, cron_string, ..std::mem::take(&mut self.row) };
        row.work()?;
        Ok(NewTask { row, schedule: self.schedule.clone() })
    }

    fn json(&mut self, column: &'static str, value: impl Serialize) -> Option<String> {
        let json = serde_json::to_string(&value);
        let json = json.map_err(|error| self.fault = Some(Invalid::new(column, error))).ok();
        json.filter(|json| json != "null")
    }
}

impl Client {
    pub(crate) async fn declare(&self, task: &NewTask) -> Result<Declared, Error> {
        let declared = self.store.tasks().declare(task, &fingerprint(task)).await?;
        self.wake_up((declared != Declared::Unchanged).then_some(Duration::ZERO));
        Ok(declared)
    }
}

/// Equal for equal declarations, whatever order a map gives its keys in.
fn fingerprint(NewTask { row, schedule }: &NewTask) -> String {
    let json = [&row.data_map, &row.context_map, &row.options].map(|text| {
        let mut value: serde_json::Value = serde_json::from_str(text.as_deref()?).ok()?;
        value.sort_all_objects();
        Some(value)
    });
    let placement = (&row.task_type, &row.mutex_id, &row.canary_version, row.priority);
    digest(&[&serde_json::json!([placement, schedule.as_declared(), json]).to_string()])
}
