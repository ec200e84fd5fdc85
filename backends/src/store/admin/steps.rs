//! Loads a task's steps and unread signals for an operator. Few values are read, and they are cut
//! short unless the caller asks for one name.

mod runs;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::limits::{JSON_BYTES, truncate};
use taskbell_core::run::Phase;
use taskbell_core::run::step::{StepKind, StepState};
use taskbell_core::task::status::FAILED;
use taskbell_core::{time, words};

pub use self::runs::RunWithSteps;
use super::AdminStore;
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task, task_signal};

/// The runs on a page share this many steps.
pub const STEPS_PER_PAGE: usize = 100;
const MAX_RUNS: usize = 10;
const MAX_SIGNALS: usize = 20;
const EXCERPT_CHARS: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct StepFilter {
    pub round: Option<u32>,
    pub shard: Option<u32>,
    /// `Before` or `After`.
    pub phase: Option<Phase>,
    /// Only the steps and signals with this name, with their whole values.
    pub name: Option<String>,
    /// The position of each run's first step. By default its last steps are read.
    pub from: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct TaskSteps {
    pub runs: Vec<RunSteps>,
    pub has_more_runs: bool,
    pub signals: Vec<UnreadSignal>,
    pub has_more_signals: bool,
}

#[derive(Clone, Debug)]
pub struct RunSteps {
    pub run: RunWithSteps,
    /// The position of the first of `steps`.
    pub from: usize,
    pub total: usize,
    /// In the order in which they began.
    pub steps: Vec<StepSummary>,
}

words! {
    pub enum StepStatus {
        Done = "done",
        /// A `step_once` call with no value, or a wait that was not over when its run ended.
        Started = "started",
        Waiting = "waiting",
        TimedOut = "timed_out",
    }
}

/// The start and the end of one step.
#[derive(Clone, Debug)]
pub struct StepSummary {
    pub name: String,
    pub kind: StepKind,
    pub status: StepStatus,
    /// The attempt that stored its end, or else its start.
    pub attempt: u32,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The end of a delay, or the timeout of a wait.
    pub until: Option<Timestamp>,
    /// The signal that ended a wait.
    pub signal: Option<String>,
    pub value: Option<Excerpt>,
}

#[derive(Clone, Debug)]
pub struct UnreadSignal {
    pub name: String,
    pub sent_at: Timestamp,
    pub data: Option<Excerpt>,
}

/// A JSON value, or its start.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub text: String,
    pub is_whole: bool,
}

impl StepFilter {
    fn max_chars(&self) -> usize {
        if self.name.is_some() { JSON_BYTES } else { EXCERPT_CHARS }
    }

    /// Selects one character more than is shown, which tells whether there are more.
    fn select_excerpt(&self, column: &str) -> String {
        format!("SUBSTR({column}, 1, {})", self.max_chars() + 1)
    }

    fn excerpt(&self, selected: String) -> Excerpt {
        let text = truncate(&selected, self.max_chars()).to_owned();
        Excerpt { is_whole: text.len() == selected.len(), text }
    }

    fn and_name(&self, sql: Sql, column: &str) -> Sql {
        self.name.iter().fold(sql, |sql, name| sql.then(&format!(" AND {column} = ?")).bind(name))
    }
}

impl AdminStore {
    /// Shows the open round's runs that have steps, or else those of the last round that had any.
    pub async fn steps(&self, id: &str, filter: &StepFilter) -> Result<TaskSteps> {
        self.db
            .with_connection(async |db| {
                let task = task::get(db, id, Locking::None).await?;
                let mut found = runs::find(db, &task, filter, MAX_RUNS + 1).await?;
                let has_more_runs = found.len() > MAX_RUNS;
                found.truncate(MAX_RUNS);
                let limit = STEPS_PER_PAGE / found.len().max(1);
                let mut runs = Vec::new();
                for run in found {
                    runs.push(page(db, run, filter, limit).await?);
                }
                let mut signals = unread_signals(db, &task.id, filter).await?;
                let has_more_signals = signals.len() > MAX_SIGNALS;
                signals.truncate(MAX_SIGNALS);
                Ok(TaskSteps { runs, has_more_runs, signals, has_more_signals })
            })
            .await
    }

    /// Whether the task has failed with steps, which a rerun keeps and a manual run does not.
    pub async fn has_failed_with_steps(&self, id: &str) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let task = task::get(db, id, Locking::None).await?;
                Ok(task.progress.status == FAILED
                    && !runs::find(db, &task, &StepFilter::default(), 1).await?.is_empty())
            })
            .await
    }
}

async fn page(
    db: &mut Db<'_>,
    run: RunWithSteps,
    filter: &StepFilter,
    limit: usize,
) -> Result<RunSteps> {
    let all = summaries(db, &run, filter).await?;
    let total = all.len();
    let from = filter.from.unwrap_or(total.saturating_sub(limit)).min(total);
    let mut steps = Vec::from_iter(all.into_iter().skip(from).take(limit));
    let done = steps.iter().filter(|step| step.status == StepStatus::Done);
    let names = listed(done, |step| db.literal(&step.name));
    if !names.is_empty() {
        let sql = format!(
            "SELECT name, {} FROM TaskStep WHERE stepsId = {} AND name IN ({names}) \
             AND state = 'done'",
            filter.select_excerpt("value"),
            run.steps_id,
        );
        for mut row in db.script(sql).await? {
            let name = row.text()?;
            if let Some(step) = steps.iter_mut().find(|step| step.name == name) {
                step.value = row.optional_text()?.map(|text| filter.excerpt(text));
            }
        }
    }
    Ok(RunSteps { run, from, total, steps })
}

/// Returns a run's steps without their values.
async fn summaries(
    db: &mut Db<'_>,
    run: &RunWithSteps,
    filter: &StepFilter,
) -> Result<Vec<StepSummary>> {
    let sql = Sql::new(format!(
        "SELECT name, kind, state, attempt, {}, waitMillis, signalName FROM TaskStep \
         WHERE stepsId = ? AND state IN ('started', 'done')",
        db.engine.select_time("storedAt"),
    ));
    let sql = filter.and_name(sql.bind(run.steps_id), "name").then(" ORDER BY fencingToken, mark");
    let mut positions = HashMap::new();
    let mut steps = Vec::<StepSummary>::new();
    for mut row in db.select(sql).await? {
        let (name, kind, state): (String, StepKind, StepState) =
            (row.text()?, row.word()?, row.word()?);
        let (attempt, stored_at) = (row.int()?, row.time()?);
        let (wait_millis, signal) = (row.get::<Option<u64>>()?, row.optional_text()?);
        let is_done = state == StepState::Done;
        let status = match kind {
            StepKind::Signal if is_done && signal.is_none() => StepStatus::TimedOut,
            _ if is_done => StepStatus::Done,
            StepKind::Delay | StepKind::Signal if run.is_open => StepStatus::Waiting,
            _ => StepStatus::Started,
        };
        let position = *positions.entry(name.clone()).or_insert(steps.len());
        let step = StepSummary {
            started_at: (!is_done).then_some(stored_at),
            ended_at: is_done.then_some(stored_at),
            until: wait_millis.map(|millis| time::after(stored_at, Duration::from_millis(millis))),
            value: None,
            name,
            kind,
            status,
            attempt,
            signal,
        };
        match steps.get_mut(position) {
            Some(start) => {
                *start = StepSummary { started_at: start.started_at, until: start.until, ..step }
            }
            None => steps.push(step),
        }
    }
    Ok(steps)
}

/// Returns them by name, and the oldest of each name first.
async fn unread_signals(
    db: &mut Db<'_>,
    id: &str,
    filter: &StepFilter,
) -> Result<Vec<UnreadSignal>> {
    let sql = Sql::new(format!(
        "SELECT RTRIM(s.name), {}, {} {}",
        db.engine.select_time("s.sentAt"),
        filter.select_excerpt("s.data"),
        task_signal::of_task(db, "?"),
    ));
    let sql = filter.and_name(sql.bind(id).bind(id), "s.name");
    let sql = sql.then(&format!(" ORDER BY s.name, s.id LIMIT {}", MAX_SIGNALS + 1));
    let mut signals = Vec::new();
    for mut row in db.select(sql).await? {
        let (name, sent_at) = (row.text()?, row.time()?);
        let data = row.optional_text()?.map(|text| filter.excerpt(text));
        signals.push(UnreadSignal { name, sent_at, data });
    }
    Ok(signals)
}
