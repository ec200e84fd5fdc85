//! Adding another scheduler's jobs, without undoing what operators have done to them since.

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
use crate::store::tables::task_memo::Memo;
use crate::store::tables::{task, task_memo};

#[derive(Clone, Debug)]
pub struct Import {
    /// The ids of the tasks that are paused as they are created.
    pub paused: BTreeSet<String>,
    /// Replaces the tasks that exist, and creates deleted ones again.
    pub overwrite: bool,
}

/// It outlives the row, and so tells a deleted task from a new one.
fn memo_name(id: &str) -> String {
    format!("imported:{}", digest(&[id]))
}

/// Makes the job new again, should it come back to the source.
pub(crate) async fn forget_import(db: &mut Db<'_>, id: &str) -> Result<()> {
    let memo = import_memo(db, id).await?;
    task_memo::replace_memo(db, &memo_name(id), memo.version, &false).await.map(drop)
}

/// Whether the job has been imported.
async fn import_memo(db: &mut Db<'_>, id: &str) -> Result<Memo<bool>> {
    let memo = task_memo::memo(db, &memo_name(id)).await?;
    if memo.version > 0 {
        return Ok(memo);
    }
    // 0.1.0 kept a digest of the folded id, from which no migration can get the id back.
    let folded = format!("import:{}", digest(&[Name::normalize(id).as_str()]));
    Ok(Memo { version: 0, value: task_memo::memo(db, &folded).await?.value })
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
    let memo = import_memo(db, id).await?;
    let is_new = !memo.value;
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
        task_memo::replace_memo(db, &memo_name(id), memo.version, &true).await?;
    }
    Ok(defined)
}
