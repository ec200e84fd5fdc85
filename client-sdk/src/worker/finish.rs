//! The finish stage of a run: records how the attempt ended. Reports that pile up are written in
//! one batch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::log_limit::should_log;
use taskbell_backends::store::{Finished, RunStore, StoreError, WriteFailure};
use taskbell_core::duration::next_backoff;
use taskbell_core::rules::Report;
use taskbell_core::run::history::Outcome;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tracing::warn;

use super::announce::Announcer;
use super::slots::Slot;

const MAX_BATCH: usize = 500;
/// After a batch of this size, many runs are ending, so the next batch collects reports for
/// `BATCH_INTERVAL`. Most of a small transaction's cost is fixed.
const MIN_BATCH_TO_COLLECT: usize = 3;
const BATCH_INTERVAL: Duration = Duration::from_millis(25);
/// The first retry delay for a locked row. Another shard's finish usually holds the lock for a
/// moment, but a user's transaction may hold it for long.
const FIRST_BUSY_WAIT: Duration = Duration::from_millis(2);
const MAX_BUSY_WAIT: Duration = Duration::from_millis(250);
/// If the row is still locked after this long, the report is stored for a server to apply.
const MAX_BUSY_TIME: Duration = Duration::from_secs(1);

/// An attempt's outcome and error in the history. `None` if this worker has written no entry for it.
pub(super) type Recorded = Option<(Outcome, Option<String>)>;

/// How soon a report must be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Other runs may be waiting for it.
    Now,
    InBatch,
}

struct Submission {
    report: Report,
    urgency: Urgency,
    /// Freed when the report joins a batch, so that claims cannot run far ahead of finishes.
    slot: Option<Slot>,
    since: Instant,
    recorded: oneshot::Sender<Recorded>,
}

/// A report that is waiting to be retried because its row was locked.
struct Busy {
    submission: Submission,
    wait: Duration,
    retry_at: Instant,
}

/// What became of a batch of reports, by fencing token.
struct Written {
    /// Those that were neither applied nor stored, and must be retried.
    unrecorded: HashSet<u64>,
    outcomes: HashMap<u64, (Outcome, Option<String>)>,
}

/// Submits reports to the [`FinishLoop`].
pub(super) struct Finisher(mpsc::UnboundedSender<Submission>);

/// Writes the submitted reports to the database.
pub(crate) struct FinishLoop {
    batcher: Batcher,
    writer: Writer,
}

struct Writer {
    app: String,
    runs: RunStore,
    announcer: Arc<Announcer>,
}

/// Gathers the submissions into batches.
struct Batcher {
    submissions: mpsc::UnboundedReceiver<Submission>,
    /// The next batch so far.
    fresh: Vec<Submission>,
}

pub(super) fn channel(
    app: &str,
    runs: RunStore,
    announcer: Arc<Announcer>,
) -> (Finisher, FinishLoop) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let batcher = Batcher { submissions: receiver, fresh: Vec::new() };
    let writer = Writer { app: app.to_owned(), runs, announcer };
    (Finisher(sender), FinishLoop { batcher, writer })
}

impl Finisher {
    /// Resolves once the report is applied or stored, or is known to be too late.
    pub fn record(
        &self,
        report: Report,
        slot: Option<Slot>,
        urgency: Urgency,
    ) -> impl Future<Output = Recorded> + use<> {
        let (recorded, done) = oneshot::channel();
        let _ = self.0.send(Submission { report, urgency, slot, since: Instant::now(), recorded });
        done.map(Result::unwrap_or_default)
    }
}

impl FinishLoop {
    pub async fn run(self) {
        let Self { mut batcher, writer } = self;
        let mut backoff = Backoff::new(&writer.app, "record how runs ended");
        let mut busy: Vec<Busy> = Vec::new();
        loop {
            let batch = batcher.next_batch(&mut busy).await;
            let should_collect = batch.len() >= MIN_BATCH_TO_COLLECT;
            let collecting = should_collect.then(|| timeout(BATCH_INTERVAL, batcher.collect()));
            let writing = async {
                let submissions: Vec<_> = batch.iter().map(|(submission, _)| submission).collect();
                let written = backoff.retry(|| writer.record(&submissions)).await;
                busy.extend(answer(batch, written));
            };
            tokio::join!(writing, OptionFuture::from(collecting));
        }
    }
}

/// Tells each submitter its outcome, and returns the submissions that must be retried.
fn answer(batch: Vec<(Submission, Duration)>, mut written: Written) -> Vec<Busy> {
    let mut busy = Vec::new();
    for (submission, wait) in batch {
        let token = submission.report.lease.token;
        if written.unrecorded.contains(&token) {
            let wait = next_backoff(wait, FIRST_BUSY_WAIT, MAX_BUSY_WAIT);
            busy.push(Busy { submission, wait, retry_at: Instant::now() + wait });
        } else {
            let _ = submission.recorded.send(written.outcomes.remove(&token));
        }
    }
    busy
}

impl Batcher {
    /// Returns the new reports and those due for a retry, each with its last retry delay.
    async fn next_batch(&mut self, busy: &mut Vec<Busy>) -> Vec<(Submission, Duration)> {
        let retry_at = busy.iter().map(|busy| busy.retry_at).min();
        match retry_at {
            _ if !self.fresh.is_empty() => _ = self.receive().now_or_never(),
            Some(retry_at) => _ = timeout_at(retry_at, self.receive()).await,
            None => self.receive().await,
        }
        let now = Instant::now();
        let retries = busy.extract_if(.., |busy| busy.retry_at <= now).take(MAX_BATCH);
        let retries = retries.map(|busy| (busy.submission, busy.wait));
        retries.chain(self.fresh.drain(..).map(|submission| (submission, Duration::ZERO))).collect()
    }

    /// Adds to the next batch until it is large enough or has an urgent report.
    async fn collect(&mut self) {
        let is_urgent = |submission: &Submission| submission.urgency == Urgency::Now;
        while self.fresh.len() < MAX_BATCH / 2 && !self.fresh.iter().any(is_urgent) {
            self.receive().await;
        }
    }

    async fn receive(&mut self) {
        let known = self.fresh.len();
        self.submissions.recv_many(&mut self.fresh, MAX_BATCH - known).await;
        for submission in &mut self.fresh[known..] {
            submission.slot = None;
        }
    }
}

impl Writer {
    /// Applies the reports, and stores those that cannot be applied.
    async fn record(&self, submissions: &[&Submission]) -> Result<Written, StoreError> {
        let app = self.app.as_str();
        let reports: Vec<_> =
            submissions.iter().map(|submission| submission.report.clone()).collect();
        let Finished { busy, committed: applied } = match self.runs.finish(&reports).await {
            Ok(finished) => finished,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => {
                let unstored = self.runs.store_reports(&reports).await?;
                if should_log(&[app, "unfinished", ""]) {
                    warn!(app, %error, "cannot record how runs ended; a server will do so");
                }
                let unrecorded = unstored.into_iter().collect();
                return Ok(Written { unrecorded, outcomes: HashMap::new() });
            }
        };
        let refused =
            applied.refused.iter().filter(|(_, failure)| *failure != WriteFailure::NotTried);
        let refused: HashSet<_> = refused.map(|(task_id, _)| task_id.clone()).collect();
        let outcomes = (applied.history.iter())
            .filter_map(|entry| {
                Some((entry.holder.as_ref()?.token, (entry.outcome, entry.error.clone())))
            })
            .collect();
        self.announcer.announce(applied);

        let mut busy = HashSet::from_iter(busy);
        let mut blocked = Vec::new();
        for Submission { report, since, .. } in submissions {
            let task = &report.lease.run.task_id;
            let token = &report.lease.token;
            if (refused.contains(task) || since.elapsed() > MAX_BUSY_TIME) && busy.remove(token) {
                if !refused.contains(task) && should_log(&[app, "busy", task]) {
                    warn!(
                        app,
                        task, "an attempt has ended, but another transaction has locked its task"
                    );
                }
                blocked.push(report.clone());
            }
        }
        if !blocked.is_empty() {
            busy.extend(self.runs.store_reports(&blocked).await?);
        }
        Ok(Written { unrecorded: busy, outcomes })
    }
}

#[cfg(test)]
mod tests {
    use taskbell_core::rules::Ending;
    use taskbell_core::run::{Lease, RunKey};

    use super::*;

    #[test]
    fn a_batch_collects_reports_until_it_is_large_or_one_is_urgent() {
        let is_ready = |urgencies: &[Urgency]| {
            let (sender, submissions) = mpsc::unbounded_channel();
            let finisher = Finisher(sender);
            for urgency in urgencies {
                let lease = Lease { run: RunKey { task_id: "a".into(), shard: 0 }, token: 1 };
                drop(finisher.record(Report::new(lease, Ending::Succeeded), None, *urgency));
            }
            Batcher { submissions, fresh: Vec::new() }.collect().now_or_never().is_some()
        };
        assert!(!is_ready(&[Urgency::InBatch; 249]));
        assert!(is_ready(&[Urgency::InBatch; 250]));
        assert!(is_ready(&[Urgency::InBatch, Urgency::Now]));
    }
}
