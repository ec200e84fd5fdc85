//! The loop that records in the app's database that a server is running.

use std::time::Duration;

use taskbell_backends::store::{Store, StoreError};
use taskbell_core::admin::issue::SERVER_HEARTBEAT_INTERVAL;

use super::periodic::Periodic;

pub(super) struct Heartbeat<'a>(pub &'a Store);

impl Periodic for Heartbeat<'_> {
    const JOB: &'static str = "record the server's heartbeat";
    const INTERVAL: Duration = SERVER_HEARTBEAT_INTERVAL;
    const IDLE_INTERVAL: Duration = SERVER_HEARTBEAT_INTERVAL;

    async fn run_once(&mut self) -> Result<(), StoreError> {
        self.0.admin().record_server_heartbeat().await
    }
}
