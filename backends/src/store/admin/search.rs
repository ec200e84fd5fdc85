//! Searches and counts tasks. Results are in the order of their ids, so a task that changes state
//! between two pages is listed once.

use taskbell_core::admin::issue::MAX_COUNTED;
use taskbell_core::task::TaskRow;

use super::AdminStore;
use super::page::{Cursor, Page, Total};
use super::task_filter::{SEARCH_INDEX, Source, TaskFilter, TaskSql};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::store::Result;
use crate::store::tables::task;
use crate::store::tables::task::Reading;
use crate::store::tables::task::lanes::LANE_INDEX;

/// How many rows to read in id order before using an index, whose matches must all be sorted.
const WINDOW_ROWS: usize = 2000;
/// With more row lookups than this, reading the whole table in order is faster than an index.
const MAX_LOOKUPS: u64 = 50_000;

/// A filter, and the way to find its matches.
pub(super) struct Search {
    sql: TaskSql,
    /// The `FROM … WHERE …` of each query whose results make up the matches.
    parts: Vec<String>,
    plan: Plan,
}

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    /// Finds the tasks of a state or a type through their lanes or runs, in no order.
    Sources,
    /// Reads the search index in id order, and only the rows that it does not rule out.
    SearchIndex,
    /// Reads the whole table in id order.
    Table,
}

impl AdminStore {
    /// Returns a page of tasks, with all the columns that their revisions need. The task whose id
    /// equals the search text comes first.
    pub async fn search_tasks(
        &self,
        filter: &TaskFilter,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<TaskRow>> {
        let cursor = cursor.map(Cursor::parse).transpose()?;
        self.db
            .with_connection(async |db| {
                let search = Search::new(db, filter).await?;
                let exact = match &filter.search {
                    Some(text) => {
                        Search::among(db, &search.sql, &format!("t.id = {}", db.literal(text)))
                            .await?
                            .pop()
                    }
                    None => None,
                };
                let page = search.page(db, exact, cursor, limit).await?;
                let ids = || page.items.iter().map(String::as_str);
                let mut tasks =
                    task::by_ids(db, ids().collect(), Reading::Whole, Locking::None).await?;
                let items = ids().filter_map(|id| tasks.remove(id)).collect();
                Ok(page.with_items(items))
            })
            .await
    }

    /// Counts the matches, but no more than `max`.
    pub async fn count_tasks(&self, filter: &TaskFilter, max: u64) -> Result<u64> {
        self.db
            .with_connection(async |db| Search::new(db, filter).await?.count(db, max).await)
            .await
    }
}

impl Search {
    pub async fn new(db: &mut Db<'_>, filter: &TaskFilter) -> Result<Self> {
        let at = db.moment().await?;
        let sql = filter.sql(db, at);
        let mut is_scan = sql.sources[0].index == Some("PRIMARY");
        if sql.on_row.is_some() {
            let lanes = sql.sources.iter().filter(|source| source.index == Some(LANE_INDEX));
            let entries = Vec::from_iter(
                lanes.map(|source| rows(db, source.index, &source.condition, &sql.on_index)),
            );
            is_scan |= count(db, &entries, MAX_LOOKUPS).await? == MAX_LOOKUPS;
        }
        let (plan, parts) = match &sql.on_search_key {
            Some(on_key) if is_scan => {
                let index = db.engine.force_index(SEARCH_INDEX);
                let (join, primary) = (db.engine.ordered_join(), db.engine.force_index("PRIMARY"));
                let part = |failed| {
                    format!(
                        "FROM Task AS k {index} {join} Task AS t {primary} ON t.id = k.id \
                         WHERE k.lastFailedAt {failed} AND {on_key} AND {}",
                        sql.condition()
                    )
                };
                (Plan::SearchIndex, vec![part("IS NULL"), part("IS NOT NULL")])
            }
            _ if is_scan => {
                (Plan::Table, vec![rows(db, Some("PRIMARY"), &sql.condition(), "1 = 1")])
            }
            _ => {
                let part =
                    |source: &Source| rows(db, source.index, &source.condition, &sql.other_terms());
                (Plan::Sources, sql.sources.iter().map(part).collect())
            }
        };
        Ok(Self { sql, parts, plan })
    }

    /// The id by which the parts are sorted fastest.
    fn sort_column(&self) -> &'static str {
        if self.plan == Plan::SearchIndex { "k.id" } else { "t.id" }
    }

    pub async fn count(&self, db: &mut Db<'_>, max: u64) -> Result<u64> {
        count(db, &self.parts, max).await
    }

    /// Returns up to `limit` matches, whichever are found first.
    pub async fn sample(&self, db: &mut Db<'_>, limit: usize) -> Result<Vec<String>> {
        self.select(db, &format!("LIMIT {limit}"), &format!("ORDER BY id LIMIT {limit}")).await
    }

    /// Returns a filter's matches that also meet a condition on their id.
    pub async fn among(db: &mut Db<'_>, sql: &TaskSql, ids: &str) -> Result<Vec<String>> {
        let rows = rows(db, Some("PRIMARY"), ids, &sql.condition());
        texts(db.script(format!("SELECT t.id {rows} ORDER BY t.id")).await?)
    }

    /// Returns the first `limit` matches that lead away from the cursor.
    pub async fn beyond(
        &self,
        db: &mut Db<'_>,
        cursor: Option<&Cursor<String>>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let (beyond, direction) = side_of(db, cursor, "t.id");
        if self.plan != Plan::Table {
            let window = format!(
                "SELECT t.id FROM (SELECT t.id {} ORDER BY t.id {direction} LIMIT {}) AS w {} Task AS t ON t.id = w.id WHERE {} \
                 ORDER BY w.id {direction} LIMIT {limit}",
                rows(db, Some("PRIMARY"), &beyond, "1 = 1"),
                WINDOW_ROWS.max(2 * limit),
                db.engine.ordered_join(),
                self.sql.condition(),
            );
            let ids = texts(db.script(window).await?)?;
            if ids.len() == limit {
                return Ok(ids);
            }
        }
        let id = self.sort_column();
        let (beyond, _) = side_of(db, cursor, id);
        let tail = format!("AND {beyond} ORDER BY {id} {direction} LIMIT {limit}");
        self.select(db, &tail, &format!("ORDER BY id {direction} LIMIT {limit}")).await
    }

    async fn select(&self, db: &mut Db<'_>, each: &str, all: &str) -> Result<Vec<String>> {
        let selects =
            Vec::from_iter(self.parts.iter().map(|rows| format!("SELECT t.id {rows} {each}")));
        texts(
            db.script(format!("SELECT id FROM ({}) AS found {all}", db.engine.union_all(&selects)))
                .await?,
        )
    }

    /// One pass gives the total, and usually the page too.
    async fn page(
        &self,
        db: &mut Db<'_>,
        exact: Option<String>,
        cursor: Option<Cursor<String>>,
        limit: usize,
    ) -> Result<Page<String>> {
        let is_ordered = self.plan != Plan::Sources;
        let order =
            if is_ordered { format!("ORDER BY {}", self.sort_column()) } else { String::new() };
        let max = MAX_COUNTED + 1;
        let (beyond, _) = side_of(db, cursor.as_ref(), "t.id");
        let selects = Vec::from_iter(
            self.parts.iter().map(|rows| format!("SELECT t.id {rows} {order} LIMIT {max}")),
        );
        let sql = format!(
            "SELECT t.id, {beyond} FROM ({}) AS t ORDER BY t.id LIMIT {max}",
            db.engine.union_all(&selects)
        );
        let mut first = Vec::new();
        for mut row in db.script(sql).await? {
            first.push((row.text()?, row.flag()?));
        }
        let total = Total::of(first.len() as u64);

        // One more than a page shows whether the list goes on, and another may be the exact match.
        let wanted = limit + 2;
        let mut ids = Vec::from_iter(
            first.iter().filter(|(_, is_beyond)| *is_beyond).map(|(id, _)| id.clone()),
        );
        let is_back = matches!(cursor, Some(Cursor::Before(_)));
        let has_page = if is_back { ids.len() < first.len() } else { ids.len() >= wanted };
        if is_back {
            ids.reverse();
        }
        if !(total.is_exact || (is_ordered && has_page)) {
            ids = self.beyond(db, cursor.as_ref(), wanted).await?;
        }
        ids.retain(|id| Some(id) != exact.as_ref());
        match cursor {
            Some(Cursor::After(_)) => {}
            Some(Cursor::Before(_)) => ids.extend(exact.clone()),
            None => drop(ids.splice(..0, exact.clone())),
        }
        if is_back && ids.len() < limit {
            return Box::pin(self.page(db, exact, None, limit)).await;
        }
        let mut page = Page::of(ids, cursor.as_ref(), limit, total);
        if exact.is_some() && page.items.last() == exact.as_ref() {
            // The exact match is outside the order, so the other ids are all still to come.
            page.next = page.next.map(|_| Cursor::After("").to_string());
        }
        Ok(page)
    }
}

/// The condition on ids that lead away from a cursor, and the direction of their order.
fn side_of(db: &Db<'_>, cursor: Option<&Cursor<String>>, column: &str) -> (String, &'static str) {
    match cursor {
        None => ("1 = 1".into(), "ASC"),
        Some(Cursor::After(id)) => (format!("{column} > {}", db.literal(id)), "ASC"),
        Some(Cursor::Before(id)) => (format!("{column} < {}", db.literal(id)), "DESC"),
    }
}

fn rows(db: &Db<'_>, index: Option<&str>, condition: &str, terms: &str) -> String {
    let tasks = index.map_or("Task AS t".into(), |index| db.engine.by_index("Task", "t", index));
    format!("FROM {tasks} WHERE {condition} AND {terms}")
}

async fn count(db: &mut Db<'_>, parts: &[String], max: u64) -> Result<u64> {
    let mut total = 0;
    for rows in parts {
        let left = (max - total).min(i64::MAX as u64);
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 {rows} LIMIT {left}) AS counted");
        total += db.script_row(sql).await?.int::<u64>()?;
    }
    Ok(total)
}

pub(super) fn texts(mut rows: Vec<Row>) -> Result<Vec<String>> {
    rows.iter_mut().map(Row::text).collect()
}
