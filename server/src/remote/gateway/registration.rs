//! What a worker says of itself in `reg`.

use serde::Deserialize;
use taskbell::HandlerOptions;
use taskbell::remote::{Identity, Profile};
use taskbell_core::duration::DurationText;
use taskbell_core::name::digest;
use taskbell_core::task::definition::Definition;

use super::clock::WorkerClock;
use super::message::{Code, Fault, check_length};
use crate::admin::ApiError;
use crate::web::api::dto::TaskBody;

/// Of slots, types and recurring tasks.
const MOST: usize = 1000;
const MARK_CHARS: usize = 10;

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
    backoff: Option<DurationText>,
    timeout: Option<DurationText>,
    concurrency: Option<usize>,
}

impl Reg {
    pub fn profile(&self, lock_scope: &str) -> Result<Profile, Fault> {
        check_length("instance", &self.instance, 8..=128)?;
        check_length("host", self.host.trim(), 1..=255)?;
        if self.host.contains(char::is_control) {
            return Err(Code::Invalid.because("host: must have no control characters"));
        }
        for (field, count) in [("slots", self.slots), ("types", self.types.len())] {
            if !(1..=MOST).contains(&count) {
                return Err(Code::Invalid.because(format!("{field}: must be from 1 to {MOST}")));
            }
        }
        // A worker's row is written once, so one that would have another row is another worker.
        let (slots, canary) = (self.slots.to_string(), self.canary.clone());
        let mut facts: Vec<_> = self.types.iter().map(|it| it.task_type.as_str()).collect();
        facts.sort_unstable();
        facts.extend([&self.instance, &slots, canary.as_deref().unwrap_or_default(), lock_scope]);
        let mark = &digest(&facts)[..MARK_CHARS];
        Ok(Profile {
            identity: Identity::new(self.host.trim(), self.pid.unwrap_or_default(), mark),
            types: self.types.iter().map(|it| (it.task_type.clone(), it.options())).collect(),
            canary,
            slots: self.slots,
        })
    }

    /// By id. All are checked before any is declared.
    pub fn take_recurring(&mut self) -> Result<Vec<(String, Definition)>, Fault> {
        let tasks = self.recurring.take().unwrap_or_default();
        if tasks.len() > MOST {
            return Err(Code::Invalid.because(format!("recurring: the most is {MOST}")));
        }
        let mut checked: Vec<(String, Definition)> = Vec::new();
        for task in tasks {
            let id = task.id.clone().unwrap_or_else(|| task.task_type.trim().to_owned());
            let refuse =
                |cause: String| Code::Invalid.because(format!("recurring: {id:?}: {cause}"));
            let task = task.definition();
            let (row, schedule) =
                task.checked(&id).map_err(|it| refuse(ApiError::from(it).to_string()))?;
            if !schedule.is_recurring() && !row.options().is_ok_and(|it| it.after.is_some()) {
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
        let options = HandlerOptions::new();
        let options = self.max_attempts.into_iter().fold(options, HandlerOptions::max_attempts);
        let options = self.backoff.iter().fold(options, |it, wait| it.backoff(wait.0));
        let options = self.timeout.iter().fold(options, |it, limit| it.timeout(limit.0));
        self.concurrency.into_iter().fold(options, HandlerOptions::concurrency)
    }
}
