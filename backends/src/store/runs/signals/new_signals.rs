//! A server's check of the signals that no server has seen yet.

use std::collections::{HashMap, HashSet};

use taskbell_core::run::{Run, RunState};

use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::requeue::requeue;
use crate::store::runs::{RunStore, marked_tasks};
use crate::store::tables::task::Reading;
use crate::store::tables::{TASK_ID, snapshot, task, task_run};

const PAGE_SIGNALS: usize = 250;

struct UncheckedSignal {
    id: u64,
    task_id: String,
    name: String,
}

/// The result of checking one page of new signals.
#[derive(Debug)]
pub struct CheckedSignals {
    pub committed: Committed,
    /// The others stay new, because their tasks are locked.
    pub checked: usize,
    /// Where the next page starts, or 0 after the last.
    pub next: u64,
}

/// The FROM and WHERE clauses for the new signals.
pub(crate) fn new_signals(db: &Db<'_>) -> String {
    format!(
        "FROM TaskSignal AS s {} WHERE s.isNew = TRUE",
        db.engine.force_index("IX_TaskSignal_new")
    )
}

impl RunStore {
    /// Wakes the runs that wait for the new signals after the id `after`. A run waits for its turn
    /// instead of being queued if `takes_turns`.
    pub async fn check_new_signals(
        &self,
        after: u64,
        takes_turns: impl Fn(&Run) -> bool,
    ) -> Result<CheckedSignals> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_with_limits(db).await?;
                let mut signals = lock_page(db, after).await?;
                let next = signals.get(PAGE_SIGNALS - 1).map_or(0, |signal| signal.id);

                let ids = || signals.iter().map(|signal| signal.task_id.as_str());
                let tasks =
                    marked_tasks::lock_tasks(db, ids().collect(), Reading::WithoutData).await?;
                let unseen = ids().filter(|id| !tasks.contains_key(*id)).collect();
                let locked = task::by_ids(db, unseen, Reading::WithoutData, Locking::None).await?;
                let mut busy: HashSet<_> = locked.into_keys().collect();

                let of_tasks = signals.iter().filter(|signal| tasks.contains_key(&signal.task_id));
                let waiting = waiting_for(db, of_tasks.collect()).await?;
                let keys = waiting.iter().map(|(_, run)| &run.key).collect();
                let runs = task_run::lock_in_state(db, keys, RunState::Suspended).await?;
                let skipped = waiting.iter().filter(|(_, run)| !runs.contains_key(&run.key));
                busy.extend(skipped.map(|(task_id, _)| task_id.clone()));

                signals.retain(|signal| !busy.contains(&signal.task_id));
                let (of_tasks, without_task) =
                    signals.iter().partition(|signal| tasks.contains_key(&signal.task_id));
                mark_checked(db, db.engine.signal_task_created(), of_tasks).await?;
                mark_checked(db, "NULL", without_task).await?;
                let committed =
                    requeue(db, runs.into_values().collect(), &snapshot, &takes_turns).await?;
                Ok(CheckedSignals { committed, checked: signals.len(), next })
            })
            .await
    }
}

async fn lock_page(db: &mut Db<'_>, after: u64) -> Result<Vec<UncheckedSignal>> {
    let sql = Sql::new(format!(
        "SELECT s.id, s.taskId, RTRIM(s.name) {} AND s.id > ? ORDER BY s.id LIMIT {PAGE_SIGNALS} {}",
        new_signals(db),
        db.engine.locking(Locking::Skip),
    ));
    let rows = db.select(sql.bind(after)).await?.into_iter();
    // SQLite lets a user store bytes that are not text, which must not stop the other signals.
    let text =
        |bytes: Option<Vec<u8>>| String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
    rows.map(|mut row| {
        Ok(UncheckedSignal {
            id: row.int()?,
            task_id: text(row.optional_bytes()?),
            name: text(row.optional_bytes()?),
        })
    })
    .collect()
}

/// Returns the suspended runs that wait for these signals, each with the id that its signal names.
async fn waiting_for(
    db: &mut Db<'_>,
    signals: Vec<&UncheckedSignal>,
) -> Result<Vec<(String, Run)>> {
    let mut names = HashMap::<_, HashSet<_>>::new();
    for signal in signals {
        names.entry(&signal.task_id).or_default().insert(&signal.name);
    }
    // With a condition on the state, SQLite would read every suspended run for each task.
    let sql = format!(
        "SELECT j.taskId, {} FROM {} WHERE r.suspension IS NOT NULL",
        task_run::columns(db),
        task_run::of_batch(db, &[TASK_ID]),
    );
    let mut runs = Vec::new();
    for mut row in db.select_batch(sql, names.keys().map(|id| cells![**id]).collect()).await? {
        let task_id = row.text()?;
        let Some(run) = task_run::readable_run(&mut row) else { continue };
        let mut awaited = run.suspension.iter().flat_map(|suspension| &suspension.signals);
        if awaited.any(|name| names[&task_id].contains(name)) {
            runs.push((task_id, run));
        }
    }
    Ok(runs)
}

async fn mark_checked(
    db: &mut Db<'_>,
    task_created: &str,
    signals: Vec<&UncheckedSignal>,
) -> Result<()> {
    if !signals.is_empty() {
        let ids = listed(signals, |signal| signal.id.to_string());
        let primary = db.engine.force_index("PRIMARY");
        let sql = format!(
            "UPDATE TaskSignal {primary} SET isNew = FALSE, taskCreated = {task_created} WHERE id IN ({ids})"
        );
        db.script(sql).await?;
    }
    Ok(())
}
