//! Creates and edits tasks for operators, and records each change in `TaskAudit`.

use serde_json::json;
use taskbell_core::duration::DurationText;
use taskbell_core::operation::is_same_definition;
use taskbell_core::task::TaskRow;
use taskbell_core::task::debounce::Debounce;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::status::{INVALID, WAITING};
use taskbell_core::time::Moment;
use taskbell_core::{rules, time};

use super::AdminStore;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::tables::task::{Reading, definition};
use crate::store::tables::{snapshot, task, task_audit, task_control, task_link};
use crate::store::tasks::{self, Edit, NewTask};
use crate::store::{Result, StoreError};

/// The condition that the stored row must meet for a definition to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Revision(String),
}

/// What writing a definition did to a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defined {
    Created,
    /// These fields changed.
    Updated(Vec<&'static str>),
    Unchanged,
    Deleted,
    /// An import left the task unchanged, although it differs in these fields.
    Kept(Vec<&'static str>),
    /// The task was deleted after an earlier import, and this import did not recreate it.
    Gone,
    /// An earlier import created the task, and this import no longer includes it.
    Orphaned,
}

impl AdminStore {
    /// Creates or updates a task. Returns `None` if the stored row does not match `expect`.
    pub async fn define(
        &self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        expect: &Expect,
    ) -> Result<Option<Defined>> {
        self.db
            .with_connection(async |db| {
                let at = snapshot::begin(db).await?.at;
                task_link::check_parents(db, &wanted.checked(id)?.0).await?;
                let defined = define(db, actor, id, wanted, expect, at).await?;
                db.commit().await.map(|()| defined)
            })
            .await
    }

    /// Saves a task as the SDK's debounce does.
    pub async fn debounce(
        &self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        debounce: Debounce,
    ) -> Result<()> {
        let (row, schedule) = wanted.checked(id)?;
        let save = Edit::Debounce(Box::new(NewTask { row, schedule }), debounce);
        let detail = json!({
            "action": "edit",
            "definition": wanted.summary(),
            "debounce": DurationText(debounce.quiet),
            "max_wait": DurationText(debounce.max_wait),
        });
        self.db
            .with_connection(async |db| {
                let at = snapshot::begin(db).await?.at;
                tasks::edit(db, &save).await?;
                task_audit::add(db, actor, Some(id), detail.clone(), at).await?;
                db.commit().await
            })
            .await
    }
}

pub(crate) async fn define(
    db: &mut Db<'_>,
    actor: &str,
    id: &str,
    wanted: &Definition,
    expect: &Expect,
    at: Moment,
) -> Result<Option<Defined>> {
    let (row, schedule) = wanted.checked(id)?;
    let task = NewTask { row, schedule };
    task_control::check_calendar_exists(db, &task.row).await?;
    let Some(stored) = task::by_ids(db, vec![id], Reading::Whole, Locking::Wait).await?.remove(id)
    else {
        if let Expect::Revision(_) = expect {
            return Err(StoreError::NoSuchTask(id.to_owned()));
        }
        if !db
            .insert_if_absent(definition::insertion(db, &task.timed(wanted, at)?, None, at))
            .await?
        {
            return Ok(None);
        }
        let detail = json!({"action": "create", "definition": wanted.summary()});
        task_audit::add(db, actor, Some(id), detail, at).await?;
        return Ok(Some(Defined::Created));
    };

    let old = Definition::of(&stored, at.column_zone);
    match expect {
        Expect::Revision(seen) if is_same_definition(seen, &old) => {}
        Expect::Anything => {}
        _ => return Ok(None),
    }
    wanted.reject_quoted(&old)?;
    let mut changes = wanted.changes_from(&old);
    let detail = json!({"action": "edit", "changes": wanted.describe(&changes, &old)});
    changes.extend((stored.progress.status == INVALID).then_some("status"));
    if changes.is_empty() {
        return Ok(Some(Defined::Unchanged));
    }
    let is_retimed = wanted.retimes(&stored, at.column_zone);
    let retimed = is_retimed.then(|| task.timed(wanted, at)).transpose()?;
    let retimed = retimed.map(|row| rules::redefined(&stored, row, at));
    db.write(update(task.row, retimed, stored)).await?;
    task_audit::add(db, actor, Some(id), detail, at).await?;
    Ok(Some(Defined::Updated(changes)))
}

impl NewTask {
    /// Returns the row with its trigger times. Unlike in the SDK, an operator's one-shot task keeps
    /// its time zone, and keeps its `at` even after its parents have moved its next time.
    fn timed(&self, wanted: &Definition, at: Moment) -> Result<TaskRow> {
        let mut row =
            TaskRow { time_zone_id: self.row.time_zone_id.clone(), ..self.with_times(at)? };
        if row.has_parents() {
            row.first_trigger_time =
                wanted.at.map(|first| CivilTime::new(time::ceil(first), at.column_zone).0);
        }
        Ok(row)
    }
}

/// Builds the UPDATE for an edit. A finished task runs again only if it gets a new time, and a
/// paused task stays paused.
fn update(wanted: TaskRow, retimed: Option<TaskRow>, stored: TaskRow) -> Sql {
    let repaired_status =
        format!("status = CASE WHEN status = {INVALID} THEN {WAITING} ELSE status END");
    let (row, status) = match retimed {
        Some(row) => (row, definition::reviving()),
        None => {
            let TaskRow { first_trigger_time, progress, .. } = stored;
            (TaskRow { first_trigger_time, progress, ..wanted }, repaired_status)
        }
    };
    definition::redefinition(&row).then(&format!(", {status} WHERE id = ?")).bind(row.id)
}
