//! Keeps one task's failed or blocked writes from blocking the rest of its batch.
//!
//! A user's triggers, constraints and open transactions can make a write fail or wait indefinitely.
//! So each write has a timeout, and a batch that fails is split until each failing task is on its
//! own.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use taskbell_core::rules::Changes;

use super::ChangeWriter;
use crate::db::Db;
use crate::db::timer::WriteTimer;
use crate::store::Result;
use crate::store::runs::committed::WriteFailure;

const SAVEPOINT: &str = "changes";
/// The timeout grows by this much for each row.
const TIMEOUT_PER_ROW: Duration = Duration::from_micros(250);
/// The timeout for each part of a batch that has failed.
const PART_TIMEOUT: Duration = Duration::from_millis(60);
/// How many parts a failed batch is split into. It is high because each round of splitting may cost
/// a timeout.
const PARTS: usize = 32;
/// When either of these limits is reached, the parts written so far commit, and the rest wait for a
/// retry.
const MAX_TIME_IN_TIMEOUTS: Duration = Duration::from_secs(1);
const MAX_SPLITTING_TIME: Duration = Duration::from_secs(4);

/// Limits on how long each write may take.
#[derive(Clone, Copy)]
pub(crate) struct WriteLimits {
    pub timeout: Duration,
    /// If false, a write waits for locks as briefly as the database allows.
    pub waits_for_locks: bool,
}

impl Default for WriteLimits {
    fn default() -> Self {
        Self { timeout: Duration::from_millis(200), waits_for_locks: true }
    }
}

/// The result of writing a batch of changes.
#[derive(Default)]
pub(crate) struct Isolated {
    /// A task that was written has children.
    pub has_dependents: bool,
    pub refused: Vec<(String, WriteFailure)>,
}

impl ChangeWriter {
    /// Writes the changes of every task whose writes succeed. After an error, the transaction may
    /// have been rolled back.
    pub(super) async fn write_isolated(
        &self,
        db: &mut Db<'_>,
        changes: &Changes,
    ) -> Result<Isolated> {
        let WriteLimits { timeout, waits_for_locks } = self.limits;
        let mut timer = db.savepoint_with_timer(SAVEPOINT).await?;
        let mut isolated = Isolated::default();
        let mut parts = Vec::new();
        if waits_for_locks {
            match self.write_part(db, changes, timeout, &mut timer).await? {
                Ok(has_dependents) => return Ok(Isolated { has_dependents, ..isolated }),
                Err(failure) => split(changes.task_ids(), failure, &mut parts, &mut isolated),
            }
        } else {
            parts.push((changes.task_ids(), timeout));
        }
        if parts.is_empty() {
            return Ok(isolated);
        }

        db.shorten_lock_waits().await?;
        let began = Instant::now();
        let mut time_in_timeouts = Duration::ZERO;
        while let Some((ids, timeout)) = parts.pop() {
            if time_in_timeouts > MAX_TIME_IN_TIMEOUTS || began.elapsed() > MAX_SPLITTING_TIME {
                isolated
                    .refused
                    .extend(ids.into_iter().map(|id| (id.to_owned(), WriteFailure::NotTried)));
                continue;
            }
            match self
                .write_part(db, &changes.only(|id| ids.contains(id)), timeout, &mut timer)
                .await?
            {
                Ok(has_dependents) => {
                    isolated.has_dependents |= has_dependents;
                    db.savepoint(SAVEPOINT).await?;
                }
                Err(failure) => {
                    if failure == WriteFailure::Timeout {
                        time_in_timeouts += timeout;
                    }
                    split(ids, failure, &mut parts, &mut isolated);
                }
            }
        }
        db.restore_lock_waits().await?;
        Ok(isolated)
    }

    /// Writes all of `changes`, or rolls back to the savepoint, so that triggers take effect only
    /// once for each change.
    async fn write_part(
        &self,
        db: &mut Db<'_>,
        changes: &Changes,
        timeout: Duration,
        timer: &mut WriteTimer<'_>,
    ) -> Result<Result<bool, WriteFailure>> {
        timer.timeout = timeout + TIMEOUT_PER_ROW * changes.rows() as u32;
        timer.has_cancelled = false;
        let error = match super::write_all(db, changes, timer).await {
            Ok(has_dependents) => return Ok(Ok(has_dependents)),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => error,
        };
        if db.rollback_to(SAVEPOINT).await.is_err() {
            // The error rolled back the whole transaction, as a deadlock does.
            self.quarantine.add(changes.task_ids(), &WriteFailure::NotTried);
            return Err(error);
        }
        Ok(Err(if timer.has_cancelled { WriteFailure::Timeout } else { WriteFailure::of(&error) }))
    }
}

fn split<'a>(
    ids: BTreeSet<&'a str>,
    failure: WriteFailure,
    parts: &mut Vec<(BTreeSet<&'a str>, Duration)>,
    isolated: &mut Isolated,
) {
    let mut ids = Vec::from_iter(ids);
    if let [id] = ids[..] {
        isolated.refused.push((id.to_owned(), failure));
        return;
    }
    // Shuffle, so that the same tasks are not left over each time that the time limit is reached.
    fastrand::shuffle(&mut ids);
    let chunks = ids.chunks(ids.len().div_ceil(PARTS));
    parts.extend(chunks.map(|ids| (ids.iter().copied().collect(), PART_TIMEOUT)));
}
