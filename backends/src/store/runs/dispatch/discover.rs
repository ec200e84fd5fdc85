//! Finds the groups that have waiters in a queue, at a cost that does not grow with the backlog.
//!
//! A scan by group finds them all, a few pages at a time. It also passes groups with nothing due, so
//! it may take long. The oldest and the newest due tasks are therefore read as well.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use taskbell_core::rules::turns::{Source, Turns, Waiters};
use taskbell_core::time::Moment;

use super::sources::{Entry, Index, MAX_SELECTS, Sources, by_time};
use crate::db::Db;
use crate::store::Result;
use crate::store::runs::due::DueGroup;

const INTERVAL: Duration = Duration::from_millis(100);
/// The scans pause while this many groups are known and ready, to bound the memory.
const MAX_READY_GROUPS: usize = 10_000;
/// How many waiters are read for a group at once, at least.
const GROUP_ROWS: usize = 16;
const MAX_PAGE_ROWS: usize = 1024;
/// The most pages and rows in one step of a scan.
const STEP_PAGES: usize = 16;
const STEP_ROWS: usize = 4096;
const OLDEST_ROWS: usize = 128;
const NEWEST_ROWS: usize = 512;
/// The most groups that are added from the newest tasks. Each costs a SELECT.
const MAX_NEWEST_GROUPS: usize = 32;

#[derive(Default)]
pub(super) struct Discovery {
    last: Option<Instant>,
    last_untimed: Option<Instant>,
    runs: Scan,
    tasks: Scan,
    untimed: Scan,
}

impl Discovery {
    /// Makes the next call search, because what is known has turned out to be stale.
    pub fn expire(&mut self) {
        self.last = None;
    }

    pub async fn find_groups(
        &mut self,
        db: &mut Db<'_>,
        sources: &Sources<'_>,
        at: Moment,
        turns: &mut Turns,
        was_full: bool,
    ) -> Result<()> {
        // While the queue has room to spare, a new waiter could start at once.
        let is_recent = self.last.is_some_and(|last| last.elapsed() < INTERVAL);
        if is_recent && (was_full || turns.groups() > 0) {
            return Ok(());
        }
        self.last = Some(Instant::now());
        let scans = !was_full || turns.groups() < MAX_READY_GROUPS;
        if let Some(index) = sources.index(Source::Runs).filter(|_| scans) {
            for (group, waiters) in self.runs.step(db, &index, at).await? {
                turns.found(&group, Source::Runs, waiters);
            }
        }
        let Some(due) = sources.plain else { return Ok(()) };
        let index = Index::Tasks(due);
        let oldest = read(db, &index, by_time(db, due, at, "ASC", OLDEST_ROWS), at).await?;
        let is_all = oldest.len() < OLDEST_ROWS;
        for (group, mut waiters) in by_group(oldest).into_iter().filter(|_| scans) {
            waiters.has_more = !is_all && waiters.first.len() >= GROUP_ROWS / 2;
            turns.found(&group, Source::Tasks, waiters);
        }
        if is_all || !scans {
            return Ok(());
        }
        for (group, waiters) in self.tasks.step(db, &index, at).await? {
            turns.found(&group, Source::Tasks, waiters);
        }
        let newest = read(db, &index, by_time(db, due, at, "DESC", NEWEST_ROWS), at).await?;
        let mut groups = Vec::from_iter(by_group(newest).into_iter().map(|(group, _)| group));
        groups.retain(|group| !turns.contains(group));
        for group in groups.into_iter().take(MAX_NEWEST_GROUPS) {
            turns.replace(&group, Source::Tasks, Waiters { has_more: true, ..Waiters::default() });
        }
        Ok(())
    }

    /// Returns the first few ids of the next groups among tasks with no time. Otherwise they would
    /// get their times in the order of their ids, however many one group has.
    pub async fn next_untimed(
        &mut self,
        db: &mut Db<'_>,
        due: &DueGroup,
        at: Moment,
        max: usize,
    ) -> Result<Vec<String>> {
        let last = self.last_untimed.get_or_insert_with(Instant::now);
        if last.elapsed() < INTERVAL {
            return Ok(Vec::new());
        }
        *last = Instant::now();
        let groups = self.untimed.step(db, &Index::Tasks(due), at).await?;
        let each = (max / groups.len().max(1)).clamp(1, GROUP_ROWS);
        let waiters =
            groups.into_iter().flat_map(|(_, waiters)| waiters.first.into_iter().take(each));
        Ok(waiters.map(|waiter| waiter.task_id).take(max).collect())
    }
}

/// Reads more waiters of those `groups` that may have too few for `each` turns. `may_open` is as for
/// [`Index::of_group`].
pub(super) async fn refill(
    db: &mut Db<'_>,
    sources: &Sources<'_>,
    at: Moment,
    turns: &mut Turns,
    (groups, each): (&[String], usize),
    may_open: Option<&str>,
) -> Result<()> {
    let limit = each.max(GROUP_ROWS);
    for source in [Source::Runs, Source::Tasks] {
        for groups in turns.short_of(groups, source, each).chunks(MAX_SELECTS) {
            let mut found = BTreeMap::new();
            if let Some(index) = sources.index(source) {
                let selects =
                    groups.iter().map(|group| index.of_group(db, group, at, limit, may_open));
                found.extend(by_group(
                    read(db, &index, Vec::from_iter(selects).join("; "), at).await?,
                ));
            }
            for group in groups {
                let mut waiters = found.remove(*group).unwrap_or_default();
                waiters.has_more = waiters.first.len() == limit;
                turns.replace(group, source, waiters);
            }
        }
    }
    Ok(())
}

/// A scan that goes through the groups of an index, again and again.
#[derive(Default)]
struct Scan {
    /// The last group that was read.
    after: Option<Vec<u8>>,
    /// How many groups the last page had.
    groups_on_page: usize,
}

impl Scan {
    /// Reads the next pages, and skips the rest of the group in which each ends.
    async fn step(
        &mut self,
        db: &mut Db<'_>,
        index: &Index<'_>,
        at: Moment,
    ) -> Result<Vec<(String, Waiters)>> {
        let (mut found, mut rows) = (Vec::new(), 0);
        for _ in 0..STEP_PAGES {
            let limit = (self.groups_on_page * GROUP_ROWS).clamp(GROUP_ROWS, MAX_PAGE_ROWS);
            let page = read(db, index, index.after(db, self.after.as_deref(), limit), at).await?;
            rows += page.len();
            self.groups_on_page = page.chunk_by(|a, b| a.group == b.group).count();
            let last = page.last().filter(|_| page.len() == limit);
            self.after = last.map(|entry| entry.group.clone());
            let ends_in_waiters = last.is_some_and(|entry| entry.waiter.is_some());
            let mut groups = by_group(page);
            if let Some((_, waiters)) = groups.last_mut() {
                waiters.has_more = ends_in_waiters;
            }
            found.extend(groups);
            if self.after.is_none() || rows >= STEP_ROWS {
                break;
            }
        }
        Ok(found)
    }
}

async fn read(db: &mut Db<'_>, index: &Index<'_>, sql: String, at: Moment) -> Result<Vec<Entry>> {
    db.script(sql).await?.iter_mut().map(|row| index.entry(row, at)).collect()
}

/// Collects the waiters of each group, with the groups in the order of their first waiters.
fn by_group(entries: Vec<Entry>) -> Vec<(String, Waiters)> {
    let mut groups: Vec<(String, Waiters)> = Vec::new();
    let mut positions = BTreeMap::new();
    for Entry { group, waiter } in entries {
        let Some(waiter) = waiter else { continue };
        let position = *positions.entry(group).or_insert_with_key(|group| {
            groups.push((String::from_utf8_lossy(group).into_owned(), Waiters::default()));
            groups.len() - 1
        });
        groups[position].1.first.push_back(waiter);
    }
    groups
}
