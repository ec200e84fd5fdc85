//! The statistics, backlog, workers and failures of each task type.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use taskbell_backends::store::admin::{HistoryFilter, StateFilter, TaskFilter, Total};
use taskbell_core::admin::cause::{self, Cause};
use taskbell_core::admin::issue::{Issue, MAX_COUNTED};
use taskbell_core::admin::stats::Stat;
use taskbell_core::control::Control;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::history::Outcome;
use taskbell_core::worker::WorkerRecord;

use super::{AppHandle, Result, Span};

/// How many of the latest failures are grouped by cause.
const FAILURES_GROUPED: usize = 1000;

pub struct TypeSummary {
    pub name: Name,
    pub stat: Stat,
    pub queued: usize,
    pub limit: Limit,
    pub is_held: bool,
    /// The workers that take its runs now.
    pub workers: Vec<WorkerRecord>,
    /// `workers` is empty, or no worker can take some of its queued runs.
    pub lacks_worker: bool,
}

pub struct TypeOverview {
    pub summary: TypeSummary,
    pub series: Vec<(Timestamp, Stat)>,
    pub issues: Vec<Issue>,
    /// How many of its tasks are executing, in the backlog, retrying, suspended, or last failed.
    pub tasks: Vec<(StateFilter, u64)>,
    pub causes: Vec<Cause>,
    /// All the failed attempts of the span, of which `causes` has the latest.
    pub failures: Total,
}

impl AppHandle {
    /// The types that ran in the span, are served, have queued runs, or have a hold or a limit.
    pub async fn types(&self, span: Span) -> Result<Vec<TypeSummary>> {
        self.summaries(span, None).await
    }

    pub async fn type_overview(&self, name: &str, span: Span) -> Result<TypeOverview> {
        let name = Name::fold(name);
        let store = self.store().await?;
        let admin = store.admin();
        let mut health = admin.health(&self.admin.config().expectations(&self.name)).await?;
        health.issues.retain(|issue| issue.task_type.as_ref() == Some(&name));
        let series = admin.series(Some(&name), span.start(health.at), span.interval()).await?;
        let mut tasks = Vec::new();
        for state in [
            StateFilter::Executing,
            StateFilter::Backlog,
            StateFilter::Retrying,
            StateFilter::Suspended,
            StateFilter::LastFailed,
        ] {
            let filter = TaskFilter {
                task_type: Some(name.to_string()),
                state: Some(state),
                ..TaskFilter::default()
            };
            tasks.push((state, admin.count_tasks(&filter, MAX_COUNTED).await?));
        }
        let failed = HistoryFilter {
            task_type: Some(name.clone()),
            outcomes: Outcome::failures().collect(),
            since: series.first().map(|(at, _)| *at),
            ..HistoryFilter::default()
        };
        let mut failures = admin.history(&failed, None, FAILURES_GROUPED).await?;
        self.hide_in_history(&mut failures.items).await?;
        Ok(TypeOverview {
            summary: self.summaries(span, Some(name)).await?.remove(0),
            series,
            issues: health.issues,
            tasks,
            causes: cause::by_cause(failures.items),
            failures: failures.total,
        })
    }

    async fn summaries(&self, span: Span, only: Option<Name>) -> Result<Vec<TypeSummary>> {
        let snapshot = self.snapshot().await?;
        let queues = self.queues().await?;
        let mut stats: BTreeMap<_, _> = self
            .store()
            .await?
            .admin()
            .stats_by_type(span.start(snapshot.at.now), span.interval())
            .await?;
        let controlled = snapshot.controls.0.iter().filter_map(|control| match control {
            Control::Hold { task_type } => task_type.as_ref(),
            Control::Limit { task_type, .. } => Some(task_type),
            _ => None,
        });
        let served = snapshot.workers.iter().flat_map(|worker| &worker.registration.types);
        let queued = queues.iter().map(|queue| &queue.route.task_type);
        let names: BTreeSet<Name> = match only {
            Some(name) => [name].into(),
            None => served.chain(queued).chain(controlled).chain(stats.keys()).cloned().collect(),
        };
        let summary = |name: Name| {
            let queues = || queues.iter().filter(|queue| queue.route.task_type == name);
            let workers = workers_of(&name, &snapshot);
            TypeSummary {
                stat: stats.remove(&name).unwrap_or_default(),
                queued: queues().map(|queue| queue.runs).sum(),
                limit: snapshot.controls.limit(&name).unwrap_or_default(),
                is_held: snapshot.controls.holds(&name),
                lacks_worker: workers.is_empty()
                    || queues().any(|queue| !snapshot.is_served(&queue.route)),
                workers,
                name,
            }
        };
        Ok(names.into_iter().map(summary).collect())
    }
}

fn workers_of(task_type: &Name, snapshot: &Snapshot) -> Vec<WorkerRecord> {
    let serves = |worker: &&WorkerRecord| {
        let own =
            Route::new(task_type.as_str(), None).at_version(worker.registration.canary.clone());
        worker.is_alive
            && !worker.load.stopping
            && snapshot.controls.lets_serve(&worker.registration, &own)
    };
    snapshot.workers.iter().filter(serves).cloned().collect()
}
