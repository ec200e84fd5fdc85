//! Pages of tasks, found with the indexes that the scheduler needs anyway.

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

/// Rows read in id order before an index is asked, which is slower only if matches are common.
const FIRST_LOOK: usize = 2000;
const MAX_LOOKUPS: usize = 50_000;
/// Where no index helps, rows are read this many at a time, and a page ends once it has taken long.
const WINDOW: usize = 20_000;
const LONG: Duration = Duration::from_secs(1);
/// The database folds both sides, since SQLite folds fewer letters than Rust.
const SAME_TYPE: &str = "typeKey = LOWER(?)";

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    /// A part of the id.
    pub search: Option<String>,
    pub task_type: Option<String>,
    pub state: Option<State>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    pub recurring: Option<bool>,
}

/// Some of a search's tasks, in the order of their ids.
enum Part {
    /// The one whose whole id was searched for.
    Named,
    /// The others in these lanes.
    Lanes(String),
}

/// Where a search goes on: in which part, and after which id.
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
struct Finds {
    ids: Vec<(usize, String)>,
    wanted: usize,
    began: Instant,
}

impl Finds {
    fn lacking(&self) -> usize {
        self.wanted - self.ids.len()
    }
}

impl AdminStore {
    /// The tasks come whole, for their revisions. `after` is the `next` of the page before.
    pub async fn search_tasks(
        &self,
        filter: &TaskFilter,
        after: Option<&str>,
        most: usize,
    ) -> Result<Page<TaskRow, String>> {
        let start = Cursor::parse(after.unwrap_or("0"))?;
        self.db
            .with_connection(async |db| {
                // One more than a page shows whether there is another.
                let mut finds = Finds { ids: Vec::new(), wanted: most + 1, began: Instant::now() };
                let mut next = search(db, filter, start, &mut finds).await?;
                if finds.lacking() == 0 {
                    finds.ids.pop();
                    next = finds
                        .ids
                        .last()
                        .cloned()
                        .map(|(part, id)| Cursor { part, after: Some(id) });
                }
                let ids = || finds.ids.iter().map(|(_, id)| id.as_str());
                let mut tasks =
                    task::by_ids(db, ids().collect(), Reading::Whole, Locking::None).await?;
                let items = ids().filter_map(|id| tasks.remove(id)).collect();
                Ok(Page { items, next: next.map(|cursor| cursor.text()) })
            })
            .await
    }
}

/// Says where it stopped, if that was to keep the page quick.
async fn search(
    db: &mut Db<'_>,
    filter: &TaskFilter,
    mut start: Cursor,
    finds: &mut Finds,
) -> Result<Option<Cursor>> {
    for (number, part) in filter.parts(db.engine).iter().enumerate().skip(start.part) {
        let from = Cursor { part: number, after: start.after.take() };
        let stop = match part {
            _ if finds.lacking() == 0 => break,
            Part::Named if from.after.is_some() => None,
            Part::Named => {
                let named = filter.terms(db.engine).and("id = ?", filter.search.as_deref());
                find(db, named, "PRIMARY", number, finds).await.map(|()| None)?
            }
            Part::Lanes(lanes) => search_lanes(db, filter, lanes, from, finds).await?,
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
    finds: &mut Finds,
) -> Result<Option<Cursor>> {
    let engine = db.engine;
    let terms = |after: &Option<String>| {
        let others = filter.terms(engine).and("id <> ?", filter.search.as_deref());
        others.always(lanes.to_owned()).and("id > ?", after.as_deref())
    };
    let (has_earlier_finds, mut rows) = (!finds.ids.is_empty(), FIRST_LOOK);
    let mut may_use_index = true;
    loop {
        let beyond = Terms::default().and("id > ?", after.as_deref());
        let end = id_at(db, rows, beyond, "PRIMARY", "ORDER BY id").await?;
        find(db, terms(&after).and("id <= ?", end.as_deref()), "PRIMARY", part, finds).await?;
        after = end;
        if after.is_none() || finds.lacking() == 0 {
            return Ok(None);
        }
        // What was found at once does not wait for a scan that may find nothing.
        if has_earlier_finds || finds.began.elapsed() > LONG {
            return Ok(Some(Cursor { part, after }));
        }
        // At the rate of the first look, one window more would fill the page.
        let is_near = rows == FIRST_LOOK && finds.ids.len() * (WINDOW / rows) >= finds.lacking();
        if !is_near
            && std::mem::take(&mut may_use_index)
            && suits_lane_index(db, filter, lanes).await?
        {
            return find(db, terms(&after), LANE_INDEX, part, finds).await.map(|()| None);
        }
        rows = WINDOW;
    }
}

/// The index has no mutex or cron, so for those each entry costs a look at its row.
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
    let (index, clause) = (db.engine.force_index(index), terms.clause());
    let sql = format!("SELECT id FROM Task {index} {clause} {order} LIMIT 1 OFFSET {offset}");
    db.select(terms.bound(sql)).await?.pop().map(|mut row| row.text()).transpose()
}

async fn find(
    db: &mut Db<'_>,
    terms: Terms,
    index: &str,
    part: usize,
    finds: &mut Finds,
) -> Result<()> {
    let (index, clause) = (db.engine.force_index(index), terms.clause());
    let sql = terms.bound(format!("SELECT id FROM Task {index} {clause} ORDER BY id LIMIT ?"));
    for mut row in db.select(sql.bind(finds.lacking())).await? {
        finds.ids.push((part, row.text()?));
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
        // The column's collation may ignore accents, or heed case.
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

    /// Done tasks come last, as they are usually most of the table and the least looked for.
    fn parts(&self, engine: &dyn Engine) -> Vec<Part> {
        let lanes = match self.state {
            Some(State::Done) => vec![format!("lane = {EDITED_LANE}"), lanes(Some(State::Done))],
            Some(state) => vec![lanes(Some(state))],
            None if self.terms(engine).clause().is_empty() => vec!["1 = 1".into()],
            None => vec![lanes(None), lanes(Some(State::Done))],
        };
        let named = self.search.as_ref().map(|_| Part::Named);
        named.into_iter().chain(lanes.into_iter().map(Part::Lanes)).collect()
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

/// Names each lane, so that the index can be entered at a type. `None` is every state but done.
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
