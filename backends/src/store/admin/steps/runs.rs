//! Finds the runs of a task that have steps.

use taskbell_core::run::Phase;
use taskbell_core::task::TaskRow;

use super::StepFilter;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_history, task_run};

/// How many of the task's latest attempts are searched, by default and for a given run.
const ATTEMPTS_SEARCHED: usize = 1000;
const ATTEMPTS_SEARCHED_FOR_A_RUN: usize = 50_000;

#[derive(Clone, Debug)]
pub struct RunWithSteps {
    pub round: u32,
    /// `Before` or `After`; none for a shard.
    pub phase: Option<Phase>,
    pub shard: u32,
    pub is_open: bool,
    pub(super) steps_id: u64,
}

impl StepFilter {
    /// The conditions on `TaskRun` or `TaskHistory`, each after an AND.
    fn run_terms(&self) -> String {
        let terms = [
            self.round.map(|round| format!(" AND round = {round}")),
            self.shard.map(|shard| {
                format!(" AND shard = {shard} AND COALESCE(step, '') NOT IN ('before', 'after')")
            }),
            self.phase.map(|phase| format!(" AND step = '{}'", phase.as_str())),
        ];
        terms.into_iter().flatten().collect()
    }
}

/// Returns the open round's matching runs, or else those of the last round that has any.
pub(super) async fn find(
    db: &mut Db<'_>,
    task: &TaskRow,
    filter: &StepFilter,
    limit: usize,
) -> Result<Vec<RunWithSteps>> {
    let terms = filter.run_terms();
    let open = open(db, task, &terms, limit).await?;
    if open.is_empty() { ended(db, task, &terms, limit).await } else { Ok(open) }
}

async fn open(
    db: &mut Db<'_>,
    task: &TaskRow,
    terms: &str,
    limit: usize,
) -> Result<Vec<RunWithSteps>> {
    let Some(open) = &task.progress.open else { return Ok(Vec::new()) };
    let sql = Sql::new(format!(
        "SELECT stepsId, round, step, shard FROM {} WHERE taskId = ? AND roundId = ? \
         AND stepsId IS NOT NULL{terms} ORDER BY shard LIMIT {limit}",
        task_run::by_task(db),
    ));
    let mut runs = Vec::new();
    for mut row in db.select(sql.bind(&task.id).bind(&open.id)).await? {
        let (steps_id, round) = (row.int()?, row.int()?);
        let phase = row.optional_word::<Phase>()?.filter(|phase| !phase.is_shard());
        runs.push(RunWithSteps { steps_id, round, phase, shard: row.int()?, is_open: true });
    }
    Ok(runs)
}

async fn ended(
    db: &mut Db<'_>,
    task: &TaskRow,
    terms: &str,
    limit: usize,
) -> Result<Vec<RunWithSteps>> {
    let searched = if terms.is_empty() { ATTEMPTS_SEARCHED } else { ATTEMPTS_SEARCHED_FOR_A_RUN };
    let sql = Sql::new(format!(
        "SELECT id, stepsId FROM (SELECT id, stepsId, round, step, shard FROM TaskHistory {} \
         WHERE taskId = ? ORDER BY id DESC LIMIT {searched}) AS latest \
         WHERE stepsId IS NOT NULL{terms} ORDER BY id DESC LIMIT {limit}",
        db.engine.force_index("IX_TaskHistory_task"),
    ));
    let mut runs = Vec::<RunWithSteps>::new();
    for mut row in db.select(sql.bind(&task.id)).await? {
        let (history_id, steps_id): (u64, u64) = (row.int()?, row.int()?);
        // The run of a deleted task may end after the new task was created, but its steps are older.
        let sql = Sql::new(format!(
            "SELECT (SELECT {} FROM TaskStep WHERE stepsId = ? AND state IN ('started', 'done') \
             LIMIT 1), {} FROM TaskHistory AS h WHERE h.id = ?",
            db.engine.select_time("storedAt"),
            task_history::columns(db),
        ));
        let Some(mut row) = db.select(sql.bind(steps_id).bind(history_id)).await?.pop() else {
            break;
        };
        let (stored_at, entry) = (row.optional_time()?, row.entry()?);
        let is_own = task.progress.owns(&entry)
            && stored_at.is_some_and(|at| task.progress.first_seen.is_none_or(|seen| at >= seen));
        if !is_own || runs.first().is_some_and(|last| last.round != entry.round) {
            break;
        }
        let (round, phase, shard) = (entry.round, entry.phase, entry.shard);
        runs.push(RunWithSteps { steps_id, round, phase, shard, is_open: false });
    }
    runs.sort_by_key(|run| {
        (run.phase != Some(Phase::Before), run.phase == Some(Phase::After), run.shard)
    });
    Ok(runs)
}
