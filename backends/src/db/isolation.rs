//! Keeping one task's failed or blocked writes from holding up the rest of its batch.
//!
//! Users' triggers, constraints and open transactions can make a write fail, or wait for as long as
//! they like. So a write has a timeout, and a batch that fails is split until each cause is alone.

mod timer;

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use taskbell_core::rules::Changes;

pub(crate) use self::timer::WriteTimer;
use super::Db;
use crate::store::{Result, StoreError};

/// Writes get this much longer for each row.
const TIMEOUT_PER_ROW: Duration = Duration::from_micros(250);
/// For each part of a batch that has failed.
const PART_TIMEOUT: Duration = Duration::from_millis(60);
/// Each failed part may cost a timeout, so a batch is split into many at once.
const PARTS: usize = 32;
/// After either, what has been written commits, and the parts that are left wait for a retry.
const MAX_TIME_IN_TIMEOUTS: Duration = Duration::from_secs(1);
const MAX_SPLITTING_TIME: Duration = Duration::from_secs(4);

/// How long each of a step's writes may take.
#[derive(Clone, Copy)]
pub(crate) struct WriteLimits {
    pub timeout: Duration,
    /// Otherwise it waits as briefly as the database allows.
    pub waits_for_locks: bool,
}

impl Default for WriteLimits {
    fn default() -> Self {
        Self { timeout: Duration::from_millis(200), waits_for_locks: true }
    }
}

/// Why a task was left as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteFailure {
    /// In the database's words.
    Error(String),
    Timeout,
    /// It is set aside, or other tasks had used up the time.
    NotTried,
}

impl WriteFailure {
    pub(crate) fn of(error: &StoreError) -> Self {
        match error {
            StoreError::Database(sqlx::Error::Database(error)) => {
                Self::Error(error.message().into())
            }
            error => Self::Error(error.to_string()),
        }
    }
}

impl fmt::Display for WriteFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error(message) => message,
            Self::Timeout => "the write timed out, waiting for a lock or a trigger",
            Self::NotTried => "the write was not tried",
        })
    }
}

/// What an engine needs to bound a statement that waits.
pub(crate) struct WaitControl {
    /// Gives a number for the server, and the connection's id there.
    pub identify: &'static str,
    /// From those two: a script that cancels the statement which that connection is running, and
    /// that does nothing on another server.
    pub cancel: fn(i64, i64) -> String,
    pub shorten_lock_waits: &'static str,
    pub restore_lock_waits: &'static str,
}

/// What came of writing a step's changes.
#[derive(Default)]
pub(crate) struct Isolated {
    /// Other tasks run after one that was written.
    pub has_dependents: bool,
    pub refused: Vec<(String, WriteFailure)>,
}

impl<'a> Db<'a> {
    /// Writes the changes of every task that lets it. After an error the transaction may be gone.
    pub async fn write_isolated(&mut self, changes: &Changes) -> Result<Isolated> {
        let WriteLimits { timeout, waits_for_locks } = self.write_limits;
        let mut timer = self.save_and_identify().await?;
        let mut isolated = Isolated::default();
        let mut parts = Vec::new();
        if waits_for_locks {
            match self.write_part(changes, timeout, &mut timer).await? {
                Ok(has_dependents) => return Ok(Isolated { has_dependents, ..isolated }),
                Err(refusal) => split(changes.task_ids(), refusal, &mut parts, &mut isolated),
            }
        } else {
            parts.push((changes.task_ids(), timeout));
        }
        if parts.is_empty() {
            return Ok(isolated);
        }

        self.set_lock_waits(|control| control.shorten_lock_waits).await?;
        let (began, mut time_in_timeouts) = (Instant::now(), Duration::ZERO);
        while let Some((ids, timeout)) = parts.pop() {
            if time_in_timeouts > MAX_TIME_IN_TIMEOUTS || began.elapsed() > MAX_SPLITTING_TIME {
                isolated
                    .refused
                    .extend(ids.into_iter().map(|id| (id.to_owned(), WriteFailure::NotTried)));
                continue;
            }
            match self.write_part(&changes.only(|id| ids.contains(id)), timeout, &mut timer).await?
            {
                Ok(has_dependents) => {
                    isolated.has_dependents |= has_dependents;
                    self.script("SAVEPOINT changes").await?;
                }
                Err(refusal) => {
                    time_in_timeouts += timeout * u32::from(refusal == WriteFailure::Timeout);
                    split(ids, refusal, &mut parts, &mut isolated);
                }
            }
        }
        self.set_lock_waits(|control| control.restore_lock_waits).await?;
        Ok(isolated)
    }

    async fn save_and_identify(&mut self) -> Result<WriteTimer<'a>> {
        let script = match self.engine.wait_control() {
            None => self.script("SAVEPOINT changes").await.map(|_| None)?,
            Some(control) => {
                let mut row =
                    self.script_row(format!("SAVEPOINT changes; {}", control.identify)).await?;
                Some((control.cancel)(row.int()?, row.int()?))
            }
        };
        Ok(WriteTimer::new(self.engine, script))
    }

    async fn set_lock_waits(&mut self, script: fn(&WaitControl) -> &'static str) -> Result<()> {
        if let Some(control) = self.engine.wait_control() {
            self.script(script(control)).await?;
        }
        Ok(())
    }

    /// Writes all of `changes`, or else goes back to the savepoint: triggers must see each change once.
    async fn write_part(
        &mut self,
        changes: &Changes,
        timeout: Duration,
        timer: &mut WriteTimer<'_>,
    ) -> Result<Result<bool, WriteFailure>> {
        timer.timeout = timeout + TIMEOUT_PER_ROW * changes.rows() as u32;
        timer.has_cancelled = false;
        let error = match crate::store::tables::changes::write_changes(self, changes, timer).await {
            Ok(has_dependents) => return Ok(Ok(has_dependents)),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => error,
        };
        if self.script("ROLLBACK TO changes").await.is_err() {
            // The error took the whole transaction with it, as a deadlock does.
            self.quarantine.add(changes.task_ids(), &WriteFailure::NotTried);
            return Err(error);
        }
        Ok(Err(if timer.has_cancelled { WriteFailure::Timeout } else { WriteFailure::of(&error) }))
    }
}

fn split<'a>(
    ids: BTreeSet<&'a str>,
    refusal: WriteFailure,
    parts: &mut Vec<(BTreeSet<&'a str>, Duration)>,
    isolated: &mut Isolated,
) {
    let mut ids = Vec::from_iter(ids);
    if let [id] = ids[..] {
        return isolated.refused.push((id.to_owned(), refusal));
    }
    // Or the same ones would be left over each time.
    fastrand::shuffle(&mut ids);
    let chunks = ids.chunks(ids.len().div_ceil(PARTS));
    parts.extend(chunks.map(|ids| (ids.iter().copied().collect(), PART_TIMEOUT)));
}
