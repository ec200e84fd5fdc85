//! Which tasks a search or a bulk action is about, and the SQL that finds them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::task::status::{DONE, FAILED, INVALID, PAUSED};
use taskbell_core::time::Moment;
use taskbell_core::words;

use super::terms::{Terms, containing, has_name, like, like_lower_case};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::value::CivilTime;
use crate::store::tables::task::lanes::{
    EDITED_LANE, LANE_INDEX, OPEN_LANE, STATUS_LANES, UNKNOWN_STATUS_LANE, UNTIMED_LANES,
};
use crate::store::tables::task::unpadded;
use crate::store::tables::task_run;

pub(super) const FAILED_LANE: i64 = STATUS_LANES + FAILED;
const STATUS_INDEX: &str = "IX_Task_due";
/// It has `lastFailedAt`, the id and `searchKey`.
pub(super) const SEARCH_INDEX: &str = "IX_Task_search";
/// A `searchKey` of this length may have been cut short.
const SEARCH_KEY_LENGTH: usize = 256;

words! {
    /// A task's state, or one of the conditions that the overview counts.
    pub enum StateFilter {
        Waiting = "waiting",
        Running = "running",
        Paused = "paused",
        Done = "done",
        Failed = "failed",
        Invalid = "invalid",
        /// Neither done nor failed.
        Unfinished = "unfinished",
        /// Its last round failed, whether or not it has ended.
        LastFailed = "last_failed",
        /// A run waits for its next attempt.
        Retrying = "retrying",
        /// A run waits for the end of a delay, or for a signal.
        Suspended = "suspended",
        /// It is due, or a run waits for a worker, a mutex, a limit, or the end of a pause or hold.
        Backlog = "backlog",
        /// A handler is working on it.
        Executing = "executing",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskFilter {
    /// A part of the id or the description.
    pub search: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    pub state: Option<StateFilter>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    pub group: Option<String>,
    pub recurring: Option<bool>,
    /// Its last attempt ended at or after this time.
    pub since: Option<Timestamp>,
}

/// The SQL for a filter. It names `Task` as `t`.
pub(super) struct TaskSql {
    /// Together they hold every match once.
    pub sources: Vec<Source>,
    /// The other conditions that the lane index can check.
    pub on_index: String,
    /// Those that need the row itself.
    pub on_row: Option<String>,
    /// A condition on the search index, named `k`, that every match meets and few other rows do.
    pub on_search_key: Option<String>,
}

pub(super) struct Source {
    /// `None` leaves the choice to the database.
    pub index: Option<&'static str>,
    pub condition: String,
}

impl TaskSql {
    pub fn condition(&self) -> String {
        let any =
            Vec::from_iter(self.sources.iter().map(|source| format!("({})", source.condition)));
        format!("({}) AND {}", any.join(" OR "), self.other_terms())
    }

    pub fn other_terms(&self) -> String {
        format!("{} AND {}", self.on_index, self.on_row.as_deref().unwrap_or("1 = 1"))
    }
}

impl TaskFilter {
    pub(super) fn sql(&self, db: &Db<'_>, at: Moment) -> TaskSql {
        let on_index = Terms::new(db)
            .and(&has_name(db, "t.typeKey"), self.task_type.as_ref())
            .and(&has_name(db, "t.canaryKey"), self.canary.as_ref());
        let unindexed = Self { task_type: None, state: None, canary: None, ..self.clone() };
        let on_row = (unindexed != Self::default()).then(|| self.row_terms(db));
        let on_search_key = self.search_key_terms(db);
        TaskSql { sources: self.sources(db, at), on_index: on_index.sql(), on_search_key, on_row }
    }

    fn search_key_terms(&self, db: &Db<'_>) -> Option<String> {
        // A key of full length may be cut short, so it rules nothing out. On MySQL, LENGTH is a fast
        // first test but counts bytes, so SUBSTR then looks for the last character.
        let in_key = format!(
            "{} OR (LENGTH(k.searchKey) >= {SEARCH_KEY_LENGTH} \
             AND LENGTH(SUBSTR(k.searchKey, {SEARCH_KEY_LENGTH})) > 0)",
            like_lower_case(db, "k.searchKey")
        );
        let in_id_or_key = format!("{} OR {in_key}", like(db, "k.id"));
        let terms = Terms::new(db)
            .when(self.recurring == Some(true), "k.searchKey LIKE '*%'")
            .and(&in_key, self.mutex.as_deref().map(containing))
            .and(&in_key, self.group.as_deref().map(containing))
            .and(&in_id_or_key, self.search.as_deref().map(containing));
        (!terms.is_empty()).then(|| terms.sql())
    }

    /// Each term starts with a cheap test, because it may be run on every row.
    fn row_terms(&self, db: &Db<'_>) -> String {
        let engine = db.engine;
        // JSON may spell any character as an escape.
        let in_text = format!(
            "{} OR (t.options IS NOT NULL AND ({} OR {}) AND {})",
            like(db, "t.id"),
            like(db, "t.options"),
            engine.contains(&engine.searchable("t.options"), &db.literal("\\")),
            like(db, &engine.json_text("t.options", "description")),
        );
        // The column's collation may ignore accents or be case-sensitive.
        let folded = |text| engine.exact_text(&engine.lower_case(&unpadded(text)));
        let same_mutex =
            format!("t.mutexId IS NOT NULL AND {} = {}", folded("t.mutexId"), folded("?"));
        let has_cron = format!("t.cronString IS NOT NULL AND {} <> ''", unpadded("t.cronString"));
        let last_ended = format!(
            "(SELECT h.endedAt FROM TaskHistory AS h {} WHERE h.taskId = t.id ORDER BY h.id DESC LIMIT 1) >= ?",
            engine.force_index("IX_TaskHistory_task")
        );
        Terms::new(db)
            .and("t.groupId = ?", self.group.as_ref())
            .and(&same_mutex, self.mutex.as_ref())
            // `same_mutex` takes all kinds of space as one, so this tells them apart inside a name.
            .and(&like(db, "t.mutexId"), self.mutex.as_deref().map(containing))
            .when(self.recurring == Some(true), &has_cron)
            .when(self.recurring == Some(false), &format!("NOT ({has_cron})"))
            .and(&in_text, self.search.as_deref().map(containing))
            .and(&last_ended, self.since)
            .sql()
    }

    /// Lists each lane explicitly, so that the database can seek to a type in the index.
    fn sources(&self, db: &Db<'_>, at: Moment) -> Vec<Source> {
        let [untimed, edited, open, unknown] =
            [UNTIMED_LANES, EDITED_LANE, OPEN_LANE, UNKNOWN_STATUS_LANE].map(i64::from);
        let source = |index, condition| Source { index, condition };
        let lanes = |lanes: Vec<i64>, condition: &str| {
            source(
                Some(LANE_INDEX),
                format!("t.lane IN ({}){condition}", listed(lanes, |lane| lane.to_string())),
            )
        };
        let status = |status| format!(" AND t.status = {status}");
        // Suspended runs can make the open lane very long, and only this index has the status.
        let edited_or_open = |value| {
            source(Some(STATUS_INDEX), format!("t.lane IN ({edited}, {open}){}", status(value)))
        };
        let done = || source(Some(LANE_INDEX), "t.lane IS NULL".into());
        let with_runs = |condition: &str| {
            source(
                None,
                format!(
                    "t.id IN (SELECT r.taskId FROM {} WHERE {condition})",
                    task_run::by_state(db)
                ),
            )
        };
        let Some(state) = self.state else {
            return match self.task_type.is_some() || self.canary.is_some() {
                true => vec![lanes((0..=STATUS_LANES + INVALID).collect(), ""), done()],
                false => vec![source(Some("PRIMARY"), "1 = 1".into())],
            };
        };
        match state {
            StateFilter::Waiting => vec![lanes((0..edited).collect(), "")],
            StateFilter::Running => {
                vec![lanes(vec![open], &format!(" AND COALESCE(t.status, 0) <> {PAUSED}"))]
            }
            StateFilter::Paused => {
                vec![lanes(vec![STATUS_LANES + PAUSED], ""), edited_or_open(PAUSED)]
            }
            StateFilter::Done => vec![done(), lanes(vec![edited], &status(DONE))],
            StateFilter::Failed => {
                vec![lanes(vec![FAILED_LANE], ""), lanes(vec![edited], &status(FAILED))]
            }
            StateFilter::Invalid => vec![
                lanes(vec![unknown, STATUS_LANES + INVALID], ""),
                lanes(vec![edited], &format!(" AND t.status NOT IN ({PAUSED}, {DONE}, {FAILED})")),
            ],
            StateFilter::Unfinished => vec![
                lanes(
                    (0..edited)
                        .chain([unknown, STATUS_LANES + PAUSED, STATUS_LANES + INVALID])
                        .collect(),
                    "",
                ),
                lanes(
                    vec![edited, open],
                    &format!(" AND COALESCE(t.status, 0) NOT IN ({DONE}, {FAILED})"),
                ),
            ],
            StateFilter::LastFailed => vec![
                lanes(vec![FAILED_LANE], ""),
                edited_or_open(FAILED),
                source(
                    Some(SEARCH_INDEX),
                    format!(
                        "t.lastFailedAt IS NOT NULL AND COALESCE(t.status, 0) NOT IN ({DONE}, {FAILED})"
                    ),
                ),
            ],
            StateFilter::Retrying => vec![with_runs("r.state = 'delayed' AND r.attempt > 0")],
            // There may be millions of these runs, so they are not listed first. COALESCE keeps
            // SQLite from reading them all for each task, through the index on the state.
            StateFilter::Suspended => vec![lanes(
                vec![open],
                &format!(
                    " AND (SELECT 1 FROM {} WHERE r.taskId = t.id \
                     AND COALESCE(r.state, '') = 'suspended' LIMIT 1) = 1",
                    task_run::by_task(db)
                ),
            )],
            StateFilter::Backlog => vec![
                lanes(
                    (0..untimed).collect(),
                    &format!(" AND t.nextTriggerTime <= {}", db.literal(CivilTime::of(at))),
                ),
                with_runs("r.state IN ('queued', 'parked', 'limited', 'ordered', 'held')"),
            ],
            StateFilter::Executing => vec![with_runs("r.state = 'leased'")],
        }
    }
}
