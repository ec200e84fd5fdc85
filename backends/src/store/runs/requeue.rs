//! Ends the wait of runs that the caller has locked.

use taskbell_core::rules::Changes;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::{Run, RunState};

use super::committed::Committed;
use crate::db::Db;
use crate::store::Result;
use crate::store::tables::task_run;

/// Queues the runs, and commits. A run waits for its turn instead if its type has a limit, or if
/// `takes_turns`.
pub(crate) async fn requeue(
    db: &mut Db<'_>,
    runs: Vec<Run>,
    snapshot: &Snapshot,
    takes_turns: impl Fn(&Run) -> bool,
) -> Result<Committed> {
    let moved = |run: Run| match snapshot.controls.has_limit_for(&run) || takes_turns(&run) {
        true => run.limited(snapshot.at.now),
        false => run.moved(RunState::Queued, snapshot.at.now),
    };
    let changed_runs: Vec<_> = runs.into_iter().map(moved).collect();
    task_run::update(db, &changed_runs).await?;
    db.commit().await?;
    Ok(Committed::of(
        Changes { changed_runs, ..Changes::default() },
        false,
        Vec::new(),
        snapshot.at,
    ))
}
