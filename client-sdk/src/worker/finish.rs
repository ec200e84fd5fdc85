//! Recording how attempts ended, in batches of whatever has accumulated.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;
use taskbell_backends::backoff::{Backoff, should_log};
use taskbell_backends::store::{Finished, StoreError, WriteFailure};
use taskbell_core::rules::Report;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::runtime::Crew;
use super::slots::Slot;

const BATCH: usize = 500;
/// A row is usually locked by a sibling shard's finish, for a moment; a user may keep it for long.
const FIRST_BUSY_WAIT: Duration = Duration::from_millis(2);
const MAX_BUSY_WAIT: Duration = Duration::from_millis(250);
/// Then the report is stored for a server to apply.
const MAX_BUSY_TIME: Duration = Duration::from_secs(1);

struct Submission {
    report: Report,
    /// Freed as the report joins a batch, so claims cannot run far ahead of finishes.
    slot: Option<Slot>,
    since: Instant,
    recorded: oneshot::Sender<()>,
}

/// A report that met a locked row.
struct Busy {
    submission: Submission,
    wait: Duration,
    retry_at: Instant,
}

pub(crate) struct Finisher(mpsc::UnboundedSender<Submission>);

pub(crate) struct Reports(mpsc::UnboundedReceiver<Submission>);

pub(crate) fn channel() -> (Finisher, Reports) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Finisher(sender), Reports(receiver))
}

impl Finisher {
    /// Resolves once the report is applied or stored, or is known to be too late.
    pub fn record(&self, report: Report, slot: Option<Slot>) -> impl Future<Output = ()> + use<> {
        let (recorded, done) = oneshot::channel();
        let _ = self.0.send(Submission { report, slot, since: Instant::now(), recorded });
        done.map(drop)
    }
}

impl Reports {
    pub async fn keep_recording(mut self, crew: &Crew) {
        let mut backoff = Backoff::new(crew.app(), "record how runs ended");
        let mut busy: Vec<Busy> = Vec::new();
        loop {
            let batch = self.next_batch(&mut busy).await;
            let submissions: Vec<_> = batch.iter().map(|(submission, _)| submission).collect();
            let unrecorded = loop {
                match backoff.check(record(crew, &submissions).await) {
                    Ok(unrecorded) => break unrecorded,
                    Err(pause) => sleep(pause).await,
                }
            };
            for (submission, wait) in batch {
                if unrecorded.contains(&submission.report.lease.token) {
                    let wait = (wait * 2).clamp(FIRST_BUSY_WAIT, MAX_BUSY_WAIT);
                    busy.push(Busy { submission, wait, retry_at: Instant::now() + wait });
                } else {
                    let _ = submission.recorded.send(());
                }
            }
        }
    }

    /// New reports and those due for another try, each with how long it last waited.
    async fn next_batch(&mut self, busy: &mut Vec<Busy>) -> Vec<(Submission, Duration)> {
        let mut fresh = Vec::new();
        let receiving = self.0.recv_many(&mut fresh, BATCH);
        match busy.iter().map(|busy| busy.retry_at).min() {
            Some(retry_at) => drop(timeout_at(retry_at, receiving).await),
            None => drop(receiving.await),
        }
        fresh.iter_mut().for_each(|submission| drop(submission.slot.take()));
        let now = Instant::now();
        let retries = busy.extract_if(.., |busy| busy.retry_at <= now).take(BATCH);
        let retries = retries.map(|busy| (busy.submission, busy.wait));
        retries.chain(fresh.into_iter().map(|submission| (submission, Duration::ZERO))).collect()
    }
}

/// Applies the reports, and stores those that cannot be applied. Gives the tokens of the others,
/// which must be made again.
async fn record(crew: &Crew, submissions: &[&Submission]) -> Result<HashSet<u64>, StoreError> {
    let app = crew.app();
    let reports: Vec<_> = submissions.iter().map(|it| it.report.clone()).collect();
    let Finished { busy, applied } = match crew.store.runs().finish(&reports).await {
        Ok(finished) => finished,
        Err(error) if error.is_outage() => return Err(error),
        Err(error) => {
            let unstored = crew.store.runs().store_reports(&reports).await?;
            if should_log(&[app, "unfinished", ""]) {
                warn!(app, %error, "cannot record how runs ended; a server will do so");
            }
            return Ok(unstored.into_iter().collect());
        }
    };
    let refused = applied.refused.iter().filter(|(_, refusal)| *refusal != WriteFailure::NotTried);
    let refused: HashSet<_> = refused.map(|(task_id, _)| task_id.clone()).collect();
    crew.announce(applied);

    let (mut busy, mut blocked) = (HashSet::from_iter(busy), Vec::new());
    for Submission { report, since, .. } in submissions {
        let (task, token) = (&report.lease.run.task_id, &report.lease.token);
        if (refused.contains(task) || since.elapsed() > MAX_BUSY_TIME) && busy.remove(token) {
            if !refused.contains(task) && should_log(&[app, "busy", task]) {
                warn!(app, task, "an attempt has ended, but someone holds its task's row locked");
            }
            blocked.push(report.clone());
        }
    }
    if !blocked.is_empty() {
        busy.extend(crew.store.runs().store_reports(&blocked).await?);
    }
    Ok(busy)
}
