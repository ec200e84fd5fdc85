//! Waiting for a task to end, and reading its result.

use std::time::{Duration, Instant};

use taskbell_core::duration::next_backoff;
use taskbell_core::task::definition::check_id_is_unambiguous;
use taskbell_core::task::status::{DONE, FAILED, INVALID};

use super::TaskStore;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::store::{Result, StoreError};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskResult {
    /// It has not ended, or an extra round is still to run.
    Pending,
    /// It is done. This is the JSON that its last run set as its result.
    Succeeded(Option<String>),
    /// It has failed or is invalid. This is its newest error.
    Failed(Option<String>),
}

impl TaskStore {
    /// Polls until the task has ended or `timeout` has passed. It holds no connection in between.
    pub async fn wait_for_result(&self, id: &str, timeout: Duration) -> Result<TaskResult> {
        check_id_is_unambiguous(id)?;
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let result = self.db.with_connection(async |db| read(db, id).await).await?;
            let left = timeout.saturating_sub(started.elapsed());
            if result != TaskResult::Pending || left.is_zero() {
                return Ok(result);
            }
            tokio::time::sleep(pause.min(left)).await;
            pause = next_backoff(pause, FIRST_PAUSE, MAX_PAUSE);
        }
    }
}

async fn read(db: &mut Db<'_>, id: &str) -> Result<TaskResult> {
    // One statement, so that a request cannot become a round between two reads.
    let sql = Sql::new(
        "SELECT status, round, openRound IS NOT NULL, requested, \
         (SELECT TRUE FROM TaskRequest WHERE taskId = ? LIMIT 1) FROM Task WHERE id = ?",
    );
    let found = db.select(sql.bind(id).bind(id)).await?.pop();
    let mut task = found.ok_or_else(|| StoreError::NoSuchTask(id.to_owned()))?;
    let (status, round): (i64, i64) = (task.int()?, task.int()?);
    let (is_open, is_requested, has_request) = (task.flag()?, task.flag()?, task.flag()?);
    Ok(match status {
        _ if is_open => TaskResult::Pending,
        DONE | FAILED if is_requested && has_request => TaskResult::Pending,
        DONE => {
            let sql = newest(db, id, "result", "outcome = 'succeeded' AND round = ?");
            TaskResult::Succeeded(text(db, sql.bind(round - 1)).await?)
        }
        FAILED | INVALID => {
            let sql = newest(db, id, "error", "error IS NOT NULL");
            TaskResult::Failed(text(db, sql).await?)
        }
        _ => TaskResult::Pending,
    })
}

fn newest(db: &Db<'_>, id: &str, column: &str, condition: &str) -> Sql {
    let index = db.engine.force_index("IX_TaskHistory_task");
    Sql::new(format!(
        "SELECT {column} FROM TaskHistory {index} WHERE taskId = ? AND {condition} \
         ORDER BY id DESC LIMIT 1"
    ))
    .bind(id)
}

async fn text(db: &mut Db<'_>, sql: Sql) -> Result<Option<String>> {
    db.select(sql).await?.pop().map_or(Ok(None), |mut row| row.optional_text())
}
