//! Adding another scheduler's jobs, without undoing what operators have done to them since.

use std::collections::BTreeSet;

use taskbell_core::definition::Definition;
use taskbell_core::import;
use taskbell_core::name::{Name, digest};
use taskbell_core::operation::{Operation, Seen};
use taskbell_core::time::Moment;

use super::memos::Memo;
use super::{Defined, TaskSet};
use crate::store::Result;
use crate::store::engine::Locking;
use crate::store::rows::Reading;
use crate::store::session::Db;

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

impl Db<'_> {
    /// Makes the job new again, should it come back to the source.
    pub(super) async fn forget_import(&mut self, id: &str) -> Result<()> {
        let memo = self.import_memo(id).await?;
        self.replace_memo(&memo_name(id), memo.version, &false).await.map(drop)
    }

    /// Whether the job has been imported.
    async fn import_memo(&mut self, id: &str) -> Result<Memo<bool>> {
        let memo = self.memo(&memo_name(id)).await?;
        if memo.version > 0 {
            return Ok(memo);
        }
        // 0.1.0 kept a digest of the folded id, from which no migration can get the id back.
        let folded = format!("import:{}", digest(&[Name::fold(id).as_str()]));
        Ok(Memo { version: 0, value: self.memo(&folded).await?.value })
    }

    pub(super) async fn import_member(
        &mut self,
        actor: &str,
        id: &str,
        wanted: &Definition,
        set: &TaskSet,
        import: &Import,
        at: Moment,
    ) -> Result<Defined> {
        let memo = self.import_memo(id).await?;
        let is_new = !memo.value;
        let defined = match self.tasks(vec![id], Reading::Whole, Locking::None).await?.remove(id) {
            Some(stored) if !import.overwrite => {
                let stored = Definition::of(&stored, at.column_zone);
                let fields = import::differences(wanted, &stored, at.now);
                return Ok(if fields.is_empty() {
                    Defined::Unchanged
                } else {
                    Defined::Kept(fields)
                });
            }
            None if !is_new && !import.overwrite => return Ok(Defined::Gone),
            _ => self.define_member(actor, id, wanted, set, at).await?,
        };
        if defined == Defined::Created && import.paused.contains(id) {
            let _ = self
                .operate_on_task(actor, id, &Operation::Pause { task: id.into() }, &Seen::default())
                .await?;
        }
        if is_new {
            self.replace_memo(&memo_name(id), memo.version, &true).await?;
        }
        Ok(defined)
    }
}
