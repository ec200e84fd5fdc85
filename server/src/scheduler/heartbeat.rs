//! The loop that records in the app's database that a server is running, and what it hides.

use std::time::Duration;

use taskbell_backends::store::{Store, StoreError};
use taskbell_core::admin::issue::SERVER_HEARTBEAT_INTERVAL;
use taskbell_core::redact::RedactedKeys;

use super::periodic::Periodic;

pub(super) struct Heartbeat<'a> {
    pub store: &'a Store,
    pub redact: &'a RedactedKeys,
}

impl Periodic for Heartbeat<'_> {
    const JOB: &'static str = "record the server's heartbeat";
    const INTERVAL: Duration = SERVER_HEARTBEAT_INTERVAL;
    const IDLE_INTERVAL: Duration = SERVER_HEARTBEAT_INTERVAL;

    async fn run_once(&mut self) -> Result<(), StoreError> {
        if !self.redact.is_empty() {
            // A server with an older configuration may have removed some.
            self.store.controls().update_redacted_keys(|keys| keys.union(self.redact)).await?;
        }
        self.store.admin().record_server_heartbeat().await
    }
}
