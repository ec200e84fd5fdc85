//! Finding the due tasks, in groups that share a priority, a type and a canary version.
//!
//! `GROUP BY` could skip from group to group in the index, but whether it does depends on statistics
//! that MariaDB may never refresh, and SQLite never does. So this walks the index a page at a time,
//! and seeks past the group that each full page ends in.

mod by_time;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use taskbell_core::route::Route;
use taskbell_core::time::Moment;

use super::RunStore;
use crate::db::Db;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::tables::task::lanes;
use crate::store::tables::task::lanes::{CALENDAR_LANES, LANE_INDEX, OPEN_LANE, UNTIMED_LANES};
use crate::store::tables::task_link::FRESH_LINKS;
use crate::store::tables::task_request::READY_REQUESTS;
use crate::store::tables::task_run;
use crate::store::tables::task_run::DEFERRED;
use crate::store::{Result, StoreError};

const PAGE_TASKS: usize = 64;
const SHORT_WALK_PAGES: usize = 2;

/// Waiting tasks of one priority, type and canary version.
#[derive(Clone, Debug)]
pub struct DueGroup {
    pub route: Route,
    pub priority: u8,
    /// False for tasks whose time is still to be worked out, or checked after an edit.
    pub timed: bool,
    /// When its first task falls due.
    pub since: Option<Timestamp>,
    lane: u8,
    task_type: String,
    canary_version: Option<String>,
}

impl DueGroup {
    /// Adds the arguments of [`in_group`], for the tasks that are due `at`.
    pub(crate) fn bind(&self, sql: Sql, at: Moment) -> Sql {
        let sql = sql.bind(self.lane).bind(&self.task_type).bind(&self.canary_version);
        if self.timed { sql.bind(CivilTime::of(at)) } else { sql }
    }
}

/// What a server has to do for an app, and when.
#[derive(Debug)]
pub struct DueWork {
    pub now: Timestamp,
    /// Highest priority first.
    pub due: Vec<DueGroup>,
    /// Of the other groups, those that will be due first.
    pub upcoming: Vec<DueGroup>,
    pub next_retry: Option<Timestamp>,
    /// Retries are due whose queues were full.
    pub has_deferred: bool,
    /// Operators have asked for rounds that may be ready to open.
    pub has_requests: bool,
    /// Tasks that others wait for have succeeded.
    pub has_triggers: bool,
    pub has_runs: bool,
}

impl DueWork {
    pub fn next_round(&self) -> Option<Timestamp> {
        self.upcoming.first()?.since
    }
}

/// What a store remembers of its last long reads, to make the next ones shorter.
#[derive(Clone)]
pub(crate) struct Cursors {
    /// The conditions that the last walk's pages began with. The next asks for them all at once,
    /// so it needs one round trip unless the groups have changed.
    marks: Arc<Mutex<Vec<String>>>,
    /// The last walk was long and found few due tasks, so going by the tasks' times costs less.
    goes_by_time: Arc<AtomicBool>,
}

const START: &str = "lane >= 0";

impl Default for Cursors {
    fn default() -> Self {
        Self { marks: Arc::new(Mutex::new(vec![START.into()])), goes_by_time: Arc::default() }
    }
}

/// A group, as far as one page shows it.
pub(crate) struct Head {
    time: Option<CivilTime>,
    lane: u8,
    task_type: Vec<u8>,
    canary_version: Option<Vec<u8>>,
    tasks: usize,
}

impl Head {
    fn group(&self) -> (u8, &[u8], Option<&[u8]>) {
        (self.lane, &self.task_type, self.canary_version.as_deref())
    }

    /// Compared as text, like SQL does, since a head may be a date that cannot be parsed.
    fn is_due(&self, now: &CivilTime) -> bool {
        self.lane >= UNTIMED_LANES || self.time.as_ref().is_none_or(|time| time <= now)
    }
}

impl RunStore {
    pub async fn due_work(&self) -> Result<DueWork> {
        self.db
            .with_connection(async |db| {
                let marks = self.cursors.marks.lock().unwrap().clone();
                let walks = !self.cursors.goes_by_time.load(Relaxed);
                let sql = format!(
                    "SELECT {}, (SELECT {wake_at} FROM TaskRun WHERE state = 'delayed' AND line \
                     = '' AND place = 0), (SELECT TRUE {READY_REQUESTS} LIMIT 1), (SELECT TRUE \
                     {FRESH_LINKS} LIMIT 1), (SELECT TRUE FROM TaskRun LIMIT 1), (SELECT TRUE \
                     FROM {} WHERE state = 'delayed' AND {DEFERRED} LIMIT 1); {}",
                    db.engine.select_now(),
                    task_run::by_state(db),
                    if walks { pages_from(db, &marks) } else { String::new() },
                    wake_at = db.engine.select_time("MIN(wakeAt)")
                );
                let mut rows = db.script(sql).await?.into_iter();
                let mut first = rows.next().ok_or_else(StoreError::no_row)?;
                let (now, next_retry) = (first.time()?, first.optional_time()?);
                let (has_requests, has_triggers, has_runs, has_deferred) =
                    (first.flag()?, first.flag()?, first.flag()?, first.flag()?);
                let at = Moment { now, column_zone: db.column_zone };
                let by_time = if walks { None } else { by_time::heads_by_time(db, at).await? };
                let heads = match by_time {
                    Some(heads) => heads,
                    None => {
                        if !walks {
                            rows = db.script(pages_from(db, &marks)).await?.into_iter();
                        }
                        let (heads, marks) = walk(db, pages(marks, rows)?).await?;
                        let now = CivilTime::of(at);
                        let due =
                            heads.iter().filter(|head| head.is_due(&now)).map(|head| head.tasks);
                        let has_few_due = due.sum::<usize>() < PAGE_TASKS;
                        let is_long = marks.len() > SHORT_WALK_PAGES;
                        self.cursors.goes_by_time.store(is_long && has_few_due, Relaxed);
                        *self.cursors.marks.lock().unwrap() = marks;
                        heads
                    }
                };
                let (due, upcoming) = sort_out(heads, at);
                Ok(DueWork {
                    now,
                    due,
                    upcoming,
                    next_retry,
                    has_deferred,
                    has_requests,
                    has_triggers,
                    has_runs,
                })
            })
            .await
    }

    /// The first time after `now` in these groups, behind due tasks that cannot be opened.
    pub async fn next_round_in(
        &self,
        groups: impl IntoIterator<Item = &DueGroup>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let groups: Vec<_> = groups.into_iter().filter(|group| group.timed).collect();
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT {next_trigger_time} FROM {} WHERE {} ORDER BY t.nextTriggerTime \
                     LIMIT 1",
                    lanes::tasks_by_lane(db),
                    in_group_with(db, "AND t.nextTriggerTime > ?"),
                    next_trigger_time = db.engine.select_time("t.nextTriggerTime")
                );
                let (at, mut times) = (Moment { now, column_zone: db.column_zone }, Vec::new());
                for group in groups {
                    for mut row in db.select(group.bind(Sql::new(&sql), at)).await? {
                        times.extend(row.get::<CivilTime>()?.in_zone(db.column_zone));
                    }
                }
                Ok(times.into_iter().min())
            })
            .await
    }
}

/// A condition on `Task AS t`.
pub(crate) fn in_group(db: &Db<'_>, group: &DueGroup) -> String {
    in_group_with(db, if group.timed { "AND t.nextTriggerTime <= ?" } else { "" })
}

fn in_group_with(db: &Db<'_>, time: &str) -> String {
    format!(
        "t.lane = ? AND t.typeKey = ? AND t.canaryKey {} ? {time}",
        db.engine.null_safe_equals(),
    )
}

/// Every group, and where each page began.
async fn walk(
    db: &mut Db<'_>,
    mut fetched: HashMap<String, Vec<Head>>,
) -> Result<(Vec<Head>, Vec<String>)> {
    let (mut heads, mut marks, mut next) = (Vec::new(), Vec::new(), Some(START.to_owned()));
    // A mark comes twice only on SQLite, for a type that is stored as a blob.
    while let Some(mark) = next.filter(|mark| !marks.contains(mark)) {
        if !fetched.contains_key(&mark) {
            let wanted = vec![mark.clone()];
            let rows = db.script(pages_from(db, &wanted)).await?;
            fetched.extend(pages(wanted, rows)?);
        }
        let page = fetched.remove(&mark).unwrap_or_default();
        let is_full = page.iter().map(|head| head.tasks).sum::<usize>() == PAGE_TASKS;
        next = page.last().filter(|_| is_full).map(|last| past(db, last));
        heads.extend(page);
        marks.push(mark);
    }
    Ok((heads, marks))
}

fn pages_from(db: &Db<'_>, marks: &[String]) -> String {
    const LINE: &str = "lane, typeKey, canaryKey";
    let index = db.engine.force_index(LANE_INDEX);
    let page = |(number, mark)| {
        format!(
            "SELECT {number}, {next_trigger_time}, {LINE} FROM Task {index} \
             WHERE {mark} AND lane < {OPEN_LANE} \
             ORDER BY {LINE}, nextTriggerTime LIMIT {PAGE_TASKS};",
            next_trigger_time = db.engine.select_time("nextTriggerTime")
        )
    };
    marks.iter().enumerate().map(page).collect()
}

fn past(db: &Db<'_>, group: &Head) -> String {
    let text = |bytes: &Vec<u8>| db.text_literal(bytes);
    let canary_version = group.canary_version.as_ref().map(text);
    let lane = db.literal(group.lane);
    let task_type = text(&group.task_type);
    db.engine.seek_past(
        &[("lane", &lane), ("typeKey", &task_type)],
        ("canaryKey", canary_version.as_deref()),
        "nextTriggerTime",
    )
}

fn pages(
    marks: Vec<String>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<HashMap<String, Vec<Head>>> {
    let mut pages: Vec<Vec<Head>> = marks.iter().map(|_| Vec::new()).collect();
    for mut row in rows {
        let page = &mut pages[row.int::<usize>()?];
        let head = Head {
            time: row.civil_time()?,
            lane: row.int()?,
            task_type: row.optional_bytes()?.unwrap_or_default(),
            canary_version: row.optional_bytes()?,
            tasks: 1,
        };
        match page.last_mut().filter(|last| last.group() == head.group()) {
            Some(last) => last.tasks += 1,
            None => page.push(head),
        }
    }
    Ok(marks.into_iter().zip(pages).collect())
}

/// The groups that are due, and those that will be due first; each by priority.
fn sort_out(heads: Vec<Head>, at: Moment) -> (Vec<DueGroup>, Vec<DueGroup>) {
    let now = CivilTime::of(at);
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let (mut due, mut later) = (Vec::new(), Vec::new());
    for head in heads {
        let is_due = head.is_due(&now);
        let Head { time, lane, task_type, canary_version, .. } = head;
        let (task_type, canary_version) = (text(task_type), canary_version.map(text));
        let timed = lane < UNTIMED_LANES;
        let group = DueGroup {
            since: time.filter(|_| timed).and_then(|time| time.in_zone(at.column_zone)),
            route: Route::new(&task_type, canary_version.as_deref()),
            priority: lane % CALENDAR_LANES,
            timed,
            lane,
            task_type,
            canary_version,
        };
        if is_due { due.push(group) } else { later.push(group) }
    }
    let first = later.iter().filter_map(|group| group.since).min();
    later.retain(|group| first.is_some() && group.since == first);
    for groups in [&mut due, &mut later] {
        groups.sort_by_key(|group| (Reverse(group.priority), !group.timed));
    }
    (due, later)
}
