//! Publishes what a transaction has committed: to the broker, the log and the metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Notifier};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::renew::Renewer;
use crate::event::{Events, WorkerEvent};

/// How long a run's message may take to arrive. After that, a sweep can pick up the run.
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_millis(500);
const WAKE_PAUSE_PER_COMMIT: Duration = Duration::from_millis(4);
const MAX_WAKE_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Announcer {
    pub app: String,
    pub broker: Option<Arc<dyn Broker>>,
    pub notifier: Notifier,
    pub events: Events,
    /// Knows the trace id of each attempt, for the log.
    pub renewer: Arc<Renewer>,
    pub commits: Commits,
}

/// The handlers' commits that the servers have not been woken for.
#[derive(Default)]
pub(super) struct Commits {
    count: AtomicU32,
    added: Notify,
}

impl Commits {
    /// Wakes the servers soon, in case the handler scheduled a task in its transaction.
    pub fn add(&self) {
        self.count.fetch_add(1, Relaxed);
        self.added.notify_one();
    }

    /// Waits for commits, and returns how long to pause after the one wake-up for all of them.
    async fn take(&self) -> Duration {
        loop {
            match self.count.swap(0, Relaxed) {
                0 => self.added.notified().await,
                commits => return (WAKE_PAUSE_PER_COMMIT * commits).min(MAX_WAKE_PAUSE),
            }
        }
    }
}

impl Announcer {
    pub fn announce(&self, committed: Committed) {
        for entry in &committed.history {
            self.events.emit(WorkerEvent::Recorded(entry));
        }
        let trace_id = |token| self.renewer.trace_id(token);
        committed.announce_traced(&self.app, self.broker.as_deref(), &self.notifier, trace_id);
    }

    /// Each wake-up makes the servers poll, so a busy worker sends one for many commits.
    pub async fn wake_servers_loop(&self) {
        loop {
            let pause = self.commits.take().await;
            self.announce(Committed::wake_up());
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn commits_share_a_wake_up_and_more_of_them_lengthen_the_pause() {
        let commits = Commits::default();
        let pause_after = |count| {
            (0..count).for_each(|_| commits.add());
            commits.take().now_or_never().map(|pause| pause.as_millis())
        };
        assert_eq!([1, 0, 3, 0, 500].map(pause_after), [Some(4), None, Some(12), None, Some(100)]);
    }
}
