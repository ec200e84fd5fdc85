//! Builds a task, and saves or declares it.

mod options;

use std::time::Duration;

use serde::Serialize;
use taskbell_backends::store::{Connection, Edit, NewTask};
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::name::{Name, digest};
use taskbell_core::task::debounce::Debounce;
use taskbell_core::task::definition::check_id;
use taskbell_core::task::options::Options;
use taskbell_core::task::{DEFAULT_PRIORITY, TaskRow};
use uuid::Uuid;

use crate::{AsConnection, Client, Declared, Error, Invalid, Schedule, TraceContext};

/// A task from [`Client::schedule`], to be saved or declared.
#[derive(Debug)]
#[must_use = "a draft does nothing until it is saved or declared"]
pub struct Draft {
    client: Client,
    id: Option<String>,
    row: TaskRow,
    schedule: Schedule,
    options: Options,
    debounce: Option<Debounce>,
    inherited_canary: Option<Name>,
    trace: Option<TraceContext>,
    /// A serialization error, which is returned when the draft is saved.
    json_error: Option<Invalid>,
}

/// The result of saving a task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The id that was given, or else a new UUID.
    pub id: String,
    /// False if a task had this id already. That task is left as it was. Always true for a
    /// [debounced](Draft::debounce) save, which always takes effect.
    pub created: bool,
}

impl Draft {
    pub(crate) fn new(
        client: Client,
        task_type: &str,
        data: impl Serialize,
        schedule: Schedule,
    ) -> Self {
        let task_type = task_type.trim().to_owned();
        let priority = DEFAULT_PRIORITY.into();
        let mut draft = Self {
            inherited_canary: client.inherited_canary(),
            trace: client.current_trace(),
            client,
            id: None,
            row: TaskRow { task_type, priority, ..TaskRow::default() },
            schedule,
            options: Options::default(),
            debounce: None,
            json_error: None,
        };
        draft.row.data_map = draft.json("dataMap", data);
        draft
    }

    /// Sets the task's id. It is unique in the app, so a task that is saved twice exists once.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets the task's mutex. Runs with the same mutex never overlap.
    pub fn mutex(mut self, mutex_id: impl Into<String>) -> Self {
        self.row.mutex_id = Some(mutex_id.into().trim().to_owned());
        self
    }

    /// Sets whose task it is, such as a tenant's. Groups take turns, and a type's
    /// [`Limit`](crate::Limit) can apply to each. The id is compared exactly.
    pub fn group(mut self, group_id: impl Into<String>) -> Self {
        let group = group_id.into().trim_end_matches(' ').to_owned();
        self.row.group_id = Some(group).filter(|group| !group.is_empty());
        self
    }

    /// Sets the priority, from 0 to 4. Higher priorities run first. The default is 2.
    pub fn priority(mut self, priority: u8) -> Self {
        self.row.priority = priority.min(MAX_PRIORITY).into();
        self
    }

    /// Runs the task only on workers of this canary version.
    pub fn canary(mut self, version: impl Into<String>) -> Self {
        self.row.canary_version = Some(version.into().trim().to_owned());
        self
    }

    /// Runs the task only on stable workers, even if a canary's handler schedules it.
    pub fn stable(mut self) -> Self {
        self.row.canary_version = None;
        self.inherited_canary = None;
        self
    }

    /// Sets JSON that the handler receives in addition to the data, such as a tenant. The current
    /// trace is added to an object that has no `traceparent`.
    pub fn context(mut self, context: impl Serialize) -> Self {
        self.row.context_map = self.json("contextMap", context);
        self
    }

    /// Makes saves of this [`id`](Self::id) share a run. Each replaces the task, which runs `quiet`
    /// after the last save, but at most `max_wait` after the first. A save during the run gives one
    /// more run. The schedule must be [`Schedule::now`].
    pub fn debounce(mut self, quiet: Duration, max_wait: Duration) -> Self {
        self.debounce = Some(Debounce { quiet, max_wait });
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
    /// The row is written only if the declaration differs from the one last applied, so an
    /// operator's edits are kept. It never resumes a paused task, and changes the next fire time
    /// only if the cron expression or its time zone changes. The id defaults to the task's type.
    pub async fn declare(mut self) -> Result<Declared, Error> {
        if !self.schedule.is_recurring() && self.options.after.is_none() {
            let cause = "only a recurring task can be declared; save a one-shot task with an id";
            return Err(Invalid::new("cronString", cause).into());
        }
        if self.debounce.is_some() {
            return Err(
                Invalid::new("debounce", "is for a task that is saved, not declared").into()
            );
        }
        self.id.get_or_insert_with(|| self.row.task_type.clone());
        let task = self.checked()?;
        self.client.declare(&task).await
    }

    async fn insert(mut self, connection: Option<&mut dyn Connection>) -> Result<Saved, Error> {
        if self.debounce.is_some() && self.id.is_none() {
            return Err(Debounce::needs_id().into());
        }
        let inherited = self.inherited_canary.as_ref().map(Name::to_string);
        self.row.canary_version = self.row.canary_version.or(inherited);
        let traced =
            self.trace.as_ref().and_then(|trace| trace.added_to(self.row.context_map.as_deref()));
        self.row.context_map = traced.or(self.row.context_map);
        let task = self.checked()?;
        let id = task.row.id.clone();
        let edit = match self.debounce {
            Some(debounce) => Edit::Debounce(Box::new(task), debounce),
            None => Edit::Insert(Box::new(task)),
        };
        Ok(Saved { id, created: self.client.edit(edit, connection).await? })
    }

    /// Applies the checks that a server would, so that no row is saved only to become invalid.
    fn checked(&mut self) -> Result<NewTask, Invalid> {
        if let Some(error) = self.json_error.take() {
            return Err(error);
        }
        let id = self.id.take().unwrap_or_else(|| Uuid::now_v7().to_string());
        check_id(&id)?;
        let options = self.options.to_json();
        let cron_string = self.schedule.cron_string();
        let row = TaskRow { id, options, cron_string, ..std::mem::take(&mut self.row) };
        row.work()?;
        Ok(NewTask { row, schedule: self.schedule.clone() })
    }

    fn json(&mut self, column: &'static str, value: impl Serialize) -> Option<String> {
        match serde_json::to_string(&value) {
            Ok(json) => (json != "null").then_some(json),
            Err(error) => {
                self.json_error = Some(Invalid::new(column, error));
                None
            }
        }
    }
}

impl Client {
    pub(crate) async fn declare(&self, task: &NewTask) -> Result<Declared, Error> {
        let declared = self.store.tasks().declare(task, &fingerprint(task)).await?;
        self.wake_up((declared != Declared::Unchanged).then_some(Duration::ZERO));
        Ok(declared)
    }
}

/// Hashes a declaration. The order of the keys in its JSON does not matter.
fn fingerprint(NewTask { row, schedule }: &NewTask) -> String {
    let json = [&row.data_map, &row.context_map, &row.options].map(|text| {
        let mut value: serde_json::Value = serde_json::from_str(text.as_deref()?).ok()?;
        value.sort_all_objects();
        Some(value)
    });
    let placement = (&row.task_type, &row.mutex_id, &row.canary_version, row.priority);
    let declared = serde_json::json!([placement, schedule.as_declared(), json]).to_string();
    // Without a group the digest is that of 0.1.0, so that an upgrade keeps operators' edits.
    digest(&Vec::from_iter([declared.as_str()].into_iter().chain(row.group_id.as_deref())))
}
