//! The rounds that one transaction opens, and where their runs wait.

use std::collections::HashSet;

use taskbell_core::name::Name;
use taskbell_core::route::QueueKey;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{Changes, new_runs};
use taskbell_core::run::{Run, RunState};
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;

use super::Opened;
use crate::db::Db;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::runs::due::DueQueue;
use crate::store::runs::order::wake_ordered;
use crate::store::tables::task::order;

/// What opening has shown about the backlog.
#[derive(Debug, Default)]
pub struct Findings {
    /// The queues that got a run with a `groupId`.
    pub queues_with_groups: HashSet<QueueKey>,
    /// The due tasks in which many waited for these mutexes. More may be behind them.
    pub crowded: Vec<(DueQueue, Vec<Name>)>,
}

impl Findings {
    pub fn extend(&mut self, later: Self) {
        self.queues_with_groups.extend(later.queues_with_groups);
        self.crowded.extend(later.crowded);
    }
}

/// Why tasks are being opened.
#[derive(Clone, Copy)]
pub(crate) enum Opening<'a> {
    /// They are due, whether or not it is their turn.
    Due(&'a DueQueue),
    /// They were chosen one by one, so they need not wait for a turn. The queue is given if known.
    InTurn(Option<&'a DueQueue>),
    /// They only get their times, and no round.
    TimesOnly,
}

#[derive(Default)]
pub(crate) struct OpenBatch {
    pub changes: Changes,
    /// The tasks with a mutex that were noted since the last `set_waiting`.
    with_mutex: Vec<TaskRow>,
    /// How many of the new runs `set_waiting` has handled.
    handled: usize,
    found: Findings,
}

impl OpenBatch {
    /// Call it with each task that may have been opened.
    pub(super) fn note(&mut self, task: TaskRow) {
        if task.mutex_id.is_some() {
            self.with_mutex.push(task);
        }
    }

    /// Takes the newest runs out of the queue if they must wait.
    pub(super) async fn set_waiting(
        &mut self,
        db: &mut Db<'_>,
        snapshot: &Snapshot,
        opening: Opening<'_>,
    ) -> Result<()> {
        let (due, is_in_turn) = match opening {
            Opening::Due(due) => (Some(due), false),
            Opening::InTurn(due) => (due, true),
            Opening::TimesOnly => (None, false),
        };
        let behind = order::behind(db, self.with_mutex.iter().collect()).await?;
        let runs = &mut self.changes.new_runs[self.handled..];
        let waits_for_turn = |run: &Run| {
            !is_in_turn
                && due.is_some_and(|due| due.takes_turns || snapshot.controls.has_limit_for(run))
        };
        let crowded = new_runs::set_waiting(runs, &behind, waits_for_turn);
        if let Some(due) = due {
            if runs.iter().any(|run| !run.placement.group.is_empty()) {
                self.found.queues_with_groups.insert(due.key());
            }
            if !crowded.is_empty() {
                let mut due = due.clone();
                due.takes_turns |= is_in_turn;
                self.found.crowded.push((due, crowded));
            }
        }
        self.with_mutex.clear();
        self.handled = self.changes.new_runs.len();
        Ok(())
    }
}

impl RunStore {
    pub(crate) async fn commit_opened(
        &self,
        db: &mut Db<'_>,
        batch: OpenBatch,
        at: Moment,
    ) -> Result<Opened> {
        let OpenBatch { changes, found, .. } = batch;
        let ordered = changes.new_runs.iter().filter(|run| run.state == RunState::Ordered);
        let mutexes: Vec<_> = ordered.filter_map(|run| run.placement.mutex.clone()).collect();
        let changed = changes.tasks.len();
        let mut committed = self.writer.write(db, changes, at).await?;
        db.commit().await?;
        let rows = changed.saturating_sub(committed.refused.len());
        // If this fails, the workers' sweeps find the runs that were not announced.
        committed.extend(wake_ordered(db, &mutexes).await?);
        Ok(Opened { queues: 0, held: 0, rows, committed, found })
    }
}
