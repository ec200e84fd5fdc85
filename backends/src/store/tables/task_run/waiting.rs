//! Which runs wait for a mutex or under a limit, and how many count against the limit.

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

/// A condition for the runs that are deferred, among the delayed ones.
pub(crate) const DEFERRED: &str = "line > ''";

pub(crate) async fn count_leased(db: &mut Db<'_>, task_type: &Name) -> Result<usize> {
    let runs = super::by_state(db);
    let sql = Sql::new(format!(
        "SELECT COUNT(*) FROM {runs} WHERE state = 'leased' AND type = ? AND report IS NULL"
    ));
    db.select(sql.bind(task_type)).await?.pop().map_or(Ok(0), |mut row| row.int())
}

/// The place and turn of the first run that waits in each of these lines.
pub(crate) async fn first_waiters(
    db: &mut Db<'_>,
    state: RunState,
    lines: Vec<&Name>,
) -> Result<HashMap<Name, (u8, Timestamp)>> {
    // With one column more in the order MariaDB sorts the whole line, and with one less MySQL.
    let first = |column: &str| {
        format!(
            "(SELECT {column} FROM {} WHERE r.state = '{}' AND r.line = j.line \
             ORDER BY r.line, r.place, r.wakeAt LIMIT 1)",
            super::by_state(db),
            state.as_str(),
        )
    };
    let (place, turn) = (first("r.place"), first(&db.engine.select_time("r.wakeAt")));
    let batch = db.engine.batch(&[Column("line", Kind::Short)]);
    let sql = format!("SELECT j.line, {place}, {turn} FROM {batch}");
    let rows = distinct(lines).into_iter().map(|line| cells![line]).collect();
    let mut waiters = HashMap::new();
    for mut row in db.select_batch(sql, rows).await? {
        let (line, place) = (Name::normalize(&row.text()?), row.int()?);
        waiters.extend(row.optional_time()?.map(|turn| (line, (place, turn))));
    }
    Ok(waiters)
}
