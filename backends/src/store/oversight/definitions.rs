//! Operators creating and editing tasks, each change with its entry in `TaskAudit`.

use std::collections::HashMap;

use serde_json::json;
use taskbell_core::definition::{Definition, has_parents};
use taskbell_core::name::{Name, digest};
use taskbell_core::operation::Operation;
use taskbell_core::task::status::{INVALID, WAITING};
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::{self, Moment};

use crate::store::engine::Locking;
use crate::store::rows::Reading;
use crate::store::session::{Db, Sql};
use crate::store::tasks::{DEFINITION, definition, insertion, reviving};
use crate::store::{NewTask, Result, Store, StoreError};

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
}

/// Tasks that are kept together, as in one file.
#[derive(Clone, Debug)]
pub struct TaskSet {
    pub name: String,
    pub tasks: Vec<(String, Definition)>,
    /// Deletes the tasks that were last applied under this name and are no longer in the set.
    pub prune: bool,
    pub dry_run: bool,
}

impl Store {
    /// `None` if the row is not as expected.
    pub async fn define(
        &self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        expect: &Expect,
    ) -> Result<Option<Defined>> {
        self.step(async |db| {
            let at = db.begin().await?;
            db.refuse_cycle(&wanted.checked(id)?.0).await?;
            let defined = db.define(actor, id, wanted, expect, at).await?;
            db.commit().await.map(|()| defined)
        })
        .await
    }

    /// All or nothing. An invalid task's error names its id.
    pub async fn apply_set(&self, actor: &str, set: &TaskSet) -> Result<Vec<(String, Defined)>> {
        self.step(async |db| {
            let mark = digest(&["apply", Name::fold(&set.name).as_str()]);
            let dropped = if set.prune { db.dropped_from(set, &mark).await? } else { Vec::new() };
            let (at, mut applied) = (db.begin().await?, Vec::new());
            for id in dropped {
                db.operate_on_task(actor, &id, &Operation::Delete { task: id.clone() }, at).await?;
                applied.push((id, Defined::Deleted));
            }
            for (id, wanted) in &set.tasks {
                let defined = db.define(actor, id, wanted, &Expect::Anything, at).await;
                let raced = || Invalid::new("id", "was inserted by someone else just now").into();
                let defined = defined.and_then(|it| it.ok_or_else(raced));
                applied.push((id.clone(), defined.map_err(|error| naming(id, error))?));
                let sql = Sql::new("UPDATE Task SET declaration = ? WHERE id = ?");
                db.write(sql.bind(mark.clone()).bind(id.clone())).await?;
            }
            db.check_whole(set).await?;
            // A dry run does the same work, so that it finds the same faults.
            let commit = db.engine.commit();
            db.script(if set.dry_run {
                commit.replacen("COMMIT", "ROLLBACK", 1)
            } else {
                commit.into()
            })
            .await?;
            Ok(applied)
        })
        .await
    }
}

fn naming(id: &str, error: StoreError) -> StoreError {
    match error {
        StoreError::Invalid(fault) => Invalid::new("tasks", format!("{id:?}: {fault}")).into(),
        other => other,
    }
}

impl Db<'_> {
    /// Once all of a set is written, as a part of it may form a cycle with what the rest replaces.
    async fn check_whole(&mut self, set: &TaskSet) -> Result<()> {
        let ids = set.tasks.iter().map(|(id, _)| id.as_str()).collect();
        let rows = self.tasks(ids, Reading::WithoutData, Locking::None).await?;
        let mut spellings = HashMap::new();
        for (id, row) in set.tasks.iter().filter_map(|(id, _)| Some((id, rows.get(id)?))) {
            if let Some(other) = spellings.insert(&row.id, id) {
                let cause = format!("{other:?} and {id:?} are one id to the database");
                return Err(Invalid::new("tasks", cause).into());
            }
            self.refuse_cycle(row).await.map_err(|error| naming(id, error))?;
        }
        Ok(())
    }

    async fn dropped_from(&mut self, set: &TaskSet, mark: &str) -> Result<Vec<String>> {
        // The table decides which spellings of an id are the same.
        let ids = set.tasks.iter().map(|(id, _)| id.as_str()).collect();
        let kept = self.tasks(ids, Reading::WithoutData, Locking::None).await?;
        let sql = Sql::new("SELECT id FROM Task WHERE declaration = ? ORDER BY id");
        let mut rows = self.select(sql.bind(mark.to_owned())).await?;
        let mut members = rows.iter_mut().map(|row| row.text()).collect::<Result<Vec<_>>>()?;
        members.retain(|id| !kept.values().any(|task| task.id == *id));
        Ok(members)
    }

    async fn define(
        &mut self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        expect: &Expect,
        at: Moment,
    ) -> Result<Option<Defined>> {
        let (row, schedule) = wanted.checked(id)?;
        let task = NewTask { row, schedule };
        self.refuse_unknown_calendar(&task.row).await?;
        let Some(stored) = self.tasks(vec![id], Reading::Whole, Locking::Wait).await?.remove(id)
        else {
            if let Expect::Revision(_) = expect {
                return Err(StoreError::NoSuchTask(id.to_owned()));
            }
            if !self.insert(insertion(&task.timed(wanted, at)?, None, at)).await? {
                return Ok(None);
            }
            let detail = json!({"action": "create", "type": task.row.task_type, "cron": task.row.cron_string});
            self.audit(actor, Some(id), detail, at).await?;
            return Ok(Some(Defined::Created));
        };

        let old = Definition::of(&stored, at.column_zone);
        match expect {
            Expect::Revision(seen) if *seen == old.revision() => {}
            Expect::Anything => {}
            _ => return Ok(None),
        }
        let mut changes = wanted.changes_from(&old);
        let detail = json!({"action": "edit", "changes": wanted.describe(&changes, &old)});
        changes.extend((stored.progress.status == INVALID).then_some("status"));
        if changes.is_empty() {
            return Ok(Some(Defined::Unchanged));
        }
        // A task that gains or loses parents keeps its `at` in another column.
        let is_moved = wanted.at.is_some() && has_parents(&task.row) != has_parents(&stored);
        let is_retimed =
            is_moved || wanted.is_retimed_by(&changes) || stored.timing(at.column_zone).is_err();
        let retimed = is_retimed.then(|| task.timed(wanted, at)).transpose()?;
        self.write(update(task.row, retimed, stored)).await?;
        self.audit(actor, Some(id), detail, at).await?;
        Ok(Some(Defined::Updated(changes)))
    }

    async fn refuse_unknown_calendar(&mut self, task: &TaskRow) -> Result<()> {
        match task.options()?.calendar {
            Some(name) if self.calendar(&name).await?.is_none() => {
                Err(Invalid::unknown_calendar(&name).into())
            }
            _ => Ok(()),
        }
    }
}

impl NewTask {
    /// Unlike the SDK's, an operator's one-shot task keeps the zone that it was given, and its `at`
    /// even once parents have moved its next time.
    fn timed(&self, wanted: &Definition, at: Moment) -> Result<TaskRow> {
        let mut row =
            TaskRow { time_zone_id: self.row.time_zone_id.clone(), ..self.with_times(at)? };
        if has_parents(&row) {
            row.first_trigger_time =
                wanted.at.map(|first| time::to_column(time::ceil(first), at.column_zone));
        }
        Ok(row)
    }
}

/// Only a new time makes a task that has ended run again, and nothing here undoes a pause.
fn update(wanted: TaskRow, retimed: Option<TaskRow>, stored: TaskRow) -> Sql {
    let mended = format!("status = CASE WHEN status = {INVALID} THEN {WAITING} ELSE status END");
    let (row, status) = match retimed {
        Some(row) => (row, reviving()),
        None => {
            let TaskRow { first_trigger_time, progress, .. } = stored;
            (TaskRow { first_trigger_time, progress, ..wanted }, mended)
        }
    };
    let columns = DEFINITION.map(|column| format!("{column} = ?")).join(", ");
    let sql =
        Sql::new(format!("UPDATE Task SET {columns}, nextTriggerTime = ?, {status} WHERE id = ?"));
    definition(sql, &row).bind(row.progress.next_trigger_time).bind(row.id)
}
