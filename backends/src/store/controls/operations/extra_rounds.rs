//! Run now and backfill.

use jiff::Timestamp;
use taskbell_core::rules::Overdue;
use taskbell_core::rules::backfill::{BackfillPlan, Range};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::Origin;
use taskbell_core::run::request::{InProgress, Request, RunNow};
use taskbell_core::task::{Progress, TaskRow};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::controls::ControlStore;
use crate::store::tables::task::definition;
use crate::store::tables::{chains, task, task_control, task_request};

impl ControlStore {
    /// Returns what a backfill would run, counting fire times up to `as_of` or now.
    pub async fn plan_backfill(
        &self,
        id: &str,
        range: &Range,
        as_of: Option<Timestamp>,
    ) -> Result<BackfillPlan> {
        self.db
            .with_connection(async |db| {
                let task = task::get(db, id, Locking::None).await?;
                let mut at = db.moment().await?;
                at.now = as_of.map_or(at.now, |as_of| as_of.min(at.now));
                Ok(plan_backfill(db, &task, range, at).await?.0)
            })
            .await
    }
}

/// Returns whether anything changed.
pub(crate) async fn run_now(
    db: &mut Db<'_>,
    task: &TaskRow,
    data: Option<String>,
    at: Moment,
) -> Result<bool> {
    Request::check_status(task)?;
    let in_progress = in_progress(db, task, at).await?;
    let actions = RunNow::of(task, data, &in_progress, at)?;
    let mut task = task.clone();
    if actions.resume {
        super::resume(db, &task, at).await?;
        task.progress.plan = task.plan_when_resumed();
    }
    let task = &task;
    if actions.retime {
        let sql = Sql::new(
            "UPDATE Task SET schedulePlan = ?, nextTriggerTime = ?, firstTriggerTime = \
             CASE WHEN firstTriggerTime > ? THEN ? ELSE firstTriggerTime END WHERE id = ?",
        );
        let sql = sql.bind(task.plan_when_brought_forward(at).to_column());
        let now = CivilTime::of(at);
        let sql = sql.bind(&now).bind(&now).bind(now);
        db.write(sql.bind(&task.id)).await?;
    }
    let woken = task.progress.open.as_ref().filter(|_| actions.wake).map(|it| it.id.as_str());
    if woken.is_some() {
        super::wake_delayed(db, task, "", at).await?;
    }
    if let Some(request) = &actions.request {
        let is_scheduled_round = in_progress.origin == Some(Origin::Schedule);
        task_request::add(db, task, request, woken.filter(|_| is_scheduled_round)).await?;
    }
    Ok(actions != RunNow::default())
}

pub(crate) async fn backfill(
    db: &mut Db<'_>,
    task: &TaskRow,
    range: &Range,
    limit: Option<u64>,
    no_downstream: bool,
    at: Moment,
) -> Result<BackfillPlan> {
    let (plan, requests, moved) = plan_backfill(db, task, range, at).await?;
    plan.check(limit)?;
    let mut task = task.clone();
    if let Some(progress) = moved.filter(|_| plan.rounds > 0) {
        task.progress = progress;
        let sql = Sql::update("Task", definition::timing_columns(&task)).then(" WHERE id = ?");
        db.write(sql.bind(&task.id)).await?;
    }
    for request in requests.into_iter().filter(|_| plan.rounds > 0) {
        task_request::add(db, &task, &Request { no_downstream, ..request }, None).await?;
        task.requested = true;
    }
    Ok(plan)
}

/// Returns the plan and its requests, and the task's new progress if the backfill takes over fire
/// times from its schedule.
async fn plan_backfill(
    db: &mut Db<'_>,
    task: &TaskRow,
    range: &Range,
    at: Moment,
) -> Result<(BackfillPlan, Vec<Request>, Option<Progress>)> {
    Request::check_status(task)?;
    task.work()?;
    let chain = if task.has_parents() { Some(chains::chain(db, task, at).await?) } else { None };
    let root_at = |time| chain.as_ref()?.root_row(&task.id, time);
    // Use the chain's root as of the start of the range, because that task may have ended since.
    let from = |row: &TaskRow| Some(range.resolve(&row.zone().ok()?, at.now).ok()?[0]);
    let root = root_at(at.now).and_then(|root| root_at(from(root).unwrap_or(at.now))).cloned();
    let schedule = root.as_ref().unwrap_or(task);
    let mut snapshot = Snapshot::at(at);
    if let Some(name) = schedule.options()?.calendar {
        task_control::add_calendar(db, name, &mut snapshot).await?;
    }
    let in_progress = in_progress(db, task, at).await?;
    let origin = match &root {
        Some(root) => self::in_progress(db, root, at).await?.origin,
        None => in_progress.origin,
    };
    let is_running = origin == Some(Origin::Schedule);
    let Overdue { left_out, moved } =
        Overdue::of(schedule, range, is_running, root.is_none(), &snapshot)?;
    let mut requests =
        Request::backfill(schedule, range, in_progress.requests(), &left_out, &snapshot)?;
    requests.iter_mut().for_each(|it| it.root = root.as_ref().map(|root| root.id.clone()));
    Ok((BackfillPlan::of(schedule, &requests, &snapshot)?, requests, moved))
}

pub(super) async fn in_progress(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<InProgress> {
    let mut in_progress = InProgress::default();
    let open = task.progress.open.as_ref().filter(|it| !it.cancelled).map(|it| &it.id);
    if let Some(round_id) = open {
        let sql = Sql::new(
            "SELECT origin, MAX(CASE WHEN state = 'delayed' AND wakeAt > ? THEN 1 ELSE 0 END) = 1 \
             FROM TaskRun WHERE taskId = ? AND roundId = ? GROUP BY origin",
        );
        let sql = sql.bind(at.now).bind(&task.id).bind(round_id.clone());
        if let Some(mut row) = db.select(sql).await?.pop() {
            (in_progress.origin, in_progress.is_delayed) = (Some(row.word()?), row.flag()?);
        }
    }
    let sql = Sql::new("SELECT roundId, request FROM TaskRequest WHERE taskId = ? ORDER BY id");
    if task.requested {
        for mut row in db.select(sql.bind(&task.id)).await? {
            match row.optional_text()? {
                None => in_progress.waiting.push(row.json()?),
                Some(id) if Some(&id) == open => in_progress.open = Some(row.json()?),
                Some(_) => {}
            }
        }
    }
    Ok(in_progress)
}
