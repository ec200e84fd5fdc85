//! `TaskControl`: the app's holds, drains, limits, rollouts and calendars, each as JSON.

use serde_json::{Value, json};
use taskbell_core::control::Control;
use taskbell_core::name::Name;
use taskbell_core::operation::{CALENDAR, Effect, Precondition, stamped};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::Json;
use crate::store::Result;

const INSERT: &str = "INSERT INTO TaskControl (value, kind, name) VALUES (?, ?, ?)";
const DELETE: &str = "DELETE FROM TaskControl WHERE kind = ? AND name = ?";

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
    find_stored(db, (CALENDAR, name.as_str()), Locking::None).await
}

pub(crate) async fn check_calendar_exists(db: &mut Db<'_>, task: &TaskRow) -> Result<()> {
    match task.options()?.calendar {
        Some(name) if calendar(db, &name).await?.is_none() => {
            Err(Invalid::unknown_calendar(&name).into())
        }
        _ => Ok(()),
    }
}

/// Reads the stored control that has the same key as `like`.
pub(crate) async fn control(
    db: &mut Db<'_>,
    like: &Control,
    locking: Locking,
) -> Result<Option<Control>> {
    find_stored(db, like.key(), locking).await
}

/// Overwrites a control whose row the caller has locked.
#[cfg(feature = "scheduler")]
pub(crate) async fn update_control(db: &mut Db<'_>, control: &Control) -> Result<()> {
    db.write(bind_key(update(&json!(control)), control.key())).await?;
    Ok(())
}

pub(crate) async fn clear_control(db: &mut Db<'_>, control: &Control) -> Result<()> {
    db.write(bind_key(Sql::new(DELETE), control.key())).await?;
    Ok(())
}

/// Writes a control or calendar, or deletes it if `wanted` is `None`. Writes nothing if the value
/// would not change, or if the stored value does not meet the precondition `seen`.
pub(crate) async fn replace(
    db: &mut Db<'_>,
    key: (&str, &str),
    wanted: Option<Value>,
    seen: &Precondition,
    at: Moment,
) -> Result<Effect> {
    loop {
        let mut found = db.select(select_statement(db, key, Locking::Wait)).await?;
        let stored = found.pop().map(|mut row| row.json::<Value>().unwrap_or_default());
        let effect = seen.effect_on(stored.as_ref(), wanted.as_ref());
        if effect != Effect::Changed {
            return Ok(effect);
        }
        let is_written = match (stored, wanted.clone().map(|value| stamped(value, at.now))) {
            (_, None) => db.write(bind_key(Sql::new(DELETE), key)).await.map(|_| true)?,
            (Some(_), Some(value)) => {
                db.write(bind_key(update(&value), key)).await.map(|_| true)?
            }
            // A missing row cannot be locked, so another connection may insert it first. The loop
            // then tries again.
            (None, Some(value)) => {
                db.insert_if_absent(bind_key(Sql::new(INSERT).bind(Json(value)), key)).await?
            }
        };
        if is_written {
            return Ok(effect);
        }
    }
}

async fn find_stored<T: serde::de::DeserializeOwned>(
    db: &mut Db<'_>,
    key: (&str, &str),
    locking: Locking,
) -> Result<Option<T>> {
    let found = db.select(select_statement(db, key, locking)).await?.pop();
    Ok(found.and_then(|mut row| row.json().ok()))
}

fn select_statement(db: &Db<'_>, key: (&str, &str), locking: Locking) -> Sql {
    let locking = db.engine.locking(locking);
    let sql = format!("SELECT value FROM TaskControl WHERE kind = ? AND name = ? {locking}");
    bind_key(Sql::new(sql), key)
}

fn update(value: &Value) -> Sql {
    Sql::new("UPDATE TaskControl SET value = ? WHERE kind = ? AND name = ?").bind(Json(value))
}

fn bind_key(sql: Sql, (kind, name): (&str, &str)) -> Sql {
    sql.bind(kind).bind(name)
}
