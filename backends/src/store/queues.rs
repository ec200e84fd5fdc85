//! Runs that wait: in a queue, for a retry, for a mutex, or under a limit.

pub(crate) mod counts;
pub(crate) mod groups;
pub(crate) mod holders;
pub(crate) mod retries;
pub(crate) mod room;

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::json;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::name::Name;
use taskbell_core::rules::Changes;
use taskbell_core::run::route::Route;
use taskbell_core::run::{Detour, Run, RunKey, RunState};
use taskbell_core::time::Moment;
use tracing::warn;

pub(crate) use self::counts::LargeCounts;
pub use self::groups::{QueueHead, QueueHeads};
pub(crate) use self::retries::DEFERRED;
pub use self::room::QueueRoom;
use super::tables::{RUN_COLUMNS, Row, distinct};
use super::{Committed, Result};
use crate::backoff::should_log;
use crate::db::batch::{Column, Kind};
use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::tables::changes;
use crate::store::{QueueStore, controls, tables};

const WAKE_BATCH: usize = 500;
/// Later than any run's time: the start of the year 9999.
const END_OF_TIME: Timestamp = Timestamp::constant(253_370_764_800, 0);

/// The queued runs of one route and priority.
#[derive(Clone, Debug)]
pub struct Queue {
    pub route: Route,
    pub priority: u8,
    pub runs: usize,
    pub since: Timestamp,
}

impl Queue {
    /// As the rules of concerns take it.
    pub fn summary(&self) -> (&Route, usize, Timestamp) {
        (&self.route, self.runs, self.since)
    }
}

impl QueueStore {
    /// The queues that hold runs, and the time. It reads every queued run, to count them.
    pub async fn list(&self) -> Result<(Vec<Queue>, Timestamp)> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT line, place, COUNT(*), CAST(MIN(wakeAt) AS CHAR) FROM {} \
                 WHERE state = 'queued' GROUP BY line, place; SELECT {}",
                    tables::runs_by_state(db),
                    db.engine.now(),
                );
                let mut rows = db.script(sql).await?;
                let now = rows.pop().ok_or(sqlx::Error::RowNotFound)?.time()?;
                let queues = rows.iter_mut().map(|row| {
                    Ok(Queue {
                        route: Route::from_key(&row.text()?),
                        priority: MAX_PRIORITY.saturating_sub(row.int()?),
                        runs: row.int()?,
                        since: row.time()?,
                    })
                });
                Ok((queues.collect::<Result<_>>()?, now))
            })
            .await
    }

    /// The first runs in a queue, of those that were queued by `until`.
    pub async fn queued(
        &self,
        queue: &Queue,
        until: Timestamp,
        most: usize,
    ) -> Result<Vec<RunKey>> {
        let Queue { route, priority, since, .. } = queue.clone();
        let wanted = [(QueueHead { route, priority, since }, Some(until), most)];
        Ok(self.queued_in(&wanted).await?.concat())
    }

    /// Queues the first run that waits for each mutex.
    pub async fn wake_waiters(&self, mutexes: &[Name]) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let mut runs = Vec::new();
                for mutex in mutexes {
                    runs.extend(lock_front(db, RunState::Parked, mutex.as_str(), None, 1).await?);
                }
                requeue(db, runs, at).await
            })
            .await
    }

    /// Queues as many of the runs that wait under a limit as it has room for.
    pub async fn wake_limited(&self) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let types = groups::lines(db, RunState::Limited).await?;
                if types.is_empty() {
                    return Ok(Committed::default());
                }
                let (snapshot, mut runs) = (controls::begin_snapshot(db).await?, Vec::new());
                for task_type in types {
                    let task_type = Name::normalize(&task_type);
                    let limit =
                        snapshot.controls.limit(&task_type).map_or(usize::MAX, |it| it as usize);
                    let room = limit.saturating_sub(leased(db, &task_type).await?).min(WAKE_BATCH);
                    if room > 0 {
                        runs.extend(
                            lock_front(db, RunState::Limited, task_type.as_str(), None, room)
                                .await?,
                        );
                    }
                }
                requeue(db, runs, snapshot.at).await
            })
            .await
    }

    /// Mutexes that runs wait for and that no run of this app holds, so none will hand them on.
    pub async fn unattended_mutexes(&self) -> Result<Vec<Name>> {
        self.db
            .with_connection(async |db| {
                let parked = groups::lines(db, RunState::Parked).await?;
                let sql = format!(
                    "SELECT j.line FROM {} WHERE (SELECT 1 FROM {} \
                 WHERE r.state = 'leased' AND r.line = j.line LIMIT 1) IS NULL",
                    db.engine.batch(&[Column("line", Kind::Short)]),
                    tables::runs_by_state(db),
                );
                let mut rows =
                    db.select_batch(sql, parked.iter().map(|it| json!([it])).collect()).await?;
                rows.iter_mut().map(|row| Ok(Name::normalize(&row.text()?))).collect()
            })
            .await
    }

    /// Sends a batch of a canary's runs, queued by `until`, to the stable workers.
    pub async fn fall_back(&self, queue: &QueueHead, until: Timestamp) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let until = if queue.since > at.now { END_OF_TIME } else { until };
                let (line, due) = (queue.route.key(), Some((queue.place(), until)));
                let mut runs = lock_front(db, RunState::Queued, &line, due, WAKE_BATCH).await?;
                runs.iter_mut().for_each(|run| run.detour = Some(Detour::Fallback));
                requeue(db, runs, at).await
            })
            .await
    }
}

pub(crate) async fn leased(db: &mut Db<'_>, task_type: &Name) -> Result<usize> {
    let runs = tables::runs_by_state(db);
    let sql = Sql::new(format!(
        "SELECT COUNT(*) FROM {runs} WHERE state = 'leased' AND type = ? AND report IS NULL"
    ));
    db.select(sql.bind(task_type.to_string())).await?.pop().map_or(Ok(0), |mut row| row.int())
}

/// The place and turn of the first run that waits in each of these lines.
pub(crate) async fn first_waiters(
    db: &mut Db<'_>,
    state: RunState,
    lines: Vec<&Name>,
) -> Result<HashMap<Name, (u8, Timestamp)>> {
    // With one column more in the order MariaDB sorts the whole line, and with one less MySQL.
    let first = |column| {
        format!(
            "(SELECT {column} FROM {} WHERE r.state = '{}' AND r.line = j.line \
             ORDER BY r.line, r.place, r.wakeAt LIMIT 1)",
            tables::runs_by_state(db),
            state.as_str(),
        )
    };
    let (place, turn) = (first("r.place"), first("CAST(r.wakeAt AS CHAR)"));
    let batch = db.engine.batch(&[Column("line", Kind::Short)]);
    let sql = format!("SELECT j.line, {place}, {turn} FROM {batch}");
    let rows = distinct(lines).into_iter().map(|line| json!([line])).collect();
    let mut waiters = HashMap::new();
    for mut row in db.select_batch(sql, rows).await? {
        let (line, place) = (Name::normalize(&row.text()?), row.int()?);
        waiters.extend(row.optional_time()?.map(|turn| (line, (place, turn))));
    }
    Ok(waiters)
}

/// Locks the first runs of a line; with `due`, only those in that place and due by that time.
async fn lock_front(
    db: &mut Db<'_>,
    state: RunState,
    line: &str,
    due: Option<(u8, Timestamp)>,
    most: usize,
) -> Result<Vec<Run>> {
    let mut sql = Sql::new(format!(
        "SELECT {RUN_COLUMNS} FROM {} WHERE r.state = '{}' AND r.line = ? {} \
         ORDER BY r.place, r.wakeAt LIMIT ? {}",
        tables::runs_by_state(db),
        state.as_str(),
        due.map_or("", |_| "AND r.place = ? AND r.wakeAt <= ?"),
        db.engine.locking(Locking::Skip),
    ))
    .bind(line.to_owned());
    if let Some((place, until)) = due {
        sql = sql.int(place).time(until);
    }
    Ok(db.select(sql.int(most)).await?.iter_mut().filter_map(readable_run).collect())
}

async fn requeue(db: &mut Db<'_>, runs: Vec<Run>, at: Moment) -> Result<Committed> {
    let changed_runs = runs.into_iter().map(|run| run.moved(RunState::Queued, at.now)).collect();
    changes::apply_and_commit(db, Changes { changed_runs, ..Changes::default() }, at).await
}

/// A run whose row cannot be read is logged and left alone, so that it stops no other.
pub(crate) fn readable_run(row: &mut Row) -> Option<Run> {
    let report = |error: &super::StoreError| {
        if should_log(&["unreadable run", &error.to_string()]) {
            warn!(%error, "a row of TaskRun is left as it is");
        }
    };
    row.run().inspect_err(report).ok()
}
