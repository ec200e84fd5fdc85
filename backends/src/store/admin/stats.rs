//! Reads and writes `TaskStat`, which sums the history by time and task type.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use taskbell_core::admin::stats::{Bucket, Histogram, Resolution, Stat, interval_start};
use taskbell_core::name::Name;
use taskbell_core::time;

use super::AdminStore;
use super::purge::Purged;
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table};
use crate::db::record::{TableRow, record};
use crate::db::row::{Decode, Row};
use crate::db::sql::Sql;
use crate::db::value::{Cells, Encode, Json, Type, Value, cells};
use crate::store::Result;

const PURGE_ROWS: usize = 500;
const QUARTER: u8 = Resolution::Quarter as u8;

record! {
    /// The statistics of one bucket.
    struct StatRow in "TaskStat" {
        columns {
            succeeded: Count = "succeeded",
            failed: Count = "failed",
            failed_attempts: Count = "failedAttempts",
            total_millis: Count = "totalMillis",
            longest_millis: u64 = "longestMillis",
            lateness: Json<Histogram> = "lateness",
        }
    }
}

const STATS: Table = Table {
    key: &[
        Column("minutes", Kind::Int),
        Column("startsAt", Kind::Time),
        Column("type", Kind::Short),
    ],
    ..StatRow::TABLE
};

impl AdminStore {
    /// Returns the statistics of one type or of all together, for each interval from the one that contains
    /// `since` to the current one. Intervals are whole minutes, counted from 1970 so that they
    /// align across apps. The series goes back only two days unless the interval is a multiple of
    /// 15 minutes.
    pub async fn series(
        &self,
        task_type: Option<&Name>,
        since: Timestamp,
        interval: Duration,
    ) -> Result<Vec<(Timestamp, Stat)>> {
        let interval = Duration::from_secs(interval.as_secs().div_ceil(60).max(1) * 60);
        let resolution = Resolution::of_interval(interval);
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let first =
                    interval_start(since.max(time::before(now, resolution.retention())), interval);
                let starts = std::iter::successors(Some(first), |at| at.checked_add(interval).ok());
                let mut series: BTreeMap<_, _> =
                    starts.take_while(|at| *at <= now).map(|at| (at, Stat::default())).collect();
                let sql = Sql::new(format!(
                    "SELECT {starts_at}, {columns} FROM TaskStat {} WHERE type = ? AND minutes \
                     = ? AND startsAt >= ?",
                    db.engine.force_index("IX_TaskStat_type"),
                    starts_at = db.engine.select_time("startsAt"),
                    columns = stat_columns(db)
                ));
                for mut row in db
                    .select(
                        sql.bind(task_type.map_or("", Name::as_str))
                            .bind(resolution as u8)
                            .bind(first),
                    )
                    .await?
                {
                    if let Some(sum) = series.get_mut(&interval_start(row.time()?, interval)) {
                        sum.merge(&stat(&mut row)?);
                    }
                }
                Ok(series.into_iter().collect())
            })
            .await
    }

    /// Returns each type's statistics, without lateness, from `since` on, which starts an interval.
    pub async fn stats_by_type(
        &self,
        since: Timestamp,
        interval: Duration,
    ) -> Result<BTreeMap<Name, Stat>> {
        let rows = self.db.with_connection(async |db| {
            let sql = Sql::new(format!(
                "SELECT type, {sums} FROM TaskStat {} WHERE minutes = ? AND startsAt >= ? AND type <> '' GROUP BY type",
                db.engine.force_index("PRIMARY"),
                sums = sums(db)
            ));
            db.select(sql.bind(Resolution::of_interval(interval) as u8).bind(since)).await
        });
        rows.await?.iter_mut().map(|row| Ok((Name::fold(&row.text()?), stat(row)?))).collect()
    }

    /// Returns each type's statistics, without lateness, for each day in `zone` on which it ran,
    /// ordered by day and type. Both `from_day` and `until_day` are included.
    pub async fn report(
        &self,
        from_day: Date,
        until_day: Date,
        zone: &TimeZone,
    ) -> Result<Vec<(Date, String, Stat)>> {
        let now = self.db.with_connection(async |db| db.moment().await).await?.now;
        let day_of = |time| zone.to_datetime(time).date();
        let start_of = |day: Date| zone.to_timestamp(day.into()).unwrap_or(Timestamp::MAX);
        let mut day = from_day.max(day_of(time::before(now, Resolution::Quarter.retention())));
        let mut report = Vec::new();
        while let Some(next) = day.tomorrow().ok().filter(|_| day <= until_day.min(day_of(now))) {
            let rows = self.db.with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT type, {sums} FROM TaskStat {} WHERE minutes = {QUARTER} AND \
                     startsAt >= ? AND startsAt < ? AND type <> '' GROUP BY type ORDER BY \
                     type",
                    db.engine.force_index("PRIMARY"),
                    sums = sums(db)
                ));
                db.select(sql.bind(start_of(day)).bind(start_of(next))).await
            });
            for mut row in rows.await? {
                report.push((day, row.text()?, stat(&mut row)?));
            }
            day = next;
        }
        Ok(report)
    }

    /// Deletes a page of the buckets of this resolution that are older than `retention`.
    pub async fn purge_stats(
        &self,
        resolution: Resolution,
        retention: Duration,
    ) -> Result<Purged<()>> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT {starts_at}, type FROM TaskStat WHERE minutes = ? AND startsAt < ? \
                     ORDER BY startsAt LIMIT {PURGE_ROWS}",
                    starts_at = db.engine.select_time("startsAt")
                ));
                let cutoff = time::before(db.moment().await?.now, retention);
                let mut keys = Vec::new();
                for mut row in db.select(sql.bind(resolution as u8).bind(cutoff)).await? {
                    keys.push(key(&Bucket {
                        resolution,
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

/// Adds `new` to the stored buckets. The caller must hold the lock on the rollup cursor.
pub(crate) async fn add_stats(db: &mut Db<'_>, mut new: BTreeMap<Bucket, Stat>) -> Result<()> {
    let sql = format!(
        "SELECT t.minutes, {starts_at}, t.type, {columns} \
         FROM {} {} TaskStat AS t {} ON {}",
        db.engine.batch(STATS.key),
        db.engine.ordered_join(),
        db.engine.force_index("PRIMARY"),
        STATS.key_matches(),
        starts_at = db.engine.select_time("t.startsAt"),
        columns = stat_columns(db)
    );
    let mut updated = Vec::new();
    for mut row in db.select_batch(sql, new.keys().map(key).collect()).await? {
        let resolution =
            if row.int::<u8>()? == QUARTER { Resolution::Quarter } else { Resolution::Minute };
        let bucket = Bucket { resolution, starts_at: row.time()?, task_type: row.text()? };
        if let Some(mut sum) = new.remove(&bucket) {
            sum.merge(&stat(&mut row)?);
            updated.push(stat_row((&bucket, &sum)));
        }
    }
    db.update_rows(&STATS, updated).await?;
    db.insert_rows(&STATS, new.iter().map(stat_row).collect()).await
}

pub(crate) async fn stat_since(
    db: &mut Db<'_>,
    task_type: &Name,
    since: Timestamp,
) -> Result<Stat> {
    let sql = Sql::new(format!(
        "SELECT {sums} FROM TaskStat {} WHERE type = ? AND minutes = {QUARTER} \
         AND startsAt >= ? GROUP BY type",
        db.engine.force_index("IX_TaskStat_type"),
        sums = sums(db)
    ));
    let found = db.select(sql.bind(task_type).bind(since)).await?.pop();
    found.map_or(Ok(Stat::default()), |mut row| stat(&mut row))
}

/// A count that is selected as text, because MySQL returns a sum of integers as a decimal.
struct Count(u64);

impl Encode for Count {
    const TYPE: Type = Type::Int;

    fn encode(self) -> Value {
        self.0.encode()
    }
}

impl Decode for Count {
    fn decode(row: &mut Row) -> Result<Option<Self>> {
        row.json().map(|count| Some(Self(count)))
    }
}

/// The select list that [`stat`] reads, for one row.
fn stat_columns(db: &Db<'_>) -> String {
    StatRow::select_list_with(db, "", |column| match column {
        "longestMillis" | "lateness" => None,
        count => Some(db.engine.select_as_text(count)),
    })
}

/// The select list that [`stat`] reads, for a group of rows. It leaves out lateness.
fn sums(db: &Db<'_>) -> String {
    StatRow::select_list_with(db, "", |column| match column {
        "longestMillis" => Some(format!("MAX({column})")),
        "lateness" => Some("'{}'".into()),
        count => Some(db.engine.select_as_text(&format!("SUM({count})"))),
    })
}

fn key(bucket: &Bucket) -> Cells {
    cells![bucket.resolution as u8, bucket.starts_at, bucket.task_type]
}

fn stat_row((bucket, stat): (&Bucket, &Stat)) -> Cells {
    let row = StatRow {
        succeeded: Count(stat.succeeded),
        failed: Count(stat.failed),
        failed_attempts: Count(stat.failed_attempts),
        total_millis: Count(stat.total_millis),
        longest_millis: stat.longest_millis,
        lateness: Json(stat.lateness.clone()),
    };
    [key(bucket), row.into_cells()].concat()
}

fn stat(row: &mut Row) -> Result<Stat> {
    let row = StatRow::decode(row)?;
    Ok(Stat {
        succeeded: row.succeeded.0,
        failed: row.failed.0,
        failed_attempts: row.failed_attempts.0,
        total_millis: row.total_millis.0,
        longest_millis: row.longest_millis,
        lateness: row.lateness.0,
    })
}
