//! What an app knows of its workers.

pub mod capacity;
pub mod prefetch;

use jiff::Timestamp;

use crate::name::Name;
use crate::words;

/// The fixed properties that a worker registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub canary: Option<Name>,
    pub types: Vec<Name>,
    pub slots: usize,
    /// The app name in its queues' names, if it uses a broker.
    pub app: Option<String>,
    pub lock_kind: String,
    pub namespace: String,
}

/// What its last heartbeat said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub running: usize,
    /// It is finishing its runs and takes no more.
    pub stopping: bool,
}

/// A row of `TaskWorker`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkerRecord {
    pub registration: Registration,
    pub load: Load,
    pub alive_until: Timestamp,
    pub is_alive: bool,
}

words! {
    /// Whether a worker takes runs, and why not.
    #[non_exhaustive]
    #[warn(missing_docs)]
    pub enum WorkerState {
        /// It takes runs.
        Active = "active",
        /// It or its host is drained.
        Drained = "drained",
        /// It is finishing its runs before it exits.
        Stopping = "stopping",
        /// It has exited, or has sent no heartbeat for the length of a lease.
        Gone = "gone",
    }
}

impl WorkerRecord {
    /// The number of its running runs. A dead worker has none, whatever it last reported.
    pub fn running(&self) -> usize {
        if self.is_alive { self.load.running } else { 0 }
    }
}
