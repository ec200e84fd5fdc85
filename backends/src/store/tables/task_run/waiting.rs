//! Finds the runs that wait for a mutex or a limit, and counts the runs that use up a limit.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::RunState;

use crate::db::Db;
use crate::db::batch::{Column, Kind};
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
