//! Finding the due tasks, by their queue: a priority, a type and a canary version.
//!
//! `GROUP BY` could skip from queue to queue in the index. But SQLite never does that, and in
//! MariaDB it depends on statistics that may never be refreshed. So this module scans the index a
//! page at a time, and after each full page seeks past the queue that the page ended in.

mod by_time;
mod queue;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use taskbell_core::route::Route;
use taskbell_core::rules::early::MAX_EARLY;
use taskbell_core::run::RunState;
use taskbell_core::time::{self, Moment};

pub use self::queue::DueQueue;
pub(crate) use self::queue::in_queue;
use self::queue::in_queue_with;
use super::RunStore;
use super::signals::new_signals::new_signals;
use crate::db::Db;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::tables::task::lanes;
use crate::store::tables::task::lanes::{CALENDAR_LANES, OPEN_LANE, UNTIMED_LANES};
use crate::store::tables::task_link::FRESH_LINKS;
use crate::store::tables::task_request::READY_REQUESTS;
use crate::store::tables::task_run;
use crate::store::tables::task_run::DEFERRED;
use crate::store::{Result, StoreError};

const PAGE_TASKS: usize = 64;
const MAX_SHORT_SCAN_PAGES: usize = 2;

/// What a server has to do for an app, and when.
#[derive(Debug)]
pub struct DueWork {
    pub now: Timestamp,
    /// Highest priority first.
    pub due: Vec<DueQueue>,
    /// The queues that are not due yet and will be due first.
    pub upcoming: Vec<DueQueue>,
    /// When the first delayed or suspended run is due.
    pub next_retry: Option<Timestamp>,
    /// Some retries were deferred because their queues were full.
    pub has_deferred: bool,
    /// Operators have asked for rounds that may be ready to open.
    pub has_requests: bool,
    /// Some tasks have links to their parents that must be checked.
    pub has_links_to_check: bool,
    /// Suspended runs do not count. It is also true just after tasks were due.
    pub has_runs: bool,
    /// Some runs wait for a limit or their turn.
    pub has_limited: bool,
    pub has_new_signals: bool,
}

impl DueWork {
    pub fn next_round(&self) -> Option<Timestamp> {
        self.upcoming.first()?.since
    }
}

/// What a store remembers from its last scan of the queues, to make the next one cheaper.
#[derive(Clone)]
pub(crate) struct Cursors {
    /// The condition at which each page of the last scan started. The next scan fetches all those
    /// pages together, so it needs one round trip unless the queues have changed.
    page_starts: Arc<Mutex<Vec<String>>>,
    /// The last scan was long and found few due tasks, so searching by fire time is cheaper.
    searches_by_time: Arc<AtomicBool>,
    /// The last scan found tasks that were due or about to be, so there is no need to look for runs.
    was_busy: Arc<AtomicBool>,
}

const START: &str = "lane >= 0";

impl Default for Cursors {
    fn default() -> Self {
        Self {
            page_starts: Arc::new(Mutex::new(vec![START.into()])),
            searches_by_time: Arc::default(),
            was_busy: Arc::default(),
        }
    }
}

/// A queue's first fire time, and the number of its tasks on one page.
pub(crate) struct DueHead {
    time: Option<CivilTime>,
    lane: u8,
    task_type: Vec<u8>,
    canary_version: Option<Vec<u8>>,
    tasks: usize,
}

impl DueHead {
    fn key(&self) -> (u8, &[u8], Option<&[u8]>) {
        (self.lane, &self.task_type, self.canary_version.as_deref())
    }

    /// Compares the times as text, as SQL does, because the stored time may be an impossible date.
    fn is_due(&self, now: &CivilTime) -> bool {
        self.lane >= UNTIMED_LANES || self.time.as_ref().is_none_or(|time| time <= now)
    }
}

impl RunStore {
    /// Finds what is due now and what is due next, without taking locks.
    pub async fn due_work(&self) -> Result<DueWork> {
        self.db
            .with_connection(async |db| {
                let page_starts = self.cursors.page_starts.lock().unwrap().clone();
                let scans_index = !self.cursors.searches_by_time.load(Relaxed);
                let sql = format!(
                    "SELECT {}, {}, {}, (SELECT TRUE {READY_REQUESTS} LIMIT 1), \
                     (SELECT TRUE {FRESH_LINKS} LIMIT 1), ({any_active}), (SELECT TRUE \
                     FROM {runs} WHERE state = 'delayed' AND {DEFERRED} LIMIT 1), \
                     (SELECT TRUE FROM {runs} WHERE state = 'limited' LIMIT 1), \
                     (SELECT TRUE {new_signals} LIMIT 1); {}",
                    db.engine.select_now(),
                    first_wake(db, RunState::Delayed),
                    first_wake(db, RunState::Suspended),
                    if scans_index { pages_query(db, &page_starts) } else { String::new() },
                    runs = task_run::by_state(db),
                    any_active = match self.cursors.was_busy.load(Relaxed) {
                        true => "TRUE".into(),
                        false => task_run::any_active(db),
                    },
                    new_signals = new_signals(db),
                );
                let mut rows = db.script(sql).await?.into_iter();
                let mut first = rows.next().ok_or_else(StoreError::no_row)?;
                let now = first.time()?;
                let next_retry =
                    first.optional_time()?.into_iter().chain(first.optional_time()?).min();
                let has_requests = first.flag()?;
                let has_links_to_check = first.flag()?;
                let has_runs = first.flag()?;
                let has_deferred = first.flag()?;
                let has_limited = first.flag()?;
                let has_new_signals = first.flag()?;
                let at = Moment { now, column_zone: db.column_zone };
                let by_time =
                    if scans_index { None } else { by_time::heads_by_time(db, at).await? };
                let heads = match by_time {
                    Some(heads) => heads,
                    None => {
                        if !scans_index {
                            rows = db.script(pages_query(db, &page_starts)).await?.into_iter();
                        }
                        let (heads, page_starts) =
                            scan_queues(db, pages(page_starts, rows)?).await?;
                        let now = CivilTime::of(at);
                        let due =
                            heads.iter().filter(|head| head.is_due(&now)).map(|head| head.tasks);
                        let has_few_due = due.sum::<usize>() < PAGE_TASKS;
                        let is_long = page_starts.len() > MAX_SHORT_SCAN_PAGES;
                        self.cursors.searches_by_time.store(is_long && has_few_due, Relaxed);
                        *self.cursors.page_starts.lock().unwrap() = page_starts;
                        heads
                    }
                };
                let (due, upcoming) = split_due_and_upcoming(heads, at);
                let next = upcoming.first().and_then(|queue| queue.since);
                let is_soon = next.is_some_and(|next| time::between(now, next) <= MAX_EARLY);
                self.cursors.was_busy.store(is_soon || !due.is_empty(), Relaxed);
                Ok(DueWork {
                    now,
                    due,
                    upcoming,
                    next_retry,
                    has_deferred,
                    has_requests,
                    has_links_to_check,
                    has_runs,
                    has_limited,
                    has_new_signals,
                })
            })
            .await
    }

    /// Returns the first fire time after `now` in these queues. It looks past due tasks that cannot
    /// be opened.
    pub async fn next_round_in(
        &self,
        queues: impl IntoIterator<Item = &DueQueue>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let queues: Vec<_> = queues.into_iter().filter(|queue| queue.timed).collect();
        self.db
            .with_connection(async |db| {
                let at = Moment { now, column_zone: db.column_zone };
                let mut times = Vec::new();
                for queue in queues {
                    let sql = format!(
                        "SELECT {next_trigger_time} FROM {} WHERE {} ORDER BY t.nextTriggerTime LIMIT 1",
                        lanes::tasks_by_lane(db),
                        in_queue_with(db, queue, "AND t.nextTriggerTime > ?"),
                        next_trigger_time = db.engine.select_time("t.nextTriggerTime")
                    );
                    for mut row in db.select(queue.bind(Sql::new(sql), at)).await? {
                        times.extend(row.get::<CivilTime>()?.in_zone(db.column_zone));
                    }
                }
                Ok(times.into_iter().min())
            })
            .await
    }
}

fn first_wake(db: &Db<'_>, state: RunState) -> String {
    let (time, state) = (db.engine.select_time("MIN(wakeAt)"), state.as_str());
    let runs = task_run::by_state(db);
    format!("(SELECT {time} FROM {runs} WHERE state = '{state}' AND line = '' AND place = 0)")
}

/// Returns every queue, and the condition at which each page started. `fetched` has the pages that
/// were already read.
async fn scan_queues(
    db: &mut Db<'_>,
    mut fetched: HashMap<String, Vec<DueHead>>,
) -> Result<(Vec<DueHead>, Vec<String>)> {
    let mut heads = Vec::new();
    let mut page_starts = Vec::new();
    let mut next = Some(START.to_owned());
    // A page start can repeat only on SQLite, for a type that is stored as a blob.
    while let Some(page_start) = next.filter(|page_start| !page_starts.contains(page_start)) {
        if !fetched.contains_key(&page_start) {
            let wanted = vec![page_start.clone()];
            let rows = db.script(pages_query(db, &wanted)).await?;
            fetched.extend(pages(wanted, rows)?);
        }
        let page = fetched.remove(&page_start).unwrap_or_default();
        let is_full = page.iter().map(|head| head.tasks).sum::<usize>() == PAGE_TASKS;
        next = page.last().filter(|_| is_full).map(|last| after_queue(db, last));
        heads.extend(page);
        page_starts.push(page_start);
    }
    Ok((heads, page_starts))
}

fn pages_query(db: &Db<'_>, page_starts: &[String]) -> String {
    const QUEUE_COLUMNS: &str = "lane, typeKey, canaryKey";
    let tasks = lanes::tasks_by_lane(db);
    let page = |(number, page_start)| {
        format!(
            "SELECT {number}, {next_trigger_time}, {QUEUE_COLUMNS} FROM {tasks} \
             WHERE {page_start} AND lane < {OPEN_LANE} \
             ORDER BY {QUEUE_COLUMNS}, nextTriggerTime LIMIT {PAGE_TASKS};",
            next_trigger_time = db.engine.select_time("nextTriggerTime")
        )
    };
    page_starts.iter().enumerate().map(page).collect()
}

/// Returns the condition at which the page after `queue` starts.
fn after_queue(db: &Db<'_>, queue: &DueHead) -> String {
    let text = |bytes: &Vec<u8>| db.text_literal(bytes);
    let canary_version = queue.canary_version.as_ref().map(text);
    let lane = db.literal(queue.lane);
    let task_type = text(&queue.task_type);
    db.engine.seek_past(
        &[("lane", &lane), ("typeKey", &task_type)],
        ("canaryKey", canary_version.as_deref()),
        "nextTriggerTime",
    )
}

fn pages(
    page_starts: Vec<String>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<HashMap<String, Vec<DueHead>>> {
    let mut pages: Vec<Vec<DueHead>> = page_starts.iter().map(|_| Vec::new()).collect();
    for mut row in rows {
        let page = &mut pages[row.int::<usize>()?];
        let head = DueHead {
            time: row.civil_time()?,
            lane: row.int()?,
            task_type: row.optional_bytes()?.unwrap_or_default(),
            canary_version: row.optional_bytes()?,
            tasks: 1,
        };
        match page.last_mut().filter(|last| last.key() == head.key()) {
            Some(last) => last.tasks += 1,
            None => page.push(head),
        }
    }
    Ok(page_starts.into_iter().zip(pages).collect())
}

/// Returns the queues that are due, and those that will be due first. Both lists are sorted by
/// priority.
fn split_due_and_upcoming(heads: Vec<DueHead>, at: Moment) -> (Vec<DueQueue>, Vec<DueQueue>) {
    let now = CivilTime::of(at);
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let (mut due, mut later) = (Vec::new(), Vec::new());
    for head in heads {
        let is_due = head.is_due(&now);
        let DueHead { time, lane, task_type, canary_version, .. } = head;
        let (task_type, canary_version) = (text(task_type), canary_version.map(text));
        let timed = lane < UNTIMED_LANES;
        let queue = DueQueue {
            since: time.filter(|_| timed).and_then(|time| time.in_zone(at.column_zone)),
            route: Route::new(&task_type, canary_version.as_deref()),
            priority: lane % CALENDAR_LANES,
            timed,
            opens_early: false,
            takes_turns: false,
            lane,
            task_type,
            canary_version,
        };
        if is_due { due.push(queue) } else { later.push(queue) }
    }
    let first = later.iter().filter_map(|queue| queue.since).min();
    later.retain(|queue| first.is_some() && queue.since == first);
    for queues in [&mut due, &mut later] {
        queues.sort_by_key(|queue| (Reverse(queue.priority), !queue.timed));
    }
    (due, later)
}
