//! The changes that operators and admins can make. The store writes each change and its audit entry
//! in one transaction.

use std::collections::HashSet;

use taskbell_backends::store::Committed;
use taskbell_backends::store::admin::{Applied, Defined, Expect, TaskSet};
use taskbell_core::limits;
use taskbell_core::operation::{Effect, Operation, Precondition};
use taskbell_core::task::debounce::Debounce;
use taskbell_core::task::definition::Definition;
use uuid::Uuid;

use super::{ApiError, AppHandle, Result};
use crate::access::Role;

/// The maximum number of tasks in one bulk operation or one applied set.
const MAX_TASKS: usize = limits::TASKS_AT_ONCE;

impl AppHandle {
    /// Applies an operation, and returns whether it changed anything.
    pub async fn operate(&self, operation: Operation, seen: &Precondition) -> Result<bool> {
        self.require(Role::needed_for(&operation))?;
        let store = self.store().await?;
        let (effect, committed) =
            store.controls().operate(&self.caller.actor, &operation, seen).await?;
        self.announce(committed);
        match effect {
            Effect::Stale => Err(ApiError::StaleTarget),
            _ => Ok(effect == Effect::Changed),
        }
    }

    /// Applies an operation to each task in its own transaction, so that one task's error does not
    /// stop the others. Duplicate ids are ignored.
    pub async fn operate_on_each(
        &self,
        ids: Vec<String>,
        operation_for: impl Fn(String) -> (Precondition, Operation),
    ) -> Result<Vec<(String, Result<bool>)>> {
        self.require(Role::needed_for(&operation_for(String::new()).1))?;
        check_count("ids", ids.len())?;
        let mut unique_ids = HashSet::new();
        let mut results = Vec::new();
        let mut consecutive_outages = Vec::new();
        for id in ids.into_iter().filter(|id| unique_ids.insert(id.clone())) {
            let (seen, operation) = operation_for(id.clone());
            // One such error may be a locked row, but two in a row mean that the database is down.
            // Each try takes seconds, so the remaining tasks get the same error without one.
            let result = match consecutive_outages.get(1) {
                Some(outage) => Err(ApiError::clone(outage)),
                None => self.operate(operation, &seen).await,
            };
            match &result {
                Err(outage @ ApiError::Unavailable(_)) => consecutive_outages.push(outage.clone()),
                _ => consecutive_outages.clear(),
            }
            results.push((id, result));
        }
        Ok(results)
    }

    /// Creates a task and returns its id, which is generated if `id` is `None`.
    pub async fn create(&self, id: Option<String>, task: &Definition) -> Result<String> {
        let id = id.unwrap_or_else(|| Uuid::now_v7().to_string());
        self.define(&id, task, Expect::Absent).await.map(|_| id)
    }

    /// Saves a task so that saves in quick succession share a run, and returns its id.
    pub async fn debounce(
        &self,
        id: Option<String>,
        task: &Definition,
        debounce: Debounce,
    ) -> Result<String> {
        self.require(Role::Operator)?;
        let id = id.ok_or_else(Debounce::needs_id)?;
        self.store().await?.admin().debounce(&self.caller.actor, &id, task, debounce).await?;
        self.wake_up();
        Ok(id)
    }

    /// Creates or replaces a task, provided that the stored task matches `expect`.
    pub async fn define(&self, id: &str, task: &Definition, expect: Expect) -> Result<Defined> {
        self.require(Role::Operator)?;
        let defined =
            self.store().await?.admin().define(&self.caller.actor, id, task, &expect).await?;
        self.wake_up();
        defined.ok_or_else(|| match expect {
            Expect::Absent => ApiError::IdTaken(id.to_owned()),
            _ => ApiError::EditConflict,
        })
    }

    /// Applies a set of tasks in one transaction, and returns what happened to each.
    pub async fn apply(&self, set: &TaskSet) -> Result<Applied> {
        let needs_admin = (set.prune || !set.controls.is_empty()) && !set.dry_run;
        check_count("calendars and limits", set.controls.len())?;
        self.require(if needs_admin { Role::Admin } else { Role::Operator })?;
        check_count("tasks", set.tasks.len())?;
        let orphans = set.import.as_ref().and_then(|import| import.orphans.as_ref());
        check_count("orphans", orphans.map_or(0, Vec::len))?;
        let mut ids = HashSet::new();
        if let Some((id, _)) = set.tasks.iter().find(|(id, _)| !ids.insert(id)) {
            return Err(ApiError::invalid("tasks", format!("{id:?} is given twice")));
        }
        if let Some(import) = &set.import
            && let Some(id) = import.paused.iter().find(|id| !ids.contains(id))
        {
            return Err(ApiError::invalid("paused", format!("`{id}` is not among the tasks")));
        }
        for (id, task) in &set.tasks {
            let with_id = |invalid| {
                ApiError::invalid("tasks", format!("{id:?}: {}", ApiError::from(invalid)))
            };
            task.checked(id).map_err(with_id)?;
        }
        let applied = self.store().await?.admin().apply_set(&self.caller.actor, set).await?;
        self.wake_up();
        Ok(applied)
    }

    /// Notifies the servers that a task may be due now.
    fn wake_up(&self) {
        self.announce(Committed::wake_up());
    }

    pub(super) fn announce(&self, committed: Committed) {
        let notifier = self.admin.stores.reuse(&self.config).map(|store| store.notifier());
        committed.announce(&self.name, self.admin.broker.as_deref(), &notifier.unwrap_or_default());
    }
}

/// Rejects a request that names too many tasks.
pub fn check_count(field: &'static str, count: usize) -> Result<()> {
    if count > MAX_TASKS {
        return Err(ApiError::invalid(field, format!("at most {MAX_TASKS} are allowed at once")));
    }
    Ok(())
}
