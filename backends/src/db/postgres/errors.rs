//! What PostgreSQL's error codes mean, and avoiding the errors that would abort a transaction.

use std::any::Any;

use sqlx::PgConnection;
use taskbell_migrations::driver::Connection;
use taskbell_migrations::postgres::sqlstate;

use crate::db::error::{ErrorClass, Result};
use crate::db::row::Row;
use crate::db::value::Value;

const SERIALIZATION_FAILURE: &str = "40001";
const NO_TRANSACTION: &str = "25P01";

/// Returns `None` if the error is not from PostgreSQL, or its code has no class of its own.
pub fn classify_postgres(error: &sqlx::Error) -> Option<ErrorClass> {
    Some(match sqlstate(error)? {
        // A shutdown, a crash, a server that is starting, and the idle timeouts.
        "57P01" | "57P02" | "57P03" | "57P05" | "25P03" | "25P04" => ErrorClass::Disconnected,
        // PgBouncer reports a server that it has lost, or cannot reach, in this class.
        code if code.starts_with("08") => ErrorClass::Disconnected,
        "25006" => ErrorClass::ReadOnly,
        "40P01" => ErrorClass::Deadlock,
        "55P03" => ErrorClass::LockTimeout,
        "42501" => ErrorClass::Denied,
        "23502" => ErrorClass::MissingValue,
        _ => return None,
    })
}

/// Above READ COMMITTED, ON CONFLICT fails if the row is newer than the transaction's snapshot. Only
/// then is a savepoint used, because many of them slow the whole server down.
pub(super) async fn insert_if_absent(
    connection: &mut dyn Connection,
    insert: String,
    parameters: Vec<Value>,
) -> Result<bool> {
    let is_users = (&*connection as &dyn Any).is::<PgConnection>();
    let has_savepoint = is_users && needs_savepoint(connection).await? && {
        match connection.script("SAVEPOINT taskbell_insert".into()).await {
            Err(error) if sqlstate(&error) == Some(NO_TRANSACTION) => false,
            set => set.map(|_| true)?,
        }
    };
    let skipping = format!("{insert} ON CONFLICT DO NOTHING");
    if !has_savepoint {
        return match connection.write(skipping, parameters).await {
            // Outside a transaction, nothing else was lost.
            Err(error) if is_concurrent_insert(&error) => Ok(false),
            inserted => Ok(inserted? > 0),
        };
    }
    let (is_inserted, undo) = match connection.write(skipping, parameters).await {
        Err(error) if is_concurrent_insert(&error) => (false, "ROLLBACK TO taskbell_insert; "),
        inserted => (inserted? > 0, ""),
    };
    connection.script(format!("{undo}RELEASE taskbell_insert")).await?;
    Ok(is_inserted)
}

async fn needs_savepoint(connection: &mut dyn Connection) -> Result<bool> {
    Ok(!Row::of_script(connection, "SHOW transaction_isolation")
        .await?
        .text()?
        .starts_with("read "))
}

/// SERIALIZABLE uses the same code for a conflict that dooms the transaction. That one has a hint.
fn is_concurrent_insert(error: &sqlx::Error) -> bool {
    let cause = error.as_database_error().and_then(|error| error.try_downcast_ref());
    sqlstate(error) == Some(SERIALIZATION_FAILURE)
        && cause.and_then(sqlx::postgres::PgDatabaseError::hint).is_none()
}
