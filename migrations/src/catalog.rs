//! The migrations, in order. A released one is never edited.
//!
//! They are not run one by one. Together they define each table, and `migrate` makes up the
//! difference between that and the database, with one statement for each table. So a table is copied
//! at most once, and an interrupted upgrade is simply planned again.

mod schedule_edits;

use self::schedule_edits::SCHEDULE_EDITS;
use crate::change::{Change, column, drop_index, index};

/// The oldest release that can work on the schema these migrations leave.
pub const OLDEST_RELEASE: &str = "0.2.0";

pub const TASK: &str = "Task";
pub const SETTINGS: &str = "TaskSetting";

pub struct Migration {
    pub name: &'static str,
    pub step: Step,
}

pub enum Step {
    /// One CREATE TABLE, which on SQLite its indexes and triggers follow.
    Create {
        table: &'static str,
        sql: Sql,
    },
    Alter(&'static [Change]),
}

/// The same thing in each engine's words.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "a build may leave an engine out")]
pub struct Sql {
    pub mysql: &'static str,
    pub sqlite: &'static str,
}

macro_rules! create {
    ($name:literal, $table:expr) => {
        Migration {
            name: $name,
            step: Step::Create {
                table: $table,
                sql: Sql {
                    mysql: include_str!(concat!("../mysql/", $name, ".sql")),
                    sqlite: include_str!(concat!("../sqlite/", $name, ".sql")),
                },
            },
        }
    };
}

const fn alter(name: &'static str, changes: &'static [Change]) -> Migration {
    Migration { name, step: Step::Alter(changes) }
}

/// Comes before the migrations, which it records.
pub const LEDGER: Migration = create!("ledger", "TaskMigration");

/// A migration's version is its place here, from 1.
pub const MIGRATIONS: &[Migration] = &[
    create!("001_settings", SETTINGS),
    create!("002_tasks", TASK),
    create!("003_runs", "TaskRun"),
    create!("004_history", "TaskHistory"),
    create!("005_workers", "TaskWorker"),
    create!("006_locks", "TaskLock"),
    create!("007_tokens", "TaskToken"),
    create!("008_controls", "TaskControl"),
    create!("009_requests", "TaskRequest"),
    create!("010_links", "TaskLink"),
    create!("011_audit", "TaskAudit"),
    create!("012_stats", "TaskStat"),
    create!("013_memos", "TaskMemo"),
    create!("014_executors", "TaskExecutor"),
    // Release 0.2.0.
    alter("015_exact_names", EXACT_NAMES),
    alter("016_groups", GROUPS),
    alter("017_runs", RUNS),
    alter("018_due_tasks", &[index(TASK, "IX_Task_due", "lane, status, nextTriggerTime")]),
    alter("019_schedule_edits", SCHEDULE_EDITS),
    alter("020_chains", CHAINS),
    create!("021_rounds", "TaskRound"),
];

pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// Before this version, a row could name its task in another spelling than `Task.id`.
pub const EXACT_IDS_VERSION: u32 = 15;

/// The columns, other than `Task.id`, that held a task's id before that version.
pub const ID_COLUMNS: [(&str, &str); 6] = [
    ("TaskRun", "taskId"),
    ("TaskHistory", "taskId"),
    ("TaskRequest", "taskId"),
    ("TaskLink", "parentId"),
    ("TaskLink", "childId"),
    ("TaskAudit", "taskId"),
];

/// SQL for `Name::fold` of a column. No collation folds case alone on every engine. It never
/// joins two names that Rust keeps apart, though it trims less and, on SQLite, folds only ASCII.
macro_rules! folded {
    (mysql, $column:literal) => {
        concat!(
            // Only in ASCII does an expression survive every table's character set, and every dump.
            "LOWER(TRIM(TRIM(CONVERT(UNHEX('C2A0') USING utf8mb4) ",
            "FROM TRIM(CONVERT(UNHEX('E38080') USING utf8mb4) ",
            r"FROM TRIM('\t' FROM TRIM('\r' FROM TRIM('\n' FROM TRIM(",
            $column,
            " COLLATE utf8mb4_bin))))))))"
        )
    };
    (sqlite, $column:literal) => {
        concat!("lower(trim(", $column, ", char(9, 10, 13, 32, 160, 12288)))")
    };
}

const EXACT_NAMES: &[Change] = &[
    column(
        TASK,
        "id",
        "varchar(256) COLLATE utf8mb4_bin NOT NULL",
        "TEXT NOT NULL PRIMARY KEY CHECK (length(id) <= 256)
    CONSTRAINT \"id must be text\" CHECK (typeof(id) = 'text')",
    ),
    column("TaskRun", "taskId", "varchar(256) NOT NULL", "TEXT NOT NULL"),
    column("TaskHistory", "taskId", "varchar(256) NOT NULL", "TEXT NOT NULL"),
    column("TaskRequest", "taskId", "varchar(256) NOT NULL", "TEXT NOT NULL"),
    column("TaskLink", "parentId", "varchar(256) NOT NULL", "TEXT NOT NULL"),
    column("TaskLink", "childId", "varchar(256) NOT NULL", "TEXT NOT NULL"),
    column("TaskAudit", "taskId", "varchar(256) NULL", "TEXT"),
    // It holds the definition of a foreign key while that is dropped.
    column(SETTINGS, "value", "text NOT NULL", "TEXT NOT NULL"),
    column(
        TASK,
        "typeKey",
        concat!(
            "varchar(256) COLLATE utf8mb4_bin AS (LEFT(",
            folded!(mysql, "type"),
            ", 256)) STORED INVISIBLE"
        ),
        concat!("TEXT AS (", folded!(sqlite, "type"), ") STORED"),
    ),
    column(
        TASK,
        "canaryKey",
        concat!(
            "varchar(20) COLLATE utf8mb4_bin AS (NULLIF(LEFT(",
            folded!(mysql, "canaryVersion"),
            ", 20), '')) STORED INVISIBLE"
        ),
        concat!("TEXT AS (nullif(", folded!(sqlite, "canaryVersion"), ", '')) STORED"),
    ),
    index(TASK, "IX_Task_line", "lane, typeKey, canaryKey, nextTriggerTime"),
    // A server of 0.1.0 that is still running names this index, and so stops opening rounds.
    drop_index(TASK, "IX_Task_lane"),
];

const GROUPS: &[Change] = &[column(
    TASK,
    "groupId",
    "varchar(128) COLLATE utf8mb4_bin NULL",
    "TEXT CHECK (length(groupId) <= 128)",
)
.after("options")];

const RUNS: &[Change] = &[
    column("TaskRun", "leaseMillis", "bigint NULL", "INTEGER"),
    column("TaskRun", "report", "mediumtext NULL", "TEXT"),
    column("TaskHistory", "checkpoint", "text NULL", "TEXT"),
    column("TaskHistory", "givenData", "text NULL", "TEXT"),
    column(TASK, "firstSeenAt", "datetime(3) NULL INVISIBLE", "TEXT").after("requested"),
];

/// From when a task with `finish_by` may be late: at any time if it recurs or has parents, and
/// otherwise once it is due. NULL for all other tasks, so that their entries never move. It is text,
/// as MariaDB indexes no time that an expression gives.
macro_rules! finish_key {
    () => {
        "CASE WHEN options IS NULL OR INSTR(options, 'finish_by') = 0 OR status = 3 THEN NULL \
         WHEN cronString IS NOT NULL OR nextTriggerTime IS NULL \
         OR CAST(nextTriggerTime AS CHAR) LIKE '9999%' THEN '' ELSE CAST(nextTriggerTime AS CHAR) END"
    };
}

const CHAINS: &[Change] = &[
    column(
        TASK,
        "finishKey",
        concat!("varchar(26) COLLATE utf8mb4_bin AS (", finish_key!(), ") STORED INVISIBLE"),
        concat!("TEXT AS (", finish_key!(), ") STORED"),
    ),
    index(TASK, "IX_Task_finish", "finishKey"),
    column("TaskLink", "news", "mediumtext NULL", "TEXT"),
    column("TaskLink", "linkedAt", "datetime(3) NULL", "TEXT"),
    column("TaskLink", "parentRound", "int NULL", "INTEGER"),
    column("TaskLink", "parentScheduledAt", "datetime(3) NULL", "TEXT"),
];
