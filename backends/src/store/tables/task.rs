//! `Task`: the app's own table, with a row for each task. Queries name it `t`.

pub(crate) mod calendars;
pub(crate) mod definition;
pub(crate) mod lanes;
pub(crate) mod order;

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::limits::JSON_BYTES;
use taskbell_core::rules::Changes;
use taskbell_core::task::debounce::Burst;
use taskbell_core::task::definition::check_id_is_unambiguous;
use taskbell_core::task::{OpenRound, Progress, SchedulePlan, TaskRow};

use self::definition::DefinitionRow;
use super::{TASK_ID, distinct};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::row::Row;
use crate::db::value::{CivilTime, cells};
use crate::store::{Result, StoreError};

record! {
    /// The columns that Taskbell changes as a task's rounds open and end.
    struct ProgressRow in "Task" {
        key {
            id: Option<String> = "id" as TaskId,
        }
        columns {
            status: i64 = "status",
            round: i64 = "round",
            next_trigger_time: Option<CivilTime> = "nextTriggerTime",
            open_round: Option<String> = "openRound",
            // Signed, because an edit by SQL may leave anything here while no round is open.
            open_runs: i64 = "openRuns",
            ended_runs: i64 = "endedRuns",
            failed_runs: i64 = "failedRuns",
            cancelled: bool = "cancelled",
            seen: Option<String> = "scheduleSeen",
            plan: Option<String> = "schedulePlan",
            first_seen: Option<Timestamp> = "firstSeenAt",
            last_failed_at: Option<Timestamp> = "lastFailedAt",
            debounce_until: Option<CivilTime> = "debounceUntil",
            debounce_at: Option<CivilTime> = "debounceAt",
        }
        read_only {
            requested: bool = "requested",
            schedule_key: Option<String> = "scheduleKey",
            lacks_insert_order: bool = "insertOrder IS NULL",
        }
    }
}

impl ProgressRow {
    fn new(id: &str, progress: &Progress) -> Self {
        let open = progress.open.as_ref();
        Self {
            id: Some(id.to_owned()),
            status: progress.status,
            round: progress.round,
            next_trigger_time: progress.next_trigger_time.clone().map(CivilTime),
            open_round: open.map(|round| round.id.clone()),
            open_runs: open.map_or(0, |round| round.runs.into()),
            ended_runs: open.map_or(0, |round| round.ended.into()),
            failed_runs: open.map_or(0, |round| round.failed.into()),
            cancelled: open.is_some_and(|round| round.cancelled),
            seen: progress.checked_key.clone(),
            plan: progress.plan.to_column(),
            first_seen: progress.first_seen,
            last_failed_at: progress.last_failed_at,
            debounce_until: progress.burst.until.clone().map(CivilTime),
            debounce_at: progress.burst.again_at.clone().map(CivilTime),
            requested: false,
            schedule_key: None,
            lacks_insert_order: false,
        }
    }
}

/// How much of a task to read. Its data may be large, and most operations do not need it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Whole,
    WithoutData,
}

impl Reading {
    /// The select list that [`Row::task`] reads.
    pub fn columns(self, db: &Db<'_>) -> String {
        let definition = DefinitionRow::select_list_with(db, "t.", |column| match column {
            "dataMap" | "contextMap" if self == Self::WithoutData => Some("NULL".into()),
            // One more than the limit is enough to detect an oversized value, if someone has
            // widened the column.
            "dataMap" | "contextMap" | "options" => {
                Some(format!("SUBSTR(t.{column}, 1, {})", JSON_BYTES + 1))
            }
            _ => None,
        });
        format!("{}, {definition}", ProgressRow::select_list(db, "t."))
    }
}

impl Row {
    /// Reads a task's columns. Returns `None` if an outer join found no task.
    pub(crate) fn task(&mut self) -> Result<Option<TaskRow>> {
        let row = ProgressRow::decode(self)?;
        let Some(id) = row.id else { return Ok(None) };
        let definition = DefinitionRow::decode(self)?;
        let count =
            |runs: i64| u32::try_from(runs).map_err(|_| StoreError::Corrupt(runs.to_string()));
        let open = match row.open_round {
            None => None,
            Some(id) => Some(OpenRound {
                id,
                runs: count(row.open_runs)?,
                ended: count(row.ended_runs)?,
                failed: count(row.failed_runs)?,
                cancelled: row.cancelled,
            }),
        };
        Ok(Some(TaskRow {
            id,
            task_type: definition.task_type,
            first_trigger_time: definition.first_trigger_time.map(|time| time.0),
            cron_string: definition.cron_string,
            time_zone_id: definition.time_zone_id,
            mutex_id: definition.mutex_id,
            canary_version: definition.canary_version,
            priority: definition.priority,
            data_map: definition.data_map,
            context_map: definition.context_map,
            options: definition.options,
            group_id: definition.group_id,
            requested: row.requested,
            schedule_key: row.schedule_key,
            lacks_insert_order: row.lacks_insert_order,
            progress: Progress {
                status: row.status,
                round: row.round,
                next_trigger_time: row.next_trigger_time.map(|time| time.0),
                checked_key: row.seen,
                plan: SchedulePlan::from_column(row.plan.as_deref()),
                first_seen: row.first_seen,
                last_failed_at: row.last_failed_at,
                burst: Burst {
                    until: row.debounce_until.map(|time| time.0),
                    again_at: row.debounce_at.map(|time| time.0),
                },
                open,
            },
        }))
    }
}

/// Reads tasks, keyed by the ids in `ids`. A key can differ from the task's own id, because MySQL
/// ignores trailing spaces.
pub(crate) async fn by_ids(
    db: &mut Db<'_>,
    ids: Vec<&str>,
    reading: Reading,
    locking: Locking,
) -> Result<HashMap<String, TaskRow>> {
    let sql = format!(
        "SELECT j.taskId, {} FROM {} {} {} AS t {} ON t.id = j.taskId {}",
        reading.columns(db),
        db.engine.batch(&[TASK_ID]),
        db.engine.ordered_join(),
        db.engine.qualified("Task"),
        db.engine.force_index("PRIMARY"),
        db.engine.locking(locking),
    );
    let ids = distinct(ids).into_iter().map(|id| cells![id]).collect();
    let mut tasks = HashMap::new();
    for mut row in db.select_batch(sql, ids).await? {
        let id = row.text()?;
        if let Some(task) = row.task()? {
            tasks.insert(id, task);
        }
    }
    Ok(tasks)
}

pub(crate) async fn get(db: &mut Db<'_>, id: &str, locking: Locking) -> Result<TaskRow> {
    let task = by_ids(db, vec![id], Reading::Whole, locking).await?.remove(id);
    // Require an exact match. An id that ends in a space is accepted if the task exists, which it
    // can only if it was inserted by SQL.
    let Some(task) = task.filter(|task| task.id == id) else {
        check_id_is_unambiguous(id)?;
        return Err(StoreError::NoSuchTask(id.to_owned()));
    };
    Ok(task)
}

/// Returns an expression for comparing a column in SQL. It turns NULL into the empty string, and
/// trims the padding that spreadsheets and CRLF files leave.
#[cfg(feature = "admin")]
pub(crate) fn unpadded(column: &str) -> String {
    let without = |sql, padding| format!("REPLACE({sql}, '{padding}', ' ')");
    let padding = ['\t', '\r', '\n', '\u{a0}', '\u{3000}'];
    format!("TRIM({})", padding.into_iter().fold(format!("COALESCE({column}, '')"), without))
}

/// Writes the tasks' new progress. The caller holds the locks on their rows.
pub(crate) async fn write_progress(db: &mut Db<'_>, changes: &Changes) -> Result<()> {
    let cells = |id, progress| ProgressRow::new(id, progress).into_cells();
    let rows = changes
        .tasks
        .iter()
        .map(|(id, progress)| (cells(id, &changes.tasks_before[id]), cells(id, progress)));
    let (old, new): (Vec<_>, Vec<_>) = rows.unzip();
    let matched = db.amend_rows(&ProgressRow::TABLE, &old, &new).await?;
    if matched < new.len() as u64 { Err(StoreError::RowNotUpdated) } else { Ok(()) }
}
