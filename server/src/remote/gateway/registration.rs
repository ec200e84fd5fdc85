//! Parses and validates `reg`, the message in which a worker describes itself.

use serde::Deserialize;
use taskbell::HandlerOptions;
use taskbell::remote::{Identity, Profile};
use taskbell_core::duration::DurationText;
use taskbell_core::name::digest;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::options::Backoff;

use super::clock::WorkerClock;
use super::error::{ErrorCode, GatewayError, check_length};
use crate::admin::ApiError;
use crate::web::api::dto::TaskBody;

/// The maximum number of slots, of types and of recurring tasks.
const MAX_COUNT: usize = 1000;
const ID_SUFFIX_CHARS: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reg {
    instance: String,
    host: String,
    pid: Option<u32>,
    slots: usize,
    canary: Option<String>,
    types: Vec<Handler>,
    recurring: Option<Vec<TaskBody>>,
    pub runs: Option<Vec<String>>,
    pub clock_ms: Option<WorkerClock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Handler {
    #[serde(rename = "type")]
    task_type: String,
    max_attempts: Option<u32>,
    backoff: Option<Backoff>,
    timeout: Option<DurationText>,
    concurrency: Option<usize>,
    before_round: Option<bool>,
    after_round: Option<bool>,
}

impl Reg {
    pub fn profile(&self, lock_scope: &str) -> Result<Profile, GatewayError> {
        check_length("instance", &self.instance, 8..=128)?;
        check_length("host", self.host.trim(), 1..=255)?;
        if self.host.contains(char::is_control) {
            return Err(ErrorCode::Invalid.because("host: must have no control characters"));
        }
        for (field, count) in [("slots", self.slots), ("types", self.types.len())] {
            if !(1..=MAX_COUNT).contains(&count) {
                return Err(
                    ErrorCode::Invalid.because(format!("{field}: must be from 1 to {MAX_COUNT}"))
                );
            }
        }
        // These values are written to the worker's row only once, so changing any of them must
        // change the worker's id.
        let slots = self.slots.to_string();
        let canary = self.canary.clone();
        let mut id_parts: Vec<_> =
            self.types.iter().map(|handler| handler.task_type.as_str()).collect();
        id_parts.sort_unstable();
        id_parts.extend([
            &self.instance,
            &slots,
            canary.as_deref().unwrap_or_default(),
            lock_scope,
        ]);
        let suffix = &digest(&id_parts)[..ID_SUFFIX_CHARS];
        Ok(Profile {
            identity: Identity::new(self.host.trim(), self.pid.unwrap_or_default(), suffix),
            types: self
                .types
                .iter()
                .map(|handler| (handler.task_type.clone(), handler.options()))
                .collect(),
            before_round: self.types_with(|handler| handler.before_round),
            after_round: self.types_with(|handler| handler.after_round),
            canary,
            slots: self.slots,
        })
    }

    fn types_with(&self, has_handler: fn(&Handler) -> Option<bool>) -> Vec<String> {
        let handlers = self.types.iter().filter(|handler| has_handler(handler) == Some(true));
        handlers.map(|handler| handler.task_type.clone()).collect()
    }

    /// Returns the recurring tasks with their ids. All are validated before any is declared.
    pub fn take_recurring(&mut self) -> Result<Vec<(String, Definition)>, GatewayError> {
        let tasks = self.recurring.take().unwrap_or_default();
        if tasks.len() > MAX_COUNT {
            return Err(ErrorCode::Invalid
                .because(format!("recurring: at most {MAX_COUNT} tasks are allowed")));
        }
        let mut checked: Vec<(String, Definition)> = Vec::new();
        for task in tasks {
            let id = task.id.clone().unwrap_or_else(|| task.task_type.trim().to_owned());
            let refuse =
                |cause: String| ErrorCode::Invalid.because(format!("recurring: {id:?}: {cause}"));
            let task = task.definition();
            let (row, schedule) =
                task.checked(&id).map_err(|error| refuse(ApiError::from(error).to_string()))?;
            if !schedule.is_recurring()
                && !row.options().is_ok_and(|options| options.after.is_some())
            {
                return Err(refuse("cron: is missing".into()));
            }
            if checked.iter().any(|(other, _)| *other == id) {
                return Err(refuse("is given twice; give each task an id of its own".into()));
            }
            checked.push((id, task));
        }
        Ok(checked)
    }
}

impl Handler {
    fn options(&self) -> HandlerOptions {
        let mut options = HandlerOptions::new();
        if let Some(attempts) = self.max_attempts {
            options = options.max_attempts(attempts);
        }
        if let Some(backoff) = &self.backoff {
            options = options.with_backoff(backoff);
        }
        if let Some(timeout) = &self.timeout {
            options = options.timeout(timeout.0);
        }
        if let Some(runs) = self.concurrency {
            options = options.concurrency(runs);
        }
        options
    }
}
