//! Imports another scheduler's jobs without undoing what operators have changed since the last
//! import.

use std::collections::BTreeSet;

use taskbell_core::admin::import;
use taskbell_core::name::{Name, digest};
use taskbell_core::operation::{Operation, Precondition};
use taskbell_core::task::definition::Definition;
use taskbell_core::time::Moment;

use super::TaskSet;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::admin::definitions::Defined;
use crate::store::controls::operations;
use crate::store::tables::task::Reading;
use crate::store::tables::task_memo::SharedState;
use crate::store::tables::{task, task_memo};

/// The options of an import.
#[derive(Clone, Debug)]
pub struct Import {
    /// The ids of the tasks to create paused.
    pub paused: BTreeSet<String>,
    /// Replaces the tasks that exist, and creates deleted ones again.
    pub overwrite: bool,
    /// If the request is one batch of a larger import, the only tasks that count as no longer in
    /// the set.
    pub orphans: Option<Vec<String>>,
}

/// The name of the `TaskMemo` row that marks a job as imported. It outlives the task's row, and so
/// distinguishes a deleted task from a new one.
fn marker_name(id: &str) -> String {
    format!("imported:{}", digest(&[id]))
}

/// Clears the marker, so that the job counts as new if it reappears in the source.
pub(crate) async fn forget_import(db: &mut Db<'_>, id: &str) -> Result<()> {
    let marker = import_marker(db, id).await?;
    task_memo::replace(db, &marker_name(id), marker.version, &false).await.map(drop)
}

/// Reads whether the job has been imported.
async fn import_marker(db: &mut Db<'_>, id: &str) -> Result<SharedState<bool>> {
    let marker = task_memo::read(db, &marker_name(id)).await?;
    if marker.version > 0 {
        return Ok(marker);
    }
    // 0.1.0 stored a digest of the normalized id. No migration can recover the id from that.
    let legacy_name = format!("import:{}", digest(&[Name::fold(id).as_str()]));
    Ok(SharedState { version: 0, value: task_memo::read(db, &legacy_name).await?.value })
}

pub(crate) async fn import_member(
    db: &mut Db<'_>,
    actor: &str,
    id: &str,
    wanted: &Definition,
    set: &TaskSet,
    import: &Import,
    at: Moment,
) -> Result<Defined> {
    let marker = import_marker(db, id).await?;
    let is_new = !marker.value;
    let defined = match task::by_ids(db, vec![id], Reading::Whole, Locking::None).await?.remove(id)
    {
        Some(stored) if !import.overwrite => {
            let stored = Definition::of(&stored, at.column_zone);
            let fields = import::differences(wanted, &stored, at.now);
            return Ok(if fields.is_empty() { Defined::Unchanged } else { Defined::Kept(fields) });
        }
        None if !is_new && !import.overwrite => return Ok(Defined::Gone),
        _ => super::define_member(db, actor, id, wanted, set, at).await?,
    };
    if defined == Defined::Created && import.paused.contains(id) {
        let _ = operations::operate_on_task(
            db,
            actor,
            id,
            &Operation::Pause { task: id.into() },
            &Precondition::default(),
        )
        .await?;
    }
    if is_new {
        task_memo::replace(db, &marker_name(id), marker.version, &true).await?;
    }
    Ok(defined)
}
