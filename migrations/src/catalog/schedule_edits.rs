//! The columns by which servers find an edited schedule without a scan, and with no trigger.

use super::TASK;
use crate::change::{Change, column};

/// `lane`, with what differs between the engines. A one-shot task has neither a cron nor a
/// `scheduleSeen`, so it never counts as edited. A `!` marks a schedule that cannot run.
macro_rules! lane {
    ($priority:literal) => {
        concat!(
            "AS (CASE
    WHEN openRound IS NOT NULL THEN 20
    WHEN status NOT BETWEEN 0 AND 5 THEN 30
    WHEN status >= 2 AND (LENGTH(cronString) > 0 OR scheduleSeen IS NOT NULL)
      AND COALESCE(REPLACE(scheduleSeen, '!', ''), '') <> scheduleKey THEN 15
    WHEN status = 3 THEN NULL
    WHEN status >= 2 THEN 40 + status
    ELSE ",
            $priority,
            " + CASE
      WHEN nextTriggerTime IS NULL OR ((LENGTH(cronString) > 0 OR scheduleSeen IS NOT NULL)
        AND COALESCE(scheduleSeen, '') <> scheduleKey) THEN 10
      WHEN INSTR(schedulePlan, 'calendar') > 0 THEN 5
      ELSE 0 END
  END) STORED"
        )
    };
}

/// SQLite has no hash function. Hexadecimal digits come back unchanged, whatever the bytes are.
macro_rules! key {
    ($digest:literal) => {
        concat!(
            "AS (CASE
    WHEN LENGTH(cronString) > 0 OR firstTriggerTime IS NOT NULL OR scheduleSeen IS NOT NULL
      OR INSTR(options, '\"after\"') > 0 THEN ",
            $digest,
            " END) STORED"
        )
    };
}

pub const SCHEDULE_EDITS: &[Change] = &[
    column(TASK, "scheduleSeen", "varchar(33) COLLATE utf8mb4_bin NULL INVISIBLE", "TEXT")
        .after("declaration"),
    column(TASK, "schedulePlan", "varchar(500) COLLATE utf8mb4_bin NULL INVISIBLE", "TEXT")
        .after("scheduleSeen"),
    // On MySQL it must come before the generated column that uses it.
    column(
        TASK,
        "scheduleKey",
        concat!(
            "varchar(32) COLLATE utf8mb4_bin ",
            key!(
                "LEFT(SHA2(CONCAT(COALESCE(HEX(cronString), ''), '-', COALESCE(HEX(timeZoneId), ''), '-',
      COALESCE(HEX(options), ''), '-', COALESCE(CONCAT(firstTriggerTime), '')), 256), 32)"
            ),
            " INVISIBLE"
        ),
        concat!(
            "TEXT ",
            key!(
                "hex(cronString) || '-' || hex(timeZoneId) || '-' || hex(options) || '-'
      || hex(firstTriggerTime)"
            )
        ),
    )
    .after("schedulePlan"),
    column(
        TASK,
        "lane",
        concat!("tinyint ", lane!("LEAST(GREATEST(priority, 0), 4)"), " INVISIBLE"),
        concat!("INTEGER ", lane!("min(max(priority, 0), 4)")),
    ),
];
