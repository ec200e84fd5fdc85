//! Reads a task's ancestors, and records which of its parents' rounds its open round follows.

#[cfg(feature = "scheduler")]
mod follow;

use std::collections::HashMap;

use taskbell_core::chain::{Chain, Member, Parent};
use taskbell_core::limits::ANCESTORS;
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;

#[cfg(feature = "scheduler")]
pub(crate) use self::follow::*;
use super::task::Reading;
use super::{task, task_control, task_round};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;

pub(crate) type Members = HashMap<String, Member>;

pub(crate) async fn chain(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<Chain> {
    Ok(Chain::new(members(db, task, task.parents()).await?, at))
}

/// Reads the task, as if it had these parents, and the ancestors that affect its periods.
pub(crate) async fn members(
    db: &mut Db<'_>,
    task: &TaskRow,
    parents: Vec<String>,
) -> Result<Members> {
    let mut wanted = parents.clone();
    let own = Member { parents, ..member(db, task.clone()).await? };
    let mut members = Members::from([(task.id.clone(), own)]);
    while !wanted.is_empty() && members.len() <= ANCESTORS {
        let ids = wanted.iter().map(String::as_str).collect();
        let found = task::by_ids(db, ids, Reading::WithoutData, Locking::None).await?;
        wanted.clear();
        for (id, row) in found {
            let member = member(db, TaskRow { id: id.clone(), ..row }).await?;
            wanted.extend(member.parents.iter().cloned());
            members.entry(id).or_insert(member);
        }
        wanted.retain(|id| !members.contains_key(id));
    }
    Ok(members)
}

pub(crate) async fn member(db: &mut Db<'_>, row: TaskRow) -> Result<Member> {
    let options = row.options().unwrap_or_default();
    let mut member = Member { row, ..Member::default() };
    if let Some(name) = &options.calendar {
        member.calendar = task_control::calendar(db, name).await?;
    }
    let is_one_shot = !member.row.is_recurring() && options.after.is_none();
    if member.row.progress.has_ended() && !is_one_shot {
        member.last_recorded = task_round::last_recorded(db, &member.row.id).await?;
    }
    member.parents = options.after.filter(|_| member.may_have_periods()).unwrap_or_default();
    Ok(member)
}

/// Returns the parent rounds that the task's open round follows, in the order of its `after`
/// option.
pub(crate) async fn followed_parents(db: &mut Db<'_>, task_id: &str) -> Result<Vec<Parent>> {
    let sql = Sql::new(format!(
        "SELECT parentId, parentRound, {parent_scheduled_at} FROM TaskLink {} \
         WHERE childId = ? ORDER BY ordinal",
        db.engine.force_index("IX_TaskLink_child"),
        parent_scheduled_at = db.engine.select_time("parentScheduledAt")
    ));
    let mut parents = Vec::new();
    for mut row in db.select(sql.bind(task_id)).await? {
        let (id, round) = (row.text()?, row.optional_int()?.map(|round| round as u32));
        parents.push(Parent::new(id, round, row.optional_time()?));
    }
    Ok(parents)
}
