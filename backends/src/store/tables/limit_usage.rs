//! Reads how much of a type's limits is in use, from `TaskRun` and `TaskRate`.

use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::rules::limits::LimitUsage;

use super::{task_control, task_run};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;

/// Locks the limit's row, unless another transaction has. Whoever holds it may start the type's runs.
pub(crate) async fn try_lock(db: &mut Db<'_>, task_type: &Name) -> Result<bool> {
    let control = Control::Limit { task_type: task_type.clone(), limit: Limit::default() };
    Ok(task_control::control(db, &control, Locking::Skip).await?.is_some())
}

/// Counts the type's running runs, as far as `limit` has limits on runs at once.
pub(crate) async fn running(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: &Limit,
) -> Result<LimitUsage> {
    let mut usage = LimitUsage::default();
    if limit.runs.is_some() || limit.runs_per_group.is_some() {
        let leased =
            format!("state = 'leased' AND type = {} AND report IS NULL", db.literal(task_type));
        let counts = count(db, &leased, limit.runs_per_group.is_some()).await?;
        usage.runs = counts.iter().map(|(_, runs)| runs).sum();
        usage.runs_by_group = counts.into_iter().collect();
    }
    Ok(usage)
}

/// Counts the type's runs that were queued just now, by group if `limit` needs that. Older ones
/// reserve no room, because their route may have no worker.
#[cfg(feature = "scheduler")]
pub(crate) async fn about_to_start(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: &Limit,
    now: jiff::Timestamp,
) -> Result<Vec<(String, usize)>> {
    const RESERVED_FOR: std::time::Duration = std::time::Duration::from_secs(1);
    let since = db.literal(taskbell_core::time::before(now, RESERVED_FOR));
    let queued =
        format!("state = 'queued' AND {} AND wakeAt > {since}", task_run::of_type(db, task_type));
    count(db, &queued, limit.runs_per_group.is_some() || limit.rate_per_group.is_some()).await
}

async fn count(db: &mut Db<'_>, condition: &str, by_group: bool) -> Result<Vec<(String, usize)>> {
    let (group, grouping) = if by_group { ("groupId", "GROUP BY groupId") } else { ("NULL", "") };
    let sql = format!(
        "SELECT {group}, COUNT(*) FROM {} WHERE {condition} {grouping}",
        task_run::by_state(db)
    );
    let mut rows = db.script(sql).await?;
    rows.iter_mut().map(|row| Ok((row.optional_text()?.unwrap_or_default(), row.int()?))).collect()
}
