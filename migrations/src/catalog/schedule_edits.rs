//! The columns that let servers find an edited schedule without a table scan or a trigger.

use super::TASK;
use super::change::{Change, column};

/// The definition of `lane`, given the engine's expression for the clamped priority. A one-shot
/// task has neither a cron nor a `scheduleSeen`, so it never counts as edited. A `!` in
/// `scheduleSeen` marks a schedule that cannot run.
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

/// The definition of `scheduleKey`, given the engine's digest of the schedule's columns. SQLite has
/// no hash function, so it uses their hex encoding, which reads back unchanged whatever the bytes
/// are.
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
