//! What the checks of one app share.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::config::{AppConfig, Config};

/// The remedy for a database that does not answer.
pub const CHECK_DATABASE: &str =
    "check database_url, and that the database runs and can be reached";

/// The canary version that separates the doctor's pings and worker from the app's own.
pub const DOCTOR_CANARY: &str = "taskbell-doctor";

/// The app that is being checked, and the doctor's settings.
pub struct AppContext<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub app: &'a AppConfig,
    /// How long each check may take.
    pub timeout: Duration,
    pub interrupted: &'a CancellationToken,
}
