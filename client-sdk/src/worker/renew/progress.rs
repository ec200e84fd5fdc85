//! Chooses which handlers' output and progress to send with a renewal.
//!
//! A separate transaction would lock rows that the renewal would then have to skip.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::store::ProgressUpdate;
use taskbell_core::run::Lease;
use tokio::time::Instant;

use super::ActiveLease;

/// Just under a second. Otherwise, of renewals a second apart, only half would carry progress.
const INTERVAL: Duration = Duration::from_millis(900);
/// Keeps a renewal fast. Updates that do not fit are sent first the next time.
const MAX_BYTES: usize = 256 * 1024;

pub(super) struct ProgressBatcher {
    next: Instant,
}

impl ProgressBatcher {
    pub fn new() -> Self {
        Self { next: Instant::now() }
    }

    pub fn collect(&mut self, active_leases: &[Arc<ActiveLease>]) -> Vec<(Lease, ProgressUpdate)> {
        if self.next > Instant::now() {
            return Vec::new();
        }
        let changed =
            active_leases.iter().filter_map(|active| Some((active.output.unsent_since()?, active)));
        let mut changed: Vec<_> = changed.collect();
        changed.sort_by_key(|(since, _)| *since);
        let mut updates = Vec::new();
        let mut bytes = 0;
        for (_, active) in changed {
            let update = active.output.take_unsent();
            bytes += active.lease.run.task_id.len() + update.output.as_deref().map_or(0, str::len);
            updates.push((active.lease.clone(), update));
            self.next = Instant::now() + INTERVAL;
            if bytes >= MAX_BYTES {
                break;
            }
        }
        updates
    }

    /// Sends no progress for a while, in case it was the cause of a failed renewal.
    pub fn pause(&mut self, wait: Duration) {
        self.next = Instant::now() + wait;
    }
}
