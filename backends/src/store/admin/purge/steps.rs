//! Deletes the steps and unread signals that are past their retention, and that no run can need.

use std::time::Duration;

use taskbell_core::task::status::{DONE, FAILED};
use taskbell_core::time;

use super::{HISTORY, PAGE_ROWS, Purged, purge_page};
use crate::db::batch::{Table, listed};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::admin::AdminStore;
use crate::store::tables::task::unpadded;
use crate::store::tables::task_run;

const SIGNALS: Table = Table { name: "TaskSignal", ..HISTORY };

impl AdminStore {
    /// Reads the next page of steps. It deletes all those of a run together, once the run and every
    /// rerun of it ended more than `retention` ago, and their history is gone.
    pub async fn purge_steps(
        &self,
        retention: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.db
            .with_connection(async |db| {
                let mut cutoff = time::before(db.moment().await?.now, retention);
                // While a run's history is there, it can be rerun.
                let oldest = db.engine.select_time("endedAt");
                let oldest = format!("SELECT {oldest} FROM TaskHistory ORDER BY id LIMIT 1");
                for mut row in db.script(oldest).await? {
                    cutoff = cutoff.min(row.time()?);
                }
                let cutoff = db.literal(cutoff);
                let after = after.unwrap_or(i64::MIN);
                let sql = Sql::new(format!(
                    "SELECT MAX(stepsId) FROM (SELECT stepsId FROM TaskStep WHERE stepsId > ? \
                     ORDER BY stepsId LIMIT {PAGE_ROWS}) AS page"
                ));
                let last =
                    db.select(sql.bind(after)).await?.pop().map(|mut row| row.optional_int());
                let Some(last) = last.transpose()?.flatten() else {
                    return Ok(Purged { deleted: 0, next: None });
                };
                // Ids increase with time, so the scan stops when a page ends in a run that began
                // recently, and not in the future.
                let sql = Sql::new(format!(
                    "SELECT p.stepsId, p.firstAt BETWEEN {cutoff} AND {now}, p.lastAt < {cutoff} \
                     AND (SELECT 1 FROM {runs} WHERE r.taskId = p.taskId AND r.stepsId = p.stepsId \
                     LIMIT 1) IS NULL \
                     FROM (SELECT stepsId, MIN(taskId) AS taskId, MIN(storedAt) AS firstAt, \
                     MAX(storedAt) AS lastAt FROM TaskStep WHERE stepsId > ? AND stepsId <= ? \
                     GROUP BY stepsId) AS p ORDER BY p.stepsId",
                    now = db.engine.now(),
                    runs = task_run::by_task(db),
                ));
                let mut old = Vec::new();
                let mut next = None;
                for mut row in db.select(sql.bind(after).bind(last)).await? {
                    let (id, is_recent) = (row.int::<i64>()?, row.flag()?);
                    old.extend(row.flag()?.then_some(id));
                    next = (!is_recent).then_some(id);
                }
                if !old.is_empty() {
                    let ids = listed(&old, i64::to_string);
                    let begin = db.engine.begin();
                    db.script(format!("{begin}; DELETE FROM TaskStep WHERE stepsId IN ({ids})"))
                        .await?;
                    db.commit().await?;
                }
                Ok(Purged { deleted: old.len(), next })
            })
            .await
    }

    /// Reads the next page of unread signals, and deletes those that were sent more than `retention`
    /// ago. It keeps those of an open round, and of a one-shot task that has not ended.
    pub async fn purge_signals(
        &self,
        retention: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = db.literal(time::before(now, retention));
                let sql = Sql::new(format!(
                    "SELECT s.id, s.sentAt < {cutoff} AND \
                     (SELECT 1 FROM Task AS t WHERE t.id = s.taskId AND {follows} AND \
                     (t.openRound IS NOT NULL OR (COALESCE(t.status, 0) NOT IN ({DONE}, {FAILED}) \
                     AND {cron} = ''))) IS NULL, s.sentAt NOT BETWEEN {cutoff} AND {now} \
                     FROM TaskSignal AS s WHERE s.id > ? ORDER BY s.id LIMIT {PAGE_ROWS}",
                    now = db.engine.now(),
                    follows = db.engine.signal_follows_task(),
                    cron = unpadded("t.cronString"),
                ));
                purge_page(db, &SIGNALS, sql, after, "TRUE").await
            })
            .await
    }
}
