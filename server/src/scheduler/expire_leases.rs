//! The loop that expires the leases of dead workers, and logs jumps of the database's clock.

use std::time::Duration;

use taskbell_backends::store::{RunStore, StoreError};
use taskbell_core::duration;
use tracing::warn;

use super::app::App;
use super::periodic::Periodic;

pub(super) struct LeaseExpiry<'a> {
    pub app: &'a App,
    pub runs: &'a RunStore,
}

impl Periodic for LeaseExpiry<'_> {
    const JOB: &'static str = "expire leases";
    const INTERVAL: Duration = Duration::from_secs(1);
    const IDLE_INTERVAL: Duration = Duration::from_secs(10);

    async fn run_once(&mut self) -> Result<(), StoreError> {
        let app = self.app;
        let result = self.runs.expire_leases(|committed| _ = app.announce(committed)).await;
        if let Some(jump) = self.runs.take_clock_jump() {
            let direction = if jump.is_positive() { "forward" } else { "back" };
            let by = duration::roughly(jump.unsigned_abs());
            warn!(app = app.name, by, "the database's clock has jumped {direction}");
        }
        result
    }
}
