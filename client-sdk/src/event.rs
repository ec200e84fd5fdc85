//! The events that a worker reports for its metrics.

use std::sync::Arc;

use taskbell_core::run::Run;
use taskbell_core::run::history::Entry;
use taskbell_core::worker::Registration;

/// Receives each event, with the app's name.
pub(crate) type Observer = Arc<dyn Fn(&str, WorkerEvent) + Send + Sync>;

#[cfg_attr(not(feature = "metrics"), allow(dead_code))]
pub(crate) enum WorkerEvent<'a> {
    Joined(&'a Registration),
    Left(&'a Registration),
    /// Whether each service is up. `broker` is `None` if the worker has none.
    Connectivity {
        database: bool,
        broker: Option<bool>,
    },
    HandlerStarted(&'a Run),
    HandlerStopped,
    Recorded(&'a Entry),
}

/// Sends one worker's events to its observer, if it has one.
#[derive(Clone)]
pub(crate) struct Events {
    pub app: String,
    pub observer: Option<Observer>,
}

impl Events {
    pub fn emit(&self, event: WorkerEvent) {
        if let Some(observer) = &self.observer {
            observer(&self.app, event);
        }
    }
}
