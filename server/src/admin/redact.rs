//! Applies the app's `redact` setting to what callers read.
//!
//! Viewers see no hidden value. Operators see them in tasks, steps and results, which they need to
//! edit and repair. Nobody sees them in the history, logs or the audit trail, which may have been
//! written before the keys were named.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use taskbell_backends::store::admin::{AuditEntry, Excerpt, HistoryFilter, TaskDetail, TaskSteps};
use taskbell_backends::store::{StoreError, TaskResult};
use taskbell_core::redact::{MASK, RedactedKeys, Redactor};
use taskbell_core::run::history::Entry;
use taskbell_core::task::TaskRow;

use super::{AppHandle, Result};
use crate::access::Role;

impl AppHandle {
    fn keys(&self) -> &RedactedKeys {
        &self.config.redact
    }

    fn sees_values(&self) -> bool {
        self.keys().is_empty() || self.has_role(Role::Operator)
    }

    fn redactor_of(&self, task: &TaskRow) -> Redactor {
        let columns = [&task.data_map, &task.context_map].into_iter().flatten();
        Redactor::new(self.keys(), columns.map(String::as_str))
    }

    /// Also finds copies of the values that the task has now, if it still exists.
    pub(super) async fn redactor_for(&self, id: &str) -> Result<Redactor> {
        if self.keys().is_empty() {
            return Ok(Redactor::default());
        }
        match self.store().await?.admin().task(id).await {
            Err(StoreError::NoSuchTask(_)) => Ok(Redactor::new(self.keys(), [])),
            task => Ok(self.redactor_of(&task?)),
        }
    }

    /// The task's revision then covers only what is shown, so it cannot be used to guess a value.
    pub(super) fn hide_in_task(&self, task: &mut TaskRow) {
        if !self.sees_values() {
            let redactor = self.redactor_of(task);
            let columns = [&mut task.data_map, &mut task.context_map].into_iter().flatten();
            columns.for_each(|json| redactor.hide_json(json));
        }
    }

    /// An export with masks would replace the real values when it is applied, so it is refused.
    pub(super) fn check_can_export(&self, task: &TaskRow) -> Result<()> {
        let mut shown = task.clone();
        self.hide_in_task(&mut shown);
        let is_whole = (&shown.data_map, &shown.context_map) == (&task.data_map, &task.context_map);
        if is_whole { Ok(()) } else { self.require(Role::Operator) }
    }

    /// A search by error could guess a stored value, so a viewer's leaves out the older rows.
    pub(super) async fn limit_search(&self, filter: &mut HistoryFilter) -> Result<()> {
        if filter.error.is_some() && !self.sees_values() {
            let since = self.store().await?.controls().load().await?.redacted_since();
            filter.since = filter.since.max(since.or(Some(Timestamp::now())));
        }
        Ok(())
    }

    pub(super) async fn hide_in_history(&self, entries: &mut [Entry]) -> Result<()> {
        if self.keys().is_empty() {
            return Ok(());
        }
        let ids = BTreeSet::from_iter(entries.iter().map(|entry| entry.task_id.as_str()));
        let tasks = self.store().await?.admin().tasks(&Vec::from_iter(ids)).await?;
        let redactors: HashMap<_, _> =
            tasks.iter().map(|(id, task)| (id, self.redactor_of(task))).collect();
        for entry in entries {
            self.hide_in_shown_entry(entry, redactors.get(&entry.task_id));
        }
        Ok(())
    }

    fn hide_in_shown_entry(&self, entry: &mut Entry, of_task: Option<&Redactor>) {
        let of_entry = Redactor::new(self.keys(), entry.data.as_deref());
        for redactor in of_task.into_iter().chain([&of_entry]) {
            redactor.hide_in_messages(entry);
            [&mut entry.data, &mut entry.result]
                .into_iter()
                .flatten()
                .for_each(|json| redactor.hide_json(json));
        }
        self.withhold(&mut entry.result);
    }

    /// A handler may have copied a value into its result or a step, from data that is gone by now.
    fn withhold(&self, json: &mut Option<String>) {
        if !self.sees_values() && json.is_some() {
            *json = Some(masked_json());
        }
    }

    pub(super) fn hide_in_detail(&self, detail: &mut TaskDetail) {
        if self.keys().is_empty() {
            return;
        }
        let situation = &mut detail.situation;
        let redactor = self.redactor_of(&situation.task);
        situation
            .history
            .iter_mut()
            .for_each(|entry| self.hide_in_shown_entry(entry, Some(&redactor)));
        let outputs = detail.progress.values_mut().filter_map(|update| update.output.as_mut());
        outputs.for_each(|output| redactor.hide_text(output));
        self.hide_in_task(&mut situation.task);
    }

    pub(super) fn hide_in_audit(&self, entries: &mut [AuditEntry]) {
        for AuditEntry { detail, .. } in entries.iter_mut().filter(|_| !self.keys().is_empty()) {
            *detail = match serde_json::from_str(detail) {
                Ok(mut whole) => {
                    self.keys().hide_in_audit_detail(&mut whole);
                    whole.to_string()
                }
                Err(_) => Redactor::new(self.keys(), [&**detail]).json(detail),
            };
        }
    }

    pub(super) async fn hide_in_steps(&self, id: &str, steps: &mut TaskSteps) -> Result<()> {
        if !self.sees_values() {
            let redactor = self.redactor_for(id).await?;
            for data in steps.signals.iter_mut().filter_map(|signal| signal.data.as_mut()) {
                redactor.hide_json(&mut data.text);
            }
            let of_runs = steps.runs.iter_mut().flat_map(|run| &mut run.steps);
            for value in of_runs.filter_map(|step| step.value.as_mut()) {
                *value = Excerpt { text: masked_json(), is_whole: true };
            }
        }
        Ok(())
    }

    pub(super) async fn hide_in_result(&self, id: &str, result: &mut TaskResult) -> Result<()> {
        match result {
            TaskResult::Succeeded(json) => self.withhold(json),
            TaskResult::Failed(Some(error)) => self.redactor_for(id).await?.hide_text(error),
            _ => {}
        }
        Ok(())
    }
}

fn masked_json() -> String {
    format!("{MASK:?}")
}
