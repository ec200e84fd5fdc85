//! What any role may see.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_backends::store::admin::{AuditEntry, Page, TaskDetail, parse_cursor};
use taskbell_backends::store::{Queue, StoreError};
use taskbell_core::admin::why::{Situation, Why};
use taskbell_core::control::operation::Revisions;
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::{BackfillPlan, Range};
use taskbell_core::run::{Run, RunState};
use taskbell_core::schedule::calendar::Calendar;
use taskbell_core::schedule::zone;
use taskbell_core::task::TaskRow;
use taskbell_core::task::definition::Definition;
use taskbell_core::{rules, time};
use tokio::time::timeout;

use super::queries::{page_size, whole_id};
use super::{
    ApiError, AppDesk, AuditQuery, FireTimesQuery, HistoryQuery, Result, TaskQuery, filled,
};

/// Another app's database must not hold up this app's page.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ANCESTORS: usize = 10;
const FIRE_TIMES: usize = 5;

impl AppDesk {
    pub async fn snapshot_for(&self, tasks: &[TaskRow]) -> Result<Snapshot> {
        Ok(self.store().await?.controls().snapshot_for(tasks).await?)
    }

    pub async fn tasks(&self, query: &TaskQuery) -> Result<Page<TaskRow, String>> {
        let (filter, most) = (query.filter()?, page_size(query.limit)?);
        Ok(self.store().await?.admin().search_tasks(&filter, whole_id(&query.cursor), most).await?)
    }

    pub async fn definition(&self, id: &str) -> Result<Definition> {
        let store = self.store().await?;
        Ok(Definition::of(&store.admin().task(id).await?, store.column_zone()))
    }

    pub async fn detail(&self, id: &str) -> Result<TaskDetail> {
        let mut detail = self.store().await?.admin().task_detail(id).await?;
        let situation = &mut detail.situation;
        let parked = situation.runs.iter().find(|run| run.state == RunState::Parked);
        let mutex = parked.and_then(|run| run.placement.mutex.as_ref());
        if let (Some(mutex), None) = (mutex, &situation.mutex_holder) {
            situation.mutex_holder = self.holder_elsewhere(mutex).await;
        }
        if !situation.parents.is_empty() && !situation.why().needs_someone {
            situation.stuck_ancestor = self.stuck_ancestor(situation).await?;
        }
        Ok(detail)
    }

    /// Among the nearest of the tasks that it waits for.
    async fn stuck_ancestor(&self, situation: &Situation) -> Result<Option<(String, Why)>> {
        let existing = |it: &Situation| {
            Vec::from_iter(it.parents.iter().filter_map(|(_, row)| Some(row.as_ref()?.id.clone())))
        };
        let (store, mut awaited) = (self.store().await?, VecDeque::from(existing(situation)));
        for _ in 0..MAX_ANCESTORS {
            let Some(id) = awaited.pop_front() else { break };
            let parent = match store.admin().task_detail(&id).await {
                Err(StoreError::NoSuchTask(_)) => continue,
                detail => detail?.situation,
            };
            match parent.why() {
                why if why.needs_someone => return Ok(Some((id, why))),
                _ => awaited.extend(existing(&parent)),
            }
        }
        Ok(None)
    }

    /// Looks in the apps that share this one's locks and that the caller may see.
    async fn holder_elsewhere(&self, mutex: &Name) -> Option<(Option<String>, Run)> {
        self.admin.config().lock_url.as_ref()?;
        let others = self.admin.apps(&self.caller).into_iter().filter(|app| app.name != self.name);
        let holders = others.map(async |app| {
            let holder = async { app.store().await.ok()?.admin().mutex_holder(mutex).await.ok()? };
            let run = timeout(NEIGHBOUR_TIMEOUT, holder).await.ok()??;
            Some((Some(app.name), run))
        });
        join_all(holders).await.into_iter().flatten().next()
    }

    pub async fn history(&self, query: &HistoryQuery) -> Result<Page<Entry, u64>> {
        let (filter, most) = (query.filter()?, page_size(query.limit)?);
        let before = filled(&query.cursor).map(parse_cursor).transpose()?;
        Ok(self.store().await?.admin().history(&filter, before, most).await?)
    }

    pub async fn audit_trail(&self, query: &AuditQuery) -> Result<Page<AuditEntry, u64>> {
        let most = page_size(query.limit)?;
        let before = filled(&query.cursor).map(parse_cursor).transpose()?;
        Ok(self.store().await?.admin().audit_trail(whole_id(&query.task), before, most).await?)
    }

    /// The workers and the controls.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.store().await?.controls().snapshot().await?)
    }

    /// Read them before the controls or calendars that they describe.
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

    /// When a task would next run, were it saved with this schedule.
    pub async fn fire_times(&self, query: FireTimesQuery) -> Result<Vec<Timestamp>> {
        let at = Self::time_in_zone(&query.at, &query.time_zone)?;
        let FireTimesQuery { cron, time_zone, options, task, .. } = query;
        let definition = Definition { cron, time_zone, at, options, ..Definition::new("any") };
        let (row, schedule) = definition.checked("any")?;
        let (snapshot, calendars) = (self.snapshot().await?, self.calendars().await?);
        let mut timed = TaskRow { options: row.options, ..schedule.columns(snapshot.at)? };
        if let Some(id) = whole_id(&task) {
            let stored = self.store().await?.admin().task(id).await?;
            timed.progress.round = stored.progress.round;
            if definition.retimes(&stored, snapshot.at.column_zone) {
                timed = rules::redefined(&stored, timed, snapshot.at);
            } else {
                if stored.progress.has_ended() {
                    return Ok(Vec::new());
                }
                timed =
                    TaskRow { options: timed.options, time_zone_id: row.time_zone_id, ..stored };
            }
        }
        Ok(rules::upcoming(&timed, &calendars, snapshot.at, FIRE_TIMES)?)
    }

    /// A task's `at` as it was typed beside its `time_zone`.
    pub fn time_in_zone(
        at: &Option<String>,
        time_zone: &Option<String>,
    ) -> Result<Option<Timestamp>> {
        let zone = zone::parse(filled(time_zone).unwrap_or_default());
        let zone = zone.map_err(|cause| ApiError::invalid("time_zone", cause))?;
        let time = filled(at).map(|text| time::parse(text, &zone)).transpose();
        time.map_err(|cause| ApiError::invalid("at", cause))
    }
}
