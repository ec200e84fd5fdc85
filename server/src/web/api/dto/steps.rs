//! The JSON forms of a task's steps, signals and result.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::TaskResult;
use taskbell_backends::store::admin::{
    Excerpt, RunSteps, StepStatus, StepSummary, TaskSteps, UnreadSignal,
};
use taskbell_core::run::Phase;
use taskbell_core::run::step::{StepKind, Suspension};
use taskbell_core::words;
use utoipa::ToSchema;

use super::tasks::{RawJson, verbatim};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalBody {
    /// The name that the handler waits for.
    pub name: String,
    /// Up to 64 KiB. Without it, the handler gets `{}`.
    #[schema(value_type = Option<Value>)]
    pub data: Option<RawJson>,
}

/// What a suspended run waits for.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SuspensionView {
    /// The step's name.
    pub name: String,
    /// Any of these signals ends the wait. A delay has none.
    pub signals: Vec<String>,
    /// The end of the delay, or the timeout.
    pub until: Timestamp,
}

impl From<Suspension> for SuspensionView {
    fn from(Suspension { name, signals, until }: Suspension) -> Self {
        Self { name, signals, until }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepsView {
    /// Up to 10 runs of the open round that have steps, or else of the last round that had any.
    pub runs: Vec<RunStepsView>,
    /// If so, choose a run with `shard` or `phase`.
    pub has_more_runs: bool,
    /// Up to 20 signals that no run has taken, by name and then by age.
    pub signals: Vec<SignalView>,
    pub has_more_signals: bool,
}

impl From<TaskSteps> for StepsView {
    fn from(TaskSteps { runs, has_more_runs, signals, has_more_signals }: TaskSteps) -> Self {
        let runs = runs.into_iter().map(Into::into).collect();
        let signals = signals.into_iter().map(Into::into).collect();
        Self { runs, has_more_runs, signals, has_more_signals }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RunStepsView {
    pub round: u32,
    /// before or after; null for a shard.
    #[schema(value_type = Option<String>)]
    pub phase: Option<Phase>,
    pub shard: u32,
    /// False if the run has ended.
    pub is_open: bool,
    /// The position of the first of `steps`, from 0.
    pub from: usize,
    /// The number of the run's steps on all pages.
    pub total: usize,
    /// In the order in which they began. The runs of one response share 100 steps.
    pub steps: Vec<RunStepView>,
}

impl From<RunSteps> for RunStepsView {
    fn from(RunSteps { run, from, total, steps }: RunSteps) -> Self {
        let steps = steps.into_iter().map(Into::into).collect();
        let (round, phase, shard, is_open) = (run.round, run.phase, run.shard, run.is_open);
        Self { round, phase, shard, is_open, from, total, steps }
    }
}

/// A step, a delay or a wait for a signal.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RunStepView {
    pub name: String,
    /// step, once, delay or signal.
    #[schema(value_type = String)]
    pub kind: StepKind,
    /// done, waiting, timed_out or started. A `once` that is started has no value, and may have taken
    /// effect or not. A wait is started if its run ended first.
    #[schema(value_type = String)]
    pub state: StepStatus,
    /// The attempt that stored its end, or else its start.
    pub attempt: u32,
    /// Null for the kind `step`, which stores no start.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The end of a delay, or the timeout of a wait.
    pub until: Option<Timestamp>,
    /// The signal that ended a wait.
    pub signal: Option<String>,
    /// Null if there is an `excerpt` instead.
    #[schema(value_type = Option<Value>)]
    pub value: Option<RawJson>,
    /// The first 200 characters of a longer value. Pass `name` to get all of it.
    pub excerpt: Option<String>,
}

impl From<StepSummary> for RunStepView {
    fn from(step: StepSummary) -> Self {
        let StepSummary { name, kind, status, attempt, started_at, ended_at, until, .. } = step;
        let (signal, (value, excerpt)) = (step.signal, whole_or_start(step.value));
        let state = status;
        Self { name, kind, state, attempt, started_at, ended_at, until, signal, value, excerpt }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignalView {
    pub name: String,
    pub sent_at: Timestamp,
    /// Null if there is an `excerpt` instead.
    #[schema(value_type = Option<Value>)]
    pub data: Option<RawJson>,
    /// The first 200 characters of longer data. Pass `name` to get all of it.
    pub excerpt: Option<String>,
}

impl From<UnreadSignal> for SignalView {
    fn from(UnreadSignal { name, sent_at, data }: UnreadSignal) -> Self {
        let (data, excerpt) = whole_or_start(data);
        Self { name, sent_at, data, excerpt }
    }
}

fn whole_or_start(value: Option<Excerpt>) -> (Option<RawJson>, Option<String>) {
    match value {
        Some(Excerpt { text, is_whole: true }) => (verbatim(text), None),
        start => (None, start.map(|start| start.text)),
    }
}

words! {
    pub enum ResultState {
        Pending = "pending",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultView {
    pub id: String,
    /// succeeded, failed (also for an invalid task), or pending if it has not ended.
    #[schema(value_type = String)]
    pub state: ResultState,
    /// The result that its last run set, if it succeeded.
    #[schema(value_type = Option<Value>)]
    pub result: Option<RawJson>,
    /// Its newest error, if it failed.
    pub error: Option<String>,
}

impl ResultView {
    pub fn of(id: String, result: TaskResult) -> Self {
        let (state, result, error) = match result {
            TaskResult::Pending => (ResultState::Pending, None, None),
            TaskResult::Succeeded(json) => (ResultState::Succeeded, json.and_then(verbatim), None),
            TaskResult::Failed(error) => (ResultState::Failed, None, error),
        };
        Self { id, state, result, error }
    }
}
