//! Takes a bulk action through its batches. The process that started it does so, and any server
//! takes over if that stops.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::admin::BulkStep;
use taskbell_backends::store::{Committed, Store, StoreError};
use taskbell_core::admin::bulk::BatchSize;
use tokio::time::{Instant, sleep};

/// An action whose next batch is this late has no runner.
pub const STALLED_AFTER: Duration = Duration::from_secs(3);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

struct Runner<'a> {
    store: &'a Store,
    id: u64,
    size: BatchSize,
    position: Option<String>,
}

/// Returns when the action has ended. It retries after any error.
pub async fn run(app: &str, store: &Store, id: u64, announce: impl Fn(Committed)) {
    let mut backoff = Backoff::new(app, "go on with a bulk action");
    let mut runner = Runner { store, id, size: BatchSize::default(), position: None };
    loop {
        match backoff.check(runner.step(&announce).await) {
            Ok(true) => {}
            Ok(false) => return,
            Err(delay) => {
                runner.size = BatchSize::default();
                sleep(delay).await;
            }
        }
    }
}

impl Runner<'_> {
    /// Returns whether the action goes on.
    async fn step(&mut self, announce: impl Fn(Committed)) -> Result<bool, StoreError> {
        let admin = self.store.admin();
        let began = Instant::now();
        let mut batch = match admin.step_bulk(self.id, self.size, &mut self.position).await? {
            BulkStep::Ended => return Ok(false),
            BulkStep::Wait(wait) => {
                sleep(wait.min(KEEP_ALIVE_INTERVAL)).await;
                return Ok(true);
            }
            BulkStep::Changed(batch) => batch,
        };
        batch.committed.drain(..).for_each(announce);
        // Lets other writers in, which on SQLite wait for the whole database.
        sleep(began.elapsed() / 4).await;
        let mut kept_alive = Instant::now();
        while admin.is_batch_waiting(&mut batch).await? {
            sleep((began.elapsed() / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            if kept_alive.elapsed() > KEEP_ALIVE_INTERVAL {
                kept_alive = Instant::now();
                if !admin.keep_bulk_alive(self.id).await? {
                    return Ok(false);
                }
            }
        }
        self.size = self.size.after(began.elapsed());
        Ok(true)
    }
}
