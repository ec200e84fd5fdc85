//! Reads how much of a type's limits is in use, from `TaskRun` and `TaskRate`.

use std::time::{Duration, Instant};

use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::rules::limits::LimitUsage;
use tokio::time::sleep;

use super::{task_control, task_run};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;

/// Others hold a limit's lock for a few milliseconds. Nobody waits longer than this, in case the
/// holder is frozen.
const MAX_LOCK_WAIT: Duration = Duration::from_millis(40);
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(1);
/// How long a queued run keeps its room under a limit. It is short, because the run's route may
/// have no worker.
#[cfg(feature = "scheduler")]
const ROOM_RESERVED_FOR: Duration = Duration::from_secs(1);

/// Locks the limit's row, and returns whether that succeeded. Only its holder may start the type's
/// runs.
pub(crate) async fn lock(db: &mut Db<'_>, task_type: &Name) -> Result<bool> {
    let control = Control::Limit { task_type: task_type.clone(), limit: Limit::default() };
    let began = Instant::now();
    while task_control::control(db, &control, Locking::Skip).await?.is_none() {
        if began.elapsed() > MAX_LOCK_WAIT {
            return Ok(false);
        }
        sleep(LOCK_RETRY_DELAY).await;
    }
    Ok(true)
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

/// Counts the type's runs that were queued just now, by group if `limit` needs that.
#[cfg(feature = "scheduler")]
pub(crate) async fn about_to_start(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: &Limit,
    now: jiff::Timestamp,
) -> Result<Vec<(String, usize)>> {
    let since = db.literal(taskbell_core::time::before(now, ROOM_RESERVED_FOR));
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
