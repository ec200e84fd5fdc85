//! Pages and counts through the history or the audit trail, newest first, a few ranges of ids at a
//! time.

use std::time::{Duration, Instant};

use taskbell_core::admin::issue::MAX_COUNTED;

use super::page::{Cursor, Page, Total};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::row::Row;
use crate::store::Result;

const RANGES_PER_QUERY: usize = 16;
const WINDOW_IDS: u64 = 4096;
/// Ids can have wide gaps, so windows are made wider rather than more than this.
const MAX_WINDOWS: u64 = 4000;
/// A search that has to read most rows returns a short page after this long.
const PAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// Counting stops this long after the search began.
const COUNT_TIMEOUT: Duration = Duration::from_millis(600);

/// Ids that may match, with both ends included.
#[derive(Clone, Copy, Debug)]
pub(super) struct IdRange {
    pub first: u64,
    pub last: u64,
    /// How many do match, if that is known.
    pub matches: Option<u64>,
}

impl IdRange {
    /// All the ids of a table.
    pub async fn of_table(db: &mut Db<'_>, table: &str) -> Result<Self> {
        let sql = format!("SELECT (SELECT MIN(id) FROM {table}), (SELECT MAX(id) FROM {table})");
        let mut ends = db.script_row(sql).await?;
        Ok(Self { first: ends.int()?, last: ends.int()?, matches: None })
    }

    /// Splits it into ranges that are quick to read, newest first.
    pub fn windows(self) -> Vec<Self> {
        let width = WINDOW_IDS.max(self.last.saturating_sub(self.first) / MAX_WINDOWS);
        let window = |first| Self { first, last: self.last.min(first + width - 1), matches: None };
        let mut windows =
            Vec::from_iter((self.first..=self.last).step_by(width as usize).map(window));
        windows.reverse();
        windows
    }
}

/// A search of a table that it names `h`.
pub(super) struct Scan {
    pub table: &'static str,
    pub index: &'static str,
    pub terms: String,
    /// Newest first.
    pub ranges: Vec<IdRange>,
    pub started: Instant,
}

impl Scan {
    /// `columns` is the select list that `read` decodes.
    pub async fn page<T>(
        &self,
        db: &mut Db<'_>,
        cursor: Option<&str>,
        limit: usize,
        columns: &str,
        read: fn(&mut Row) -> Result<T>,
    ) -> Result<Page<T>> {
        let mut cursor = cursor.map(Cursor::parse).transpose()?;
        let (mut ids, mut stopped_at) = self.beyond(db, cursor.as_ref(), limit + 1).await?;
        if matches!(cursor, Some(Cursor::Before(_))) && ids.len() < limit && stopped_at.is_none() {
            cursor = None;
            (ids, stopped_at) = self.beyond(db, None, limit + 1).await?;
        }
        let total = match (&cursor, stopped_at) {
            (None, None) if ids.len() <= limit => Total::of(ids.len() as u64),
            _ => self.total(db, ids.len() as u64).await?,
        };
        let mut page = Page::of(ids, cursor.as_ref(), limit, total);
        match (stopped_at, cursor) {
            (Some(id), Some(Cursor::Before(_))) => {
                page.previous = Some(Cursor::Before(id).to_string())
            }
            (Some(id), _) => page.next = Some(Cursor::After(id).to_string()),
            (None, _) => {}
        }
        let ids = listed(page.items.iter().chain(&[0]), u64::to_string);
        let sql = format!(
            "SELECT {columns} FROM {} AS h WHERE h.id IN ({ids}) ORDER BY h.id DESC",
            self.table
        );
        let items = db.script(sql).await?.iter_mut().map(read).collect::<Result<_>>()?;
        Ok(page.with_items(items))
    }

    /// Returns the first `limit` matches that lead away from the cursor, and the last id that was
    /// read if time ran out first.
    async fn beyond(
        &self,
        db: &mut Db<'_>,
        cursor: Option<&Cursor<u64>>,
        limit: usize,
    ) -> Result<(Vec<u64>, Option<u64>)> {
        let (min, max, is_back) = match cursor {
            None => (0, u64::MAX, false),
            Some(Cursor::After(id)) => (0, id.saturating_sub(1), false),
            Some(Cursor::Before(id)) => (id.saturating_add(1), u64::MAX, true),
        };
        let clipped = |range: &IdRange| IdRange {
            first: range.first.max(min),
            last: range.last.min(max),
            matches: None,
        };
        let mut ranges = Vec::from_iter(
            self.ranges.iter().map(clipped).filter(|range| range.first <= range.last),
        );
        if is_back {
            ranges.reverse();
        }
        let mut ids = Vec::new();
        let mut read_to = None;
        for ranges in ranges.chunks(RANGES_PER_QUERY) {
            if ids.len() == limit {
                break;
            }
            if read_to.is_some() && self.started.elapsed() > PAGE_TIMEOUT {
                return Ok((ids, read_to));
            }
            let direction = if is_back { "ASC" } else { "DESC" };
            let sql = format!(
                "SELECT h.id {} ORDER BY h.id {direction} LIMIT {}",
                self.rows(db, ranges),
                limit - ids.len()
            );
            for mut row in db.script(sql).await? {
                ids.push(row.int()?);
            }
            read_to = ranges.last().map(|range| if is_back { range.last } else { range.first });
        }
        Ok((ids, None))
    }

    /// `seen` matches have been found already.
    async fn total(&self, db: &mut Db<'_>, seen: u64) -> Result<Total> {
        let mut count: u64 = self.ranges.iter().filter_map(|range| range.matches).sum();
        let unknown =
            Vec::from_iter(self.ranges.iter().filter(|range| range.matches.is_none()).copied());
        for (index, ranges) in unknown.chunks(RANGES_PER_QUERY).enumerate() {
            if count > MAX_COUNTED {
                break;
            }
            if index > 0 && self.started.elapsed() > COUNT_TIMEOUT {
                return Ok(Total { count: count.max(seen), is_exact: false });
            }
            let sql = format!(
                "SELECT COUNT(*) FROM (SELECT 1 {} LIMIT {}) AS counted",
                self.rows(db, ranges),
                MAX_COUNTED + 1 - count
            );
            count += db.script_row(sql).await?.int::<u64>()?;
        }
        Ok(Total::of(count))
    }

    fn rows(&self, db: &Db<'_>, ranges: &[IdRange]) -> String {
        let between = |first: u64, last: u64| format!("h.id BETWEEN {first} AND {last}");
        let each = Vec::from_iter(ranges.iter().map(|range| between(range.first, range.last)));
        // SQLite seeks only with a plain range.
        let first = ranges.iter().map(|range| range.first).min().unwrap_or_default();
        let last = ranges.iter().map(|range| range.last).max().unwrap_or_default();
        format!(
            "FROM {} AS h {} WHERE {} AND ({}) AND {}",
            self.table,
            db.engine.force_index(self.index),
            between(first, last),
            each.join(" OR "),
            self.terms
        )
    }
}
