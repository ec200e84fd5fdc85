//! A run whose handler is elsewhere.

use std::time::Duration;

use taskbell_core::rules::Ending;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Context, Ended, Outcome, Stop};

/// How a remote handler ended. If it was cancelled, that reason is recorded instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Succeeded,
    Failed(String),
    GaveUp(String),
    Snoozed(Duration),
    NotStarted,
    /// It had started, and its worker is stopping.
    Interrupted,
    /// Its worker stopped it, for want of a confirmed lease.
    Lost(String),
    /// Its worker is gone, or has forgotten it.
    Died(String),
}

/// What its attempt is to do once a remote run is let go.
#[derive(Debug)]
pub(crate) enum Fate {
    /// Record nothing and release nothing.
    Abandoned,
    /// Cancel this once the end is recorded.
    Awaited(CancellationToken),
}

/// Dropping it walks away from the run.
#[derive(Debug)]
pub struct RemoteRun {
    cx: Context,
    outcome: oneshot::Sender<Outcome>,
    stand_in_gone: CancellationToken,
}

impl RemoteRun {
    pub fn context(&self) -> &Context {
        &self.cx
    }

    pub fn token(&self) -> u64 {
        self.cx.fencing_token().get()
    }

    /// The row's own.
    pub fn timeout(&self) -> Option<Duration> {
        self.cx.0.claim.work.options.timeout.map(|text| text.0)
    }

    pub fn has_mutex(&self) -> bool {
        self.cx.0.claim.work.placement.mutex.is_some()
    }

    /// Also replaces what it had when it was adopted.
    pub fn replace_output(&self, text: &str) {
        self.cx.0.journal.continue_from("");
        self.cx.set_output(text);
    }

    /// Resolves, with the reason, when the handler should be told to stop. The run stays leased
    /// until it is ended or dropped.
    pub fn cancelled(&self) -> impl Future<Output = Ended> + Send + use<> {
        let cancel = self.cx.0.cancel.clone();
        async move {
            cancel.fired().await;
            cancel.reason().and_then(Ending::outcome).map_or(Ended::Cancelled, |(ended, _)| ended)
        }
    }

    /// Ends it at once. The future says true when that is recorded or known to be too late, and
    /// false if the stand-in goes first.
    pub fn end(self, answer: Answer) -> impl Future<Output = bool> + Send + use<> {
        let stop_for = |ending| {
            self.cx.0.cancel.fire(ending);
            self.cx.check_cancelled()
        };
        let outcome = match answer {
            Answer::Succeeded => Ok(()),
            Answer::Failed(error) => Err(Stop::retry(error)),
            Answer::GaveUp(error) => Err(Stop::give_up(error)),
            Answer::Snoozed(wait) => Err(Stop::Snooze(wait)),
            Answer::Interrupted => stop_for(Ending::Interrupted),
            Answer::Lost(cause) => stop_for(Ending::Lost(cause)),
            Answer::Died(cause) => stop_for(Ending::Died(cause)),
            Answer::NotStarted => stop_for(Ending::NotStarted),
        };
        let recorded = CancellationToken::new();
        let _ = self.cx.0.fate.set(Fate::Awaited(recorded.clone()));
        let _ = self.outcome.send(outcome);
        let gone = self.stand_in_gone;
        async move {
            tokio::select! {
                biased;
                () = gone.cancelled() => false,
                () = recorded.cancelled() => true,
            }
        }
    }
}

/// The runs that a stand-in has claimed. Dropping it hands back those that were not taken out.
pub struct Runs(mpsc::UnboundedReceiver<RemoteRun>);

impl Runs {
    /// Loses nothing when it is dropped midway.
    pub async fn next(&mut self) -> Option<RemoteRun> {
        self.0.recv().await
    }

    pub fn try_next(&mut self) -> Option<RemoteRun> {
        self.0.try_recv().ok()
    }
}

impl Drop for Runs {
    fn drop(&mut self) {
        self.0.close();
        std::iter::from_fn(|| self.try_next()).for_each(|run| drop(run.end(Answer::NotStarted)));
    }
}

/// The handler of each of a stand-in's types.
pub(super) struct Dispatch {
    claimed: mpsc::UnboundedSender<RemoteRun>,
    adopted: mpsc::UnboundedSender<RemoteRun>,
    stand_in_gone: CancellationToken,
}

impl Dispatch {
    /// With the runs that are claimed, and those that are adopted.
    pub fn new(
        stand_in_gone: CancellationToken,
    ) -> (Self, Runs, mpsc::UnboundedReceiver<RemoteRun>) {
        let ((claimed, runs), (adopted, adoptions)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        (Self { claimed, adopted, stand_in_gone }, Runs(runs), adoptions)
    }

    pub fn handle(&self, cx: Context) -> impl Future<Output = Outcome> + Send + use<> {
        let (outcome, answered) = oneshot::channel();
        let run = RemoteRun { cx: cx.clone(), outcome, stand_in_gone: self.stand_in_gone.clone() };
        if cx.0.claim.taken_over.is_some() {
            let _ = self.adopted.send(run);
        } else if let Err(unsent) = self.claimed.send(run) {
            drop(unsent.0.end(Answer::NotStarted));
        }
        async move {
            answered.await.unwrap_or_else(|_| {
                let _ = cx.0.fate.set(Fate::Abandoned);
                Err(Stop::Interrupted)
            })
        }
    }
}
