//! A run whose handler is in another process.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::store::MarkState;
use taskbell_core::rules::Ending;
use taskbell_core::run::Phase;
use taskbell_core::run::step::Suspension;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::ContextExt;
use crate::transaction::CommitStatus;
use crate::worker::extension::{Disposition, Extension};
use crate::{Context, Ended, Error, Outcome, ShardResult, Stop};

/// How a remote handler ended. If it was cancelled, that reason is recorded instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RemoteOutcome {
    Succeeded,
    Failed(String),
    GaveUp(String),
    Snoozed(Duration),
    Suspended(Suspension),
    NotStarted,
    /// The handler had started, and its worker is stopping.
    Interrupted,
    /// Its worker stopped it because the lease could not be confirmed.
    Lost(String),
    /// Its worker is gone, or has forgotten it.
    Died(String),
}

/// What the worker should do with each attempt whose remote run has ended or been dropped, by
/// fencing token.
#[derive(Debug, Default)]
pub(super) struct Dispositions(Mutex<HashMap<u64, Disposition>>);

impl Dispositions {
    pub fn set(&self, token: u64, disposition: Disposition) {
        self.0.lock().unwrap().insert(token, disposition);
    }
}

impl Extension for Dispositions {
    fn disposition(&self, token: u64) -> Disposition {
        self.0.lock().unwrap().remove(&token).unwrap_or_default()
    }
}

/// Dropping it abandons the run: nothing is recorded, and its lease and lock are left to expire.
#[derive(Debug)]
pub struct RemoteRun {
    cx: Context,
    shard_results: Vec<ShardResult>,
    outcome: oneshot::Sender<Outcome>,
    proxy_gone: CancellationToken,
    dispositions: Arc<Dispositions>,
}

impl RemoteRun {
    pub fn context(&self) -> &Context {
        &self.cx
    }

    pub fn token(&self) -> u64 {
        self.cx.fencing_token().get()
    }

    /// Finds why the handler's mark changed no row. If the run cannot go on, it is cancelled now,
    /// so that the history has that reason and not the handler's.
    pub fn mark_state(
        &self,
        commits: Option<u32>,
    ) -> impl Future<Output = Result<MarkState, Error>> + Send + use<> {
        let cx = self.cx.clone();
        async move {
            let state = cx.client().store.runs().mark_state(&cx.0.claim.lease, commits).await?;
            match state {
                MarkState::Orphaned => cx.0.cancel.request(Ending::Cancelled),
                MarkState::LeaseLost => cx.cancel_as_lost("its lease was taken back"),
                MarkState::CommitLost => cx.0.cancel.request(Ending::commit_lost()),
                MarkState::Held | MarkState::Completed => {}
            }
            Ok(state)
        }
    }

    pub fn phase(&self) -> Phase {
        self.cx.0.claim.run.phase
    }

    /// Empty, unless this is the after-round handler.
    pub fn shard_results(&self) -> &[ShardResult] {
        &self.shard_results
    }

    /// Records how many steps and checkpoints the handler has seen commit.
    pub fn set_commits(&self, commits: u32) {
        self.cx.0.commits.store(commits, Relaxed);
    }

    /// Records that the handler wrote a mark. The run then succeeds only if that was committed.
    pub fn set_marked(&self, marked: CommitStatus) {
        let _ = self.cx.0.marked.set(marked);
    }

    /// The timeout in the row's `options`, ignoring the handler's default.
    pub fn timeout(&self) -> Option<Duration> {
        self.cx.0.claim.work.options.timeout.map(|text| text.0)
    }

    pub fn has_mutex(&self) -> bool {
        self.cx.0.claim.work.placement.mutex.is_some()
    }

    /// Drops what was logged before a takeover, because the log will be read again from its start.
    pub fn restart_log(&self) {
        self.cx.0.output.continue_from("", None);
    }

    /// Resolves, with the reason, when the handler should be told to stop. The run stays leased
    /// until it is ended or dropped.
    pub fn cancelled(&self) -> impl Future<Output = Ended> + Send + use<> {
        let cancel = self.cx.0.cancel.clone();
        async move {
            cancel.requested().await;
            cancel.reason().and_then(Ending::outcome).map_or(Ended::Cancelled, |(ended, _)| ended)
        }
    }

    /// Ends the run immediately, even if the future is dropped. The future returns true once the
    /// outcome is recorded or known to be too late, and false if the proxy stops first.
    pub fn end(self, answer: RemoteOutcome) -> impl Future<Output = bool> + Send + use<> {
        let stop_for = |ending| {
            self.cx.0.cancel.request(ending);
            self.cx.check_cancelled()
        };
        let outcome = match answer {
            RemoteOutcome::Succeeded => Ok(()),
            RemoteOutcome::Failed(error) => Err(Stop::retry(error)),
            RemoteOutcome::GaveUp(error) => Err(Stop::give_up(error)),
            RemoteOutcome::Snoozed(wait) => Err(Stop::Snooze(wait)),
            RemoteOutcome::Suspended(suspension) => Err(self.cx.suspend(suspension)),
            RemoteOutcome::Interrupted => stop_for(Ending::Interrupted),
            RemoteOutcome::Lost(cause) => stop_for(Ending::Lost(cause)),
            RemoteOutcome::Died(cause) => stop_for(Ending::Died(cause)),
            RemoteOutcome::NotStarted => stop_for(Ending::NotStarted),
        };
        let recorded = CancellationToken::new();
        self.dispositions.set(self.token(), Disposition::RecordAndSignal(recorded.clone()));
        let _ = self.outcome.send(outcome);
        let gone = self.proxy_gone;
        async move {
            tokio::select! {
                biased;
                () = gone.cancelled() => false,
                () = recorded.cancelled() => true,
            }
        }
    }
}

/// The runs that a proxy has claimed. Dropping it requeues those that were not received.
pub struct ClaimedRuns(mpsc::UnboundedReceiver<RemoteRun>);

impl ClaimedRuns {
    /// This is cancel-safe.
    pub async fn next(&mut self) -> Option<RemoteRun> {
        self.0.recv().await
    }

    pub fn try_next(&mut self) -> Option<RemoteRun> {
        self.0.try_recv().ok()
    }
}

impl Drop for ClaimedRuns {
    fn drop(&mut self) {
        self.0.close();
        while let Some(run) = self.try_next() {
            drop(run.end(RemoteOutcome::NotStarted));
        }
    }
}

/// The handler for all of a proxy's types. It passes each run on and waits for its outcome.
pub(super) struct Dispatcher {
    claimed: mpsc::UnboundedSender<RemoteRun>,
    taken_over: mpsc::UnboundedSender<RemoteRun>,
    proxy_gone: CancellationToken,
    dispositions: Arc<Dispositions>,
}

impl Dispatcher {
    /// Also returns the receivers of the runs that are claimed and of those that are taken over.
    pub fn new(
        proxy_gone: CancellationToken,
        dispositions: Arc<Dispositions>,
    ) -> (Self, ClaimedRuns, mpsc::UnboundedReceiver<RemoteRun>) {
        let (claimed, runs) = mpsc::unbounded_channel();
        let (taken_over, takeovers) = mpsc::unbounded_channel();
        (Self { claimed, taken_over, proxy_gone, dispositions }, ClaimedRuns(runs), takeovers)
    }

    pub fn handle(
        &self,
        cx: Context,
        shard_results: Vec<ShardResult>,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        let (outcome, answered) = oneshot::channel();
        let run = RemoteRun {
            cx: cx.clone(),
            shard_results,
            outcome,
            proxy_gone: self.proxy_gone.clone(),
            dispositions: self.dispositions.clone(),
        };
        if cx.0.claim.taken_over.is_some() {
            let _ = self.taken_over.send(run);
        } else if let Err(unsent) = self.claimed.send(run) {
            drop(unsent.0.end(RemoteOutcome::NotStarted));
        }
        let dispositions = self.dispositions.clone();
        async move {
            answered.await.unwrap_or_else(|_| {
                dispositions.set(cx.fencing_token().get(), Disposition::Abandon);
                Err(Stop::Interrupted)
            })
        }
    }
}
