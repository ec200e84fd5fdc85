//! The read-only queries, which every role may use.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_backends::store::Queue;
use taskbell_backends::store::admin::{AuditEntry, Page, TaskDetail};
use taskbell_core::admin::why::{Obstacles, Situation, Why};
use taskbell_core::name::Name;
use taskbell_core::operation::Revisions;
use taskbell_core::rules::backfill::{BackfillPlan, Range};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::history::Entry;
use taskbell_core::run::{Run, RunState};
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::task::TaskRow;
use taskbell_core::task::definition::Definition;
use taskbell_core::{rules, time};
use tokio::time::timeout;

use super::queries::{exact_id, page_size, parse_zone};
use super::{
    ApiError, AppHandle, AuditQuery, FireTimesQuery, HistoryQuery, Result, TaskQuery, non_blank,
};

/// Bounds how long another app's database can delay this app's page.
const OTHER_APP_TIMEOUT: Duration = Duration::from_secs(1);
/// How many ancestors are loaded in the search for one that is stuck.
const MAX_ANCESTORS: usize = 10;
const FIRE_TIMES_SHOWN: usize = 5;

impl AppHandle {
    pub async fn snapshot_for(&self, tasks: &[TaskRow]) -> Result<Snapshot> {
        Ok(self.store().await?.controls().snapshot_for(tasks).await?)
    }

    pub async fn tasks(&self, query: &TaskQuery) -> Result<Page<TaskRow>> {
        let filter = query.filter()?;
        let limit = page_size(query.limit)?;
        let store = self.store().await?;
        let mut page = store.admin().search_tasks(&filter, exact_id(&query.cursor), limit).await?;
        page.items.iter_mut().for_each(|task| self.hide_in_task(task));
        Ok(page)
    }

    pub async fn definition(&self, id: &str) -> Result<Definition> {
        let store = self.store().await?;
        let mut task = store.admin().task(id).await?;
        self.hide_in_task(&mut task);
        Ok(Definition::of(&task, store.column_zone()))
    }

    pub async fn detail(&self, id: &str) -> Result<TaskDetail> {
        let mut detail = self.own_detail(id).await?;
        let situation = &mut detail.situation;
        let parked = situation.runs.iter().find(|run| run.state == RunState::Parked);
        let mutex = parked.and_then(|run| run.placement.mutex.as_ref());
        if let (Some(mutex), None) = (mutex, &situation.mutex_holder) {
            situation.mutex_holder = self.find_holder_in_other_apps(mutex).await;
        }
        if !situation.parents.is_empty() && !situation.why().needs_someone {
            situation.stuck_ancestor = self.find_stuck_ancestor(situation).await?;
        }
        Ok(detail)
    }

    /// Loads what the app's own database says about one task.
    async fn own_detail(&self, id: &str) -> Result<TaskDetail> {
        let store = self.store().await?;
        let mut detail = store.admin().task_detail(id).await?;
        if detail.situation.is_delayed() {
            let obstacles = store.admin().obstacles(&detail.situation).await?;
            detail.situation.obstacles =
                Obstacles { has_server: self.admin.is_in_server(), ..obstacles };
        }
        self.hide_in_detail(&mut detail);
        Ok(detail)
    }

    /// Searches the task's nearest ancestors, breadth first, for one that needs an operator.
    async fn find_stuck_ancestor(&self, situation: &Situation) -> Result<Option<(String, Why)>> {
        let parent_ids = |child: &Situation| -> VecDeque<String> {
            child.parents.iter().filter_map(|(_, row)| Some(row.as_ref()?.id.clone())).collect()
        };
        let mut to_visit = parent_ids(situation);
        for _ in 0..MAX_ANCESTORS {
            let Some(id) = to_visit.pop_front() else { break };
            let parent = match self.own_detail(&id).await {
                Err(ApiError::NoSuchTask(_)) => continue,
                detail => detail?.situation,
            };
            match parent.why() {
                why if why.needs_someone => return Ok(Some((id, why))),
                _ => to_visit.extend(parent_ids(&parent)),
            }
        }
        Ok(None)
    }

    /// Looks for a mutex's holder in the other apps that the caller may see. Returns the app's name
    /// and the run.
    async fn find_holder_in_other_apps(&self, mutex: &Name) -> Option<(Option<String>, Run)> {
        // Apps share mutexes only through a lock service.
        self.admin.config().lock_url.as_ref()?;
        let others = self.admin.apps(&self.caller).into_iter().filter(|app| app.name != self.name);
        let holders = others.map(async |app| {
            let holder = async { app.store().await.ok()?.admin().mutex_holder(mutex).await.ok()? };
            let run = timeout(OTHER_APP_TIMEOUT, holder).await.ok()??;
            Some((Some(app.name), run))
        });
        join_all(holders).await.into_iter().flatten().next()
    }

    pub async fn history(&self, query: &HistoryQuery) -> Result<Page<Entry>> {
        let mut filter = query.filter()?;
        self.limit_search(&mut filter).await?;
        let limit = page_size(query.limit)?;
        let store = self.store().await?;
        let mut page = store.admin().history(&filter, non_blank(&query.cursor), limit).await?;
        self.hide_in_history(&mut page.items).await?;
        Ok(page)
    }

    pub async fn audit_log(&self, query: &AuditQuery) -> Result<Page<AuditEntry>> {
        let limit = page_size(query.limit)?;
        let filter = query.filter()?;
        let store = self.store().await?;
        let mut page = store.admin().audit_log(&filter, non_blank(&query.cursor), limit).await?;
        self.hide_in_audit(&mut page.items);
        Ok(page)
    }

    /// The workers and the controls.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.store().await?.controls().snapshot().await?)
    }

    /// Call this before reading the controls or calendars. A change in between then makes the
    /// revisions stale, and cannot go unnoticed.
    pub async fn revisions(&self) -> Result<Revisions> {
        Ok(self.store().await?.controls().revisions().await?)
    }

    pub async fn plan_backfill(
        &self,
        id: &str,
        range: &Range,
        as_of: Option<Timestamp>,
    ) -> Result<BackfillPlan> {
        Ok(self.store().await?.controls().plan_backfill(id, range, as_of).await?)
    }

    pub async fn queues(&self) -> Result<Vec<Queue>> {
        Ok(self.store().await?.queues().list().await?.0)
    }

    pub async fn calendars(&self) -> Result<Vec<(Name, Calendar)>> {
        Ok(self.store().await?.controls().calendars().await?)
    }

    /// Previews the next fire times that a task would have if it were saved with this schedule.
    pub async fn fire_times(&self, query: FireTimesQuery) -> Result<Vec<Timestamp>> {
        let at = Self::parse_time_in_zone(&query.at, &query.time_zone)?;
        let FireTimesQuery { cron, time_zone, options, task, .. } = query;
        let definition = Definition { cron, time_zone, at, options, ..Definition::new("any") };
        let (row, schedule) = definition.checked("any")?;
        let snapshot = self.snapshot().await?;
        let calendars = self.calendars().await?;
        let mut edited = TaskRow { options: row.options, ..schedule.columns(snapshot.at)? };
        if let Some(id) = exact_id(&task) {
            let stored = self.store().await?.admin().task(id).await?;
            edited.progress.round = stored.progress.round;
            if definition.retimes(&stored, snapshot.at.column_zone) {
                edited = rules::redefined(&stored, edited, snapshot.at);
            } else {
                if stored.progress.has_ended() {
                    return Ok(Vec::new());
                }
                edited =
                    TaskRow { options: edited.options, time_zone_id: row.time_zone_id, ..stored };
            }
        }
        Ok(rules::upcoming(&edited, &calendars, snapshot.at, FIRE_TIMES_SHOWN)?)
    }

    /// Parses a task's `at`. A time without an offset is in `time_zone`.
    pub fn parse_time_in_zone(
        at: &Option<String>,
        time_zone: &Option<String>,
    ) -> Result<Option<Timestamp>> {
        let zone = parse_zone(time_zone)?;
        let time = non_blank(at).map(|text| time::parse(text, &zone)).transpose();
        time.map_err(|cause| ApiError::invalid("at", cause))
    }
}
