//! Finding an app's backlog and what needs attention in it. Every read follows an index, and none
//! reads more than the open rounds and a bounded number of other tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use taskbell_core::concern::{
    self, Backlog, Concern, EndingCalendar, Expectations, Kind, LEAST_LONG_RUN, MOST_COUNTED,
    MOST_EXAMPLES, MOST_SAMPLED, Sample, Survey, USUAL_OVER,
};
use taskbell_core::name::Name;
use taskbell_core::scene::Scene;
use taskbell_core::stats::Failures;
use taskbell_core::task::status::INVALID;
use taskbell_core::time::{self, Moment};

use super::fold::FAILURES;
use crate::store::batch::listed;
use crate::store::engine::Locking;
use crate::store::lanes::{LANE_INDEX, OPEN_LANE, STATUS_LANES};
use crate::store::rows::{Reading, Row};
use crate::store::session::{Db, Sql, utc};
use crate::store::{DueLine, Queue, Result, Store};

const INVALID_LANE: i64 = STATUS_LANES + INVALID;
/// Of one kind of concern, as each takes a query or two.
const MOST_TYPES: usize = 50;
const MOST_LINES: usize = 200;
const MOST_CALENDAR_USERS: usize = 200;

impl Store {
    pub async fn survey(&self, expected: &Expectations) -> Result<Survey> {
        self.survey_counting(expected, MOST_COUNTED).await
    }

    /// Costs less than a survey, since it does not count the backlog.
    pub async fn concerns(&self, expected: &Expectations) -> Result<Vec<Concern>> {
        Ok(self.survey_counting(expected, 1).await?.concerns)
    }

    async fn survey_counting(&self, expected: &Expectations, most: u64) -> Result<Survey> {
        let mut lines = self.outlook().await?.due;
        lines.sort_by_key(|line| (!line.timed, line.since));
        lines.truncate(MOST_LINES);
        let (queues, _) = self.queues().await?;
        let scene = self.scene().await?;

        let mut concerns = self.queue_concerns(&queues, &scene).await?;
        concerns.extend(scene.controls.rollouts().filter_map(concern::rolled_back));
        concerns.extend(scene.controls.0.iter().filter_map(concern::held));
        concerns.extend(self.oddities(&scene, expected).await?);
        concerns.extend(self.ending_calendars(scene.at).await?);
        concerns.extend(self.unfinished(scene.at).await?);
        self.step(async |db| {
            let backlog = db.backlog(&lines, scene.at, most).await?;
            let mut failures = db.memo::<Failures>(FAILURES).await?.value;
            let tasks = db.tasks(failures.task_ids(), Reading::WithoutData, Locking::None).await?;
            failures.unname_replaced(&tasks);
            concerns.extend(failures.by_type(scene.at.now).map(concern::failed));
            concerns.extend(db.invalid_rows().await?);
            if backlog != Backlog::default() {
                concerns.extend(db.overdue(&lines, &scene, expected.overdue_after).await?);
                concerns.extend(db.long_runs(scene.at).await?);
            }
            concerns.sort_by_key(|concern| concern.kind);
            Ok(Survey { at: scene.at.now, backlog, concerns })
        })
        .await
    }

    /// The part of a survey that is about workers and rows which were set up wrongly.
    pub async fn oddities(&self, scene: &Scene, expected: &Expectations) -> Result<Vec<Concern>> {
        let mut concerns = concern::of_workers(scene, expected);
        concerns.extend(self.unknown_statuses().await?.into_iter().map(concern::unknown_status));
        concerns.extend(self.missing_parents().await?.into_iter().map(concern::missing_parent));
        Ok(concerns)
    }

    /// It reads tasks only for a calendar whose dates end soon.
    async fn ending_calendars(&self, at: Moment) -> Result<Vec<Concern>> {
        let calendars = self.calendars().await?.into_iter();
        let ending = calendars.filter_map(|(name, it)| EndingCalendar::of(name, it, at.now));
        let mut concerns = Vec::new();
        for calendar in ending {
            let users = self.step(async |db| {
                let columns = Reading::WithoutData.columns();
                let select =
                    |rows| format!("SELECT {columns} FROM {rows} LIMIT {MOST_CALENDAR_USERS}");
                let selects = db.active_calendar_users(&calendar.name).map(select);
                let mut rows = db.script(selects.join("; ")).await?;
                rows.iter_mut().filter_map(|row| row.task().transpose()).collect::<Result<Vec<_>>>()
            });
            let users = users.await?;
            concerns.extend(calendar.concern(&users));
        }
        Ok(concerns)
    }

    async fn queue_concerns(&self, queues: &[Queue], scene: &Scene) -> Result<Vec<Concern>> {
        let mut concerns = concern::of_queues(queues.iter().map(Queue::summary), scene);
        if concerns.iter().any(|it| it.kind == Kind::NoFreeSlot) {
            concern::name_slot_holders(&mut concerns, &self.slot_holders().await?, scene);
        }
        for concern in concerns.iter_mut().filter(|it| it.kind == Kind::NoWorker).take(MOST_TYPES) {
            if let Some(queue) = queues.iter().find(|queue| queue.route.key() == concern.subject) {
                let runs = self.queued(queue, scene.at.now, MOST_EXAMPLES).await?;
                concern.tasks = runs.into_iter().map(|run| run.task_id).collect();
                concern.tasks.dedup();
            }
        }
        Ok(concerns)
    }
}

impl Db<'_> {
    async fn backlog(&mut self, lines: &[DueLine], at: Moment, most: u64) -> Result<Backlog> {
        let states = ["'queued'", "'delayed', 'parked', 'limited', 'held'", "'leased'"];
        let counts = listed(states, |states| {
            let rows = format!("{} WHERE state IN ({states})", self.runs_by_state());
            format!("({})", capped_count(&rows, most))
        });
        let mut row = self.script_row(format!("SELECT {counts}")).await?;
        let mut due = 0;
        for line in lines {
            if due < most {
                let (rows, bind) = self.due_in(line, at);
                due += self.count(bind(Sql::new(capped_count(&rows, most)))).await?;
            }
        }
        let due = due.min(most);
        Ok(Backlog { due, queued: row.int()?, waiting: row.int()?, running: row.int()? })
    }

    /// A paused task is in no line, and its runs are held.
    async fn overdue(
        &mut self,
        lines: &[DueLine],
        scene: &Scene,
        limit: Duration,
    ) -> Result<Vec<Concern>> {
        let cutoff = Moment { now: time::before(scene.at.now, limit), ..scene.at };
        let mut types = BTreeMap::<Name, Sample>::new();
        // A later shard, a retry or an extra round is not late for its planned time.
        let sql = format!(
            "SELECT type, COUNT(*), MIN(taskId), MAX(taskId) FROM (SELECT type, taskId, shard, \
                 attempt, origin, state, scheduledAt, wakeAt FROM {runs} \
                 WHERE state IN ('queued', 'parked', 'limited') LIMIT {MOST_COUNTED}) AS r \
             WHERE shard = 0 AND ((state = 'queued' AND wakeAt <= '{time}') \
                 OR (attempt = 0 AND origin = 'schedule' AND scheduledAt <= '{time}')) \
             GROUP BY type",
            runs = self.runs_by_state(),
            time = utc(cutoff.now),
        );
        for mut row in self.script(sql).await? {
            let sample = types.entry(Name::fold(&row.text()?)).or_default();
            sample.add(row.int()?, [row.text()?, row.text()?]);
        }
        let is_held = |task_type: &Name| scene.controls.holds(task_type);
        let is_late = |line: &&DueLine| line.since.is_some_and(|since| since <= cutoff.now);
        let late = lines.iter().filter(is_late).filter(|line| !is_held(&line.route.task_type));
        for line in late.take(MOST_TYPES).collect::<Vec<_>>() {
            let (rows, bind) = self.due_in(line, cutoff);
            let Sample { count, tasks } = self.sample(&rows, bind).await?;
            types.entry(line.route.task_type.clone()).or_default().add(count, tasks);
        }
        types.retain(|task_type, sample| sample.count > 0 && !is_held(task_type));
        Ok(types.into_iter().map(|(name, sample)| concern::overdue(&name, sample, limit)).collect())
    }

    async fn invalid_rows(&mut self) -> Result<Vec<Concern>> {
        let (index, by_status) = (self.engine.force_index(LANE_INDEX), self.tasks_by_time());
        let mut types = BTreeMap::<Name, Sample>::new();
        let sql = format!(
            "SELECT typeKey, lane FROM Task {index} WHERE lane = {INVALID_LANE} \
             GROUP BY lane, typeKey LIMIT {MOST_TYPES}; \
             SELECT typeKey, {OPEN_LANE} FROM {by_status} WHERE lane = {OPEN_LANE} \
             AND status = {INVALID} GROUP BY typeKey LIMIT {MOST_TYPES}"
        );
        for mut row in self.script(sql).await? {
            let (task_type, lane) = (row.text()?, row.int::<i64>()?);
            let rows = match lane {
                INVALID_LANE => format!("Task {index} WHERE lane = {lane} AND typeKey = ?"),
                _ => format!(
                    "{by_status} WHERE lane = {lane} AND status = {INVALID} AND typeKey = ?"
                ),
            };
            let Sample { count, tasks } =
                self.sample(&rows, |sql| sql.bind(task_type.clone())).await?;
            types.entry(Name::fold(&task_type)).or_default().add(count, tasks);
        }
        let mut concerns = Vec::new();
        for (task_type, rows) in types {
            let Some(first) = rows.tasks.first() else { continue };
            let sql = Sql::new(format!(
                "SELECT error FROM (SELECT id, outcome, error FROM TaskHistory {} WHERE taskId = ? \
                 ORDER BY id DESC LIMIT 100) AS h WHERE outcome = 'invalid' ORDER BY id DESC LIMIT 1",
                self.engine.force_index("IX_TaskHistory_task"),
            ));
            let found = self.select(sql.bind(first.clone())).await?.pop();
            let cause = found.map(|mut row| row.text()).transpose()?;
            concerns.push(concern::invalid(&task_type, rows, cause.as_deref()));
        }
        Ok(concerns)
    }

    async fn long_runs(&mut self, at: Moment) -> Result<Vec<Concern>> {
        let sql = Sql::new(format!(
            "SELECT type, taskId, CAST(startedAt AS CHAR) FROM {} \
             WHERE state = 'leased' AND startedAt < ? LIMIT {MOST_COUNTED}",
            self.runs_by_state(),
        ));
        let mut types = BTreeMap::<Name, Vec<_>>::new();
        for mut row in self.select(sql.time(time::before(at.now, LEAST_LONG_RUN))).await? {
            let runs = types.entry(Name::fold(&row.text()?)).or_default();
            runs.push((row.text()?, time::between(row.time()?, at.now)));
        }
        let mut concerns = Vec::new();
        for (task_type, runs) in types.into_iter().take(MOST_TYPES) {
            let usual = self.stat_since(&task_type, time::before(at.now, USUAL_OVER)).await?;
            concerns.extend(concern::running_long(&task_type, runs, &usual));
        }
        Ok(concerns)
    }

    /// The tasks of a line that were due at a time: what follows FROM, and its arguments.
    fn due_in<'a>(&self, line: &'a DueLine, at: Moment) -> (String, impl Fn(Sql) -> Sql + use<'a>) {
        let rows = format!("{} WHERE {}", self.tasks_by_lane(), self.in_line(line));
        (rows, move |sql| line.bind(sql, at))
    }

    async fn sample(&mut self, rows: &str, bind: impl Fn(Sql) -> Sql) -> Result<Sample> {
        let sql = bind(Sql::new(format!("SELECT id FROM {rows} LIMIT {MOST_EXAMPLES}")));
        let tasks: Vec<_> =
            self.select(sql).await?.iter_mut().map(Row::text).collect::<Result<_>>()?;
        let count = match tasks.len() {
            MOST_EXAMPLES => self.count(bind(Sql::new(capped_count(rows, MOST_SAMPLED)))).await?,
            all => all as u64,
        };
        Ok(Sample { count, tasks })
    }

    async fn count(&mut self, sql: Sql) -> Result<u64> {
        self.select(sql).await?.pop().map_or(Ok(0), |mut row| row.int())
    }
}

fn capped_count(rows: &str, most: u64) -> String {
    format!("SELECT COUNT(*) FROM (SELECT 1 FROM {rows} LIMIT {most}) AS counted")
}
