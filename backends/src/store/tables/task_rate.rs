//! `TaskRate`: the last start under each rate limit, in microseconds since 1970.
//!
//! A row's `subject` is empty for the type's own rate, and otherwise a `:` and the group. Rows are
//! inserted and deleted only under the lock of the type's limit.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::rules::limits::{LimitUsage, interval};

use super::distinct;
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table};
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;

pub(crate) const TABLE: Table = Table {
    name: "TaskRate",
    key: &[Column("type", Kind::Short), Column("subject", Kind::Short)],
    values: &["lastStart"],
};

fn subject_of(group: &str) -> String {
    format!(":{group}")
}

/// Rounds up, so that the next start is not early.
fn to_column(start: Timestamp) -> i64 {
    start.as_microsecond() + 1
}

/// Adds the last starts of the type and of `groups` to `usage`, as far as `limit` has rates.
pub(crate) async fn load(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: &Limit,
    groups: Vec<&str>,
    usage: &mut LimitUsage,
) -> Result<()> {
    let groups = distinct(groups).into_iter().filter(|_| limit.rate_per_group.is_some());
    let subjects = limit.rate.map(|_| String::new()).into_iter().chain(groups.map(subject_of));
    let sql = format!(
        "SELECT j.subject, t.lastStart FROM {} {} TaskRate AS t {} ON {}",
        db.engine.batch(TABLE.key),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
        TABLE.key_matches(),
    );
    for mut row in db.select_batch(sql, subjects.map(|it| cells![task_type, it]).collect()).await? {
        let subject = row.text()?;
        let last_start = Timestamp::from_microsecond(row.int()?).unwrap_or(Timestamp::MAX);
        match subject.strip_prefix(':') {
            Some(group) => _ = usage.last_start_by_group.insert(group.to_owned(), last_start),
            None => usage.last_start = Some(last_start),
        }
    }
    Ok(())
}

/// Writes the last starts that differ between `old` and `new`, each later by `delay`.
pub(crate) async fn save(
    db: &mut Db<'_>,
    task_type: &Name,
    old: &LimitUsage,
    new: &LimitUsage,
    delay: Duration,
) -> Result<()> {
    let of_type = new.last_start.map(|start| (String::new(), old.last_start, start));
    let of_groups = (new.last_start_by_group.iter()).map(|(group, start)| {
        (subject_of(group), old.last_start_by_group.get(group).copied(), *start)
    });
    let (mut inserts, mut updates) = (Vec::new(), Vec::new());
    for (subject, stored, start) in of_type.into_iter().chain(of_groups) {
        let micros = to_column(start + delay);
        match stored {
            None => inserts.push(cells![task_type, subject, micros]),
            Some(stored) if stored != start => updates.push(cells![task_type, subject, micros]),
            Some(_) => {}
        }
    }
    db.insert_rows(&TABLE, inserts).await?;
    db.update_rows(&TABLE, updates).await.map(drop)
}

/// Makes an unused start available again, unless a later one has been given out.
pub(crate) async fn give_back(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: &Limit,
    group: &str,
    start: Timestamp,
) -> Result<()> {
    for (subject, rate) in [(String::new(), limit.rate), (subject_of(group), limit.rate_per_group)]
    {
        let Some(rate) = rate else { continue };
        let sql = Sql::new(
            "UPDATE TaskRate SET lastStart = ? WHERE type = ? AND subject = ? AND lastStart = ?",
        );
        let sql = sql.bind(to_column(start - interval(rate))).bind(task_type).bind(subject);
        db.write(sql.bind(to_column(start))).await?;
    }
    Ok(())
}

/// Moves the type's last starts back to `now`, after the clock was set back.
#[cfg(feature = "scheduler")]
pub(crate) async fn rewind(db: &mut Db<'_>, task_type: &Name, now: Timestamp) -> Result<()> {
    let too_late = taskbell_core::time::after(now, taskbell_core::rules::limits::MAX_AHEAD);
    let sql = Sql::new("UPDATE TaskRate SET lastStart = ? WHERE type = ? AND lastStart > ?");
    let sql = sql.bind(now.as_microsecond()).bind(task_type).bind(too_late.as_microsecond());
    db.write(sql).await.map(drop)
}
