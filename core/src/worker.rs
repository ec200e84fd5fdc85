//! What an app knows of its workers.

use jiff::Timestamp;

use crate::name::Name;

/// What a worker says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub canary: Option<Name>,
    pub types: Vec<Name>,
    pub slots: usize,
    /// The name in its queues, if it uses a broker.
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
