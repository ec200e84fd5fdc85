//! Operators creating and editing tasks, each change with its entry in `TaskAudit`.

use serde_json::json;
use taskbell_core::operation::is_same_definition;
use taskbell_core::task::TaskRow;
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
use crate::store::tables::{task, task_audit, task_control, task_link};
use crate::store::tasks::NewTask;
use crate::store::{Result, StoreError};

/// What must hold of the row for a definition to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Revision(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defined {
    Created,
    /// In these fields.
    Updated(Vec<&'static str>),
    Unchanged,
    Deleted,
    /// An import left it as it is, though it differs in these fields.
    Kept(Vec<&'static str>),
    /// It was deleted after an import, and this one did not bring it back.
    Gone,
    /// An earlier import made it, and this one no longer has it.
    Orphaned,
}

impl AdminStore {
    /// `None` if the row is not as expected.
    pub async fn define(
        &self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        expect: &Expect,
    ) -> Result<Option<Defined>> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                task_link::refuse_cycle(db, &wanted.checked(id)?.0).await?;
                let defined = define(db, actor, id, wanted, expect, at).await?;
                db.commit().await.map(|()| defined)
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
    task_control::refuse_unknown_calendar(db, &task.row).await?;
    let Some(stored) = task::by_ids(db, vec![id], Reading::Whole, Locking::Wait).await?.remove(id)
    else {
        if let Expect::Revision(_) = expect {
            return Err(StoreError::NoSuchTask(id.to_owned()));
        }
        if !db.insert_if_absent(definition::insertion(&task.timed(wanted, at)?, None, at)).await? {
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
    /// Unlike the SDK's, an operator's one-shot task keeps the zone that it was given, and its `at`
    /// even once parents have moved its next time.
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

/// Only a new time makes a task that has ended run again, and nothing here undoes a pause.
fn update(wanted: TaskRow, retimed: Option<TaskRow>, stored: TaskRow) -> Sql {
    let mended = format!("status = CASE WHEN status = {INVALID} THEN {WAITING} ELSE status END");
    let (row, status) = match retimed {
        Some(row) => (row, definition::reviving()),
        None => {
            let TaskRow { first_trigger_time, progress, .. } = stored;
            (TaskRow { first_trigger_time, progress, ..wanted }, mended)
        }
    };
    definition::redefinition(&row).then(&format!(", {status} WHERE id = ?")).bind(row.id)
}
