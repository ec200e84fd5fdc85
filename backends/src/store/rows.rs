//! Reading `Task` and `TaskRun`.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;
use taskbell_core::limits::JSON_BYTES;
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::run::{Holder, Run, RunKey, RunState, Via};
use taskbell_core::task::{OpenRound, Placement, Progress, TaskRow};
use taskbell_core::time;

use super::batch::{Column, Kind, listed};
use super::engine::{DriverRow, Locking};
use super::session::Db;
use super::{Result, StoreError};

pub(super) const TASK_ID: Column = Column("taskId", Kind::TaskId);
pub(super) const RUN_KEY: &[Column] = &[TASK_ID, Column("shard", Kind::Int)];

/// What [`Row::run`] reads, from `TaskRun AS r`.
pub(super) const RUN_COLUMNS: &str = "r.taskId, r.shard, r.shards, r.roundId, r.round, \
    CAST(r.scheduledAt AS CHAR), r.type, r.canaryVersion, r.mutexId, r.priority, r.fellBack, \
    r.state, CAST(r.wakeAt AS CHAR), r.attempt, r.failures, r.lostLeases, \
    r.token, r.worker, r.via, CAST(r.startedAt AS CHAR)";

/// How much of a task to read. Its JSON may be large, and most steps have no use for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Whole,
    WithoutJson,
}

impl Reading {
    /// What [`Row::task`] reads, from `Task AS t`.
    pub fn columns(self) -> String {
        let json = listed(["dataMap", "contextMap", "options"], |column| match self {
            // Enough to see that it is too large, should someone have widened the column.
            Self::Whole => format!("SUBSTR(t.{column}, 1, {})", JSON_BYTES + 1),
            Self::WithoutJson => "NULL".into(),
        });
        format!(
            "t.id, t.type, CAST(t.firstTriggerTime AS CHAR), t.cronString, t.timeZoneId, \
             t.mutexId, t.canaryVersion, t.priority, {json}, t.status, t.round, \
             CAST(t.nextTriggerTime AS CHAR), t.openRound, t.openRuns, t.failedRuns"
        )
    }
}

/// Reads a row's columns from left to right.
pub(super) struct Row {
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
            progress: Progress {
                status: self.int()?,
                round: self.int()?,
                next_trigger_time: self.optional_text()?,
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
                route: Route { task_type: Name::fold(&self.text()?), canary: self.name()? },
                mutex: self.name()?,
                priority: self.int()?,
            },
            fell_back: self.int::<i64>()? != 0,
            state: one_of(RunState::ALL, RunState::as_str, self.text()?)?,
            wake_at: self.time()?,
            attempt: self.int()?,
            failures: self.int()?,
            lost_leases: self.int()?,
            holder: self.holder()?,
        })
    }

    fn open_round(&mut self) -> Result<Option<OpenRound>> {
        let Some(id) = self.optional_text()? else { return Ok(None) };
        Ok(Some(OpenRound { id, runs: self.int()?, failed: self.int()? }))
    }

    fn holder(&mut self) -> Result<Option<Holder>> {
        let (token, worker, via) = (self.int()?, self.text()?, self.text()?);
        let Some(started_at) = self.optional_time()? else { return Ok(None) };
        Ok(Some(Holder { token, worker, via: one_of(Via::ALL, Via::as_str, via)?, started_at }))
    }
}

fn one_of<T: Copy, const N: usize>(
    all: [T; N],
    spelling: fn(T) -> &'static str,
    word: String,
) -> Result<T> {
    all.into_iter().find(|value| spelling(*value) == word).ok_or(StoreError::Corrupt(word))
}

impl Db<'_> {
    /// A FROM clause: a batch of run keys, and their runs as `r`.
    pub fn keyed_runs(&self) -> String {
        let (batch, join) = (self.engine.batch(RUN_KEY), self.engine.join());
        let primary = self.engine.force_index("PRIMARY");
        format!(
            "{batch} {join} TaskRun AS r {primary} ON r.taskId = j.taskId AND r.shard = j.shard"
        )
    }

    /// Adds each run's task, if it has one, as `t`.
    pub fn with_tasks(&self) -> String {
        format!("LEFT JOIN Task AS t {} ON t.id = r.taskId", self.engine.force_index("PRIMARY"))
    }

    /// Tasks by the ids that they were asked for with, which may differ in case from their own.
    pub async fn tasks(
        &mut self,
        ids: Vec<&str>,
        reading: Reading,
        locking: Locking,
    ) -> Result<HashMap<String, TaskRow>> {
        let sql = format!(
            "SELECT j.taskId, {} FROM {} {} Task AS t {} ON t.id = j.taskId {}",
            reading.columns(),
            self.engine.batch(&[TASK_ID]),
            self.engine.join(),
            self.engine.force_index("PRIMARY"),
            self.engine.locking(locking),
        );
        let ids = distinct(ids).into_iter().map(|id| json!([id])).collect();
        let mut tasks = HashMap::new();
        for mut row in self.select_batch(sql, ids).await? {
            let id = row.text()?;
            tasks.extend(row.task()?.map(|task| (id, task)));
        }
        Ok(tasks)
    }

    pub async fn runs(
        &mut self,
        keys: Vec<&RunKey>,
        locking: Locking,
    ) -> Result<HashMap<RunKey, Run>> {
        let locking = self.engine.locking(locking);
        let sql = format!("SELECT {RUN_COLUMNS} FROM {} {locking}", self.keyed_runs());
        let rows =
            self.select_batch(sql, distinct(keys).into_iter().map(key_row).collect()).await?;
        rows.into_iter().map(|mut row| row.run().map(|run| (run.key.clone(), run))).collect()
    }
}

pub(super) fn key_row(key: &RunKey) -> serde_json::Value {
    json!([key.task_id, key.shard])
}

pub(super) fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
