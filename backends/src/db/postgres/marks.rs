//! Fencing a handler's transaction, and finding its connection in order to kill it.
//!
//! A transaction is found by an advisory lock that it takes at its start, or else with its mark. The
//! lock is shared, because an attempt can have several transactions open.

use std::collections::HashSet;

use taskbell_migrations::driver::Connection;

use super::server::{IN_THIS_DATABASE, IS_WRITABLE, Server};
use crate::db::engine::{ClientSql, Locking};
use crate::db::error::{Result, StoreError};
use crate::db::row::Row;

/// An expression that takes the lock. `token` is SQL.
pub(super) fn lock(server: &Server, token: &str) -> String {
    format!("pg_try_advisory_xact_lock_shared(CAST({token} AS bigint) # {})", server.schema_key())
}

pub(super) fn update_run_of_task(
    server: &Server,
    assignments: &str,
    conditions: &str,
    locking: Locking,
) -> String {
    let skip = if locking == Locking::Skip { " SKIP LOCKED" } else { "" };
    let [runs, tasks] = ["TaskRun", "Task"].map(|table| server.qualified(table));
    format!(
        "UPDATE {runs} SET {assignments} WHERE taskId = :task_id AND roundId = \
         (SELECT openRound FROM {tasks} WHERE id = :task_id FOR KEY SHARE{skip}) AND {conditions}"
    )
}

pub(super) async fn client_sql(server: &Server, via: &mut dyn Connection) -> Result<ClientSql> {
    let database = "encode(convert_to(current_database(), 'UTF8'), 'hex')";
    let name = Row::of_script(via, format!("SELECT {database}")).await?.text()?;
    let lock = lock(server, ":fencing_token");
    Ok(ClientSql {
        engine: "postgres",
        begin: Some(format!("SELECT {lock}")),
        // A copy of the database has the run too.
        condition: format!(" AND {database} = '{name}' AND {IS_WRITABLE} AND {lock}"),
        ..ClientSql::default()
    })
}

/// Returns the tokens whose lock is held. Each read of `pg_locks` copies every lock on the server, so
/// one for each of a dead worker's runs could outlast the store's timeout.
pub(super) async fn with_lock(
    server: &Server,
    via: &mut dyn Connection,
    mut tokens: Vec<u64>,
) -> Result<Vec<u64>> {
    let sql = format!(
        "SELECT (CAST(classid AS bigint) << 32) | CAST(objid AS bigint) FROM pg_locks \
         WHERE locktype = 'advisory' AND objsubid = 1 AND {IN_THIS_DATABASE}"
    );
    let rows = via.script(sql).await?.into_iter();
    let keys = rows.map(|row| Row::new(row).int()).collect::<Result<HashSet<i64>>>()?;
    tokens.retain(|token| keys.contains(&(*token as i64 ^ server.schema_key())));
    Ok(tokens)
}

/// `via` stays usable if the kill is refused.
pub(super) async fn kill(server: &Server, via: &mut dyn Connection, token: u64) -> Result<()> {
    let key = token as i64 ^ server.schema_key();
    let (high, low) = (key >> 32, key & 0xffff_ffff);
    let block = format!(
        "DO $$ BEGIN PERFORM pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' \
         AND classid = {high} AND objid = {low} AND objsubid = 1 AND {IN_THIS_DATABASE}; \
         EXCEPTION WHEN insufficient_privilege THEN \
         PERFORM set_config('taskbell.kill_error', SQLERRM, true); END $$; \
         SELECT current_setting('taskbell.kill_error', true); SET LOCAL taskbell.kill_error = ''"
    );
    match Row::of_script(via, block).await?.text()? {
        refusal if refusal.is_empty() => Ok(()),
        refusal => Err(StoreError::KillRefused(refusal)),
    }
}
