//! `TaskControl`: what operators have ordered for the app, and its calendars.

pub(crate) mod operations;
pub(crate) mod rollouts;

use std::time::Instant;

use serde_json::{Value, json};
use taskbell_core::control::operation::{CALENDAR, Effect, Revisions, Seen, stamped};
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::Result;
use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::{ControlStore, workers};

const INSERT: &str = "INSERT INTO TaskControl (value, kind, name) VALUES (?, ?, ?)";
const DELETE: &str = "DELETE FROM TaskControl WHERE kind = ? AND name = ?";

impl ControlStore {
    pub async fn load(&self) -> Result<Controls> {
        self.db.with_connection(async |db| controls(db).await).await
    }

    /// The time, the controls and the workers.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.db.with_connection(async |db| whole_snapshot(db).await).await
    }

    /// Read them before what they describe, so that a change in between is found stale.
    pub async fn revisions(&self) -> Result<Revisions> {
        let sql = Sql::new("SELECT kind, name, value FROM TaskControl");
        let mut revisions = Revisions::default();
        for mut row in self.db.with_connection(async |db| db.select(sql).await).await? {
            revisions.add(row.text()?, row.text()?, &row.json().unwrap_or_default());
        }
        Ok(revisions)
    }

    pub async fn calendars(&self) -> Result<Vec<(Name, Calendar)>> {
        let sql = Sql::new("SELECT name, value FROM TaskControl WHERE kind = ? ORDER BY name");
        let mut rows = self
            .db
            .with_connection(async |db| db.select(sql.bind(CALENDAR.to_owned())).await)
            .await?;
        rows.iter_mut().map(|row| Ok((Name::normalize(&row.text()?), row.json()?))).collect()
    }
}

/// Begins a transaction, and reads the controls in the same round trip.
pub(crate) async fn begin_snapshot(db: &mut Db<'_>) -> Result<Snapshot> {
    snapshot_after(db, &format!("{};", db.engine.begin())).await
}

/// The same, with the workers if the controls make them matter to a round that opens.
pub(crate) async fn begin_opening(db: &mut Db<'_>) -> Result<Snapshot> {
    let mut snapshot = begin_snapshot(db).await?;
    if snapshot
        .controls
        .0
        .iter()
        .any(|it| matches!(it, Control::Rollout(_) | Control::Verdict { .. }))
    {
        snapshot.workers = workers::workers(db).await?;
    }
    Ok(snapshot)
}

pub(crate) async fn controls(db: &mut Db<'_>) -> Result<Controls> {
    Ok(snapshot_after(db, "").await?.controls)
}

pub(crate) async fn whole_snapshot(db: &mut Db<'_>) -> Result<Snapshot> {
    Ok(Snapshot { workers: workers::workers(db).await?, ..snapshot_after(db, "").await? })
}

async fn snapshot_after(db: &mut Db<'_>, first: &str) -> Result<Snapshot> {
    let now = db.engine.now();
    let sql =
        format!("{first} SELECT {now}; SELECT value FROM TaskControl WHERE kind <> '{CALENDAR}'");
    let sent = Instant::now();
    let mut rows = db.script(sql).await?.into_iter();
    let now = db.clock.note(rows.next().ok_or(sqlx::Error::RowNotFound)?.time()?, sent).time;
    // A later release may have kinds that this one does not know.
    let controls = Controls(rows.filter_map(|mut row| row.json().ok()).collect());
    Ok(Snapshot { controls, ..Snapshot::at(Moment { now, column_zone: db.column_zone }) })
}

pub(crate) async fn add_calendar(
    db: &mut Db<'_>,
    name: Name,
    snapshot: &mut Snapshot,
) -> Result<()> {
    let calendar = calendar(db, &name).await?;
    snapshot.calendars.insert(name, calendar);
    Ok(())
}

pub(crate) async fn calendar(db: &mut Db<'_>, name: &Name) -> Result<Option<Calendar>> {
    stored(db, (CALENDAR, name.as_str()), Locking::None).await
}

pub(crate) async fn refuse_unknown_calendar(db: &mut Db<'_>, task: &TaskRow) -> Result<()> {
    match task.options()?.calendar {
        Some(name) if calendar(db, &name).await?.is_none() => {
            Err(Invalid::unknown_calendar(&name).into())
        }
        _ => Ok(()),
    }
}

/// The stored control with the same key as `like`.
pub(crate) async fn control(
    db: &mut Db<'_>,
    like: &Control,
    locking: Locking,
) -> Result<Option<Control>> {
    stored(db, like.key(), locking).await
}

/// For one that the caller has locked.
pub(crate) async fn update_control(db: &mut Db<'_>, control: &Control) -> Result<()> {
    db.write(keyed(update(&json!(control)), control.key())).await.map(drop)
}

pub(crate) async fn clear_control(db: &mut Db<'_>, control: &Control) -> Result<()> {
    db.write(keyed(Sql::new(DELETE), control.key())).await.map(drop)
}

/// Writes a control or calendar, or with none removes it, unless that changes nothing or it is
/// not as it was seen.
pub(crate) async fn replace(
    db: &mut Db<'_>,
    key: (&str, &str),
    wanted: Option<Value>,
    seen: &Seen,
    at: Moment,
) -> Result<Effect> {
    loop {
        let mut found = db.select(selection(db, key, Locking::Wait)).await?;
        let stored = found.pop().map(|mut row| row.json::<Value>().unwrap_or_default());
        let effect = seen.effect_on(stored.as_ref(), wanted.as_ref());
        let sql = match (stored, wanted.clone().map(|it| stamped(it, at.now))) {
            _ if effect != Effect::Changed => return Ok(effect),
            (_, None) => Sql::new(DELETE),
            (Some(_), Some(value)) => update(&value),
            (None, Some(value)) => Sql::new(INSERT).bind(value.to_string()),
        };
        // A row that is absent cannot be locked, so another may be inserted first.
        if db.insert(keyed(sql, key)).await? {
            return Ok(effect);
        }
    }
}

async fn stored<T: serde::de::DeserializeOwned>(
    db: &mut Db<'_>,
    key: (&str, &str),
    locking: Locking,
) -> Result<Option<T>> {
    let found = db.select(selection(db, key, locking)).await?.pop();
    Ok(found.and_then(|mut row| row.json().ok()))
}

fn selection(db: &Db<'_>, key: (&str, &str), locking: Locking) -> Sql {
    let locking = db.engine.locking(locking);
    let sql = format!("SELECT value FROM TaskControl WHERE kind = ? AND name = ? {locking}");
    keyed(Sql::new(sql), key)
}

fn update(value: &Value) -> Sql {
    Sql::new("UPDATE TaskControl SET value = ? WHERE kind = ? AND name = ?").bind(value.to_string())
}

fn keyed(sql: Sql, (kind, name): (&str, &str)) -> Sql {
    sql.bind(kind.to_owned()).bind(name.to_owned())
}
