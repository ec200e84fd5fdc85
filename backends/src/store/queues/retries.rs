//! Queues the runs whose retry delay, snooze, jitter or suspension is over, as far as their queues
//! have room.
//!
//! All delayed runs wait in one line, ordered by time, and so do all suspended ones. A run that
//! comes due while its queue is full is deferred: it is delayed in a line named after its route,
//! where it does not block other routes.

use std::time::Duration;

use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::run::{Run, RunState};

use super::lines::QueueHead;
use super::room::QueueRoom;
use super::{QueueStore, lines, room};
use crate::db::batch::Table;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::tables::snapshot;
use crate::store::tables::task_run::{DEFERRED, RUN_KEY};

const RUN_LINES: Table =
    Table { name: "TaskRun", key: RUN_KEY, values: &["state", "line", "place", "suspension"] };
const MAX_QUEUES_PER_BATCH: usize = 32;

impl QueueStore {
    /// Runs one batch of [`wake_due`](Self::wake_due), or of [`wake_deferred`](Self::wake_deferred)
    /// if nothing was due.
    pub async fn wake_delayed(&self) -> Result<Committed> {
        let mut room = QueueRoom::default();
        let mut committed = self.wake_due(&mut room).await?;
        if committed.messages.is_empty() && committed.due_in.is_none() {
            let mut queues = self.deferred_queues(&mut room).await?;
            committed = self.wake_deferred(&mut queues, &room).await?;
        }
        Ok(committed)
    }

    /// Queues or defers a batch of the runs that are due.
    pub async fn wake_due(&self, known: &mut QueueRoom) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_with_limits(db).await?;
                let due = Some((0, snapshot.at.now));
                let mut runs = Vec::new();
                for state in [RunState::Delayed, RunState::Suspended] {
                    runs.extend(super::lock_first(db, state, "", due, super::WAKE_BATCH).await?);
                }
                let (mut in_turns, runs): (Vec<_>, Vec<_>) =
                    runs.into_iter().partition(|run| known.takes_turns(run));
                let mut room = room::room_in(
                    db,
                    runs.iter().map(|run| run.placement.queue()).collect(),
                    known,
                )
                .await?;
                let (queued, deferred): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| {
                    let room = room.entry(run.placement.queue()).or_default();
                    std::mem::replace(room, room.saturating_sub(run.weight() as usize)) > 0
                });
                let moves = deferred.iter().map(|Run { key, placement, .. }| {
                    let place = MAX_PRIORITY - placement.priority;
                    cells![
                        key.task_id,
                        key.shard,
                        RunState::Delayed,
                        placement.route.key(),
                        place,
                        None::<String>
                    ]
                });
                db.update_rows(&RUN_LINES, moves.collect()).await?;
                in_turns.extend(queued);
                let committed =
                    super::requeue(db, in_turns, &snapshot, |run| known.takes_turns(run)).await?;
                let more_is_due = (!deferred.is_empty()).then_some(Duration::ZERO);
                Ok(Committed { due_in: more_is_due.or(committed.due_in), ..committed })
            })
            .await
    }

    /// Returns the queues that have both deferred runs and room, each with its room. The highest
    /// priority is last.
    pub async fn deferred_queues(&self, known: &mut QueueRoom) -> Result<Vec<(QueueHead, usize)>> {
        self.db
            .with_connection(async |db| {
                let (heads, _) = lines::heads(db, RunState::Delayed, DEFERRED).await?;
                let mut queues: Vec<QueueHead> = heads.into_iter().map(Into::into).collect();
                queues.sort_by_key(|queue| queue.priority);
                let key = |queue: &QueueHead| (queue.route.clone(), queue.priority);
                let room = room::room_in(db, queues.iter().map(key).collect(), known).await?;
                let with_room =
                    |queue| Some((*room.get(&key(&queue)).filter(|it| **it > 0)?, queue));
                Ok(queues
                    .into_iter()
                    .filter_map(with_room)
                    .map(|(room, queue)| (queue, room))
                    .collect())
            })
            .await
    }

    /// Queues one batch of deferred runs, taking queues from the end of the list.
    pub async fn wake_deferred(
        &self,
        queues: &mut Vec<(QueueHead, usize)>,
        known: &QueueRoom,
    ) -> Result<Committed> {
        if queues.is_empty() {
            return Ok(Committed::default());
        }
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin_with_limits(db).await?;
                let mut runs = Vec::new();
                let mut queue_count = 0;
                while runs.len() < super::WAKE_BATCH
                    && queue_count < MAX_QUEUES_PER_BATCH
                    && let Some((queue, room)) = queues.pop()
                {
                    // Deferred runs were already due, so ignore any later change of the database's
                    // clock.
                    let line = queue.route.key();
                    let due = Some((queue.place(), super::END_OF_TIME));
                    runs.extend(
                        super::lock_first(
                            db,
                            RunState::Delayed,
                            &line,
                            due,
                            room.min(super::WAKE_BATCH),
                        )
                        .await?,
                    );
                    queue_count += 1;
                }
                super::requeue(db, runs, &snapshot, |run| known.takes_turns(run)).await
            })
            .await
    }
}
