//! Finds the runs that wait in a line: for a mutex, a worker or a time.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::{Run, RunKey, RunState};

use crate::db::Db;
use crate::db::batch::{Column, Kind};
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::distinct;

/// A condition that picks out the delayed runs that were deferred because their queue was full.
#[cfg(feature = "scheduler")]
pub(crate) const DEFERRED: &str = "line > ''";

/// Locks the first runs of a line. With `due`, it locks only runs that have that
/// `place` and are due by that time.
pub(crate) async fn lock_first(
    db: &mut Db<'_>,
    state: RunState,
    line: &str,
    due: Option<(u8, Timestamp)>,
    limit: usize,
) -> Result<Vec<Run>> {
    first_in_line(db, state, line, due, limit, Locking::Skip).await
}

/// Locks those of the runs that are still in `state`. The filter is in the SQL, so that a process
/// that freezes here holds no lock on another worker's run.
pub(crate) async fn lock_in_state(
    db: &mut Db<'_>,
    keys: Vec<&RunKey>,
    state: RunState,
) -> Result<HashMap<RunKey, Run>> {
    let keys = distinct(keys);
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = format!(
        "SELECT {} FROM {} WHERE r.state = '{}' {}",
        super::columns(db),
        super::keyed(db),
        state.as_str(),
        db.engine.locking(Locking::Skip),
    );
    super::select(db, sql, super::keys_to_lock(keys.into_iter().map(super::key_row))).await
}

/// Locks the very first waiter of a mutex. Fails if another transaction has locked it.
pub(crate) async fn lock_first_waiter(db: &mut Db<'_>, mutex: &Name) -> Result<Option<Run>> {
    Ok(first_in_line(db, RunState::Parked, mutex.as_str(), None, 1, Locking::NoWait).await?.pop())
}

async fn first_in_line(
    db: &mut Db<'_>,
    state: RunState,
    line: &str,
    due: Option<(u8, Timestamp)>,
    limit: usize,
    locking: Locking,
) -> Result<Vec<Run>> {
    let mut sql = Sql::new(format!(
        "SELECT {run_columns} FROM {} WHERE r.state = '{}' AND r.line = ? {} \
         ORDER BY r.place, r.wakeAt LIMIT ? {}",
        super::by_state(db),
        state.as_str(),
        due.map_or("", |_| "AND r.place = ? AND r.wakeAt <= ?"),
        db.engine.locking(locking),
        run_columns = super::columns(db)
    ))
    .bind(line);
    if let Some((place, until)) = due {
        sql = sql.bind(place).bind(until);
    }
    Ok(db.select(sql.bind(limit)).await?.iter_mut().filter_map(super::readable_run).collect())
}

/// Returns the `place` and `wakeAt` of the first parked run of each mutex.
pub(crate) async fn first_parked(
    db: &mut Db<'_>,
    mutexes: Vec<&Name>,
) -> Result<HashMap<Name, (u8, Timestamp)>> {
    // Keep exactly this ORDER BY. With one more column MariaDB sorts the whole line, and with one
    // fewer MySQL does.
    let first = |column: &str| {
        format!(
            "(SELECT {column} FROM {} WHERE r.state = 'parked' AND r.line = j.line \
             ORDER BY r.line, r.place, r.wakeAt LIMIT 1)",
            super::by_state(db),
        )
    };
    let (place, wake_at) = (first("r.place"), first(&db.engine.select_time("r.wakeAt")));
    let batch = db.engine.batch(&[Column("line", Kind::Short)]);
    let sql = format!("SELECT j.line, {place}, {wake_at} FROM {batch}");
    let rows = distinct(mutexes).into_iter().map(|mutex| cells![mutex]).collect();
    let mut waiters = HashMap::new();
    for mut row in db.select_batch(sql, rows).await? {
        let (mutex, place) = (Name::fold(&row.text()?), row.int()?);
        if let Some(wake_at) = row.optional_time()? {
            waiters.insert(mutex, (place, wake_at));
        }
    }
    Ok(waiters)
}

/// Returns literals for `line`: the type's own line, and the exclusive bounds of its other lines.
/// Those are named by the type, a tab and the rest of the route.
#[cfg(feature = "scheduler")]
pub(crate) fn lines_of_type(db: &Db<'_>, task_type: &Name) -> [String; 3] {
    ["", "\u{8}", "\n"].map(|end| db.literal(format!("{task_type}{end}")))
}

/// Returns the condition that a queued or limited run is of this type.
#[cfg(feature = "scheduler")]
pub(crate) fn of_type(db: &Db<'_>, task_type: &Name) -> String {
    let [line, from, to] = lines_of_type(db, task_type);
    format!("(line = {line} OR (line > {from} AND line < {to}))")
}
