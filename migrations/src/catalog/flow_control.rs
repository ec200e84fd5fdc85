//! The columns that find each group's due tasks, and the first ordered task of a mutex.

use super::change::{Change, column, index};
use super::{TASK, normalized};

/// `lane` while the task waits for its time, and otherwise NULL. So a round's end does not move
/// the task's entry in `IX_Task_group`.
macro_rules! waiting_lane {
    () => {
        "AS (CASE WHEN lane < 15 THEN lane END) STORED"
    };
}

/// On MySQL, the INSERT's time in microseconds, and then 20 digits of the server's counter.
/// AUTO_INCREMENT would change the app's LAST_INSERT_ID(), and could not order rows of two tables.
pub(super) const INSERT_ORDER: &str = "decimal(38,0) NULL DEFAULT \
    ((TO_SECONDS(UTC_TIMESTAMP(6))*1000000+MICROSECOND(UTC_TIMESTAMP(6)))\
    *100000000000000000000+UUID_SHORT()) INVISIBLE";

pub const FLOW_CONTROL: &[Change] = &[
    column("TaskRun", "line", "varchar(420) NOT NULL", "TEXT NOT NULL"),
    column(
        TASK,
        "waitingLane",
        concat!("tinyint ", waiting_lane!(), " INVISIBLE"),
        concat!("INTEGER ", waiting_lane!()),
    ),
    column(
        TASK,
        "groupKey",
        "varchar(128) COLLATE utf8mb4_bin AS (RTRIM(LEFT(COALESCE(groupId, ''), 128))) STORED INVISIBLE",
        "TEXT AS (rtrim(coalesce(groupId, ''), ' ')) STORED",
    ),
    index(TASK, "IX_Task_group", "waitingLane, typeKey, canaryKey, groupKey, nextTriggerTime"),
    // SQLite needs no value, because it sorts equal index entries by rowid.
    column(TASK, "insertOrder", INSERT_ORDER, "INTEGER DEFAULT 0").after("lastFailedAt"),
    // The mutex of an ordered task that is not done. Options that name `ordered` and cannot be read
    // count as ordered, so that an invalid task is not overtaken. On MySQL, JSON_VALID raises an
    // error past a depth of 100.
    column(
        TASK,
        "orderKey",
        concat!(
            "varchar(128) COLLATE utf8mb4_bin AS (CASE
    WHEN options IS NULL OR INSTR(options, '\"ordered\"') = 0 OR status = 3 THEN NULL
    WHEN CASE WHEN LENGTH(options) - LENGTH(REPLACE(REPLACE(options, '[', ''), '{', '')) >= 100 THEN 1
      WHEN JSON_VALID(options) = 0 THEN 1
      ELSE LOWER(TRIM(JSON_UNQUOTE(JSON_EXTRACT(options, '$.ordered')))) NOT IN ('false', '0', 'null', '')
    END THEN LEFT(",
            normalized!(mysql, "mutexId"),
            ", 128) END) STORED INVISIBLE"
        ),
        concat!(
            "TEXT AS (CASE
    WHEN options IS NULL OR instr(options, '\"ordered\"') = 0 OR status = 3 THEN NULL
    WHEN CASE WHEN json_valid(options) = 0 THEN 1
      ELSE lower(trim(json_extract(options, '$.ordered'))) NOT IN ('false', '0', '')
    END THEN ",
            normalized!(sqlite, "mutexId"),
            " END) STORED"
        ),
    ),
    index(TASK, "IX_Task_order", "orderKey, insertOrder"),
];
