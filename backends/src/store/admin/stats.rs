//! `TaskStat`: the history, summed by time and type.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use taskbell_core::admin::stats::{Bucket, Grain, Stat, interval_start};
use taskbell_core::name::Name;
use taskbell_core::time;

use crate::db::batch::Kind::{Int, Short};
use crate::db::batch::{Column, Table};
use crate::db::writes::{Cells, cells};
use crate::db::{Db, Sql, utc};
use crate::store::admin::Purged;
use crate::store::tables::Row;
use crate::store::{AdminStore, Result};

const PURGE_ROWS: usize = 500;
const QUARTER: u8 = Grain::Quarter as u8;

const STATS: Table = Table {
    name: "TaskStat",
    key: &[Column("minutes", Int), Column("startsAt", Short), Column("type", Short)],
    values: &["succeeded", "failed", "failedAttempts", "totalMillis", "longestMillis", "lateness"],
};

/// What [`stat`] reads, of one row and of many.
const FIGURES: &str = "CAST(succeeded AS CHAR), CAST(failed AS CHAR), \
    CAST(failedAttempts AS CHAR), CAST(totalMillis AS CHAR), longestMillis, lateness";
const SUMS: &str = "CAST(SUM(succeeded) AS CHAR), CAST(SUM(failed) AS CHAR), \
    CAST(SUM(failedAttempts) AS CHAR), CAST(SUM(totalMillis) AS CHAR), MAX(longestMillis), '{}'";

impl AdminStore {
    /// All types together, for every step from the one that holds `since` to the present one.
    /// Steps are whole minutes, counted from 1970 so that those of different apps agree. Unless
    /// they are whole quarter hours, they reach back two days.
    pub async fn series(&self, since: Timestamp, step: Duration) -> Result<Vec<(Timestamp, Stat)>> {
        let step = Duration::from_secs(step.as_secs().div_ceil(60).max(1) * 60);
        let grain = Grain::of_interval(step);
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let first = interval_start(since.max(time::before(now, grain.kept())), step);
                let starts = std::iter::successors(Some(first), |at| at.checked_add(step).ok());
                let mut series: BTreeMap<_, _> =
                    starts.take_while(|at| *at <= now).map(|at| (at, Stat::default())).collect();
                let sql = Sql::new(format!(
                    "SELECT CAST(startsAt AS CHAR), {FIGURES} FROM TaskStat {} \
                 WHERE type = '' AND minutes = ? AND startsAt >= ?",
                    db.engine.force_index("IX_TaskStat_type"),
                ));
                for mut row in db.select(sql.int(grain as u8).time(first)).await? {
                    if let Some(sum) = series.get_mut(&interval_start(row.time()?, step)) {
                        sum.merge(&stat(&mut row)?);
                    }
                }
                Ok(series.into_iter().collect())
            })
            .await
    }

    /// Each type's figures, without lateness, for each day in `zone` on which it ran, by day and
    /// type. Both `from_day` and `until_day` are included.
    pub async fn report(
        &self,
        from_day: Date,
        until_day: Date,
        zone: &TimeZone,
    ) -> Result<Vec<(Date, String, Stat)>> {
        let now = self.db.with_connection(async |db| db.moment().await).await?.now;
        let day_of = |time| zone.to_datetime(time).date();
        let start_of = |day: Date| zone.to_timestamp(day.into()).unwrap_or(Timestamp::MAX);
        let mut day = from_day.max(day_of(time::before(now, Grain::Quarter.kept())));
        let mut report = Vec::new();
        while let Some(next) = day.tomorrow().ok().filter(|_| day <= until_day.min(day_of(now))) {
            let sql = Sql::new(format!(
                "SELECT type, {SUMS} FROM TaskStat {} WHERE minutes = {QUARTER} \
                 AND startsAt >= ? AND startsAt < ? AND type <> '' GROUP BY type ORDER BY type",
                self.db.engine.force_index("PRIMARY"),
            ));
            let sql = sql.time(start_of(day)).time(start_of(next));
            for mut row in self.db.with_connection(async |db| db.select(sql).await).await? {
                report.push((day, row.text()?, stat(&mut row)?));
            }
            day = next;
        }
        Ok(report)
    }

    /// Deletes a page of the buckets of this grain that are older than `kept`.
    pub async fn purge_stats(&self, grain: Grain, kept: Duration) -> Result<Purged<()>> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT CAST(startsAt AS CHAR), type FROM TaskStat WHERE minutes = ? \
                 AND startsAt < ? ORDER BY startsAt LIMIT {PURGE_ROWS}"
                ));
                let cutoff = time::before(db.moment().await?.now, kept);
                let mut keys = Vec::new();
                for mut row in db.select(sql.int(grain as u8).time(cutoff)).await? {
                    keys.push(key(&Bucket {
                        grain,
                        starts_at: row.time()?,
                        task_type: row.text()?,
                    }));
                }
                let deleted = keys.len();
                db.delete_batch(&STATS, keys.into_iter().collect()).await?;
                Ok(Purged { deleted, next: (deleted == PURGE_ROWS).then_some(()) })
            })
            .await
    }
}

/// The caller holds the lock on the history's cursor.
pub(crate) async fn add_stats(db: &mut Db<'_>, mut new: BTreeMap<Bucket, Stat>) -> Result<()> {
    let sql = format!(
        "SELECT t.minutes, CAST(t.startsAt AS CHAR), t.type, {FIGURES} \
         FROM {} {} TaskStat AS t {} ON {}",
        db.engine.batch(STATS.key),
        db.engine.join(),
        db.engine.force_index("PRIMARY"),
        STATS.key_matches(),
    );
    let mut grown = Vec::new();
    for mut row in db.select_batch(sql, new.keys().map(key).collect()).await? {
        let grain = if row.int::<u8>()? == QUARTER { Grain::Quarter } else { Grain::Minute };
        let bucket = Bucket { grain, starts_at: row.time()?, task_type: row.text()? };
        if let Some(mut sum) = new.remove(&bucket) {
            sum.merge(&stat(&mut row)?);
            grown.push(stat_row((&bucket, &sum)));
        }
    }
    db.update_rows(&STATS, grown).await?;
    db.insert_rows(&STATS, new.iter().map(stat_row).collect()).await
}

pub(crate) async fn stat_since(
    db: &mut Db<'_>,
    task_type: &Name,
    since: Timestamp,
) -> Result<Stat> {
    let sql = Sql::new(format!(
        "SELECT {SUMS} FROM TaskStat {} WHERE type = ? AND minutes = {QUARTER} \
         AND startsAt >= ? GROUP BY type",
        db.engine.force_index("IX_TaskStat_type"),
    ));
    let found = db.select(sql.bind(task_type.to_string()).time(since)).await?.pop();
    found.map_or(Ok(Stat::default()), |mut row| stat(&mut row))
}

fn key(bucket: &Bucket) -> Value {
    json!([bucket.grain as u8, utc(bucket.starts_at), bucket.task_type])
}

fn stat_row((bucket, stat): (&Bucket, &Stat)) -> Cells {
    cells![
        bucket.grain as u8,
        utc(bucket.starts_at),
        bucket.task_type,
        stat.succeeded,
        stat.failed,
        stat.failed_attempts,
        stat.total_millis,
        stat.longest_millis,
        json!(stat.lateness).to_string(),
    ]
}

/// Sums come as text, because MySQL makes them decimals.
fn stat(row: &mut Row) -> Result<Stat> {
    Ok(Stat {
        succeeded: row.json()?,
        failed: row.json()?,
        failed_attempts: row.json()?,
        total_millis: row.json()?,
        longest_millis: row.int()?,
        lateness: row.json()?,
    })
}
