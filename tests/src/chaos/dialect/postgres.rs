//! The harness on PostgreSQL.

use super::Dialect;
use crate::proxy::Commit::{Reply, Request};

pub static DIALECT: Dialect = Dialect {
    servers: ["postgres", "standby"],
    first_database: "postgres",
    without_tls: "sslmode=disable",
    has_gap_locks: false,
    switchover_restarts: true,
    can_fail_over: true,
    deadlock: "40P01",
    // The store's commits have no text of their own, so this is sometimes a handler's.
    store_commit: (Reply, "COMMIT\0"),
    handler_commit: (Reply, "SAVEPOINT taskbell_mark"),
    // JDBC prepares its COMMIT, so the text is only in the server's reply. `Request` holds back the
    // packet that has the text, in whichever direction it goes.
    driver_commit: (Request, "C\0\0\0\x0bCOMMIT\0"),
    setup: SETUP,
    uncommitted_effect: "is_announced(1, r.token)",
    uncommitted_mark: "is_announced(2, r.token)",
    json_array: "json_build_array",
    now: "clock_timestamp()",
    microseconds_between: |from, until| {
        format!("CAST(extract(epoch FROM {until} - {from}) * 1000000 AS bigint)")
    },
    tasks_by_id: "Task",
    tasks_in_lanes: "Task WHERE lane + 0 IS NOT NULL",
    return_if_updated: " RETURNING 1",
    replace: |id, into_task| format!("DELETE FROM Task WHERE id = '{id}'; INSERT {into_task}"),
    alter: |_| "ALTER TABLE Task ALTER round SET DEFAULT 0".into(),
};

/// PostgreSQL has no dirty reads. So a paused task's transaction announces each write with an
/// advisory lock, which others can see at once, and which a rollback of the write releases.
const SETUP: &str = "
    CREATE TABLE Obstacle (task varchar(64), atEnd bool, error char(5), PRIMARY KEY (task, atEnd));
    CREATE FUNCTION obstruct() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE wanted text;
    BEGIN
      SELECT error INTO wanted FROM Obstacle
        WHERE task = NEW.id AND atEnd = (OLD.openRound IS NOT NULL) FOR UPDATE;
      IF wanted = '45000' THEN RAISE 'obstructed';
      ELSIF wanted = '21000' THEN wanted = (SELECT 1 UNION SELECT 2);
      ELSIF wanted = '42000' THEN CALL no_such_procedure();
      END IF;
      RETURN NEW;
    END $$;
    CREATE TRIGGER obstruct BEFORE UPDATE ON Task FOR EACH ROW
      WHEN (NEW.id LIKE 'obstructed-%') EXECUTE FUNCTION obstruct();

    CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
      PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::int, (NEW.token & 2147483647)::int);
      RETURN NULL;
    END $$;
    CREATE TRIGGER announce AFTER INSERT ON Effect FOR EACH ROW
      WHEN (NEW.task LIKE 'paused-%' AND NEW.checkpoint IS NULL) EXECUTE FUNCTION announce(1);
    CREATE TRIGGER announce AFTER UPDATE OF completedAttempt ON TaskRun FOR EACH ROW
      WHEN (NEW.taskId LIKE 'paused-%' AND NEW.completedAttempt IS NOT NULL)
      EXECUTE FUNCTION announce(2);
    CREATE FUNCTION is_announced(kind int, token bigint) RETURNS bool RETURN EXISTS (
      SELECT FROM pg_locks JOIN pg_database AS d ON d.oid = database
      WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2
        AND classid = kind::oid AND objid = (token & 2147483647)::oid)";
