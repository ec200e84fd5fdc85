//! The harness on MySQL and MariaDB.

use super::Dialect;
use crate::proxy::Commit::Reply;

pub static DIALECT: Dialect = Dialect {
    servers: ["mysql", "replica"],
    first_database: "mysql",
    without_tls: "ssl-mode=disabled",
    has_gap_locks: true,
    switchover_restarts: false,
    can_fail_over: false,
    deadlock: "40001",
    // These two differ in how they reset the session afterwards.
    store_commit: (Reply, "COMMIT; SET wait_timeout"),
    handler_commit: (Reply, "COMMIT; SET completion_type"),
    driver_commit: (Reply, "\x03COMMIT"),
    setup: SETUP,
    uncommitted_effect: "FALSE",
    uncommitted_mark: "FALSE",
    json_array: "JSON_ARRAY",
    now: "UTC_TIMESTAMP(3)",
    microseconds_between: |from, until| format!("TIMESTAMPDIFF(MICROSECOND, {from}, {until})"),
    tasks_by_id: "Task FORCE INDEX (PRIMARY)",
    tasks_in_lanes: "Task FORCE INDEX (IX_Task_due) WHERE lane IS NOT NULL",
    return_if_updated: "; SELECT ROW_COUNT()",
    replace: |_, into_task| format!("REPLACE {into_task}"),
    alter: |revision| format!("ALTER TABLE Task COMMENT = 'revision {revision}'"),
};

/// The task `gap` bounds the gap locks, so that they do not cover the times of other tasks.
const SETUP: &str = "
    CREATE TABLE Obstacle (task varchar(64), atEnd bool, error char(5), PRIMARY KEY (task, atEnd))
      CHARSET = latin1;
    CREATE TRIGGER obstruct BEFORE UPDATE ON Task FOR EACH ROW
    IF NEW.id LIKE 'obstructed-%' THEN
      SELECT MAX(error) INTO @error FROM Obstacle
        WHERE task = CONVERT(NEW.id USING latin1) AND atEnd = (OLD.openRound IS NOT NULL) FOR UPDATE;
      IF @error = '45000' THEN SIGNAL SQLSTATE '45000';
      ELSEIF @error = '21000' THEN SET @error = (SELECT 1 UNION SELECT 2);
      ELSEIF @error = '42000' THEN CALL no_such_procedure();
      END IF;
    END IF;
    INSERT INTO Task (id, type, status, nextTriggerTime) VALUES ('gap', 'none', 3, '2090-01-01')";
