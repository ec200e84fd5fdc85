//! Reads pages of the history and the audit log, newest first.

use std::time::{Duration, Instant};

use taskbell_core::name::Name;
use taskbell_core::run::history::{Entry, Outcome};

use super::AdminStore;
use super::page::{Page, Terms};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::record::TableRow;
use crate::db::row::Row;
use crate::store::Result;
use crate::store::tables::task_audit::AuditEntry;
use crate::store::tables::task_history;

/// These tables are indexed only by task, because another index would slow every run. Other
/// searches scan this many rows at a time, and return a short page after `PAGE_TIMEOUT`.
const WINDOW_ROWS: u64 = 100_000;
const PAGE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct HistoryFilter {
    pub task: Option<String>,
    pub task_type: Option<Name>,
    /// Matches any of these outcomes. An empty list matches all.
    pub outcomes: Vec<Outcome>,
}

struct LogTable<T> {
    table: &'static str,
    columns: fn(&Db<'_>) -> String,
    read: fn(&mut Row) -> Result<T>,
}

const HISTORY: LogTable<Entry> =
    LogTable { table: "TaskHistory", columns: task_history::columns, read: Row::entry };

const AUDIT: LogTable<AuditEntry> = LogTable {
    table: "TaskAudit",
    columns: |db| AuditEntry::select_list(db, "h."),
    read: <AuditEntry as TableRow>::decode,
};

impl AdminStore {
    pub async fn history(
        &self,
        filter: &HistoryFilter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Page<Entry, u64>> {
        let mut terms =
            Terms::default().and("h.type = ?", filter.task_type.as_ref().map(Name::as_str));
        if !filter.outcomes.is_empty() {
            let words = listed(&filter.outcomes, |outcome| format!("'{}'", outcome.as_str()));
            terms = terms.always(format!("h.outcome IN ({words})"));
        }
        let task = filter.task.as_deref();
        self.db
            .with_connection(async |db| page(db, &HISTORY, task, terms, before, limit).await)
            .await
    }

    pub async fn audit_log(
        &self,
        task: Option<&str>,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Page<AuditEntry, u64>> {
        self.db
            .with_connection(async |db| {
                page(db, &AUDIT, task, Terms::default(), before, limit).await
            })
            .await
    }
}

pub(crate) async fn newest_history(
    db: &mut Db<'_>,
    task: &str,
    limit: usize,
) -> Result<Page<Entry, u64>> {
    page(db, &HISTORY, Some(task), Terms::default(), None, limit).await
}

pub(crate) async fn newest_change(db: &mut Db<'_>, task: &str) -> Result<Option<AuditEntry>> {
    Ok(page(db, &AUDIT, Some(task), Terms::default(), None, 1).await?.items.pop())
}

async fn page<T>(
    db: &mut Db<'_>,
    log: &LogTable<T>,
    task: Option<&str>,
    terms: Terms,
    before: Option<u64>,
    limit: usize,
) -> Result<Page<T, u64>> {
    let LogTable { table, columns, read } = log;
    let columns = columns(db);
    let ends = format!("SELECT (SELECT MIN(id) FROM {table}), (SELECT MAX(id) FROM {table})");
    let mut ends = db.script_row(ends).await?;
    let (oldest, past_newest) = (ends.int::<u64>()?, ends.int::<u64>()? + 1);
    let (index, window) = match task {
        Some(_) => (format!("IX_{table}_task"), u64::MAX),
        None => ("PRIMARY".into(), WINDOW_ROWS),
    };
    let terms = terms.and("h.taskId = ?", task).always("h.id >= ? AND h.id < ?".into());
    let index = db.engine.force_index(&index);
    let clause = terms.clause();
    let statement = format!(
        "SELECT h.id, {columns} FROM {table} AS h {index} {clause} ORDER BY h.id DESC LIMIT ?"
    );

    let started = Instant::now();
    let mut items = Vec::new();
    let mut before = before.map_or(past_newest, |before| before.min(past_newest));
    loop {
        let from = before.saturating_sub(window);
        let sql =
            terms.bound(statement.clone()).bind(from).bind(before).bind(limit + 1 - items.len());
        for mut row in db.select(sql).await? {
            if items.len() == limit {
                return Ok(Page { items, next: Some(before) });
            }
            before = row.int()?;
            items.push(read(&mut row)?);
        }
        before = from;
        if from <= oldest || started.elapsed() > PAGE_TIMEOUT {
            return Ok(Page { items, next: (from > oldest).then_some(from) });
        }
    }
}
