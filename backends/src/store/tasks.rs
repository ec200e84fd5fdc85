//! What an app's own code does to its tasks.

use std::time::Duration;

use taskbell_core::rules;
use taskbell_core::schedule::Schedule;
use taskbell_core::task::TaskRow;
use taskbell_core::task::definition::check_id_end;
use taskbell_core::task::status::{DONE, FAILED, INVALID, PAUSED, RUNNING, WAITING};
use taskbell_core::time::{self, Moment};

use super::tables::Reading;
use super::{Connection, Result};
use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::tables::links;
use crate::store::{TaskStore, tables};

/// A task to insert: a checked row, whose times come from the schedule.
#[derive(Clone, Debug)]
pub struct NewTask {
    pub row: TaskRow,
    pub schedule: Schedule,
}

/// Unlike an operator's `Operation`, it writes with one statement and leaves no audit entry, so it
/// can be a part of the app's own transaction.
#[derive(Clone, Debug)]
pub enum Edit {
    Insert(Box<NewTask>),
    Reschedule(String, Schedule),
    Pause(String),
    Resume(String),
    Delete(String),
}

impl Edit {
    fn id(&self) -> &str {
        match self {
            Self::Insert(task) => &task.row.id,
            Self::Reschedule(id, _) | Self::Pause(id) | Self::Resume(id) | Self::Delete(id) => id,
        }
    }
}

/// What declaring a recurring task did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Declared {
    /// There was no task with this id.
    Created,
    /// The declaration differs from the one last applied, and has replaced it.
    Updated,
    /// It is the one last applied, so the row was left alone.
    Unchanged,
}

/// Whether an edit found its row (or, for an insert, found its id free), and how soon it made
/// something due.
type Edited = (bool, Option<Duration>);

impl TaskStore {
    /// Makes the edit on `connection`, which may be in its owner's transaction, or else by itself.
    pub async fn edit(
        &self,
        edit: &Edit,
        connection: Option<&mut dyn Connection>,
    ) -> Result<Edited> {
        check_id_end(edit.id())?;
        match connection {
            Some(connection) => self::edit(&mut self.db.on(connection), edit).await,
            None => self.db.with_connection(async |db| self::edit(db, edit).await).await,
        }
    }

    /// Inserts the task, or updates its row unless `digest` is that of the declaration last applied.
    pub async fn declare(&self, task: &NewTask, digest: &str) -> Result<Declared> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let row = task.with_times(at)?;
                links::refuse_cycle(db, &row).await?;
                if db.insert(insertion(&row, Some(digest), at)).await? {
                    return Ok(Declared::Created);
                }
                let at = db.begin().await?;
                let stored =
                    tables::tasks(db, vec![&row.id], Reading::WithoutData, Locking::Wait).await?;
                let row =
                    stored.values().fold(row, |row, stored| rules::redefined(stored, row, at));
                let sql = Sql::new(format!(
                    "UPDATE Task SET {}, {RETIMING}, declaration = ?, {} \
                 WHERE id = ? AND NOT (declaration {} ?)",
                    redefining(),
                    reviving(),
                    db.engine.same(),
                ));
                let sql = times(definition(sql, &row), &row).bind(digest.to_owned());
                let updated = db.write(sql.bind(row.id.clone()).bind(digest.to_owned())).await? > 0;
                db.commit().await?;
                Ok(if updated { Declared::Updated } else { Declared::Unchanged })
            })
            .await
    }
}

impl NewTask {
    pub(super) fn with_times(&self, at: Moment) -> Result<TaskRow> {
        let TaskRow { first_trigger_time, cron_string, time_zone_id, mut progress, .. } =
            self.schedule.columns(at)?;
        // With no time, it is linked to its parents even while its type is on hold.
        let has_parents = self.row.options()?.after.is_some();
        progress
            .next_trigger_time
            .take_if(|due| has_parents && *due <= time::to_column(at.now, at.column_zone));
        Ok(TaskRow { first_trigger_time, cron_string, time_zone_id, progress, ..self.row.clone() })
    }
}

pub(crate) async fn edit(db: &mut Db<'_>, edit: &Edit) -> Result<Edited> {
    let by_id = |sql: String, id: &String| Sql::new(sql).bind(id.clone());
    let unended = format!("COALESCE(status, 0) IN ({WAITING}, {RUNNING}, {PAUSED})");
    let (sql, due_in) = match edit {
        Edit::Insert(task) => {
            let at = db.moment().await?;
            let row = task.with_times(at)?;
            links::refuse_cycle(db, &row).await?;
            return Ok((db.insert(insertion(&row, None, at)).await?, due_in(&row, at)));
        }
        Edit::Reschedule(id, schedule) => {
            let at = db.moment().await?;
            let row = schedule.columns(at)?;
            let due_in = due_in(&row, at);
            let sql = Sql::new(format!(
                "UPDATE Task SET firstTriggerTime = ?, cronString = ?, timeZoneId = ?, \
                 {RETIMING}, {} WHERE id = ?",
                reviving(),
            ));
            let sql = sql.bind(row.first_trigger_time.clone()).bind(row.cron_string.clone());
            let sql = times(sql.bind(row.time_zone_id.clone()), &row);
            (sql.bind(id.clone()), due_in)
        }
        Edit::Pause(id) => {
            let sql = format!("UPDATE Task SET status = {PAUSED} WHERE id = ? AND {unended}");
            (by_id(sql, id), None)
        }
        Edit::Resume(id) => {
            let sql = format!(
                "UPDATE Task SET status = CASE WHEN openRound IS NULL THEN {WAITING} \
                 ELSE {RUNNING} END WHERE id = ? AND {unended}"
            );
            (by_id(sql, id), Some(Duration::ZERO))
        }
        Edit::Delete(id) => (by_id("DELETE FROM Task WHERE id = ?".into(), id), None),
    };
    Ok((db.write(sql).await? > 0, due_in))
}

fn due_in(row: &TaskRow, at: Moment) -> Option<Duration> {
    let Some(due) = &row.progress.next_trigger_time else { return Some(Duration::ZERO) };
    let due = time::from_column(due, at.column_zone)?;
    Some(time::between(at.now, due))
}

/// An assignment that makes an ended task wait again, and leaves a paused one paused.
pub(super) fn reviving() -> String {
    format!(
        "status = CASE WHEN status IN ({DONE}, {FAILED}, {INVALID}) THEN {WAITING} ELSE status END"
    )
}

/// The columns that say what a task is, in the order that [`definition`] binds them.
const DEFINITION: [&str; 10] = [
    "type",
    "firstTriggerTime",
    "cronString",
    "timeZoneId",
    "dataMap",
    "mutexId",
    "canaryVersion",
    "contextMap",
    "options",
    "priority",
];

/// Assigns to each of them.
pub(super) fn redefining() -> String {
    DEFINITION.map(|column| format!("{column} = ?")).join(", ")
}

pub(super) fn definition(sql: Sql, row: &TaskRow) -> Sql {
    sql.bind(row.task_type.clone())
        .bind(row.first_trigger_time.clone())
        .bind(row.cron_string.clone())
        .bind(row.time_zone_id.clone())
        .bind(row.data_map.clone())
        .bind(row.mutex_id.clone())
        .bind(row.canary_version.clone())
        .bind(row.context_map.clone())
        .bind(row.options.clone())
        .int(row.priority)
}

/// Assigns to the next time and what it was worked out from, in the order that [`times`] binds them.
pub(super) const RETIMING: &str = "nextTriggerTime = ?, scheduleSeen = ?, schedulePlan = ?";

pub(super) fn times(sql: Sql, TaskRow { progress, .. }: &TaskRow) -> Sql {
    sql.bind(progress.next_trigger_time.clone())
        .bind(progress.seen.clone())
        .bind(progress.plan.to_column())
}

pub(super) fn insertion(row: &TaskRow, declaration: Option<&str>, at: Moment) -> Sql {
    let sql = Sql::new(format!(
        "INSERT INTO Task ({}, id, nextTriggerTime, schedulePlan, createTime, declaration) \
         VALUES ({}?, ?, ?, ?, ?)",
        DEFINITION.join(", "),
        "?, ".repeat(DEFINITION.len()),
    ));
    definition(sql, row)
        .bind(row.id.clone())
        .bind(row.progress.next_trigger_time.clone())
        .bind(row.progress.plan.to_column())
        .bind(time::to_column(at.now, at.column_zone))
        .bind(declaration.map(str::to_owned))
}
