//! Finds an app's backlog and issues. Every query uses an index, and reads at most the open rounds
//! and a bounded number of other tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use taskbell_core::admin::issue::{
    self, Backlog, EndingCalendar, Expectations, Health, Issue, Kind, MAX_COUNTED, MAX_EXAMPLES,
    MAX_SAMPLED, MIN_LONG_RUN, Sample, USUAL_OVER,
};
use taskbell_core::name::Name;
use taskbell_core::redact::Redactor;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::task::status::INVALID;
use taskbell_core::time::{self, Moment};

use super::{AdminStore, failures, stats};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::queues::Queue;
use crate::store::runs::due;
use crate::store::runs::due::DueQueue;
use crate::store::tables::task::lanes::{OPEN_LANE, STATUS_LANES};
use crate::store::tables::task::{Reading, calendars, lanes};
use crate::store::tables::task_run;

const INVALID_LANE: i64 = STATUS_LANES + INVALID;
/// The max task types to check for one kind of issue. Each type takes a query or two.
const MAX_TYPES: usize = 50;
const MAX_GROUPS: usize = 200;
const MAX_CALENDAR_USERS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Overview,
    Alerts,
}

impl AdminStore {
    /// Its `failed` issues are about every task whose last round failed.
    pub async fn health(&self, expected: &Expectations) -> Result<Health> {
        self.check_health(expected, Purpose::Overview).await
    }

    /// The issues to alert on. Its `failed` issues are about the last hour.
    pub async fn issues(&self, expected: &Expectations) -> Result<Vec<Issue>> {
        Ok(self.check_health(expected, Purpose::Alerts).await?.issues)
    }

    async fn check_health(&self, expected: &Expectations, purpose: Purpose) -> Result<Health> {
        let max_count = if purpose == Purpose::Overview { MAX_COUNTED } else { 1 };
        let mut due_queues = self.runs.due_work().await?.due;
        due_queues.sort_by_key(|queue| (!queue.timed, queue.since));
        due_queues.truncate(MAX_GROUPS);
        let (queues, _) = self.queues.list().await?;
        let snapshot = self.controls.snapshot().await?;

        let mut issues = self.queue_issues(&queues, &snapshot).await?;
        issues.extend(snapshot.controls.rollouts().filter_map(issue::rolled_back));
        issues.extend(snapshot.controls.0.iter().filter_map(issue::held));
        issues.extend(self.anomalies(&snapshot, expected).await?);
        issues.extend(self.ending_calendars(snapshot.at).await?);
        issues.extend(self.unfinished(snapshot.at).await?);
        self.db
            .with_connection(async |db| {
                let backlog = backlog(db, &due_queues, snapshot.at, max_count).await?;
                issues.extend(match purpose {
                    Purpose::Overview => failures::still_failed(db).await?,
                    Purpose::Alerts => failures::recently_failed(db, snapshot.at.now).await?,
                });
                issues.extend(invalid_rows(db).await?);
                if (Backlog { suspended: 0, ..backlog }) != Backlog::default() {
                    issues
                        .extend(overdue(db, &due_queues, &snapshot, expected.overdue_after).await?);
                    issues.extend(failures::failing(db).await?);
                    issues.extend(long_runs(db, snapshot.at).await?);
                }
                issues.sort_by_key(|issue| issue.kind);
                // An error may have been stored before its keys were named.
                let redactor = Redactor::new(&snapshot.controls.redacted_keys(), []);
                let values = issues.iter_mut().flat_map(|issue| &mut issue.sentence.values);
                values
                    .filter(|(name, _)| *name == "error")
                    .for_each(|(_, it)| redactor.hide_text(it));
                Ok(Health { at: snapshot.at.now, backlog, issues })
            })
            .await
    }

    /// Returns the issues that come from misconfigured workers and rows.
    pub async fn anomalies(
        &self,
        snapshot: &Snapshot,
        expected: &Expectations,
    ) -> Result<Vec<Issue>> {
        let mut issues = issue::of_workers(snapshot, expected);
        issues.extend(self.unknown_statuses().await?.into_iter().map(issue::unknown_status));
        issues.extend(self.missing_parents().await?.into_iter().map(issue::missing_parent));
        Ok(issues)
    }

    /// Reports calendars whose dates end soon. Reads the tasks of those calendars only.
    async fn ending_calendars(&self, at: Moment) -> Result<Vec<Issue>> {
        let calendars = self.controls.calendars().await?.into_iter();
        let ending =
            calendars.filter_map(|(name, calendar)| EndingCalendar::of(name, calendar, at.now));
        let mut issues = Vec::new();
        for calendar in ending {
            let users = self.db.with_connection(async |db| {
                let columns = Reading::WithoutData.columns(db);
                let select =
                    |rows| format!("SELECT {columns} FROM {rows} LIMIT {MAX_CALENDAR_USERS}");
                let selects = calendars::active_calendar_users(db, &calendar.name).map(select);
                let mut rows = db.script(selects.join("; ")).await?;
                rows.iter_mut().filter_map(|row| row.task().transpose()).collect::<Result<Vec<_>>>()
            });
            let users = users.await?;
            issues.extend(calendar.issue(&users));
        }
        Ok(issues)
    }

    async fn queue_issues(&self, queues: &[Queue], snapshot: &Snapshot) -> Result<Vec<Issue>> {
        let mut issues = issue::of_queues(queues.iter().map(Queue::summary), snapshot);
        if issues.iter().any(|issue| issue.kind == Kind::NoFreeSlot) {
            issue::name_slot_holders(&mut issues, &self.queues.slot_holders().await?, snapshot);
        }
        for issue in issues.iter_mut().filter(|issue| issue.kind == Kind::NoWorker).take(MAX_TYPES)
        {
            if let Some(queue) = queues.iter().find(|queue| queue.route.key() == issue.subject) {
                let runs = self.queues.queued(queue, snapshot.at.now, MAX_EXAMPLES).await?;
                issue.tasks = runs.into_iter().map(|run| run.task_id).collect();
                issue.tasks.dedup();
            }
        }
        Ok(issues)
    }
}

async fn backlog(
    db: &mut Db<'_>,
    due_queues: &[DueQueue],
    at: Moment,
    max_count: u64,
) -> Result<Backlog> {
    let states = [
        "('queued')",
        "('delayed')",
        "('parked', 'limited', 'ordered', 'held')",
        "('delayed') AND attempt > 0",
        "('leased')",
        "('suspended')",
    ];
    let counts = listed(states, |states| {
        let rows = format!("{} WHERE state IN {states}", task_run::by_state(db));
        format!("({})", capped_count(&rows, max_count))
    });
    let mut row = db.script_row(format!("SELECT {counts}")).await?;
    let mut due = 0;
    for queue in due_queues {
        if due < max_count {
            let (rows, bind) = due_in(db, queue, at);
            due += count(db, bind(Sql::new(capped_count(&rows, max_count)))).await?;
        }
    }
    let due = due.min(max_count);
    let (queued, delayed, blocked) = (row.int()?, row.int::<u64>()?, row.int()?);
    let waiting = max_count.min(delayed + blocked);
    let (retrying, running, suspended) = (row.int()?, row.int()?, row.int()?);
    Ok(Backlog { due, queued, waiting, blocked, retrying, running, suspended })
}

/// Reports overdue tasks by type. Paused tasks are left out: they are in no due queue, and their
/// runs are held.
async fn overdue(
    db: &mut Db<'_>,
    due_queues: &[DueQueue],
    snapshot: &Snapshot,
    limit: Duration,
) -> Result<Vec<Issue>> {
    let cutoff = Moment { now: time::before(snapshot.at.now, limit), ..snapshot.at };
    let mut types = BTreeMap::<Name, Sample>::new();
    // Only a scheduled round's first attempt at shard 0 is measured against its fire time.
    let sql = format!(
        "SELECT type, COUNT(*), MIN(taskId), MAX(taskId) FROM (SELECT type, taskId, shard, \
             attempt, origin, state, scheduledAt, wakeAt FROM {runs} \
             WHERE state IN ('queued', 'parked', 'limited', 'ordered') LIMIT {MAX_COUNTED}) AS r \
         WHERE shard = 0 AND ((state = 'queued' AND wakeAt <= {time}) \
             OR (attempt = 0 AND origin = 'schedule' AND scheduledAt <= {time})) \
         GROUP BY type",
        runs = task_run::by_state(db),
        time = db.literal(cutoff.now),
    );
    for mut row in db.script(sql).await? {
        let sample = types.entry(Name::fold(&row.text()?)).or_default();
        sample.add(row.int()?, [row.text()?, row.text()?]);
    }
    let is_held = |task_type: &Name| snapshot.controls.holds(task_type);
    let is_late = |queue: &&DueQueue| queue.since.is_some_and(|since| since <= cutoff.now);
    let late = due_queues.iter().filter(is_late).filter(|queue| !is_held(&queue.route.task_type));
    for queue in late.take(MAX_TYPES).collect::<Vec<_>>() {
        let (rows, bind) = due_in(db, queue, cutoff);
        let Sample { count, tasks } = sample(db, &rows, bind).await?;
        types.entry(queue.route.task_type.clone()).or_default().add(count, tasks);
    }
    types.retain(|task_type, sample| sample.count > 0 && !is_held(task_type));
    Ok(types.into_iter().map(|(name, sample)| issue::overdue(&name, sample, limit)).collect())
}

async fn invalid_rows(db: &mut Db<'_>) -> Result<Vec<Issue>> {
    let by_lane = lanes::tasks_by_lane(db);
    let by_status = lanes::tasks_by_time(db);
    let mut types = BTreeMap::<Name, Sample>::new();
    let sql = format!(
        "SELECT typeKey, lane FROM {by_lane} WHERE lane = {INVALID_LANE} \
         GROUP BY lane, typeKey LIMIT {MAX_TYPES}; \
         SELECT typeKey, {OPEN_LANE} FROM {by_status} WHERE lane = {OPEN_LANE} \
         AND status = {INVALID} GROUP BY typeKey LIMIT {MAX_TYPES}"
    );
    for mut row in db.script(sql).await? {
        let (task_type, lane) = (row.text()?, row.int::<i64>()?);
        let rows = match lane {
            INVALID_LANE => format!("{by_lane} WHERE lane = {lane} AND typeKey = ?"),
            _ => format!("{by_status} WHERE lane = {lane} AND status = {INVALID} AND typeKey = ?"),
        };
        let Sample { count, tasks } = sample(db, &rows, |sql| sql.bind(task_type.clone())).await?;
        types.entry(Name::fold(&task_type)).or_default().add(count, tasks);
    }
    let mut issues = Vec::new();
    for (task_type, rows) in types {
        let Some(first) = rows.tasks.first() else { continue };
        let sql = Sql::new(format!(
            "SELECT error FROM (SELECT id, outcome, error FROM TaskHistory {} WHERE taskId = ? \
             ORDER BY id DESC LIMIT 100) AS h WHERE outcome = 'invalid' ORDER BY id DESC LIMIT 1",
            db.engine.force_index("IX_TaskHistory_task"),
        ));
        let found = db.select(sql.bind(first.clone())).await?.pop();
        let cause = found.map(|mut row| row.text()).transpose()?;
        issues.push(issue::invalid(&task_type, rows, cause.as_deref()));
    }
    Ok(issues)
}

async fn long_runs(db: &mut Db<'_>, at: Moment) -> Result<Vec<Issue>> {
    let sql = Sql::new(format!(
        "SELECT type, taskId, {started_at} FROM {} \
         WHERE state = 'leased' AND startedAt < ? LIMIT {MAX_COUNTED}",
        task_run::by_state(db),
        started_at = db.engine.select_time("startedAt")
    ));
    let mut types = BTreeMap::<Name, Vec<_>>::new();
    for mut row in db.select(sql.bind(time::before(at.now, MIN_LONG_RUN))).await? {
        let runs = types.entry(Name::fold(&row.text()?)).or_default();
        runs.push((row.text()?, time::between(row.time()?, at.now)));
    }
    let mut issues = Vec::new();
    for (task_type, runs) in types.into_iter().take(MAX_TYPES) {
        let usual = stats::stat_since(db, &task_type, time::before(at.now, USUAL_OVER)).await?;
        issues.extend(issue::running_long(&task_type, runs, &usual));
    }
    Ok(issues)
}

/// Returns the SQL after FROM for a queue's tasks that were due at `at`, and a function that binds
/// its arguments.
fn due_in<'a>(
    db: &Db<'_>,
    queue: &'a DueQueue,
    at: Moment,
) -> (String, impl Fn(Sql) -> Sql + use<'a>) {
    let rows = format!("{} WHERE {}", lanes::tasks_by_lane(db), due::in_queue(db, queue));
    (rows, move |sql| queue.bind(sql, at))
}

async fn sample(db: &mut Db<'_>, rows: &str, bind: impl Fn(Sql) -> Sql) -> Result<Sample> {
    let sql = bind(Sql::new(format!("SELECT id FROM {rows} LIMIT {MAX_EXAMPLES}")));
    let tasks: Vec<_> = db.select(sql).await?.iter_mut().map(Row::text).collect::<Result<_>>()?;
    let count = match tasks.len() {
        MAX_EXAMPLES => count(db, bind(Sql::new(capped_count(rows, MAX_SAMPLED)))).await?,
        all => all as u64,
    };
    Ok(Sample::new(tasks, count))
}

async fn count(db: &mut Db<'_>, sql: Sql) -> Result<u64> {
    db.select(sql).await?.pop().map_or(Ok(0), |mut row| row.int())
}

fn capped_count(rows: &str, max_count: u64) -> String {
    format!("SELECT COUNT(*) FROM (SELECT 1 FROM {rows} LIMIT {max_count}) AS counted")
}
