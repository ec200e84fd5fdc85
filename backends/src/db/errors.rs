//! Telling an error of the connection or the whole server from an error of one statement.

use crate::store::StoreError;

impl StoreError {
    /// The connection broke, or its server cannot be reached or takes no writes. That says nothing
    /// against the statement, which may well work on another connection.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Connect(_) | Self::ReadOnly => true,
            Self::Database(error) => is_disconnection(error) || is_read_only(error),
            _ => false,
        }
    }
}

pub(crate) fn is_disconnection(error: &sqlx::Error) -> bool {
    // A Galera node that is not ready, a shutdown, MariaDB's KILL, a proxy that lost its server or
    // found none, and MySQL's `wait_timeout`.
    const NUMBERS: [u16; 8] = [1047, 1053, 1927, 2006, 2013, 9001, 9002, 4031];
    matches!(error, sqlx::Error::Io(_))
        || mysql_error(error).is_some_and(|(number, _)| NUMBERS.contains(&number))
}

pub(crate) fn is_read_only(error: &sqlx::Error) -> bool {
    match mysql_error(error) {
        // This one stands for any option that forbids a statement.
        Some((1290, message)) => message.contains("read-only"),
        Some((1792 | 1836, _)) => true,
        _ => false,
    }
}

/// Its number and message.
pub(crate) fn mysql_error(error: &sqlx::Error) -> Option<(u16, &str)> {
    #[cfg(feature = "mysql")]
    if let Some(error) = error.as_database_error() {
        let error = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()?;
        return Some((error.number(), error.message()));
    }
    let _ = error;
    None
}
