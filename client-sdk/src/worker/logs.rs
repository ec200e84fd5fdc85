//! Writes the logs that are too long for the history.
//!
//! It has a connection of its own and short transactions, and takes the shortest logs first. So a
//! flood delays no renewal, no finish and no other run's log.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{LogStore, LogWrite, StoreError};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::renew::Renewer;
use crate::handler::output::{OutputBuffer, Unstored};

const LIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A log that is past its limit only replaces its own end, so it is written once in this many
/// intervals.
const FLOOD_INTERVALS: u64 = 5;
const BYTES_PER_TRANSACTION: usize = 512 << 10;
/// How long an attempt's result waits for the end of its log.
const END_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a takeover waits to read where the stored log ends.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);
/// While the database takes no logs, the oldest are dropped past this.
const MAX_QUEUED_BYTES: usize = 64 << 20;

#[derive(Clone)]
struct QueuedLog {
    token: u64,
    output: Arc<OutputBuffer>,
    /// For a running attempt, the end of its log when it was queued. What follows waits its turn.
    wanted_up_to: u64,
    /// Set if the attempt has ended, and cancelled when all of its log is stored.
    stored: Option<CancellationToken>,
}

pub(crate) struct LogWriter {
    store: LogStore,
    queue: Mutex<Vec<QueuedLog>>,
    has_ended_log: Notify,
    is_failing: AtomicBool,
}

impl LogWriter {
    pub fn new(store: LogStore) -> Self {
        Self {
            store,
            queue: Mutex::default(),
            has_ended_log: Notify::new(),
            is_failing: false.into(),
        }
    }

    /// Continues the log of an attempt that was taken over, whose saved output is `saved`. If its
    /// stored end cannot be read now, the attempt goes on, and the write loop reads it.
    pub async fn resume(&self, token: u64, output: &OutputBuffer, saved: &str) {
        match timeout(RESUME_TIMEOUT, self.store.stored_end(token)).await {
            Ok(Ok(stored)) => output.continue_from(saved, stored),
            _ => output.continue_without_stored_end(saved),
        }
    }

    /// Stores the rest of a log that has ended. After a timeout, that goes on in the background.
    pub async fn finish(&self, token: u64, output: Arc<OutputBuffer>) {
        let stored = CancellationToken::new();
        self.enqueue(QueuedLog {
            token,
            output,
            wanted_up_to: u64::MAX,
            stored: Some(stored.clone()),
        });
        self.has_ended_log.notify_one();
        if !self.is_failing.load(Ordering::Relaxed) {
            let _ = timeout(END_TIMEOUT, stored.cancelled()).await;
        }
    }

    pub async fn write_loop(&self, app: &str, renewer: &Renewer) {
        let mut backoff = Backoff::new(app, "store logs");
        let mut last_look = Instant::now();
        let mut looks = 0;
        loop {
            if last_look.elapsed() >= LIVE_INTERVAL {
                (last_look, looks) = (Instant::now(), looks + 1);
                self.enqueue_running(renewer, looks % FLOOD_INTERVALS == 0);
            }
            if let Err(error) = self.read_stored_ends().await {
                self.is_failing.store(true, Ordering::Relaxed);
                sleep(backoff.failed(&error)).await;
            }
            let batch = self.next_batch();
            if batch.is_empty() {
                let _ = timeout(LIVE_INTERVAL, self.has_ended_log.notified()).await;
                continue;
            }
            let began = Instant::now();
            let (logs, writes): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let written = backoff.check(self.store.write(&writes).await);
            self.is_failing.store(written.is_err(), Ordering::Relaxed);
            match written {
                Ok(()) => {
                    logs.iter().zip(&writes).for_each(|(log, write)| self.confirm(log, write))
                }
                Err(delay) => sleep(delay).await,
            }
            // Logs get at most half of one connection's time.
            sleep(began.elapsed().min(LIVE_INTERVAL)).await;
        }
    }

    async fn read_stored_ends(&self) -> Result<(), StoreError> {
        let logs = self.queue.lock().unwrap().clone();
        for log in logs.iter().filter(|log| log.output.needs_stored_end()) {
            log.output.set_stored_end(self.store.stored_end(log.token).await?);
        }
        Ok(())
    }

    fn enqueue_running(&self, renewer: &Renewer, with_floods: bool) {
        for active in renewer.all() {
            let Unstored { bytes, end, is_past_limit } = active.output.unstored();
            if bytes > 0 && (with_floods || !is_past_limit) {
                self.enqueue(QueuedLog {
                    token: active.lease.token,
                    output: active.output.clone(),
                    wanted_up_to: end,
                    stored: None,
                });
            }
        }
    }

    fn enqueue(&self, log: QueuedLog) {
        let mut queue = self.queue.lock().unwrap();
        match queue.iter_mut().find(|queued| queued.token == log.token) {
            Some(queued) if log.stored.is_some() => *queued = log,
            Some(_) => {}
            None => queue.push(log),
        }
    }

    fn next_batch(&self) -> Vec<(QueuedLog, LogWrite)> {
        let mut queue = self.queue.lock().unwrap();
        let size = |log: &QueuedLog| log.output.unstored().bytes;
        let mut excess = queue.iter().map(size).sum::<usize>().saturating_sub(MAX_QUEUED_BYTES);
        // A log whose attempt still runs or waits would not be freed.
        queue.retain(|log| {
            let is_dropped = excess > 0 && Arc::strong_count(&log.output) == 1;
            excess = excess.saturating_sub(if is_dropped { size(log) } else { 0 });
            !is_dropped
        });
        let mut logs = queue.clone();
        drop(queue);
        logs.sort_by_cached_key(size);
        let mut room = BYTES_PER_TRANSACTION;
        let with_write = |log: QueuedLog| {
            let write = log.output.next_write(log.token, room).filter(|_| room > 0)?;
            room = room.saturating_sub(write.chunks.iter().map(|chunk| chunk.text.len()).sum());
            Some((log, write))
        };
        logs.into_iter().filter_map(with_write).collect()
    }

    fn confirm(&self, log: &QueuedLog, write: &LogWrite) {
        log.output.mark_stored(write);
        let is_up_to_date = write.chunks.last().is_none_or(|last| last.end() >= log.wanted_up_to);
        let is_done = |queued: &mut QueuedLog| {
            queued.token == log.token
                && (write.is_last || (queued.stored.is_none() && is_up_to_date))
        };
        for done in self.queue.lock().unwrap().extract_if(.., is_done) {
            done.stored.iter().for_each(CancellationToken::cancel);
        }
    }
}
