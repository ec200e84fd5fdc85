//! The changes that an app's own code makes to its tasks.

pub(super) mod result;

use std::time::Duration;

use taskbell_core::run::signal::NewSignal;
use taskbell_core::task::TaskRow;
use taskbell_core::task::debounce::Debounce;
use taskbell_core::task::definition::check_id_is_unambiguous;
use taskbell_core::task::schedule::Schedule;
use taskbell_core::task::status::{PAUSED, RUNNING, WAITING};
use taskbell_core::time::Moment;
use taskbell_core::{rules, time};
use taskbell_migrations::driver::Connection;
use tracing::warn;

use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::db::{Database, Db};
use crate::store::Result;
use crate::store::tables::task::{Reading, definition};
use crate::store::tables::{task, task_link, task_signal};

/// A task to insert: a validated row, and the schedule that its times come from.
#[derive(Clone, Debug)]
pub struct NewTask {
    pub row: TaskRow,
    pub schedule: Schedule,
}

/// A change to one task. Unlike an operator's `Operation`, it writes with one statement and adds no
/// audit entry, so it can be part of the app's own transaction.
#[derive(Clone, Debug)]
pub enum Edit {
    Insert(Box<NewTask>),
    Debounce(Box<NewTask>, Debounce),
    Reschedule(String, Schedule),
    Pause(String),
    Resume(String),
    Delete(String),
    Signal(NewSignal),
}

impl Edit {
    fn id(&self) -> &str {
        match self {
            Self::Insert(task) | Self::Debounce(task, _) => &task.row.id,
            Self::Reschedule(id, _) | Self::Pause(id) | Self::Resume(id) | Self::Delete(id) => id,
            Self::Signal(signal) => &signal.task_id,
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
    /// The declaration matches the one last applied, so the row was not changed.
    Unchanged,
}

/// Whether an edit found its row (or, for an insert, found its id free), and how soon the task is
/// due as a result.
type Edited = (bool, Option<Duration>);

/// Inserts, edits and declares tasks for an app's own code.
#[derive(Clone)]
pub struct TaskStore {
    pub(super) db: Database,
}

impl TaskStore {
    /// Applies the edit on `connection`, which may be in the caller's transaction, or else on a
    /// connection of the store.
    pub async fn edit(
        &self,
        edit: &Edit,
        connection: Option<&mut dyn Connection>,
    ) -> Result<Edited> {
        check_id_is_unambiguous(edit.id())?;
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
                task_link::check_parents(db, &row).await?;
                if db.insert_if_absent(definition::insertion(db, &row, Some(digest), at)).await? {
                    return Ok(Declared::Created);
                }
                let at = db.begin().await?;
                let stored =
                    task::by_ids(db, vec![&row.id], Reading::WithoutData, Locking::Wait).await?;
                let row =
                    stored.values().fold(row, |row, stored| rules::redefined(stored, row, at));
                let sql = definition::redefinition(&row).then(&format!(
                    ", declaration = ?, {} WHERE id = ? AND NOT (declaration {} ?)",
                    definition::reviving(),
                    db.engine.null_safe_equals()
                ));
                let sql = sql.bind(digest);
                let updated = db.write(sql.bind(&row.id).bind(digest)).await? > 0;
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
        // Clear a child's time if it is already due, so that it is linked to its parents even while
        // its type is on hold.
        let has_parents = self.row.options()?.after.is_some();
        progress.next_trigger_time.take_if(|due| has_parents && *due <= CivilTime::of(at).0);
        Ok(TaskRow { first_trigger_time, cron_string, time_zone_id, progress, ..self.row.clone() })
    }
}

pub(crate) async fn edit(db: &mut Db<'_>, edit: &Edit) -> Result<Edited> {
    let tasks = db.engine.qualified("Task");
    let by_id = |sql: String, id: &String| Sql::new(sql).bind(id.clone());
    let is_unfinished = format!("COALESCE(status, 0) IN ({WAITING}, {RUNNING}, {PAUSED})");
    let (sql, due_in) = match edit {
        Edit::Insert(task) => {
            let at = db.moment().await?;
            let row = task.with_times(at)?;
            task_link::check_parents(db, &row).await?;
            return Ok((
                db.insert_if_absent(definition::insertion(db, &row, None, at)).await?,
                due_in(&row, at),
            ));
        }
        Edit::Debounce(task, debounce) => {
            debounce.check(&task.row, &task.schedule)?;
            let at = db.moment().await?;
            let schedule = Schedule::after(debounce.quiet);
            let row = NewTask { row: task.row.clone(), schedule }.with_times(at)?;
            let until = CivilTime::new(time::after(at.now, debounce.max_wait), at.column_zone);
            db.write(definition::debounced_save(db, &row, until, at)).await?;
            return Ok((true, due_in(&row, at)));
        }
        Edit::Reschedule(id, schedule) => {
            let at = db.moment().await?;
            let row = schedule.columns(at)?;
            let due_in = due_in(&row, at);
            let rest = format!(", {} WHERE id = ?", definition::reviving());
            (definition::rescheduling(db, &row).then(&rest).bind(id), due_in)
        }
        Edit::Pause(id) => {
            let sql =
                format!("UPDATE {tasks} SET status = {PAUSED} WHERE id = ? AND {is_unfinished}");
            (by_id(sql, id), None)
        }
        Edit::Resume(id) => {
            let sql = format!(
                "UPDATE {tasks} SET status = CASE WHEN openRound IS NULL THEN {WAITING} \
                 ELSE {RUNNING} END WHERE id = ? AND {is_unfinished}"
            );
            (by_id(sql, id), Some(Duration::ZERO))
        }
        Edit::Delete(id) => (by_id(format!("DELETE FROM {tasks} WHERE id = ?"), id), None),
        Edit::Signal(signal) => {
            signal.check()?;
            (task_signal::insertion(db, signal), Some(Duration::ZERO))
        }
    };
    Ok((db.write(sql).await? > 0, due_in))
}

fn due_in(row: &TaskRow, at: Moment) -> Option<Duration> {
    let Some(due) = &row.progress.next_trigger_time else { return Some(Duration::ZERO) };
    let due = CivilTime(due.clone()).in_zone(at.column_zone)?;
    Some(time::between(at.now, due))
}
