//! Finds the issues about failed rounds and failing attempts.

use std::collections::BTreeSet;

use jiff::Timestamp;
use taskbell_core::admin::issue::{self, Issue, MAX_COUNTED, MAX_EXAMPLES, MAX_SAMPLED, Sample};
use taskbell_core::admin::stats::{Failures, OTHER_TYPES, RecentOutcomes};
use taskbell_core::limits::truncate;
use taskbell_core::name::Name;
use taskbell_core::task::status::FAILED;

use super::history;
use super::rollup::{FAILURES, OUTCOMES};
use super::search::{Search, texts};
use super::task_filter::{FAILED_LANE, SEARCH_INDEX, StateFilter, TaskFilter};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::tables::task::lanes::{EDITED_LANE, OPEN_LANE};
use crate::store::tables::task::{Reading, lanes};
use crate::store::tables::{task, task_memo, task_run};

const MAX_TYPES: usize = 100;
/// How far back in a task's history to look for its error.
const MAX_ENTRIES: usize = 20;
const MAX_ERROR_CHARS: usize = 300;

/// The types with tasks whose last round failed, however long ago.
pub(super) async fn still_failed(db: &mut Db<'_>) -> Result<Vec<Issue>> {
    let sql = format!(
        "SELECT t.typeKey FROM {by_lane} WHERE t.lane = {FAILED_LANE} GROUP BY t.lane, t.typeKey LIMIT {MAX_TYPES}; \
         SELECT DISTINCT t.typeKey FROM {by_status} WHERE t.lane IN ({EDITED_LANE}, {OPEN_LANE}) \
         AND t.status = {FAILED} LIMIT {MAX_TYPES}; \
         SELECT DISTINCT t.typeKey FROM Task AS t {failed} WHERE t.lastFailedAt IS NOT NULL LIMIT {MAX_TYPES}",
        by_lane = lanes::tasks_by_lane(db),
        by_status = lanes::tasks_by_time(db),
        failed = db.engine.force_index(SEARCH_INDEX),
    );
    let mut issues = Vec::new();
    for task_type in BTreeSet::from_iter(texts(db.script(sql).await?)?) {
        let search = last_failed(db, Some(&task_type)).await?;
        let tasks = search.sample(db, MAX_EXAMPLES).await?;
        let Some(first) = tasks.first() else { continue };
        let mut entries = history::newest(db, first, MAX_ENTRIES).await?;
        entries.iter_mut().for_each(|entry| db.redacted_keys.get().hide_in_entry(entry));
        let error = entries
            .iter()
            .find(|entry| entry.went_wrong())
            .map_or("?", |entry| entry.error.as_deref().unwrap_or(entry.outcome.as_str()));
        let sample = Sample::new(tasks, search.count(db, MAX_SAMPLED).await?);
        issues.push(issue::still_failed(
            &Name::fold(&task_type),
            sample,
            truncate(error, MAX_ERROR_CHARS),
        ));
    }
    Ok(issues)
}

/// The types with rounds that failed in the last hour, unless all their tasks have been mended.
pub(super) async fn recently_failed(db: &mut Db<'_>, now: Timestamp) -> Result<Vec<Issue>> {
    let mut failures = task_memo::read::<Failures>(db, FAILURES).await?.value;
    let tasks = task::by_ids(db, failures.task_ids(), Reading::WithoutData, Locking::None).await?;
    failures.clear_deleted_ids(&tasks);
    let mut issues = Vec::new();
    for of_type in Vec::from_iter(failures.by_type(now)) {
        let task_type = Some(of_type.task_type).filter(|name| *name != OTHER_TYPES);
        if of_type.is_new(now) || last_failed(db, task_type).await?.count(db, 1).await? > 0 {
            issues.push(issue::failed(of_type));
        }
    }
    Ok(issues)
}

/// The types whose latest attempts have failed, and which have runs that will be retried.
pub(super) async fn failing(db: &mut Db<'_>) -> Result<Vec<Issue>> {
    let recent = task_memo::read::<RecentOutcomes>(db, OUTCOMES).await?.value;
    if recent.failing().next().is_none() {
        return Ok(Vec::new());
    }
    // Every other state sorts before `suspended`.
    let sql = format!(
        "SELECT type, failures > 0 OR lostLeases > 0, COUNT(*), MIN(taskId), MAX(taskId) FROM \
         (SELECT type, failures, lostLeases, taskId FROM {} WHERE state < 'suspended' \
         LIMIT {MAX_COUNTED}) AS r GROUP BY 1, 2",
        task_run::by_state(db),
    );
    let mut retried = Vec::new();
    let mut runs_read = 0;
    for mut row in db.script(sql).await? {
        let (task_type, has_failed, count) = (row.text()?, row.flag()?, row.int()?);
        let mut runs = Sample::default();
        runs.add(count, [row.text()?, row.text()?]);
        retried.extend(has_failed.then_some((task_type, runs)));
        runs_read += count;
    }
    let issue = |(task_type, outcomes): (&String, _)| {
        let runs = retried.iter().find(|(name, _)| name == task_type).map(|(_, runs)| runs.clone());
        // Its runs may be among those that were not read.
        let runs = runs.or((runs_read == MAX_COUNTED).then(Sample::default))?;
        Some(issue::failing(&Name::fold(task_type), outcomes, runs))
    };
    Ok(recent.failing().filter_map(issue).collect())
}

async fn last_failed(db: &mut Db<'_>, task_type: Option<&str>) -> Result<Search> {
    let task_type = task_type.map(str::to_owned);
    Search::new(
        db,
        &TaskFilter { task_type, state: Some(StateFilter::LastFailed), ..TaskFilter::default() },
    )
    .await
}
