//! The errors of connecting, checking the schema and migrating.

use std::io::ErrorKind;
use std::path::PathBuf;

use jiff::tz::Offset;

use crate::zone::{zone_name, zone_value};

/// Why a database cannot be used or migrated. The message never contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("database_url: {0}")]
    Url(String),
    #[error("database_url: cannot connect: {}{}", driver_message(.0), connect_advice(.0))]
    Connect(sqlx::Error),
    #[error(
        "the database does not have Taskbell's tables; run `taskbell migrate` (on PostgreSQL, first \
         check search_path, and the role's USAGE on the schema)"
    )]
    Missing,
    #[error("database_url: there is no file {0:?}; correct it, or run `taskbell migrate`")]
    NoFile(PathBuf),
    #[error(
        "the schema is version {found} and this release needs {needed}; run `taskbell migrate`"
    )]
    Behind { found: u32, needed: u32 },
    #[error("the schema needs Taskbell {release} or later; this is {}", env!("CARGO_PKG_VERSION"))]
    TooNew { release: String },
    #[error("TaskSetting holds {value:?} for {name}, which must be like {example:?}")]
    Setting { name: &'static str, value: String, example: &'static str },
    #[error("the server is version {found}; Taskbell needs {needed} or later")]
    OldServer { found: String, needed: &'static str },
    #[error(
        "no schema of the search path exists and may be used; grant USAGE and CREATE on one, or add \
         ?search_path=NAME to database_url"
    )]
    NoSchema,
    #[error("PostgreSQL's times carry their own zone, so remove column_time_zone")]
    ZoneNotUsed,
    /// The tables are not as this release needs them. The user must fix the `faults`, and `migrate`
    /// then fixes the `differences`.
    #[error("{}", describe(.faults, .differences))]
    Differs { faults: Vec<String>, differences: Vec<String> },
    #[error(
        "the database's NOW() is not always UTC (it can be {zone}), so set column_time_zone \
         (--column-time-zone): \"{zone}\" if times in Task are written that way, or else \"UTC\"",
        zone = zone_name(*.clock)
    )]
    ZoneNeeded { clock: Offset },
    #[error("column_time_zone must be whole minutes, such as \"+05:45\"")]
    ZoneWithSeconds,
    #[error(
        "column_time_zone is {}, but the database records {}; correct the setting, or stop \
         Taskbell, convert the times in Task, and run: \
         UPDATE TaskSetting SET value = '{}' WHERE name = 'column_time_zone'",
        zone_name(*.configured), zone_name(*.recorded), zone_value(*.configured)
    )]
    ZoneDiffers { recorded: Offset, configured: Offset },
    #[error(
        "gave up waiting for a lock to run `{0}`; end the transaction that holds it, and run \
         `taskbell migrate` again"
    )]
    Busy(String),
    #[error("`{statement}` failed: {}", driver_message(.cause))]
    Statement { statement: String, cause: sqlx::Error },
}

/// The driver ends PostgreSQL's message with a line of the server's source, which would be taken for
/// one of the user's.
pub fn driver_message(cause: &sqlx::Error) -> String {
    match cause.as_database_error() {
        #[cfg(feature = "postgres")]
        Some(error) if error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>().is_some() => {
            error.message().into()
        }
        _ => cause.to_string(),
    }
}

fn describe(faults: &[String], differences: &[String]) -> String {
    let (faults, differences) = (faults.join("; "), differences.join("; "));
    match (faults.is_empty(), differences.is_empty()) {
        (true, _) => format!("{differences}; run `taskbell migrate`"),
        (false, true) => faults,
        (false, false) => {
            format!("{faults}. After that, `taskbell migrate` fixes: {differences}")
        }
    }
}

/// Returns advice to append to a connection error whose own message does not say what to do, or
/// else an empty string.
pub fn connect_advice(error: &sqlx::Error) -> &'static str {
    let is_unreadable = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::PermissionDenied);
    match error {
        sqlx::Error::Io(error) if is_unreadable(error.kind()) => {
            "; check the files that the URL's parameters name"
        }
        #[cfg(any(feature = "mysql", feature = "postgres"))]
        sqlx::Error::Io(error) if is_invalid_certificate(error) => {
            "; ssl-ca must name the authority that signed the server's certificate, and with \
             verify_identity the certificate must name the host (on PostgreSQL: sslrootcert and \
             verify-full)"
        }
        _ => "",
    }
}

/// Whether a TLS handshake failed on the server's certificate. rustls wraps that in an I/O error.
#[cfg(any(feature = "mysql", feature = "postgres"))]
fn is_invalid_certificate(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}
