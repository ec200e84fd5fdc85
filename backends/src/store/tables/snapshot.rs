//! Reads the `Snapshot` that the rules take: the database's time, the controls and the workers.

use std::time::Instant;

use taskbell_core::control::{Control, Controls};
use taskbell_core::operation::CALENDAR;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::time::Moment;

use super::task_worker;
use crate::db::Db;
use crate::db::row::Row;
use crate::store::{Result, StoreError};

/// Begins a transaction, and reads the controls in the same round trip.
pub(crate) async fn begin(db: &mut Db<'_>) -> Result<Snapshot> {
    snapshot_after(db, &format!("{};", db.engine.begin())).await
}

/// Like [`begin`], but also reads the workers if a rollout or its verdict needs them for opening
/// rounds.
#[cfg(feature = "scheduler")]
pub(crate) async fn begin_for_opening(db: &mut Db<'_>) -> Result<Snapshot> {
    let mut snapshot = begin(db).await?;
    if snapshot
        .controls
        .0
        .iter()
        .any(|control| matches!(control, Control::Rollout(_) | Control::Verdict { .. }))
    {
        snapshot.workers = task_worker::all(db).await?;
    }
    Ok(snapshot)
}

/// Like [`begin`], for a stage that needs only the limits. Without any, it saves a statement.
pub(crate) async fn begin_with_limits(db: &mut Db<'_>) -> Result<Snapshot> {
    let (begin, now) = (db.engine.begin(), db.engine.select_now());
    let sql = format!(
        "{begin}; SELECT {now}, (SELECT TRUE FROM TaskControl WHERE kind = 'limit' LIMIT 1)"
    );
    let sent = Instant::now();
    let mut row = db.script_row(sql).await?;
    let now = db.clock.note(row.time()?, sent).time;
    match row.flag()? {
        true => read(db).await,
        false => Ok(Snapshot::at(Moment { now, column_zone: db.column_zone })),
    }
}

/// Reads the time and the controls, without beginning a transaction.
pub(crate) async fn read(db: &mut Db<'_>) -> Result<Snapshot> {
    snapshot_after(db, "").await
}

pub(crate) async fn controls(db: &mut Db<'_>) -> Result<Controls> {
    Ok(read(db).await?.controls)
}

pub(crate) async fn with_workers(db: &mut Db<'_>) -> Result<Snapshot> {
    Ok(Snapshot { workers: task_worker::all(db).await?, ..read(db).await? })
}

async fn snapshot_after(db: &mut Db<'_>, first: &str) -> Result<Snapshot> {
    let now = db.engine.select_now();
    let sql = format!("{first} SELECT {now}; SELECT {}", control_values());
    let sent = Instant::now();
    let mut rows = db.script(sql).await?.into_iter();
    let now = db.clock.note(rows.next().ok_or_else(StoreError::no_row)?.time()?, sent).time;
    let controls = read_controls(rows);
    db.redacted_keys.set(controls.redacted_keys());
    Ok(Snapshot { controls, ..Snapshot::at(Moment { now, column_zone: db.column_zone }) })
}

/// Returns the query for the controls, without its leading SELECT.
pub(crate) fn control_values() -> String {
    format!("value FROM TaskControl WHERE kind <> '{CALENDAR}'")
}

/// Skips controls that cannot be parsed, because a later release may have added kinds.
pub(crate) fn read_controls(rows: impl IntoIterator<Item = Row>) -> Controls {
    Controls(rows.into_iter().filter_map(|mut row| row.json().ok()).collect())
}
