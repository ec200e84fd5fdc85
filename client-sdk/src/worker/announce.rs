//! Publishes what a transaction has committed: to the broker, the log and the metrics.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::Committed;

use super::renew::Renewer;
use crate::event::{Events, WorkerEvent};

/// How long a run's message may take to arrive. After that, a sweep can pick up the run.
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Announcer {
    pub app: String,
    pub broker: Option<Arc<dyn Broker>>,
    pub events: Events,
    /// Knows the trace id of each attempt, for the log.
    pub renewer: Arc<Renewer>,
}

impl Announcer {
    pub fn announce(&self, committed: Committed) {
        for entry in &committed.history {
            self.events.emit(WorkerEvent::Recorded(entry));
        }
        let trace_id = |token| self.renewer.trace_id(token);
        committed.announce_traced(&self.app, self.broker.as_deref(), trace_id);
    }

    pub fn is_broker_up(&self) -> bool {
        self.broker.as_ref().is_some_and(|broker| broker.is_up())
    }
}
