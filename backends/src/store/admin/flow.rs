//! Finds the earlier ordered task or the limit that a task waits for.

use std::time::Duration;

use taskbell_core::rules::limits::Reached;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::task::TaskRow;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::tables::task::{Reading, order};
use crate::store::tables::{limit_usage, task, task_rate};

pub(super) async fn earlier_task(db: &mut Db<'_>, task: &TaskRow) -> Result<Option<TaskRow>> {
    let ids = Vec::from_iter(task.is_ordered().then_some(task.id.as_str()));
    let first = order::first_tasks(db, ids).await?.into_values().find(|first| *first != task.id);
    let ids = Vec::from_iter(first.as_deref());
    Ok(task::by_ids(db, ids, Reading::WithoutData, Locking::None).await?.into_values().next())
}

pub(super) async fn reached_limit(
    db: &mut Db<'_>,
    task: &TaskRow,
    snapshot: &Snapshot,
) -> Result<Option<Reached>> {
    let Ok(placement) = task.placement() else { return Ok(None) };
    let (task_type, now) = (&placement.route.task_type, snapshot.at.now);
    let Some(limit) = snapshot.controls.limit(task_type) else { return Ok(None) };
    let queued = limit_usage::about_to_start(db, task_type, &limit, now).await?;
    let mut usage = limit_usage::running(db, task_type, &limit).await?;
    task_rate::load(db, task_type, &limit, vec![&placement.group], &mut usage).await?;
    usage.add_queued(&limit, &queued, now);
    Ok(usage.next_start(&limit, &placement.group, now, Duration::ZERO).err())
}
