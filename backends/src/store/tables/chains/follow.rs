//! Records which of its parents' rounds a task's new round follows.

use taskbell_core::chain::{Chain, Parent, Pending, Record, RequiredRound};
use taskbell_core::run::request::Request;
use taskbell_core::run::{Origin, Run};
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;

use super::{Members, chain};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::task_round::replacement;
use crate::store::tables::{TASK_ID, task, task_request, task_round};

/// Reads the task whose schedule gives a backfill its fire times, if that is another task.
pub(crate) async fn root_of(db: &mut Db<'_>, request: Option<&Request>) -> Result<Option<TaskRow>> {
    let Some(id) = request.and_then(|request| request.root.as_deref()) else { return Ok(None) };
    Ok(task::by_ids(db, vec![id], Reading::WithoutData, Locking::None).await?.remove(id))
}

/// Adds each member's unfinished backfills. A round moves from `TaskRequest` to `TaskLink`, so they
/// are read in that order, and a round that moves in between is still seen.
pub(crate) async fn add_backfills(db: &mut Db<'_>, members: &mut Members) -> Result<()> {
    let ids: Vec<_> = members.keys().map(|id| cells![id]).collect();
    let (batch, join) = (db.engine.batch(&[TASK_ID]), db.engine.ordered_join());
    let sql = format!(
        "SELECT j.taskId, q.roundId IS NOT NULL, q.request FROM {} \
         {join} Task AS t ON t.id = j.taskId \
         WHERE t.requested = TRUE AND (q.roundId IS NULL OR q.roundId = t.openRound)",
        task_request::of_batch(db),
    );
    for mut row in db.select_batch(sql, ids.iter().cloned().collect()).await? {
        let (id, is_open, request) = (row.text()?, row.flag()?, row.json::<Request>());
        if let (Some(member), Ok(request)) = (members.get_mut(&id), request)
            && request.origin == Origin::Backfill
            && !request.no_downstream
        {
            let until = request.until.filter(|_| !is_open).unwrap_or(request.scheduled_at);
            member.backfills.push(request.scheduled_at..=until);
        }
    }
    let sql = format!(
        "SELECT j.taskId, l.news FROM {batch} {join} TaskLink AS l {} ON l.childId = j.taskId \
         WHERE l.news IS NOT NULL",
        db.engine.force_index("IX_TaskLink_child"),
    );
    for mut row in db.select_batch(sql, ids.into_iter().collect()).await? {
        if let Some(member) = members.get_mut(&row.text()?) {
            member.has_unread_backfill |= row.ended_rounds()?.iter().any(|round| round.is_backfill);
        }
    }
    Ok(())
}

/// Like [`follow`], for a round that an operator has requested.
pub(crate) async fn follow_requested(
    db: &mut Db<'_>,
    task: &TaskRow,
    run: &Run,
    at: Moment,
) -> Result<Vec<Sql>> {
    if !task.has_parents() {
        return Ok(Vec::new());
    }
    let id = &task.id;
    let time = run.scheduled_at;
    let mut chain = chain(db, task, at).await?;
    let rule = |chain: &Chain| {
        let period = chain.period_at(id, time)?;
        Some((period, chain.required_rounds(id, period), chain.records.get(id, time)))
    };
    let Some((period, required, record)) = task_round::with_records(db, &mut chain, rule).await?
    else {
        return follow(db, task, &[]).await;
    };
    let mut writes = follow(db, task, &required).await?;
    if period.time == time && run.origin != Origin::Rerun {
        // Mark the period as open, so that it does not run a second time if it was ready.
        let (round, pending) = (Some(run.round), Some(Pending::Open));
        let record = Record { scheduled_at: time, round, pending, ..record.unwrap_or_default() };
        writes.extend(replacement(id, &record, at.now));
    }
    Ok(writes)
}

/// Returns the statements that record which parent rounds the opening round follows. `required` has
/// the rounds of the scheduled parents. For the other parents, the last success is used.
pub(crate) async fn follow(
    db: &mut Db<'_>,
    task: &TaskRow,
    required: &[RequiredRound],
) -> Result<Vec<Sql>> {
    let mut writes = Vec::new();
    for id in task.parents() {
        let parent = match required.iter().find(|round| round.task_id == id) {
            Some(required) => required.to_parent(),
            None => last_success(db, id).await?,
        };
        let sql = Sql::new(
            "UPDATE TaskLink SET parentRound = ?, parentScheduledAt = ? \
             WHERE parentId = ? AND childId = ?",
        );
        let sql = sql.bind(parent.round);
        writes.push(sql.bind(parent.scheduled_at).bind(parent.id).bind(&task.id));
    }
    Ok(writes)
}

pub(crate) async fn last_success(db: &mut Db<'_>, id: String) -> Result<Parent> {
    let sql = Sql::new(format!(
        "SELECT h.round, {scheduled_at} FROM TaskHistory AS h {} \
         WHERE h.taskId = ? AND h.outcome = 'succeeded' \
         AND h.round < (SELECT t.round FROM Task AS t WHERE t.id = h.taskId) \
         ORDER BY h.id DESC LIMIT 1",
        db.engine.force_index("IX_TaskHistory_task"),
        scheduled_at = db.engine.select_time("h.scheduledAt")
    ));
    Ok(match db.select(sql.bind(id.clone())).await?.pop() {
        Some(mut row) => Parent::new(id, Some(row.int()?), row.optional_time()?),
        None => Parent::new(id, None, None),
    })
}
