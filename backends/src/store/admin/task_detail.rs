//! Loads everything that is known about one task.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::admin::issue::USUAL_OVER;
use taskbell_core::admin::slot_usage::SlotUsage;
use taskbell_core::admin::why::{DetachedWork, Obstacles, Situation};
use taskbell_core::chain::{Pending, PendingPeriod};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::request::Request;
use taskbell_core::run::{Run, RunState};
use taskbell_core::task::TaskRow;
use taskbell_core::time::Moment;
use taskbell_core::{rules, time};

use super::graph::children_of;
use super::{AdminStore, audit, flow, history, stats};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::queues::holders;
use crate::store::runs::renew::ProgressUpdate;
use crate::store::tables::task::Reading;
use crate::store::tables::{chains, snapshot, task, task_control, task_round, task_run};

const MAX_RUNS: usize = 100;
const MAX_READS: usize = 3;
const MAX_ENTRIES: usize = 100;
const MAX_PERIODS: usize = 100;

#[derive(Clone, Debug)]
pub struct TaskDetail {
    pub situation: Situation,
    /// The progress and output that running handlers have reported, by shard.
    pub progress: HashMap<u32, ProgressUpdate>,
    /// The task has more history than the situation holds.
    pub has_older: bool,
    /// The ids of the first tasks that run after it.
    pub children: Vec<String>,
    /// When the last entry of a deleted task with the same id ended, if it is on the first page of
    /// history.
    pub earlier_task_until: Option<Timestamp>,
}

impl TaskDetail {
    /// The task's runs, without those of a deleted task that had the same id.
    pub fn own_runs(&self) -> &[Run] {
        // A round opens only when the id has no stored runs, so all runs belong to one round.
        let Situation { task, runs, .. } = &self.situation;
        if runs.iter().all(|run| run.belongs_to(task)) { runs } else { &[] }
    }
}

impl AdminStore {
    pub async fn task(&self, id: &str) -> Result<TaskRow> {
        self.db.with_connection(async |db| task::get(db, id, Locking::None).await).await
    }

    /// Returns those that exist, by id.
    pub async fn tasks(&self, ids: &[&str]) -> Result<HashMap<String, TaskRow>> {
        let read = async |db: &mut Db<'_>| {
            task::by_ids(db, ids.to_vec(), Reading::Whole, Locking::None).await
        };
        self.db.with_connection(read).await
    }

    /// Its parts are read one after another. If a round opens or ends in between, they could show
    /// neither a request nor its run, so they are read again.
    pub async fn task_detail(&self, id: &str) -> Result<TaskDetail> {
        let round_of = |task: &TaskRow| (task.progress.round, task.progress.open.is_some());
        for _ in 1..MAX_READS {
            let detail = self.read_task_detail(id).await?;
            if round_of(&self.task(id).await?) == round_of(&detail.situation.task) {
                return Ok(detail);
            }
        }
        self.read_task_detail(id).await
    }

    async fn read_task_detail(&self, id: &str) -> Result<TaskDetail> {
        self.db
            .with_connection(async |db| {
                let task = task::get(db, id, Locking::None).await?;
                let (mut runs, updates, detached) = open_runs(db, id).await?;
                // A deleted task's run matters only while it blocks this task.
                runs.retain(|run| run.belongs_to(&task) || run.holder.is_some());
                let parked = runs.iter().find(|run| run.state == RunState::Parked);
                let mutex_holder = match parked.and_then(|run| run.placement.mutex.as_ref()) {
                    Some(mutex) => mutex_holder(db, mutex).await?.map(|run| (None, run)),
                    None => None,
                };
                let requests = waiting_requests(db, &task).await?;
                let mut entries = history::newest(db, id, MAX_ENTRIES + 1).await?;
                let mut snapshot = snapshot::with_workers(db).await?;
                let backfill_root =
                    chains::root_of(db, requests.iter().find(|request| request.root.is_some()))
                        .await?;
                let schedule = backfill_root.as_ref().unwrap_or(&task);
                if let Some(name) = schedule.options().ok().and_then(|options| options.calendar) {
                    task_control::add_calendar(db, name, &mut snapshot).await?;
                }
                let has_older = entries
                    .drain(MAX_ENTRIES.min(entries.len())..)
                    .any(|entry| task.progress.owns(&entry));
                let (history, earlier): (Vec<_>, Vec<_>) =
                    entries.into_iter().partition(|entry| task.progress.owns(entry));
                let earlier_task_until = earlier.first().map(|entry| entry.ended_at);
                let (parents, pending) = awaited_parents(db, &task, snapshot.at).await?;
                let situation = Situation {
                    has_unrecorded_result: has_unrecorded_result(db, id).await?,
                    slot_usage: slot_usage(db, &task, &runs, &snapshot).await?,
                    earlier_task: flow::earlier_task(db, &task).await?,
                    reached_limit: flow::reached_limit(db, &task, &snapshot).await?,
                    paused_by: paused_by(db, &task).await?,
                    held_by: held_by(db, &task, &snapshot).await?,
                    obstacles: Obstacles::default(),
                    task,
                    runs,
                    detached,
                    history,
                    parents,
                    pending_periods: pending,
                    backfill_root,
                    mutex_holder,
                    requests,
                    stuck_ancestor: None,
                    changed_at: audit::changed_at(db, id).await?,
                    snapshot,
                };
                let children = children_of(db, &[id]).await?;
                Ok(TaskDetail {
                    situation,
                    progress: updates,
                    has_older,
                    children,
                    earlier_task_until,
                })
            })
            .await
    }

    pub async fn mutex_holder(&self, mutex: &Name) -> Result<Option<Run>> {
        self.db.with_connection(async |db| mutex_holder(db, mutex).await).await
    }
}

async fn paused_by(db: &mut Db<'_>, task: &TaskRow) -> Result<Option<(String, Timestamp)>> {
    match task.paused_at() {
        Some(at) => audit::paused_by(db, &task.id, at).await,
        None => Ok(None),
    }
}

async fn held_by(
    db: &mut Db<'_>,
    task: &TaskRow,
    snapshot: &Snapshot,
) -> Result<Option<(String, Timestamp)>> {
    let task_type = Name::fold(&task.task_type);
    match snapshot.controls.holds(&task_type) {
        true => {
            audit::held_by(db, Some(&task_type).filter(|_| !snapshot.controls.holds_app())).await
        }
        false => Ok(None),
    }
}

async fn has_unrecorded_result(db: &mut Db<'_>, id: &str) -> Result<bool> {
    let sql = Sql::new(
        "SELECT 1 FROM TaskRun WHERE taskId = ? AND state = 'leased' AND report IS NOT NULL \
         LIMIT 1",
    );
    Ok(!db.select(sql.bind(id)).await?.is_empty())
}

async fn slot_usage(
    db: &mut Db<'_>,
    task: &TaskRow,
    runs: &[Run],
    snapshot: &Snapshot,
) -> Result<Option<SlotUsage>> {
    let route = runs.first().map(Run::route).or_else(|| Some(task.placement().ok()?.route));
    let Some(route) = route else { return Ok(None) };
    let mut slot_usage = SlotUsage::of(&route, &holders::slot_holders(db).await?, snapshot);
    if let Some(usage) = &mut slot_usage {
        let usual =
            stats::stat_since(db, &usage.task_type, time::before(snapshot.at.now, USUAL_OVER));
        usage.longest_success = usual.await?.max_duration();
    }
    Ok(slot_usage)
}

async fn open_runs(
    db: &mut Db<'_>,
    id: &str,
) -> Result<(Vec<Run>, HashMap<u32, ProgressUpdate>, Vec<DetachedWork>)> {
    let sql = Sql::new(format!(
        "SELECT r.output, r.progressDone, r.progressTotal, r.waitingFor, r.detachedAs, \
         {run_columns} FROM TaskRun AS r \
         WHERE r.taskId = ? ORDER BY r.state <> 'leased', r.shard LIMIT {MAX_RUNS}",
        run_columns = task_run::columns(db)
    ));
    let mut runs = Vec::new();
    let mut updates = HashMap::new();
    let mut detached = Vec::new();
    for mut row in db.select(sql.bind(id)).await? {
        let output = row.optional_text()?;
        let progress = row.optional_int()?.zip(row.optional_int()?);
        let progress = progress.map(|(done, total)| (done as u64, total as u64));
        let (waiting_for, job) = (row.optional_text()?, row.optional_text()?);
        let run = row.run()?;
        if run.state == RunState::Leased {
            let shard = run.key.shard;
            updates.insert(shard, ProgressUpdate { output, progress, ..Default::default() });
            if job.is_some() || waiting_for.is_some() {
                detached.push(DetachedWork { shard, job, waiting_for });
            }
        }
        runs.push(run);
    }
    Ok((runs, updates, detached))
}

async fn mutex_holder(db: &mut Db<'_>, mutex: &Name) -> Result<Option<Run>> {
    // Other runs may be leased briefly, until they find that the mutex is locked.
    let sql = Sql::new(format!(
        "SELECT {run_columns} FROM {runs} WHERE r.state = 'leased' AND r.line = ? \
         ORDER BY r.startedAt LIMIT 1",
        runs = task_run::by_state(db),
        run_columns = task_run::columns(db)
    ));
    db.select(sql.bind(mutex)).await?.pop().map(|mut row| row.run()).transpose()
}

/// Returns the parents that the task's current period waits for, and all its pending periods.
async fn awaited_parents(
    db: &mut Db<'_>,
    task: &TaskRow,
    at: Moment,
) -> Result<(Vec<(String, Option<TaskRow>)>, Vec<PendingPeriod>)> {
    let sql = Sql::new(format!(
        "SELECT l.parentId, l.state = 'met' OR l.succeeded = TRUE, {linked_at}, {} \
         FROM TaskLink AS l LEFT JOIN Task AS t ON t.id = l.parentId \
         WHERE l.childId = ? ORDER BY l.ordinal",
        Reading::WithoutData.columns(db),
        linked_at = db.engine.select_time("l.linkedAt")
    ));
    let mut links = Vec::new();
    let mut since = at.now;
    for mut row in db.select(sql.bind(&task.id)).await? {
        let (id, is_met) = (row.text()?, row.flag()?);
        since = row.optional_time()?.map_or(since, |time| time.min(since));
        links.push((id, is_met, row.task()?));
    }
    if !task.has_parents() || rules::ignores_parents(task, at) {
        return Ok(Default::default());
    }
    if links.is_empty() {
        // No server has linked the task to its parents yet.
        let ids = task.parents();
        let wanted = ids.iter().map(String::as_str).collect();
        let rows = task::by_ids(db, wanted, Reading::WithoutData, Locking::None).await?;
        links = ids.into_iter().map(|id| (id.clone(), false, rows.get(&id).cloned())).collect();
    }
    let waiting = task_round::pending_periods(db, &task.id, Pending::Waiting, MAX_PERIODS).await?;
    let waiting: Vec<_> = waiting.iter().map(|record| record.scheduled_at).collect();
    let mut chain = chains::chain(db, task, at).await?;
    let pending = task_round::with_records(db, &mut chain, |chain| {
        chain.pending_periods(&task.id, &waiting, since)
    });
    let pending = pending.await?;
    let scheduled = chain.scheduled_parents(&task.id);
    let current =
        || pending.iter().filter(|period| period.is_current).flat_map(|period| &period.rounds);
    links.retain(|(id, is_met, row)| match scheduled.contains(id.as_str()) {
        true => current().any(|round| round.task_id == *id),
        false => !is_met && !row.as_ref().is_some_and(TaskRow::has_succeeded_permanently),
    });
    // Parents without a schedule come first, because they also block the periods that are ready.
    links.sort_by_key(|(id, ..)| scheduled.contains(id.as_str()));
    Ok((links.into_iter().map(|(id, _, row)| (id, row)).collect(), pending))
}

async fn waiting_requests(db: &mut Db<'_>, task: &TaskRow) -> Result<Vec<Request>> {
    if !task.requested {
        return Ok(Vec::new());
    }
    let sql = Sql::new(format!(
        "SELECT request FROM TaskRequest WHERE taskId = ? AND roundId IS NULL ORDER BY id LIMIT \
         {MAX_RUNS}"
    ));
    db.select(sql.bind(&task.id)).await?.iter_mut().map(|row| row.json()).collect()
}
