//! Reads the jobs and triggers in the tables of Quartz's JDBC job store. Call these methods on an
//! `unchecked` store. They need only SELECT.

use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::admin::AdminStore;
use crate::store::{Result, StoreError};

const JOBS: &str = "JOB_DETAILS";
const TABLES: [&str; 7] = [
    JOBS,
    "TRIGGERS",
    "CRON_TRIGGERS",
    "SIMPLE_TRIGGERS",
    "SIMPROP_TRIGGERS",
    "PAUSED_TRIGGER_GRPS",
    "FIRED_TRIGGERS",
];

/// What differs between the databases that Quartz's tables are read from.
pub struct QuartzDialect {
    list_tables: &'static str,
    quote: fn(&str) -> String,
    /// A running Quartz moves several tables on at once, so all are read as of one moment.
    begin: &'static str,
    read_blob: fn(&mut Row) -> Result<Vec<u8>>,
}

impl QuartzDialect {
    pub const MYSQL: Self = Self {
        list_tables: "SHOW TABLES",
        quote: |name| format!("`{}`", name.replace('`', "``")),
        begin: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
            START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        read_blob: |row| Ok(row.optional_bytes()?.unwrap_or_default()),
    };

    pub const POSTGRES: Self = Self {
        // These names are quoted, and have their schema unless the search path finds them.
        list_tables: "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'p', 'v')",
        quote: str::to_owned,
        // Decoding millions of rows takes longer than the store's timeouts allow.
        begin: "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL bytea_output = hex; \
            SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_user_timeout = 0",
        read_blob: |row| {
            hex::decode(row.text()?.trim_start_matches("\\x"))
                .map_err(|error| StoreError::Database(sqlx::Error::Decode(error.into())))
        },
    };
}

pub struct QuartzTables {
    /// Quoted, and in the order of `TABLES`.
    names: [String; 7],
    dialect: &'static QuartzDialect,
}

/// A table that Quartz needs and the database lacks.
pub struct MissingTable {
    pub name: String,
    /// The prefixes under which the database does have Quartz's jobs.
    pub prefixes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QuartzKey {
    pub group: String,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct QuartzJob {
    pub key: QuartzKey,
    pub description: String,
    pub class: String,
    pub is_durable: bool,
    pub is_nonconcurrent: bool,
    pub updates_data: bool,
    pub requests_recovery: bool,
    pub data: Vec<u8>,
}

/// Times are milliseconds since 1970, and zero or less if there is none.
#[derive(Clone, Debug)]
pub struct QuartzTrigger {
    pub key: QuartzKey,
    /// Blank if the job's row is missing.
    pub job: QuartzKey,
    pub description: String,
    pub state: String,
    pub calendar: String,
    pub next_millis: i64,
    pub start_millis: i64,
    pub end_millis: i64,
    pub priority: i64,
    pub misfire: i64,
    pub data: Vec<u8>,
    pub schedule: QuartzSchedule,
}

/// `repeats` is negative if there is no limit.
#[derive(Clone, Debug)]
pub enum QuartzSchedule {
    Cron {
        expression: String,
        zone: String,
    },
    Simple {
        repeats: i64,
        interval_millis: i64,
        times_fired: i64,
    },
    CalendarInterval {
        interval: i64,
        unit: String,
        zone: String,
    },
    /// `weekdays` is like `2,3`, and `window` like `9,0,0,17,30,0`.
    DailyInterval {
        interval: i64,
        unit: String,
        weekdays: String,
        window: String,
        repeats: i64,
    },
    /// Any other `TRIGGER_TYPE`, or one whose second row is missing.
    Other(String),
}

/// One scheduler's rows.
#[derive(Clone, Debug, Default)]
pub struct QuartzRows {
    pub jobs: Vec<QuartzJob>,
    pub triggers: Vec<QuartzTrigger>,
    pub paused_groups: Vec<String>,
    /// The triggers whose jobs are running, or were when their node died.
    pub executing: Vec<QuartzKey>,
}

impl QuartzTables {
    /// Prefers the spelling that Quartz sends. Servers that ignore case store names in lower case.
    fn find(
        dialect: &'static QuartzDialect,
        prefix: &str,
        present: &[String],
    ) -> Result<Self, MissingTable> {
        let mut found = TABLES.map(|table| format!("{prefix}{table}"));
        for name in &mut found {
            let exact = present.iter().find(|table| *table == name);
            let loose = || present.iter().find(|table| table.eq_ignore_ascii_case(name));
            let Some(table) = exact.or_else(loose) else {
                let prefix_of = |table: &String| {
                    let length = table.to_ascii_uppercase().strip_suffix(JOBS)?.len();
                    Some(table[..length].to_owned())
                };
                let prefixes = present.iter().filter_map(prefix_of).collect();
                return Err(MissingTable { name: name.clone(), prefixes });
            };
            *name = (dialect.quote)(table);
        }
        Ok(Self { names: found, dialect })
    }
}

impl AdminStore {
    pub async fn quartz_tables(
        &self,
        dialect: &'static QuartzDialect,
        prefix: &str,
    ) -> Result<Result<QuartzTables, MissingTable>> {
        let rows = self.db.with_connection(async |db| db.script(dialect.list_tables).await).await?;
        Ok(QuartzTables::find(dialect, prefix, &each(rows, Row::text)?))
    }

    /// The names of the schedulers that have jobs.
    pub async fn quartz_schedulers(&self, tables: &QuartzTables) -> Result<Vec<String>> {
        let sql = format!("SELECT DISTINCT SCHED_NAME FROM {} ORDER BY 1", tables.names[0]);
        each(self.db.with_connection(async |db| db.script(sql).await).await?, Row::text)
    }

    pub async fn quartz_rows(&self, tables: &QuartzTables, scheduler: &str) -> Result<QuartzRows> {
        let [jobs, triggers, cron, simple, properties, paused, fired] = &tables.names;
        let dialect = tables.dialect;
        let of_trigger = |alias| {
            format!(
                "{alias} ON {alias}.SCHED_NAME = t.SCHED_NAME AND {alias}.TRIGGER_NAME = \
                 t.TRIGGER_NAME AND {alias}.TRIGGER_GROUP = t.TRIGGER_GROUP"
            )
        };
        let [c, s, p] = ["c", "s", "p"].map(of_trigger);
        // The job's key comes from its own row, since the trigger's may differ in letter case.
        let triggers = format!(
            "SELECT t.TRIGGER_GROUP, t.TRIGGER_NAME, j.JOB_GROUP, j.JOB_NAME, t.DESCRIPTION, \
             t.TRIGGER_STATE, t.CALENDAR_NAME, t.NEXT_FIRE_TIME, t.START_TIME, t.END_TIME, \
             t.PRIORITY, t.MISFIRE_INSTR, t.JOB_DATA, t.TRIGGER_TYPE, c.CRON_EXPRESSION, \
             c.TIME_ZONE_ID, s.REPEAT_COUNT, s.REPEAT_INTERVAL, s.TIMES_TRIGGERED, p.INT_PROP_1, \
             p.STR_PROP_1, p.STR_PROP_2, p.STR_PROP_3, p.LONG_PROP_1 FROM {triggers} t \
             LEFT JOIN {jobs} j ON j.SCHED_NAME = t.SCHED_NAME AND j.JOB_NAME = t.JOB_NAME \
             AND j.JOB_GROUP = t.JOB_GROUP LEFT JOIN {cron} {c} LEFT JOIN {simple} {s} \
             LEFT JOIN {properties} {p} WHERE t.SCHED_NAME = ?"
        );
        let jobs = format!(
            "SELECT JOB_GROUP, JOB_NAME, DESCRIPTION, JOB_CLASS_NAME, IS_DURABLE, \
             IS_NONCONCURRENT, IS_UPDATE_DATA, REQUESTS_RECOVERY, JOB_DATA FROM {jobs} \
             WHERE SCHED_NAME = ?"
        );
        let paused = format!("SELECT TRIGGER_GROUP FROM {paused} WHERE SCHED_NAME = ? ORDER BY 1");
        let fired = format!(
            "SELECT DISTINCT TRIGGER_GROUP, TRIGGER_NAME FROM {fired} WHERE SCHED_NAME = ? \
             AND STATE = 'EXECUTING' ORDER BY 1, 2"
        );
        let sql = |text: String| Sql::new(text).bind(scheduler);
        self.db
            .with_connection(async |db| {
                db.script(dialect.begin).await?;
                let rows = QuartzRows {
                    jobs: each(db.select(sql(jobs)).await?, |row| job(row, dialect))?,
                    triggers: each(db.select(sql(triggers)).await?, |row| trigger(row, dialect))?,
                    paused_groups: each(db.select(sql(paused)).await?, Row::text)?,
                    executing: each(db.select(sql(fired)).await?, key)?,
                };
                db.rollback().await.map(|()| rows)
            })
            .await
    }
}

fn each<T>(rows: Vec<Row>, read: impl Fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
    rows.into_iter().map(|mut row| read(&mut row)).collect()
}

fn key(row: &mut Row) -> Result<QuartzKey> {
    Ok(QuartzKey { group: row.text()?, name: row.text()? })
}

/// JDBC drivers write a boolean as `1`, `true` or `Y`. Some schemas make the column a number or
/// a bit.
fn flag(row: &mut Row) -> Result<bool> {
    Ok(row.text()?.starts_with(['1', 't', 'T', 'y', 'Y', '\u{1}']))
}

fn job(row: &mut Row, dialect: &QuartzDialect) -> Result<QuartzJob> {
    Ok(QuartzJob {
        key: key(row)?,
        description: row.text()?,
        class: row.text()?,
        is_durable: flag(row)?,
        is_nonconcurrent: flag(row)?,
        updates_data: flag(row)?,
        requests_recovery: flag(row)?,
        data: (dialect.read_blob)(row)?,
    })
}

fn trigger(row: &mut Row, dialect: &QuartzDialect) -> Result<QuartzTrigger> {
    Ok(QuartzTrigger {
        key: key(row)?,
        job: key(row)?,
        description: row.text()?,
        state: row.text()?,
        calendar: row.text()?,
        next_millis: row.int()?,
        start_millis: row.int()?,
        end_millis: row.int()?,
        priority: row.int()?,
        misfire: row.int()?,
        data: (dialect.read_blob)(row)?,
        schedule: schedule(row)?,
    })
}

fn schedule(row: &mut Row) -> Result<QuartzSchedule> {
    let kind = row.text()?;
    let (expression, zone) = (row.optional_text()?, row.text()?);
    let (repeats, interval_millis, times_fired) = (row.optional_int()?, row.int()?, row.int()?);
    let (interval, unit) = (row.optional_int()?, row.text()?);
    Ok(match (kind.as_str(), expression, repeats, interval) {
        ("CRON", Some(expression), ..) => QuartzSchedule::Cron { expression, zone },
        ("SIMPLE", _, Some(repeats), _) => {
            QuartzSchedule::Simple { repeats, interval_millis, times_fired }
        }
        ("CAL_INT", .., Some(interval)) => {
            QuartzSchedule::CalendarInterval { interval, unit, zone: row.text()? }
        }
        ("DAILY_I", .., Some(interval)) => QuartzSchedule::DailyInterval {
            interval,
            unit,
            weekdays: row.text()?,
            window: row.text()?,
            repeats: row.int()?,
        },
        _ => QuartzSchedule::Other(kind),
    })
}
