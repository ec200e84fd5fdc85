//! Writes the `Changes` that a rule returned, without letting one task block the others.

mod isolation;

use std::borrow::Cow;
use std::collections::HashSet;

use taskbell_core::rules::Changes;
use taskbell_core::run::Run;
use taskbell_core::time::Moment;

use self::isolation::Isolated;
pub(super) use self::isolation::WriteLimits;
use super::committed::{Committed, WriteFailure};
use super::quarantine::Quarantine;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::db::timer::WriteTimer;
use crate::store::Result;
use crate::store::tables::task_history::checkpoints;
use crate::store::tables::{task, task_history, task_link, task_run};

/// Writes changes in the caller's transaction, and quarantines the tasks whose writes fail.
#[derive(Clone, Default)]
pub(super) struct ChangeWriter {
    pub quarantine: Quarantine,
    pub limits: WriteLimits,
}

impl ChangeWriter {
    /// The caller has locked every affected row, and commits afterwards. A task whose writes fail
    /// or time out is left unchanged.
    pub async fn write(&self, db: &mut Db<'_>, changes: Changes, at: Moment) -> Result<Committed> {
        let quarantined = changes.tasks.keys().filter(|id| self.quarantine.contains(id));
        let mut refused: Vec<_> =
            quarantined.map(|id| (id.clone(), WriteFailure::NotTried)).collect();
        let mut changes = without(changes, &refused);
        for (id, progress) in &mut changes.tasks {
            progress.first_seen = changes.tasks_before[id].first_seen_after_write(at.now);
        }
        let written = if changes.tasks.is_empty() && changes.history.is_empty() {
            // Only runs change. Users have no triggers or locks on those, so no timeout is needed.
            let mut untimed = WriteTimer::new(db.engine, None);
            let has_dependents = write_all(db, &changes, &mut untimed).await?;
            Isolated { has_dependents, refused: Vec::new() }
        } else {
            self.write_isolated(db, &changes).await?
        };
        for (id, failure) in &written.refused {
            self.quarantine.add([id.as_str()], failure);
        }
        let changes = without(changes, &written.refused);
        refused.extend(written.refused);
        // A row that has replaced a task waits for the old task's runs to end.
        let ends_orphan =
            changes.removed_runs.iter().any(|run| !changes.tasks.contains_key(&run.task_id));
        let more_is_due = written.has_dependents || changes.extra_ended || ends_orphan;
        Ok(Committed::of(changes, more_is_due, refused, at))
    }

    /// Like `write`, but also runs each task's extra statements, unless its changes could not be
    /// written. The returned flag is true if any extra statement matched a row.
    #[cfg(feature = "scheduler")]
    pub async fn write_with_statements(
        &self,
        db: &mut Db<'_>,
        changes: Changes,
        extras: Vec<(String, Vec<Sql>)>,
        at: Moment,
    ) -> Result<(Committed, bool)> {
        let committed = self.write(db, changes, at).await?;
        let mut wrote = false;
        for (task_id, statements) in extras {
            if committed.was_refused(&task_id) {
                continue;
            }
            for sql in statements {
                wrote |= db.write(sql).await? > 0;
            }
        }
        Ok((committed, wrote))
    }
}

/// Returns whether other tasks run after one of the changed ones.
async fn write_all(db: &mut Db<'_>, changes: &Changes, timer: &mut WriteTimer<'_>) -> Result<bool> {
    timer.watch(task::write_progress(db, changes)).await?;
    timer.watch(task_history::insert(db, &changes.history)).await?;
    timer.watch(task_run::delete(db, &changes.removed_runs)).await?;
    timer.watch(task_run::update(db, &changes.changed_runs)).await?;
    timer.watch(insert_runs(db, &changes.new_runs)).await?;
    timer.watch(task_link::notify_children(db, &changes.round_ends)).await
}

async fn insert_runs(db: &mut Db<'_>, runs: &[Run]) -> Result<()> {
    let mut runs = Cow::from(runs);
    let mut checkpoints = Vec::new();
    if runs.iter().any(|run| run.has_checkpoint) {
        checkpoints = checkpoints::find_checkpoints(db, runs.to_mut()).await?;
    }
    task_run::insert(db, &runs).await?;
    checkpoints::restore_checkpoints(db, checkpoints).await
}

fn without(changes: Changes, refused: &[(String, WriteFailure)]) -> Changes {
    let refused: HashSet<_> = refused.iter().map(|(id, _)| id.as_str()).collect();
    if refused.is_empty() { changes } else { changes.only(|id| !refused.contains(id)) }
}
