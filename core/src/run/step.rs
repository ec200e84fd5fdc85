//! Steps: what a handler has done, remembered by name for its run's later attempts. A delay and a
//! wait for a signal are steps too.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Run;
use crate::limits::{self, JSON_BYTES, JSON_DEPTH, STEP_NAME_CHARS, STEPS};
use crate::words;

words! {
    /// The call that made a step.
    pub enum StepKind {
        Step = "step",
        Once = "once",
        Delay = "delay",
        Signal = "signal",
    }
}

impl StepKind {
    fn call(self) -> &'static str {
        match self {
            Self::Step | Self::Once => "a step",
            Self::Delay => "a delay",
            Self::Signal => "a wait for a signal",
        }
    }
}

words! {
    pub enum StepState {
        Started = "started",
        Done = "done",
    }
}

/// The start or the end of a step. Each is stored once, and never changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    pub kind: StepKind,
    pub state: StepState,
    /// JSON. A start, a delay and a wait that timed out have none.
    pub value: Option<String>,
    /// For the start of a delay or a wait, how long it may last.
    pub wait: Option<Duration>,
    /// The name of the signal that ended a wait.
    pub signal: Option<String>,
}

impl Step {
    pub fn started(name: &str, kind: StepKind) -> Self {
        let state = StepState::Started;
        Self { name: name.into(), kind, state, value: None, wait: None, signal: None }
    }

    pub fn done(name: &str, kind: StepKind, value: Option<String>) -> Self {
        Self { state: StepState::Done, value, ..Self::started(name, kind) }
    }

    pub fn is_done(&self) -> bool {
        self.state == StepState::Done
    }

    /// Checks the name and the value against their limits.
    pub fn check(&self) -> Result<(), StepError> {
        let refuse = |cause: String| Err(StepError::new(&self.name, cause));
        check_name(&self.name).or_else(refuse)?;
        match self.value.as_deref().unwrap_or_default() {
            value if value.len() > JSON_BYTES => {
                refuse(format!("its value is larger than {JSON_BYTES} bytes"))
            }
            value if limits::depth_of(value) > JSON_DEPTH => {
                refuse(format!("its value is nested deeper than {JSON_DEPTH} levels"))
            }
            _ => Ok(()),
        }
    }

    /// Fails if this stored step was made by another kind of call.
    pub fn check_kind(&self, kind: StepKind) -> Result<(), StepError> {
        let (stored, called) = (self.kind.call(), kind.call());
        if stored == called {
            return Ok(());
        }
        Err(StepError::new(&self.name, format!("was stored as {stored}, but is now {called}")))
    }
}

/// A row of `TaskStep`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredStep {
    pub step: Step,
    pub attempt: u32,
    pub stored_at: Timestamp,
}

/// A handler's call to `delay` or `wait_for_signal`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub name: String,
    /// Any of these ends the wait. A delay has none.
    pub signals: Vec<String>,
    pub duration: Duration,
}

impl Wait {
    pub fn delay(name: &str, duration: Duration) -> Self {
        Self { name: name.into(), signals: Vec::new(), duration }
    }

    pub fn for_signal(name: &str, timeout: Duration) -> Self {
        Self { signals: vec![name.into()], ..Self::delay(name, timeout) }
    }

    pub fn kind(&self) -> StepKind {
        if self.signals.is_empty() { StepKind::Delay } else { StepKind::Signal }
    }

    pub fn start(&self) -> Step {
        let wait = Some(self.duration.min(crate::duration::MAX));
        Step { wait, ..Step::started(&self.name, self.kind()) }
    }
}

/// What a suspended run waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suspension {
    /// The step's name.
    pub name: String,
    /// Empty for a delay.
    pub signals: Vec<String>,
    pub until: Timestamp,
}

impl Suspension {
    /// Checks one that a gateway worker has sent back.
    pub fn check(&self) -> Result<(), String> {
        check_name(&self.name)?;
        let is_plain = self.signals.is_empty() || self.signals == [self.name.as_str()];
        if !is_plain || self.until < Timestamp::UNIX_EPOCH || crate::task::is_never(self.until) {
            return Err("is not what the reply to `wait` had".into());
        }
        Ok(())
    }

    /// The note in the history.
    pub fn note(&self) -> String {
        match &self.signals[..] {
            [] => format!("waits for the delay `{}`", self.name),
            signals => format!("waits for the signal `{}`", signals.join("` or `")),
        }
    }
}

/// Why a run cannot go on. A retry would fail in the same way.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("step `{name}`: {cause}")]
pub struct StepError {
    name: String,
    cause: String,
}

impl StepError {
    pub fn new(name: &str, cause: impl Display) -> Self {
        Self { name: limits::truncate(name, STEP_NAME_CHARS).into(), cause: cause.to_string() }
    }
}

/// Checks the name of a step or a signal.
pub fn check_name(name: &str) -> Result<(), String> {
    if !(1..=STEP_NAME_CHARS).contains(&name.chars().take(STEP_NAME_CHARS + 1).count()) {
        return Err(format!("a name must have 1 to {STEP_NAME_CHARS} characters"));
    }
    if name.trim() != name || name.contains(char::is_control) {
        return Err("a name cannot start or end with a space, or hold a control character".into());
    }
    Ok(())
}

/// The same in every attempt and rerun. Java and Python compute it too.
pub fn idempotency_key(run: &Run, name: &str) -> String {
    let part = match run.phase.is_shard() {
        true => run.key.shard.to_string(),
        false => run.phase.as_str().to_owned(),
    };
    let text =
        format!("{}\n{}\n{part}\n{name}", run.key.task_id, run.scheduled_at.as_millisecond());
    hex::encode(&Sha256::digest(text)[..16])
}

/// Keeps each name's latest state, in the order in which the steps began.
pub fn latest(rows: Vec<StoredStep>) -> Vec<Step> {
    let mut positions = HashMap::new();
    let mut steps = Vec::new();
    for StoredStep { step, .. } in rows {
        match *positions.entry(step.name.clone()).or_insert(steps.len()) {
            position if position == steps.len() => steps.push(step),
            position => steps[position] = step,
        }
    }
    steps
}

/// The steps that one attempt has called.
#[derive(Debug, Default)]
pub struct StepCalls {
    names: HashSet<String>,
    /// How many of the names no earlier attempt has stored.
    new_names: usize,
    running: Option<String>,
}

impl StepCalls {
    /// Begins a call, and returns what earlier attempts have stored under its name.
    pub fn begin<'a>(
        &mut self,
        name: &str,
        kind: StepKind,
        stored: &'a [Step],
    ) -> Result<Option<&'a Step>, StepError> {
        let refuse = |cause: String| StepError::new(name, cause);
        check_name(name).map_err(refuse)?;
        if let Some(other) = &self.running {
            return Err(refuse(format!("began inside or beside `{other}`; call one at a time")));
        }
        if !self.names.insert(name.into()) {
            return Err(refuse("this name was used twice in one attempt".into()));
        }
        let found = stored.iter().find(|step| step.name == name);
        match found {
            Some(step) => step.check_kind(kind)?,
            None if stored.len() + self.new_names >= STEPS => {
                return Err(refuse(format!("a run may have at most {STEPS} steps")));
            }
            None => self.new_names += 1,
        }
        self.running = Some(name.into());
        Ok(found)
    }

    pub fn end(&mut self) {
        self.running = None;
    }

    /// Fails if a step has not ended, because a commit would save its writes without its value.
    pub fn check_none_running(&self) -> Result<(), StepError> {
        let cause = "had not ended when the handler saved a checkpoint or returned";
        self.running.as_ref().map_or(Ok(()), |name| Err(StepError::new(name, cause)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(calls: &mut StepCalls, name: &str, kind: StepKind, stored: &[Step]) -> String {
        calls.begin(name, kind, stored).unwrap_err().to_string()
    }

    #[test]
    fn names_are_used_once_and_one_at_a_time() {
        let mut calls = StepCalls::default();
        assert_eq!(calls.begin("pay", StepKind::Step, &[]), Ok(None));
        assert!(refusal(&mut calls, "mail", StepKind::Step, &[]).contains("beside `pay`"));
        assert!(calls.check_none_running().is_err());
        calls.end();
        assert!(refusal(&mut calls, "pay", StepKind::Delay, &[]).contains("used twice"));
        for name in ["", " pay", "pay\n", &"长".repeat(129)] {
            assert!(refusal(&mut calls, name, StepKind::Step, &[]).contains("a name"), "{name}");
        }
        assert_eq!(calls.begin("Pay", StepKind::Step, &[]), Ok(None));
    }

    #[test]
    fn a_stored_name_keeps_its_kind() {
        let stored = ["a", "b"].map(|name| Step::done(name, StepKind::Step, Some("1".into())));
        let mut calls = StepCalls::default();
        assert_eq!(
            refusal(&mut calls, "a", StepKind::Delay, &stored),
            "step `a`: was stored as a step, but is now a delay"
        );
        assert_eq!(calls.begin("b", StepKind::Once, &stored), Ok(Some(&stored[1])));
    }

    #[test]
    fn the_limit_counts_earlier_attempts_and_still_gives_their_values() {
        let stored =
            Vec::from_iter((1..STEPS).map(|n| Step::started(&n.to_string(), StepKind::Once)));
        let mut calls = StepCalls::default();
        assert_eq!(calls.begin("last", StepKind::Step, &stored), Ok(None));
        calls.end();
        assert!(refusal(&mut calls, "more", StepKind::Step, &stored).contains("at most 1000"));
        assert_eq!(calls.begin("1", StepKind::Once, &stored), Ok(Some(&stored[0])));
    }
}
