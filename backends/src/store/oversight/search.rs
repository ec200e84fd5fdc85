//! Pages of tasks, in the order of their ids.

use taskbell_core::task::status::{FAILED, INVALID, PAUSED};
use taskbell_core::task::{State, TaskRow};

use crate::store::batch::listed;
use crate::store::engine::Locking;
use crate::store::open::{OPEN_LANE, STATUS_LANES, UNKNOWN_STATUS_LANE};
use crate::store::rows::Reading;
use crate::store::session::{Db, Sql};
use crate::store::{Result, Store};

/// Rows read in id order before an index is asked, which is slower only if matches are common.
const FIRST_LOOK: usize = 2000;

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

/// Some rows, and where the next ones start.
#[derive(Clone, Debug)]
pub struct Page<Item, Cursor> {
    pub items: Vec<Item>,
    pub next: Option<Cursor>,
}

impl Store {
    /// The tasks come without their data.
    pub async fn search_tasks(
        &self,
        filter: &TaskFilter,
        after: Option<&str>,
        most: usize,
    ) -> Result<Page<TaskRow, String>> {
        self.step(async |db| {
            let mut ids = db.matching_ids(filter, after, most + 1).await?;
            let has_more = ids.len() > most;
            ids.truncate(most);
            let wanted = ids.iter().map(String::as_str).collect();
            let mut tasks = db.tasks(wanted, Reading::WithoutData, Locking::None).await?;
            let items = ids.iter().filter_map(|id| tasks.remove(id)).collect();
            Ok(Page { items, next: ids.pop().filter(|_| has_more) })
        })
        .await
    }
}

impl Db<'_> {
    async fn matching_ids(
        &mut self,
        filter: &TaskFilter,
        after: Option<&str>,
        most: usize,
    ) -> Result<Vec<String>> {
        let start = Terms::default().and("id > ?", after);
        let sql = format!(
            "SELECT id FROM Task {} ORDER BY id LIMIT 1 OFFSET {FIRST_LOOK}",
            start.clause()
        );
        let end =
            self.select(start.bound(sql)).await?.pop().map(|mut row| row.text()).transpose()?;

        let near = filter.terms().and("id > ?", after).and("id <= ?", end.as_deref());
        let mut ids = self.ids_where(near, "PRIMARY", most).await?;
        if let (Some(end), true) = (end, ids.len() < most) {
            let (far, index) = match filter.is_in_lane_index() {
                true => (filter.terms().always(lanes(filter.state)), "IX_Task_lane"),
                false => (filter.terms(), "PRIMARY"),
            };
            ids.extend(
                self.ids_where(far.and("id > ?", Some(&end)), index, most - ids.len()).await?,
            );
        }
        Ok(ids)
    }

    async fn ids_where(&mut self, terms: Terms, index: &str, most: usize) -> Result<Vec<String>> {
        let (index, clause) = (self.engine.force_index(index), terms.clause());
        let sql = terms.bound(format!("SELECT id FROM Task {index} {clause} ORDER BY id LIMIT ?"));
        self.select(sql.int(most)).await?.iter_mut().map(|row| row.text()).collect()
    }
}

impl TaskFilter {
    fn terms(&self) -> Terms {
        let escaped = |text: &String| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let pattern = self.search.as_ref().map(|text| format!("%{}%", escaped(text)));
        let kind = self.recurring.map(|recurring| {
            format!("TRIM(COALESCE(cronString, '')) {} ''", if recurring { "<>" } else { "=" })
        });
        let terms = Terms::default()
            .and("id LIKE ? ESCAPE '!'", pattern.as_deref())
            .and("type = ?", self.task_type.as_deref())
            .and("canaryVersion = ?", self.canary.as_deref())
            .and("mutexId = ?", self.mutex.as_deref());
        kind.into_iter().chain(self.state.map(in_state)).fold(terms, Terms::always)
    }

    fn is_in_lane_index(&self) -> bool {
        self.mutex.is_none() && self.recurring.is_none()
    }
}

/// [`State::of`] in SQL.
fn in_state(state: State) -> String {
    let paused = format!("COALESCE(status, 0) = {PAUSED}");
    match state {
        State::Running => format!("lane = {OPEN_LANE} AND NOT ({paused})"),
        State::Paused => format!("{} AND {paused}", lanes(Some(state))),
        _ => lanes(Some(state)),
    }
}

/// Names each lane, so that the index can be entered at a type.
fn lanes(state: Option<State>) -> String {
    let (open, unknown) = (OPEN_LANE.into(), UNKNOWN_STATUS_LANE.into());
    let lanes: Vec<i64> = match state {
        Some(State::Done) => return "lane IS NULL".into(),
        Some(State::Waiting) => (0..open).collect(),
        Some(State::Running) => vec![open],
        Some(State::Paused) => vec![open, STATUS_LANES + PAUSED],
        Some(State::Failed) => vec![STATUS_LANES + FAILED],
        Some(State::Invalid) => vec![unknown, STATUS_LANES + INVALID],
        None => (0..=STATUS_LANES + INVALID).collect(),
    };
    let lanes = listed(lanes, |lane| lane.to_string());
    format!("(lane IN ({lanes}){})", if state.is_none() { " OR lane IS NULL" } else { "" })
}

/// A WHERE clause, and its arguments.
#[derive(Default)]
pub(super) struct Terms(Vec<String>, Vec<String>);

impl Terms {
    pub fn always(mut self, term: String) -> Self {
        self.0.push(term);
        self
    }

    /// Leaves the term out if there is no value for its `?`.
    pub fn and(mut self, term: &str, value: Option<&str>) -> Self {
        let Some(value) = value else { return self };
        self.1.push(value.to_owned());
        self.always(term.to_owned())
    }

    pub fn clause(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("WHERE {}", self.0.join(" AND ")) }
    }

    pub fn bound(&self, statement: String) -> Sql {
        self.1.iter().cloned().fold(Sql::new(statement), Sql::bind)
    }
}
