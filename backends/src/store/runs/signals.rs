//! Waking suspended runs for their signals. The next attempt then takes the signal (`steps`).
//!
//! Two stages look for a match, and both hold the task's row: the finish that suspends a run, and a
//! server's check of each new signal. Whichever comes second sees what the first has committed, so
//! no signal is missed.

#[cfg(feature = "scheduler")]
pub(crate) mod new_signals;

use std::collections::HashSet;

use jiff::Timestamp;
use taskbell_core::run::{Run, RunState};

use crate::db::Db;
use crate::db::batch::{Column, Kind};
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::{TASK_ID, task_run, task_signal};

const WAITS: [Column; 4] =
    [TASK_ID, Column("shard", Kind::Int), Column("step", Kind::Short), Column("name", Kind::Short)];

/// Queues those of the runs that are about to be suspended although their signal has come.
pub(super) async fn queue_if_signalled(
    db: &mut Db<'_>,
    runs: &mut [Run],
    now: Timestamp,
) -> Result<()> {
    let mut waits = Vec::new();
    for Run { key, suspension, .. } in runs.iter() {
        let Some(suspension) = suspension else { continue };
        let signals = suspension.signals.iter();
        waits.extend(signals.map(|name| cells![key.task_id, key.shard, suspension.name, *name]));
    }
    if waits.is_empty() {
        return Ok(());
    }
    // A gateway worker may have sent its `wait` to two servers, and the slower one may have taken
    // the signal since. Then the step is done.
    let sql = format!(
        "SELECT j.taskId, j.shard, (SELECT TRUE {} AND s.name = j.name LIMIT 1), \
         (SELECT TRUE FROM {} JOIN TaskStep AS p ON p.stepsId = r.stepsId WHERE r.taskId = j.taskId \
         AND r.shard = j.shard AND p.name = j.step AND p.state = 'done' LIMIT 1) FROM {}",
        task_signal::of_task(db, "j.taskId"),
        task_run::by_task(db),
        db.engine.batch(&WAITS),
    );
    let mut signalled = HashSet::new();
    for mut row in db.select_batch(sql, waits.into_iter().collect()).await? {
        let (key, has_signal, is_done) = (row.run_key()?, row.flag()?, row.flag()?);
        signalled.extend((has_signal || is_done).then_some(key));
    }
    for run in runs.iter_mut().filter(|run| signalled.contains(&run.key)) {
        *run = run.clone().moved(RunState::Queued, now);
    }
    Ok(())
}
