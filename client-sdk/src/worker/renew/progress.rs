//! Which handlers' lines and progress go along with a renewal.
//!
//! A transaction of their own would lock rows that the renewal then has to skip.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::store::ProgressUpdate;
use taskbell_core::run::Lease;
use tokio::time::Instant;

use super::Holding;

/// A little under a second, or renewals a second apart would miss every other turn.
const INTERVAL: Duration = Duration::from_millis(900);
/// Keeps a renewal quick. Those that do not fit go first the next time.
const MAX_BYTES: usize = 256 * 1024;

pub(crate) struct Bulletins {
    next: Instant,
}

impl Bulletins {
    pub fn new() -> Self {
        Self { next: Instant::now() }
    }

    pub fn collect(&mut self, holdings: &[Arc<Holding>]) -> Vec<(Lease, ProgressUpdate)> {
        if self.next > Instant::now() {
            return Vec::new();
        }
        let changed = holdings.iter().filter_map(|it| Some((it.journal.unsent_since()?, it)));
        let mut changed: Vec<_> = changed.collect();
        changed.sort_by_key(|(since, _)| *since);
        let (mut bulletins, mut bytes) = (Vec::new(), 0);
        for (_, holding) in changed {
            let bulletin = holding.journal.send();
            bytes +=
                holding.lease.run.task_id.len() + bulletin.output.as_deref().map_or(0, str::len);
            bulletins.push((holding.lease.clone(), bulletin));
            self.next = Instant::now() + INTERVAL;
            if bytes >= MAX_BYTES {
                break;
            }
        }
        bulletins
    }

    /// Leaves renewals to themselves for a while, in case it was the bulletins that failed one.
    pub fn hold_back(&mut self, wait: Duration) {
        self.next = Instant::now() + wait;
    }
}
