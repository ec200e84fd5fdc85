//! Finds the runs that wait for a mutex or a limit, and counts the runs that use up a limit.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::{Run, RunState};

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

pub(crate) async fn count_leased(db: &mut Db<'_>, task_type: &Name) -> Result<usize> {
    let runs = super::by_state(db);
    let sql = Sql::new(format!(
        "SELECT COUNT(*) FROM {runs} WHERE state = 'leased' AND type = ? AND report IS NULL"
    ));
    db.select(sql.bind(task_type)).await?.pop().map_or(Ok(0), |mut row| row.int())
}

/// Locks the first runs of the group named by `line`. With `due`, it locks only runs that have that
/// `place` and are due by that time.
pub(crate) async fn lock_first(
    db: &mut Db<'_>,
    state: RunState,
    line: &str,
    due: Option<(u8, Timestamp)>,
    limit: usize,
) -> Result<Vec<Run>> {
    first_in_group(db, state, line, due, limit, Locking::Skip).await
}

/// Locks the very first waiter of a mutex. Fails if another transaction has locked it.
pub(crate) async fn lock_first_waiter(db: &mut Db<'_>, mutex: &Name) -> Result<Option<Run>> {
    Ok(first_in_group(db, RunState::Parked, mutex.as_str(), None, 1, Locking::NoWait).await?.pop())
}

async fn first_in_group(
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

/// Returns the `place` and `wakeAt` of the first waiting run in each group (a mutex or a type).
pub(crate) async fn first_waiters(
    db: &mut Db<'_>,
    state: RunState,
    groups: Vec<&Name>,
) -> Result<HashMap<Name, (u8, Timestamp)>> {
    // Keep exactly this ORDER BY. With one more column MariaDB sorts the whole group, and with one
    // fewer MySQL does.
    let first = |column: &str| {
        format!(
            "(SELECT {column} FROM {} WHERE r.state = '{}' AND r.line = j.line \
             ORDER BY r.line, r.place, r.wakeAt LIMIT 1)",
            super::by_state(db),
            state.as_str(),
        )
    };
    let (place, wake_at) = (first("r.place"), first(&db.engine.select_time("r.wakeAt")));
    let batch = db.engine.batch(&[Column("line", Kind::Short)]);
    let sql = format!("SELECT j.line, {place}, {wake_at} FROM {batch}");
    let rows = distinct(groups).into_iter().map(|group| cells![group]).collect();
    let mut waiters = HashMap::new();
    for mut row in db.select_batch(sql, rows).await? {
        let (group, place) = (Name::fold(&row.text()?), row.int()?);
        if let Some(wake_at) = row.optional_time()? {
            waiters.insert(group, (place, wake_at));
        }
    }
    Ok(waiters)
}

/// Returns literals for `line`: the type's own group, and the exclusive bounds of its other groups.
/// Those are named by the type, a tab and the rest of the route.
pub(crate) fn groups_of_type(db: &Db<'_>, task_type: &Name) -> [String; 3] {
    ["", "\u{8}", "\n"].map(|end| db.literal(format!("{task_type}{end}")))
}

/// Counts the runs that go before `run` under its type's limit: those that still wait, and those
/// that were queued after `queued_since`. It is one statement, so that a run which is being queued
/// is counted in one state or the other.
pub(crate) async fn count_ahead(
    db: &mut Db<'_>,
    run: &Run,
    queued_since: Timestamp,
) -> Result<usize> {
    let [line, from, to] = groups_of_type(db, &run.placement.route.task_type);
    let (_, place) = run.group();
    let (time, since) = (db.literal(run.scheduled_at), db.literal(queued_since));
    let runs = super::by_state(db);
    let sql = format!(
        "SELECT (SELECT COUNT(*) FROM {runs} WHERE state = 'limited' AND line = {line} \
                 AND (place < {place} OR (place = {place} AND wakeAt < {time}))) \
              + (SELECT COUNT(*) FROM {runs} WHERE state = 'queued' AND wakeAt > {since} \
                 AND (line = {line} OR (line > {from} AND line < {to})) \
                 AND (place < {place} OR (place = {place} AND scheduledAt < {time})))"
    );
    db.script_row(sql).await?.int()
}
