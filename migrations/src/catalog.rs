//! The migrations, in order. A released one is never edited.
//!
//! Migrations are not run one by one. Together they define each table, and `migrate` compares that
//! definition with the database and fixes the differences with one statement per table. So a table
//! is copied at most once, and an interrupted upgrade is simply planned again.

pub mod change;
mod flow_control;
mod schedule_edits;
mod steps;

use self::change::{Change, Sql, column, drop_index, index};
use self::flow_control::FLOW_CONTROL;
use self::schedule_edits::SCHEDULE_EDITS;
use self::steps::STEPS;

/// The oldest release that can use the schema that these migrations produce.
pub const OLDEST_RELEASE: &str = "0.2.0";

pub const TASK: &str = "Task";
pub const MIGRATION_TABLE_NAME: &str = "TaskMigration";
pub const SETTINGS: &str = "TaskSetting";

pub struct Migration {
    pub name: &'static str,
    pub step: Step,
}

pub enum Step {
    /// One CREATE TABLE. On PostgreSQL and SQLite, the table's indexes and triggers follow it.
    Create {
        table: &'static str,
        sql: Sql,
        /// It has the later changes of release 0.2.0 too.
        #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
        postgres: &'static str,
    },
    Alter(&'static [Change]),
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
                postgres: include_str!(concat!("../postgres/", $name, ".sql")),
            },
        }
    };
}

const fn alter(name: &'static str, changes: &'static [Change]) -> Migration {
    Migration { name, step: Step::Alter(changes) }
}

/// The table that records the applied migrations. It is created before them.
pub const MIGRATION_TABLE: Migration = create!("ledger", MIGRATION_TABLE_NAME);

/// A migration's version is its position in this list, starting at 1.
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
    alter("022_searches", SEARCHES),
    create!("023_logs", "TaskLog"),
    create!("024_summaries", "TaskSummary"),
    create!("025_bulk_actions", "TaskBulk"),
    create!("026_bulk_items", "TaskBulkItem"),
    alter("027_flow_control", FLOW_CONTROL),
    create!("028_rates", "TaskRate"),
    create!("029_signals", "TaskSignal"),
    create!("030_steps", "TaskStep"),
    alter("031_step_columns", STEPS),
];

pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// Before this schema version, ids were compared ignoring case, so a row could refer to its task by
/// an id that is not exactly `Task.id`.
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

/// SQL that normalizes a column as `Name` does (trim, then lower case). A collation cannot do this,
/// because none ignores only case on every engine. The SQL never merges two names that Rust keeps
/// apart, but it trims fewer characters, and on SQLite it lowers only ASCII.
macro_rules! normalized {
    (mysql, $column:literal) => {
        concat!(
            // The expression is pure ASCII so that it survives any table character set and any
            // dump.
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

use normalized;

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
    // Widened to hold the definition of a foreign key while that key is dropped.
    column(SETTINGS, "value", "text NOT NULL", "TEXT NOT NULL"),
    column(
        TASK,
        "typeKey",
        concat!(
            "varchar(256) COLLATE utf8mb4_bin AS (LEFT(",
            normalized!(mysql, "type"),
            ", 256)) STORED INVISIBLE"
        ),
        concat!("TEXT AS (", normalized!(sqlite, "type"), ") STORED"),
    ),
    column(
        TASK,
        "canaryKey",
        concat!(
            "varchar(20) COLLATE utf8mb4_bin AS (NULLIF(LEFT(",
            normalized!(mysql, "canaryVersion"),
            ", 20), '')) STORED INVISIBLE"
        ),
        concat!("TEXT AS (nullif(", normalized!(sqlite, "canaryVersion"), ", '')) STORED"),
    ),
    index(TASK, "IX_Task_line", "lane, typeKey, canaryKey, nextTriggerTime"),
    // A 0.1.0 server that is still running names this index, so dropping it stops that server from
    // opening rounds.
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
    column("TaskRun", "groupId", "varchar(128) NULL", "TEXT"),
    column("TaskRun", "leaseMillis", "bigint NULL", "INTEGER"),
    column("TaskRun", "report", "mediumtext NULL", "TEXT"),
    column("TaskRun", "completedAttempt", "int NULL", "INTEGER"),
    column("TaskRun", "result", "text NULL", "TEXT"),
    column("TaskRun", "marks", "bigint NOT NULL DEFAULT 0", "INTEGER NOT NULL DEFAULT 0"),
    column("TaskRun", "markedBy", "bigint NULL", "INTEGER"),
    column("TaskRun", "earlyOptions", "varchar(32) NULL", "TEXT"),
    column("TaskRun", "logBytes", "int NULL", "INTEGER"),
    column("TaskRun", "detachedAs", "varchar(256) NULL", "TEXT"),
    column("TaskRun", "waitingFor", "text NULL", "TEXT"),
    column("TaskHistory", "checkpoint", "text NULL", "TEXT"),
    column("TaskHistory", "givenData", "text NULL", "TEXT"),
    column(TASK, "firstSeenAt", "datetime(3) NULL INVISIBLE", "TEXT").after("requested"),
    column(TASK, "debounceUntil", "datetime(3) NULL INVISIBLE", "TEXT").after("cancelled"),
    column(TASK, "debounceAt", "datetime(3) NULL INVISIBLE", "TEXT").after("debounceUntil"),
];

/// The time from which a task with `finish_by` can be late. It is the empty string (any time) for a
/// task that recurs or has parents, and otherwise the time when the task is due. It is NULL for all
/// other tasks, so that their index entries never move. It is text because MariaDB cannot index a
/// time that an expression computes.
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

/// `searchKey` holds what tasks are searched by, in lower case: a `*` for a cron, the mutex, the
/// group and the description. It shares the index of failed tasks, so that no INSERT pays for
/// another, and only a failure or an edit moves its entry.
const SEARCHES: &[Change] = &[
    column(TASK, "lastFailedAt", "datetime(3) NULL INVISIBLE", "TEXT").after("firstSeenAt"),
    column(
        TASK,
        "searchKey",
        // On MySQL, JSON_VALID raises an error past a depth of 100, which would refuse the row.
        // A key of full length makes a search read the row instead.
        "varchar(256) COLLATE utf8mb4_bin AS (LEFT(LOWER(CONCAT_WS(' ',
    CASE WHEN LENGTH(cronString) > 0 THEN '*' END, mutexId COLLATE utf8mb4_bin, groupId,
    CASE WHEN options IS NULL OR INSTR(options, 'description') = 0 THEN NULL
      WHEN LENGTH(options) - LENGTH(REPLACE(REPLACE(options, '[', ''), '{', '')) >= 100
        THEN REPEAT('.', 256)
      WHEN JSON_VALID(options) THEN JSON_UNQUOTE(JSON_EXTRACT(options, '$.description')) END
  )), 256)) STORED INVISIBLE",
        "TEXT AS (substr(lower(CASE WHEN length(cronString) > 0 THEN '* ' ELSE '' END
    || coalesce(mutexId || ' ', '') || coalesce(groupId || ' ', '')
    || coalesce(CASE WHEN json_valid(options) THEN json_extract(options, '$.description') END, '')
  ), 1, 256)) STORED",
    ),
    index(TASK, "IX_Task_search", "lastFailedAt, id, searchKey"),
    index("TaskAudit", "IX_TaskAudit_action", "action, id"),
];
