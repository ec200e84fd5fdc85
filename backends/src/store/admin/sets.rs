//! Applies a set of tasks in one transaction.

mod imports;

use std::collections::{HashMap, HashSet};

use serde_json::json;
use taskbell_core::name::{Name, digest};
use taskbell_core::operation::{Effect, Operation, Precondition};
use taskbell_core::rules;
use taskbell_core::task::Invalid;
use taskbell_core::task::definition::Definition;
use taskbell_core::time::Moment;

pub use self::imports::Import;
use super::definitions::{Defined, Expect};
use super::{AdminStore, definitions};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::controls::operations;
use crate::store::tables::task::Reading;
use crate::store::tables::{snapshot, task, task_audit, task_link};
use crate::store::{Result, StoreError};

/// Tasks that are managed together, such as those in one file.
#[derive(Clone, Debug)]
pub struct TaskSet {
    pub name: String,
    pub tasks: Vec<(String, Definition)>,
    /// The calendars and limits to set before the tasks.
    pub controls: Vec<Operation>,
    /// Deletes the tasks that were last applied under this name and are no longer in the set.
    pub prune: bool,
    pub dry_run: bool,
    pub import: Option<Import>,
}

pub struct Applied {
    pub tasks: Vec<(String, Defined)>,
    /// Whether each of the set's controls changed.
    pub controls: Vec<bool>,
}

impl TaskSet {
    /// The value of `Task.declaration` for the tasks in this set.
    fn declaration(&self) -> String {
        digest(&["apply", Name::fold(&self.name).as_str()])
    }

    fn ids(&self) -> Vec<&str> {
        self.tasks.iter().map(|(id, _)| id.as_str()).collect()
    }
}

impl AdminStore {
    /// Applies all of the set or none of it. If a task is invalid, the error names its id.
    pub async fn apply_set(&self, actor: &str, set: &TaskSet) -> Result<Applied> {
        set.controls.iter().try_for_each(Operation::check)?;
        self.db
            .with_connection(async |db| {
                // This reads the whole table, so it comes before any lock is taken.
                let needs_dropped = set.prune || set.import.is_some();
                let dropped = if needs_dropped { dropped_from(db, set).await? } else { Vec::new() };
                let snapshot = snapshot::begin(db).await?;
                let at = snapshot.at;
                let mut controls = Vec::new();
                for control in &set.controls {
                    let seen = Precondition::default();
                    let effect =
                        operations::app::operate_on_app(db, actor, control, &seen, &snapshot)
                            .await?;
                    controls.push(effect == Effect::Changed);
                }
                let mut applied = Vec::new();
                for id in dropped {
                    if !set.prune {
                        applied.push((id, Defined::Orphaned));
                    } else if lock_member(db, &id, set).await? {
                        let delete = Operation::Delete { task: id.clone() };
                        let _ = operations::operate_on_task(
                            db,
                            actor,
                            &id,
                            &delete,
                            &Precondition::default(),
                        )
                        .await?;
                        if set.import.is_some() {
                            imports::forget_import(db, &id).await?;
                        }
                        applied.push((id, Defined::Deleted));
                    }
                }
                for (id, wanted) in &set.tasks {
                    let defined = match &set.import {
                        Some(import) => {
                            imports::import_member(db, actor, id, wanted, set, import, at).await
                        }
                        None => define_member(db, actor, id, wanted, set, at).await,
                    };
                    applied.push((id.clone(), defined.map_err(|error| with_task_id(id, error))?));
                }
                check_cycles(db, set).await?;
                // A dry run does the same work, so that it finds the same errors.
                if set.dry_run {
                    db.rollback().await?;
                } else {
                    db.commit().await?;
                }
                Ok(Applied { tasks: applied, controls })
            })
            .await
    }
}

fn with_task_id(id: &str, error: StoreError) -> StoreError {
    match error {
        StoreError::Invalid(invalid) => Invalid::new("tasks", format!("{id:?}: {invalid}")).into(),
        other => other,
    }
}

async fn dropped_from(db: &mut Db<'_>, set: &TaskSet) -> Result<Vec<String>> {
    let kept: HashSet<_> = set.ids().into_iter().collect();
    let mut members = match set.import.as_ref().and_then(|import| import.orphans.clone()) {
        Some(orphans) => orphans,
        None => {
            let sql = Sql::new("SELECT id FROM Task WHERE declaration = ? ORDER BY id");
            let mut rows = db.select(sql.bind(set.declaration())).await?;
            rows.iter_mut().map(|row| row.text()).collect::<Result<_>>()?
        }
    };
    members.retain(|id| !kept.contains(id.as_str()));
    Ok(members)
}

/// Locks the task's row. Returns false if the task is no longer in the set.
async fn lock_member(db: &mut Db<'_>, id: &str, set: &TaskSet) -> Result<bool> {
    let locking = db.engine.locking(Locking::Wait);
    let sql = Sql::new(format!("SELECT 1 FROM Task WHERE id = ? AND declaration = ? {locking}"));
    Ok(!db.select(sql.bind(id).bind(set.declaration())).await?.is_empty())
}

pub(crate) async fn define_member(
    db: &mut Db<'_>,
    actor: &str,
    id: &str,
    wanted: &Definition,
    set: &TaskSet,
    at: Moment,
) -> Result<Defined> {
    let defined = definitions::define(db, actor, id, wanted, &Expect::Anything, at).await?;
    let defined = defined.ok_or(Invalid::new("id", "was inserted by someone else just now"))?;
    let same = db.engine.null_safe_equals();
    let sql = Sql::new(format!(
        "UPDATE Task SET declaration = ? WHERE id = ? AND NOT (declaration {same} ?)"
    ));
    let has_joined =
        db.write(sql.bind(set.declaration()).bind(id).bind(set.declaration())).await? > 0;
    let changes = match defined {
        Defined::Updated(changes) if has_joined => changes,
        Defined::Unchanged if has_joined => Vec::new(),
        _ => return Ok(defined),
    };
    // Joining is audited, because pruning this set can now delete the task.
    task_audit::add(db, actor, Some(id), json!({"action": "join_set", "set": set.name}), at)
        .await?;
    Ok(Defined::Updated([changes, vec!["set"]].concat()))
}

/// Rejects dependency cycles. Call it after the whole set is written, because a partly written set
/// may form a cycle with definitions that are about to be replaced.
async fn check_cycles(db: &mut Db<'_>, set: &TaskSet) -> Result<()> {
    let rows = task::by_ids(db, set.ids(), Reading::WithoutData, Locking::None).await?;
    let members: HashMap<_, _> =
        rows.iter().map(|(id, row)| (id.as_str(), row.parents())).collect();

    // A search from every member would be quadratic in a chain's length, with the rows locked. A
    // cycle either stays among the members or passes through a parent outside the set.
    let named = members.values().flatten().map(String::as_str).collect();
    let parents = task::by_ids(db, named, Reading::WithoutData, Locking::None).await?;
    let graph =
        members.iter().map(|(id, parents)| (*id, parents.iter().map(String::as_str).collect()));
    let in_a_cycle = rules::in_a_cycle(&graph.collect());
    for row in parents.values() {
        if in_a_cycle == Some(&row.id) || (!members.contains_key(&*row.id) && row.has_parents()) {
            task_link::check_parents(db, row)
                .await
                .map_err(|error| with_task_id(&row.id, error))?;
        }
    }
    Ok(())
}
