//! Reading `Task` and `TaskRun`.

pub(crate) mod calendars;
pub(crate) mod chains;
pub(crate) mod changes;
pub(crate) mod history;
pub(crate) mod lanes;
pub(crate) mod links;
pub(crate) mod rounds;
pub(crate) mod shared_state;

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::de::DeserializeOwned;
use serde_json::json;
use taskbell_core::limits::JSON_BYTES;
use taskbell_core::name::Name;
use taskbell_core::run::route::Route;
use taskbell_core::run::{Detour, Holder, Run, RunKey};
use taskbell_core::task::definition::check_id_end;
use taskbell_core::task::{OpenRound, Placement, Plan, Progress, TaskRow};
use taskbell_core::time;
use taskbell_core::word::Word;

use super::{Result, StoreError};
use crate::db::batch::{Batch, Column, Kind, listed};
use crate::db::engine::{DriverRow, Locking};
use crate::db::{Db, Sql};

pub(crate) const TASK_ID: Column = Column("taskId", Kind::TaskId);
pub(crate) const RUN_KEY: &[Column] = &[TASK_ID, Column("shard", Kind::Int)];

/// What [`Row::run`] reads, from `TaskRun AS r`.
pub(crate) const RUN_COLUMNS: &str = "r.taskId, r.shard, r.shards, r.roundId, r.round, \
    CAST(r.scheduledAt AS CHAR), r.type, r.canaryVersion, r.mutexId, r.priority, \
    r.origin, r.step, r.hasAfter, r.inPause, r.checkpoint IS NOT NULL, \
    r.detour, r.assignee, r.failover, \
    r.state, CAST(r.wakeAt AS CHAR), r.attempt, r.failures, r.lostLeases, \
    r.token, r.worker, r.via, CAST(r.startedAt AS CHAR)";

/// A column as SQL should compare it: NULL as blank, and less the padding that spreadsheets and
/// CRLF files leave.
pub(crate) fn unpadded(column: &str) -> String {
    let without = |sql, padding| format!("REPLACE({sql}, '{padding}', ' ')");
    let padding = ['\t', '\r', '\n', '\u{a0}', '\u{3000}'];
    format!("TRIM({})", padding.into_iter().fold(format!("COALESCE({column}, '')"), without))
}

/// How much of a task to read. Its data may be large, and most steps have no use for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Whole,
    WithoutData,
}

impl Reading {
    /// What [`Row::task`] reads, from `Task AS t`.
    pub fn columns(self) -> String {
        let json = listed(["dataMap", "contextMap", "options"], |column| match self {
            Self::WithoutData if column != "options" => "NULL".into(),
            // Enough to see that it is too large, should someone have widened the column.
            _ => format!("SUBSTR(t.{column}, 1, {})", JSON_BYTES + 1),
        });
        format!(
            "t.id, t.type, CAST(t.firstTriggerTime AS CHAR), t.cronString, t.timeZoneId, \
             t.mutexId, t.canaryVersion, t.priority, {json}, t.requested, t.scheduleKey, \
             t.status, t.round, CAST(t.nextTriggerTime AS CHAR), t.scheduleSeen, t.schedulePlan, \
             CAST(t.firstSeenAt AS CHAR), \
             t.openRound, t.openRuns, t.endedRuns, t.failedRuns, t.cancelled"
        )
    }
}

/// Reads a row's columns from left to right.
pub(crate) struct Row {
    row: Box<dyn DriverRow>,
    read: usize,
}

impl Row {
    pub fn new(row: Box<dyn DriverRow>) -> Self {
        Self { row, read: 0 }
    }

    pub fn optional_int(&mut self) -> Result<Option<i64>> {
        self.read += 1;
        Ok(self.row.int(self.read - 1)?)
    }

    pub fn optional_text(&mut self) -> Result<Option<String>> {
        self.read += 1;
        Ok(self.row.bytes(self.read - 1)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn optional_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        self.read += 1;
        Ok(self.row.bytes(self.read - 1)?.map(<[u8]>::to_vec))
    }

    pub fn optional_time(&mut self) -> Result<Option<Timestamp>> {
        let parse =
            |text: String| time::from_column(&text, Offset::UTC).ok_or(StoreError::Corrupt(text));
        self.optional_text()?.map(parse).transpose()
    }

    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let number = self.optional_int()?.unwrap_or_default();
        T::try_from(number).map_err(|_| StoreError::Corrupt(number.to_string()))
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(self.optional_text()?.unwrap_or_default())
    }

    pub fn name(&mut self) -> Result<Option<Name>> {
        Ok(Name::optional(self.optional_text()?.as_deref()))
    }

    pub fn time(&mut self) -> Result<Timestamp> {
        self.optional_time()?.ok_or_else(|| StoreError::Corrupt("NULL".into()))
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.int::<i64>()? != 0)
    }

    pub fn optional_word<T: Word>(&mut self) -> Result<Option<T>> {
        let read = |word: String| T::from_word(&word).ok_or(StoreError::Corrupt(word));
        self.optional_text()?.map(read).transpose()
    }

    pub fn word<T: Word>(&mut self) -> Result<T> {
        self.optional_word()?.ok_or_else(|| StoreError::Corrupt("NULL".into()))
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let text = self.text()?;
        serde_json::from_str(&text).map_err(|_| StoreError::Corrupt(text))
    }

    pub fn run_key(&mut self) -> Result<RunKey> {
        Ok(RunKey { task_id: self.text()?, shard: self.int()? })
    }

    /// `None` where an outer join found no task.
    pub fn task(&mut self) -> Result<Option<TaskRow>> {
        let Some(id) = self.optional_text()? else { return Ok(None) };
        Ok(Some(TaskRow {
            id,
            task_type: self.text()?,
            first_trigger_time: self.optional_text()?,
            cron_string: self.optional_text()?,
            time_zone_id: self.optional_text()?,
            mutex_id: self.optional_text()?,
            canary_version: self.optional_text()?,
            priority: self.int()?,
            data_map: self.optional_text()?,
            context_map: self.optional_text()?,
            options: self.optional_text()?,
            requested: self.flag()?,
            schedule_key: self.optional_text()?,
            progress: Progress {
                status: self.int()?,
                round: self.int()?,
                next_trigger_time: self.optional_text()?,
                seen: self.optional_text()?,
                plan: Plan::from_column(self.optional_text()?.as_deref()),
                first_seen: self.optional_time()?,
                open: self.open_round()?,
            },
        }))
    }

    pub fn run(&mut self) -> Result<Run> {
        Ok(Run {
            key: self.run_key()?,
            shards: self.int()?,
            round_id: self.text()?,
            round: self.int()?,
            scheduled_at: self.time()?,
            placement: Placement {
                route: Route {
                    task_type: Name::normalize(&self.text()?),
                    canary: self.name()?,
                    worker: None,
                },
                mutex: self.name()?,
                priority: self.int()?,
            },
            origin: self.word()?,
            step: self.word()?,
            has_after: self.flag()?,
            in_pause: self.flag()?,
            has_checkpoint: self.flag()?,
            detour: self.optional_text()?.as_deref().map(Detour::from_column),
            assignee: self.optional_text()?,
            failover: self.word()?,
            state: self.word()?,
            wake_at: self.time()?,
            attempt: self.int()?,
            failures: self.int()?,
            lost_leases: self.int()?,
            holder: self.holder()?,
        })
    }

    fn open_round(&mut self) -> Result<Option<OpenRound>> {
        let Some(id) = self.optional_text()? else { return Ok(None) };
        let (runs, ended, failed) = (self.int()?, self.int()?, self.int()?);
        Ok(Some(OpenRound { id, runs, ended, failed, cancelled: self.flag()? }))
    }

    pub fn holder(&mut self) -> Result<Option<Holder>> {
        let (token, worker, via) = (self.int()?, self.text()?, self.optional_word()?);
        let held = via.zip(self.optional_time()?);
        Ok(held.map(|(via, started_at)| Holder { token, worker, via, started_at }))
    }
}

/// A FROM clause: a batch of run keys, and their runs as `r`.
pub(crate) fn keyed_runs(db: &Db<'_>) -> String {
    let (batch, join) = (db.engine.batch(RUN_KEY), db.engine.join());
    let runs = runs_by_task(db);
    format!("{batch} {join} {runs} ON r.taskId = j.taskId AND r.shard = j.shard")
}

/// A FROM clause: the runs as `r`, to be found by their state.
pub(crate) fn runs_by_state(db: &Db<'_>) -> String {
    format!("TaskRun AS r {}", db.engine.force_index("IX_TaskRun_line"))
}

/// A FROM clause: the runs as `r`, to be found by their task. The table grows and drains faster
/// than its statistics follow, and left to itself MariaDB then reads all of it for each task.
pub(crate) fn runs_by_task(db: &Db<'_>) -> String {
    format!("TaskRun AS r {}", db.engine.force_index("PRIMARY"))
}

/// Adds each run's task, if it has one, as `t`.
pub(crate) fn with_tasks(db: &Db<'_>) -> String {
    format!("LEFT JOIN Task AS t {} ON t.id = r.taskId", db.engine.force_index("PRIMARY"))
}

/// Tasks by the ids that they were asked for with. MySQL ignores spaces at the end of those.
pub(crate) async fn tasks(
    db: &mut Db<'_>,
    ids: Vec<&str>,
    reading: Reading,
    locking: Locking,
) -> Result<HashMap<String, TaskRow>> {
    let sql = format!(
        "SELECT j.taskId, {} FROM {} {} Task AS t {} ON t.id = j.taskId {}",
        reading.columns(),
        db.engine.batch(&[TASK_ID]),
        db.engine.join(),
        db.engine.force_index("PRIMARY"),
        db.engine.locking(locking),
    );
    let ids = distinct(ids).into_iter().map(|id| json!([id])).collect();
    let mut tasks = HashMap::new();
    for mut row in db.select_batch(sql, ids).await? {
        let id = row.text()?;
        tasks.extend(row.task()?.map(|task| (id, task)));
    }
    Ok(tasks)
}

pub(crate) async fn task(db: &mut Db<'_>, id: &str, locking: Locking) -> Result<TaskRow> {
    let task = tasks(db, vec![id], Reading::Whole, locking).await?.remove(id);
    // Only SQL can have given a task an id that ends in a space, and it can still be named.
    let Some(task) = task.filter(|task| task.id == id) else {
        check_id_end(id)?;
        return Err(StoreError::NoSuchTask(id.to_owned()));
    };
    Ok(task)
}

/// Whether any run is stored under the id, even that of a row which this one replaced.
pub(crate) async fn has_runs(db: &mut Db<'_>, task_id: &str) -> Result<bool> {
    let sql = Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? LIMIT 1");
    Ok(!db.select(sql.bind(task_id.to_owned())).await?.is_empty())
}

pub(crate) async fn runs(
    db: &mut Db<'_>,
    keys: Vec<&RunKey>,
    locking: Locking,
) -> Result<HashMap<RunKey, Run>> {
    let locking = db.engine.locking(locking);
    let sql = format!("SELECT {RUN_COLUMNS} FROM {} {locking}", keyed_runs(db));
    select_runs(db, sql, distinct(keys).into_iter().map(key_row).collect()).await
}

/// `sql` selects [`RUN_COLUMNS`].
pub(crate) async fn select_runs(
    db: &mut Db<'_>,
    sql: String,
    keys: Batch,
) -> Result<HashMap<RunKey, Run>> {
    let rows = db.select_batch(sql, keys).await?;
    rows.into_iter().map(|mut row| row.run().map(|run| (run.key.clone(), run))).collect()
}

pub(crate) fn key_row(key: &RunKey) -> serde_json::Value {
    json!([key.task_id, key.shard])
}

/// A batch of run keys for a locking read that filters. A join lets go of a row that it has
/// filtered out only when it looks up the next, so this ends with a key that no run has.
pub(crate) fn keys_to_lock(keys: impl IntoIterator<Item = serde_json::Value>) -> Batch {
    keys.into_iter().chain([json!(["", -1, 0])]).collect()
}

pub(crate) fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
