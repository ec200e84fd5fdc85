//! Fencing a handler's transaction, and finding its connection in order to kill it.
//!
//! A transaction is found by a named lock that it takes at its start, or else by the connection id
//! in its uncommitted mark. Either way the server looks the id up itself. If it were sent as a
//! number, a proxy or a new primary could take it for someone else's session.

use taskbell_core::name::digest;
use taskbell_migrations::driver::Connection;

use super::errors::{NO_SUCH_SESSION, error_number, refuses_named_locks};
use super::server::Server;
use crate::db::engine::{ClientSql, Locking};
use crate::db::error::Result;
use crate::db::row::Row;

/// A gateway worker's attempt can have several transactions open, as with Spring's `REQUIRES_NEW`.
/// Each takes the first of these names that is free.
const LOCK_SUFFIXES: [&str; 4] = ["", "b", "c", "d"];
pub(super) const IS_WRITABLE: &str = "CAST(@@read_only AS CHAR) IN ('0', 'OFF')";

/// A fencing token follows it, to make the name of a transaction's lock.
fn lock_prefix(server: &Server) -> String {
    format!("taskbell-{}-", digest(&[server.target.get_database().unwrap_or_default()]))
}

/// Returns the name of the lock that a handler's transaction holds. Other processes use it to find
/// that connection.
pub(super) fn lock_name(server: &Server, token: u64) -> String {
    format!("{}{token}", lock_prefix(server))
}

pub(super) fn update_run_of_task(assignments: &str, conditions: &str, locking: Locking) -> String {
    let of_task = |column, lock| format!("(SELECT {column} FROM Task WHERE id = :task_id {lock})");
    let (update, task_id, round_id) = if locking == Locking::Skip {
        // MariaDB and MySQL each treat the other's syntax as a comment.
        let update = "/*M! SET STATEMENT lock_wait_timeout = 1 FOR */ \
                      UPDATE /*+ SET_VAR(lock_wait_timeout = 1) */";
        let lock = "/*M! LOCK IN SHARE MODE */ /*!80000 FOR SHARE */ SKIP LOCKED";
        (update, ":task_id".into(), of_task("openRound", lock))
    } else {
        // The run's key comes from the task's row, so that this is locked first. Otherwise MySQL
        // would wait for it while it holds the run, which stops the lease's renewals.
        let lock = "LOCK IN SHARE MODE";
        ("UPDATE", of_task("id", lock), of_task("openRound", lock))
    };
    // A join would cost MariaDB a temporary table on disk.
    format!(
        "{update} TaskRun FORCE INDEX (PRIMARY) SET {assignments} \
         WHERE taskId = {task_id} AND roundId = {round_id} AND {conditions}"
    )
}

pub(super) async fn client_sql(server: &Server, via: &mut dyn Connection) -> Result<ClientSql> {
    let database = Row::of_script(via, "SELECT HEX(DATABASE())").await?.text()?;
    // Under MariaDB's snapshot isolation, the mark would fail after any renewal of the lease.
    let snapshots = via.script("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'".into()).await?;
    let prefix = match snapshots.is_empty() {
        true => "",
        false => "SET STATEMENT innodb_snapshot_isolation = OFF FOR ",
    };
    let locks = LOCK_SUFFIXES
        .map(|suffix| format!("CONCAT('{}', :fencing_token, '{suffix}')", lock_prefix(server)));
    let taking = locks.each_ref().map(|lock| format!("WHEN GET_LOCK({lock}, 0) THEN 0"));
    let releasing = locks.each_ref().map(|lock| format!("RELEASE_LOCK({lock})"));
    Ok(ClientSql {
        engine: "mysql",
        begin: Some(format!("DO CASE {} END", taking.join(" "))),
        end: Some(format!("DO {}", releasing.join(", "))),
        prefix,
        // A copy or a replica has the run too, and an admin's account may write to a replica.
        condition: format!(" AND HEX(DATABASE()) = '{database}' AND {IS_WRITABLE}"),
    })
}

pub(super) async fn kill_by_lock(via: &mut dyn Connection, lock_name: &str) -> Result<()> {
    for suffix in LOCK_SUFFIXES {
        kill(via, format!("KILL CONNECTION IS_USED_LOCK('{lock_name}{suffix}')")).await?;
    }
    Ok(())
}

pub(super) async fn kill_by_mark(via: &mut dyn Connection, run: &str) -> Result<()> {
    // After a commit, the connection may be back in its pool. So the second read requires that the
    // last mark is still uncommitted.
    let script = format!(
        "SET @taskbell_session = 0, @taskbell_marks = 0; \
         SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN; \
         SELECT markedBy, marks INTO @taskbell_marker, @taskbell_marks FROM TaskRun WHERE {run}; \
         COMMIT; SELECT @taskbell_marker INTO @taskbell_session FROM TaskRun \
         WHERE {run} AND marks < @taskbell_marks; \
         KILL CONNECTION @taskbell_session"
    );
    kill(via, script).await
}

async fn kill(via: &mut dyn Connection, script: String) -> Result<()> {
    match via.script(script).await {
        Err(error) if error_number(&error) == Some(NO_SUCH_SESSION) => Ok(()),
        Err(error) if refuses_named_locks(&error) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Ok(()),
    }
}
