//! Searches tasks a page at a time, using only the indexes that the scheduler already needs.

use std::time::{Duration, Instant};

use taskbell_core::task::status::{DONE, FAILED, INVALID, PAUSED};
use taskbell_core::task::{Invalid, State, TaskRow};

use super::AdminStore;
use super::page::{Page, Terms, parse_cursor};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::{Engine, Locking};
use crate::store::Result;
use crate::store::tables::task;
use crate::store::tables::task::lanes::{
    EDITED_LANE, LANE_INDEX, OPEN_LANE, STATUS_LANES, UNKNOWN_STATUS_LANE,
};
use crate::store::tables::task::{Reading, unpadded};

/// How many rows to scan in id order before trying the lane index. The scan is faster than the
/// index only if matches are common.
const FIRST_WINDOW_ROWS: usize = 2000;
/// The max row lookups for which the lane index is still worth using.
const MAX_LOOKUPS: usize = 50_000;
/// If no index helps, the search scans this many rows at a time, and returns a short page after
/// `PAGE_TIMEOUT`.
const WINDOW_ROWS: usize = 20_000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// The database lowercases both sides, because SQLite lowercases fewer letters than Rust.
const SAME_TYPE: &str = "typeKey = LOWER(?)";

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    /// A substring of the id.
    pub search: Option<String>,
    pub task_type: Option<String>,
    pub state: Option<State>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    pub recurring: Option<bool>,
}

/// One part of a search's results. Each part is ordered by id.
enum Part {
    /// The task whose id equals the search text.
    ExactId,
    /// The other tasks in these lanes.
    Lanes(String),
}

/// Where a search continues: in which part, and after which id.
struct Cursor {
    part: usize,
    after: Option<String>,
}

impl Cursor {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let (part, after) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b.into())));
        Ok(Self { part: parse_cursor(part)?, after })
    }

    fn text(&self) -> String {
        self.after.as_ref().map_or(self.part.to_string(), |id| format!("{}:{id}", self.part))
    }
}

/// The matches so far, each with its part.
struct Matches {
    ids: Vec<(usize, String)>,
    wanted: usize,
    started: Instant,
}

impl Matches {
    fn remaining(&self) -> usize {
        self.wanted - self.ids.len()
    }
}

impl AdminStore {
    /// Returns a page of tasks, with all the columns that their revisions need. `after` is the
    /// previous page's `next`.
    pub async fn search_tasks(
        &self,
        filter: &TaskFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<TaskRow, String>> {
        let start = Cursor::parse(after.unwrap_or("0"))?;
        self.db
            .with_connection(async |db| {
                // One extra match shows whether there is another page.
                let mut matches =
                    Matches { ids: Vec::new(), wanted: limit + 1, started: Instant::now() };
                let mut next = search(db, filter, start, &mut matches).await?;
                if matches.remaining() == 0 {
                    matches.ids.pop();
                    next = matches
                        .ids
                        .last()
                        .cloned()
                        .map(|(part, id)| Cursor { part, after: Some(id) });
                }
                let ids = || matches.ids.iter().map(|(_, id)| id.as_str());
                let mut tasks =
                    task::by_ids(db, ids().collect(), Reading::Whole, Locking::None).await?;
                let items = ids().filter_map(|id| tasks.remove(id)).collect();
                Ok(Page { items, next: next.map(|cursor| cursor.text()) })
            })
            .await
    }
}

/// Collects matches. Returns a cursor if it stopped early to keep the response fast.
async fn search(
    db: &mut Db<'_>,
    filter: &TaskFilter,
    mut start: Cursor,
    matches: &mut Matches,
) -> Result<Option<Cursor>> {
    for (number, part) in filter.parts(db.engine).iter().enumerate().skip(start.part) {
        let from = Cursor { part: number, after: start.after.take() };
        let stop = match part {
            _ if matches.remaining() == 0 => break,
            Part::ExactId if from.after.is_some() => None,
            Part::ExactId => {
                let exact = filter.terms(db.engine).and("id = ?", filter.search.as_deref());
                find(db, exact, "PRIMARY", number, matches).await.map(|()| None)?
            }
            Part::Lanes(lanes) => search_lanes(db, filter, lanes, from, matches).await?,
        };
        if stop.is_some() {
            return Ok(stop);
        }
    }
    Ok(None)
}

async fn search_lanes(
    db: &mut Db<'_>,
    filter: &TaskFilter,
    lanes: &str,
    Cursor { part, mut after }: Cursor,
    matches: &mut Matches,
) -> Result<Option<Cursor>> {
    let engine = db.engine;
    let terms = |after: &Option<String>| {
        let others = filter.terms(engine).and("id <> ?", filter.search.as_deref());
        others.always(lanes.to_owned()).and("id > ?", after.as_deref())
    };
    let has_earlier_matches = !matches.ids.is_empty();
    let mut rows = FIRST_WINDOW_ROWS;
    let mut may_use_index = true;
    loop {
        let beyond = Terms::default().and("id > ?", after.as_deref());
        let end = id_at(db, rows, beyond, "PRIMARY", "ORDER BY id").await?;
        find(db, terms(&after).and("id <= ?", end.as_deref()), "PRIMARY", part, matches).await?;
        after = end;
        if after.is_none() || matches.remaining() == 0 {
            return Ok(None);
        }
        // Return early matches now, because a longer scan may find nothing more.
        if has_earlier_matches || matches.started.elapsed() > PAGE_TIMEOUT {
            return Ok(Some(Cursor { part, after }));
        }
        // At the first window's match rate, one more window would fill the page.
        let is_nearly_full = rows == FIRST_WINDOW_ROWS
            && matches.ids.len() * (WINDOW_ROWS / rows) >= matches.remaining();
        if !is_nearly_full
            && std::mem::take(&mut may_use_index)
            && suits_lane_index(db, filter, lanes).await?
        {
            return find(db, terms(&after), LANE_INDEX, part, matches).await.map(|()| None);
        }
        rows = WINDOW_ROWS;
    }
}

/// Whether the lane index is worth using. It has no mutex or cron column, so filtering on those
/// costs one row lookup per entry.
async fn suits_lane_index(db: &mut Db<'_>, filter: &TaskFilter, lanes: &str) -> Result<bool> {
    if filter.mutex.is_none() && filter.recurring.is_none() {
        return Ok(true);
    }
    let entries = Terms::default().always(lanes.to_owned());
    let entries = entries.and(SAME_TYPE, filter.task_type.as_deref());
    Ok(id_at(db, MAX_LOOKUPS, entries, LANE_INDEX, "").await?.is_none())
}

async fn id_at(
    db: &mut Db<'_>,
    offset: usize,
    terms: Terms,
    index: &str,
    order: &str,
) -> Result<Option<String>> {
    let index = db.engine.force_index(index);
    let clause = terms.clause();
    let sql = format!("SELECT id FROM Task {index} {clause} {order} LIMIT 1 OFFSET {offset}");
    db.select(terms.bound(sql)).await?.pop().map(|mut row| row.text()).transpose()
}

async fn find(
    db: &mut Db<'_>,
    terms: Terms,
    index: &str,
    part: usize,
    matches: &mut Matches,
) -> Result<()> {
    let index = db.engine.force_index(index);
    let clause = terms.clause();
    let sql = terms.bound(format!("SELECT id FROM Task {index} {clause} ORDER BY id LIMIT ?"));
    for mut row in db.select(sql.bind(matches.remaining())).await? {
        matches.ids.push((part, row.text()?));
    }
    Ok(())
}

impl TaskFilter {
    fn terms(&self, engine: &dyn Engine) -> Terms {
        let escaped = |text: &String| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let pattern = self.search.as_ref().map(|text| format!("%{}%", escaped(text)));
        let kind = self.recurring.map(|recurring| {
            format!("{} {} ''", unpadded("cronString"), if recurring { "<>" } else { "=" })
        });
        // The column's collation may ignore accents or be case-sensitive.
        let same_mutex = format!(
            "{} = {}",
            engine.exact_text(&format!("LOWER({})", unpadded("mutexId"))),
            engine.exact_text("LOWER(?)")
        );
        let terms = Terms::default()
            .and("LOWER(id) LIKE LOWER(?) ESCAPE '!'", pattern.as_deref())
            .and(SAME_TYPE, self.task_type.as_deref())
            .and("canaryKey = LOWER(?)", self.canary.as_deref())
            .and(&same_mutex, self.mutex.as_deref());
        kind.into_iter().chain(self.state.map(in_state)).fold(terms, Terms::always)
    }

    /// Done tasks come last, because they are usually most of the table and the least searched for.
    fn parts(&self, engine: &dyn Engine) -> Vec<Part> {
        let lanes = match self.state {
            Some(State::Done) => vec![format!("lane = {EDITED_LANE}"), lanes(Some(State::Done))],
            Some(state) => vec![lanes(Some(state))],
            None if self.terms(engine).clause().is_empty() => vec!["1 = 1".into()],
            None => vec![lanes(None), lanes(Some(State::Done))],
        };
        let exact = self.search.as_ref().map(|_| Part::ExactId);
        exact.into_iter().chain(lanes.into_iter().map(Part::Lanes)).collect()
    }
}

/// [`State::of`] in SQL.
fn in_state(state: State) -> String {
    let paused = format!("COALESCE(status, 0) = {PAUSED}");
    match state {
        State::Running => format!("lane = {OPEN_LANE} AND NOT ({paused})"),
        State::Paused => format!("{} AND {paused}", lanes(Some(state))),
        State::Done => format!("status = {DONE} AND openRound IS NULL"),
        State::Failed => format!("{} AND status = {FAILED}", lanes(Some(state))),
        State::Invalid => {
            format!("{} AND status NOT IN ({PAUSED}, {DONE}, {FAILED})", lanes(Some(state)))
        }
        State::Waiting => lanes(Some(state)),
    }
}

/// Lists each lane explicitly, so that the database can seek to a type in the index. `None` means
/// every state except done.
fn lanes(state: Option<State>) -> String {
    let [edited, open, unknown] = [EDITED_LANE, OPEN_LANE, UNKNOWN_STATUS_LANE].map(i64::from);
    let lanes: Vec<i64> = match state {
        Some(State::Done) => return "lane IS NULL".into(),
        Some(State::Waiting) => (0..edited).collect(),
        Some(State::Running) => vec![open],
        Some(State::Paused) => vec![edited, open, STATUS_LANES + PAUSED],
        Some(State::Failed) => vec![edited, STATUS_LANES + FAILED],
        Some(State::Invalid) => vec![edited, unknown, STATUS_LANES + INVALID],
        None => (0..=STATUS_LANES + INVALID).collect(),
    };
    format!("lane IN ({})", listed(lanes, |lane| lane.to_string()))
}
