//! Searches the history. It is indexed only by task, because another index would slow every run.
//! For other filters, the [summary](super::summary) says which ids to read.

use std::time::Instant;

use taskbell_core::run::history::Entry;

use super::history_filter::HistoryFilter;
use super::page::Page;
use super::scan::{IdRange, Scan};
use super::search::texts;
use super::terms::{Terms, containing, like};
use super::{AdminStore, summary};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task::lanes;
use crate::store::tables::task_history;

const TASK_INDEX: &str = "IX_TaskHistory_task";
/// If more tasks than this match a search, their attempts are common enough to scan for.
const MAX_TASKS: usize = 500;

impl AdminStore {
    pub async fn history(
        &self,
        filter: &HistoryFilter,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Entry>> {
        self.db
            .with_connection(async |db| {
                let scan = plan(db, filter).await?;
                scan.page(db, cursor, limit, &task_history::columns(db), Row::entry).await
            })
            .await
    }
}

/// A task's latest entries, newest first.
pub(super) async fn newest(db: &mut Db<'_>, task: &str, limit: usize) -> Result<Vec<Entry>> {
    let sql = Sql::new(format!(
        "SELECT {} FROM TaskHistory AS h {} WHERE h.taskId = ? ORDER BY h.id DESC LIMIT {limit}",
        task_history::columns(db),
        db.engine.force_index(TASK_INDEX),
    ));
    db.select(sql.bind(task)).await?.iter_mut().map(Row::entry).collect()
}

async fn plan(db: &mut Db<'_>, filter: &HistoryFilter) -> Result<Scan> {
    let started = Instant::now();
    let tasks = match (&filter.task, &filter.search) {
        (Some(task), _) => Some(vec![task.clone()]),
        (None, Some(part)) => tasks_matching(db, part).await?,
        (None, None) => None,
    };
    let all = IdRange::of_table(db, "TaskHistory").await?;
    let summarized = HistoryFilter { task: None, search: None, error: None, ..filter.clone() };
    let needs_rows = summarized != *filter;
    let ranges = if tasks.as_ref().is_some_and(Vec::is_empty) {
        Vec::new()
    } else if summarized != HistoryFilter::default() {
        let ranges = summary::ranges(db, filter, all).await?.into_iter();
        ranges
            .map(|range| IdRange { matches: range.matches.filter(|_| !needs_rows), ..range })
            .collect()
    } else if filter.error.is_none() && (tasks.is_some() || !needs_rows) {
        vec![all]
    } else {
        all.windows()
    };
    let ids = listed(tasks.iter().flatten(), |id| db.literal(id));
    let terms = filter
        .shared_terms(db)
        .when(filter.only_final, "h.retryAt IS NULL")
        .and("h.endedAt >= ?", filter.since)
        .and("COALESCE(h.startedAt, h.endedAt) < ?", filter.started_before)
        .and("h.endedAt < ?", filter.ended_before)
        .when(tasks.is_some(), &format!("h.taskId IN ({ids})"))
        .and(&like(db, "h.taskId"), filter.search.as_deref().map(containing))
        .and(
            &like(db, "h.error"),
            filter.error.as_deref().map(|part| containing(part).replace('*', "%")),
        );
    let index = if tasks.is_some() { TASK_INDEX } else { "PRIMARY" };
    Ok(Scan { table: "TaskHistory", index, terms: terms.sql(), ranges, started })
}

/// The ids that contain `part`, unless there are too many to list.
async fn tasks_matching(db: &mut Db<'_>, part: &str) -> Result<Option<Vec<String>>> {
    let sql = format!(
        "SELECT t.id FROM Task AS t {} WHERE {} LIMIT {MAX_TASKS}; \
         SELECT DISTINCT taskId FROM TaskHistory {} WHERE taskId >= {} AND taskId <= {} LIMIT {MAX_TASKS}",
        // `by_index` would leave out the done tasks, which have no lane.
        db.engine.force_index(lanes::TIME_INDEX),
        Terms::new(db).and(&like(db, "t.id"), Some(containing(part))).sql(),
        db.engine.force_index(TASK_INDEX),
        db.literal(part),
        db.literal(format!("{part}{}", char::MAX)),
    );
    let ids = crate::store::tables::distinct(texts(db.script(sql).await?)?);
    Ok((ids.len() < MAX_TASKS).then_some(ids))
}
