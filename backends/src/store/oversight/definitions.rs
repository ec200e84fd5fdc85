//! Operators creating and editing tasks, each change with its entry in `TaskAudit`.

use serde_json::json;
use taskbell_core::definition::Definition;
use taskbell_core::name::digest;
use taskbell_core::operation::Operation;
use taskbell_core::task::status::{INVALID, WAITING};
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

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
            let defined = db.define(actor, id, wanted, expect, at).await?;
            db.commit().await.map(|()| defined)
        })
        .await
    }

    /// All or nothing. An invalid task's error names its id.
    pub async fn apply_set(&self, actor: &str, set: &TaskSet) -> Result<Vec<(String, Defined)>> {
        self.step(async |db| {
            let mark = digest(&["apply", &set.name]);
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
        self.refuse_cycle(&task.row).await?;
        self.refuse_unknown_calendar(&task.row).await?;
        let Some(stored) = self.tasks(vec![id], Reading::Whole, Locking::Wait).await?.remove(id)
        else {
            if let Expect::Revision(_) = expect {
                return Err(StoreError::NoSuchTask(id.to_owned()));
            }
            if !self.insert(insertion(&task.timed(at)?, None, at)).await? {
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
        let is_retimed = wanted.is_retimed_by(&changes) || stored.timing(at.column_zone).is_err();
        self.write(update(task, stored, is_retimed, at)?).await?;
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
    /// Unlike the SDK's, an operator's one-shot task keeps the zone that it was given.
    fn timed(&self, at: Moment) -> Result<TaskRow> {
        Ok(TaskRow { time_zone_id: self.row.time_zone_id.clone(), ..self.with_times(at)? })
    }
}

/// Only a new time makes a task that has ended run again, and nothing here undoes a pause.
fn update(task: NewTask, stored: TaskRow, is_retimed: bool, at: Moment) -> Result<Sql> {
    let mended = format!("status = CASE WHEN status = {INVALID} THEN {WAITING} ELSE status END");
    let (row, status) = match is_retimed {
        true => (task.timed(at)?, reviving()),
        false => {
            let TaskRow { first_trigger_time, progress, .. } = stored;
            (TaskRow { first_trigger_time, progress, ..task.row }, mended)
        }
    };
    let columns = DEFINITION.map(|column| format!("{column} = ?")).join(", ");
    let sql =
        Sql::new(format!("UPDATE Task SET {columns}, nextTriggerTime = ?, {status} WHERE id = ?"));
    Ok(definition(sql, &row).bind(row.progress.next_trigger_time).bind(row.id))
}
