//! What MySQL's and MariaDB's error numbers mean.

use sqlx::mysql::MySqlDatabaseError;

use crate::db::error::ErrorClass;

pub(super) const NO_SUCH_SESSION: u16 = 1094;
pub(super) const UNKNOWN_TIME_ZONE: u16 = 1298;
const DEADLOCK_SQLSTATE: &str = "40001";

/// Returns `None` if the error is not from MySQL, or its number has no class of its own.
pub fn classify_mysql(error: &sqlx::Error) -> Option<ErrorClass> {
    let error = mysql_error(error)?;
    Some(match error.number() {
        // A Galera node that is not ready, a shutdown, MariaDB's KILL, a proxy that lost its server
        // or found none, and MySQL's `wait_timeout`.
        1047 | 1053 | 1927 | 2006 | 2013 | 9001 | 9002 | 4031 => ErrorClass::Disconnected,
        // This number is used for any option that forbids a statement.
        1290 if !error.message().contains("read-only") => ErrorClass::Forbidden,
        1290 | 1792 | 1836 => ErrorClass::ReadOnly,
        // This fails only the statement, unless `innodb_rollback_on_timeout` is set.
        1205 => ErrorClass::LockTimeout,
        1142 | 1143 => ErrorClass::Denied,
        1364 => ErrorClass::MissingValue,
        _ if error.code() == Some(DEADLOCK_SQLSTATE) => ErrorClass::Deadlock,
        _ => return None,
    })
}

pub(super) fn error_number(error: &sqlx::Error) -> Option<u16> {
    mysql_error(error).map(MySqlDatabaseError::number)
}

/// Percona XtraDB Cluster and MariaDB with Galera may refuse `GET_LOCK`.
pub(super) fn refuses_named_locks(error: &sqlx::Error) -> bool {
    matches!(error_number(error), Some(1105 | 1235))
}

/// Whether a script that marks and commits has stopped because its mark changed no row or had to
/// wait, because the handler's session forbids the mark, or because its savepoint is gone.
pub(super) fn stopped_before_commit(error: &sqlx::Error) -> bool {
    // A missing savepoint, a wrong value for a variable, a lock timeout, `sql_safe_updates`,
    // `sql_big_selects`, LOCK TABLES, and MariaDB's `max_statement_time`.
    matches!(error_number(error), Some(1305 | 1231 | 1205 | 1175 | 1104 | 1100 | 1969))
}

fn mysql_error(error: &sqlx::Error) -> Option<&MySqlDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}
