//! What operators and admins may change. The store audits each in the same transaction.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_backends::store::Committed;
use taskbell_backends::store::admin::{Defined, Expect, TaskSet};
use taskbell_core::control::operation::{Effect, Operation, Seen};
use taskbell_core::task::definition::Definition;
use uuid::Uuid;

use super::roles::Role;
use super::{ApiError, AppDesk, Result};

/// Tasks in one bulk operation or one applied set.
pub const MAX_AT_ONCE: usize = taskbell_core::limits::TASKS_AT_ONCE;

impl AppDesk {
    /// Says whether it changed anything.
    pub async fn operate(&self, operation: Operation, seen: &Seen) -> Result<bool> {
        self.require(Role::needed_for(&operation))?;
        let store = self.store().await?;
        let (effect, applied) =
            store.controls().operate(&self.caller.actor, &operation, seen).await?;
        self.announce(applied);
        match effect {
            Effect::Stale => Err(ApiError::ChangedMeanwhile),
            _ => Ok(effect == Effect::Changed),
        }
    }

    /// Each task by itself, so that one which refuses keeps no other from its change.
    pub async fn operate_on_each(
        &self,
        ids: Vec<String>,
        order: impl Fn(String) -> (Seen, Operation),
    ) -> Result<Vec<(String, Result<bool>)>> {
        self.require(Role::needed_for(&order(String::new()).1))?;
        check_count("ids", ids.len())?;
        let (mut seen, mut results) = (HashSet::new(), Vec::new());
        let mut outages = Vec::new();
        for id in ids.into_iter().filter(|id| seen.insert(id.clone())) {
            let (as_seen, operation) = order(id.clone());
            // Two in a row are not a locked row but the database, and each try takes seconds.
            let result = match outages.get(1) {
                Some(outage) => Err(ApiError::clone(outage)),
                None => self.operate(operation, &as_seen).await,
            };
            match &result {
                Err(outage @ ApiError::Unavailable(_)) => outages.push(outage.clone()),
                _ => outages.clear(),
            }
            results.push((id, result));
        }
        Ok(results)
    }

    /// Gives the id, which it makes up if there is none.
    pub async fn create(&self, id: Option<String>, task: &Definition) -> Result<String> {
        let id = id.unwrap_or_else(|| Uuid::now_v7().to_string());
        self.define(&id, task, Expect::Absent).await.map(|_| id)
    }

    pub async fn define(&self, id: &str, task: &Definition, expect: Expect) -> Result<Defined> {
        self.require(Role::Operator)?;
        let defined =
            self.store().await?.admin().define(&self.caller.actor, id, task, &expect).await?;
        self.wake_up();
        defined.ok_or_else(|| match expect {
            Expect::Absent => ApiError::IdTaken(id.to_owned()),
            _ => ApiError::EditedMeanwhile,
        })
    }

    pub async fn apply(&self, set: &TaskSet) -> Result<Vec<(String, Defined)>> {
        self.require(if set.prune && !set.dry_run { Role::Admin } else { Role::Operator })?;
        check_count("tasks", set.tasks.len())?;
        let mut seen = HashSet::new();
        if let Some((id, _)) = set.tasks.iter().find(|(id, _)| !seen.insert(id)) {
            return Err(ApiError::invalid("tasks", format!("{id:?} is given twice")));
        }
        if let Some(id) = set.import.iter().flat_map(|it| &it.paused).find(|it| !seen.contains(it))
        {
            return Err(ApiError::invalid("paused", format!("`{id}` is not among the tasks")));
        }
        for (id, task) in &set.tasks {
            let named =
                |fault| ApiError::invalid("tasks", format!("{id:?}: {}", ApiError::from(fault)));
            task.checked(id).map_err(named)?;
        }
        let applied = self.store().await?.admin().apply_set(&self.caller.actor, set).await?;
        self.wake_up();
        Ok(applied)
    }

    fn wake_up(&self) {
        self.announce(Committed { due_in: Some(Duration::ZERO), ..Committed::default() });
    }

    fn announce(&self, applied: Committed) {
        applied.announce(&self.name, self.admin.broker.as_deref());
    }
}

pub fn check_count(field: &'static str, count: usize) -> Result<()> {
    match count > MAX_AT_ONCE {
        true => Err(ApiError::invalid(field, format!("the most at once is {MAX_AT_ONCE}"))),
        false => Ok(()),
    }
}
