//! The files in which the test handlers record when they start and stop, and what their steps do,
//! independently of Taskbell's tables.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use taskbell::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Started,
    SawCancel,
    /// The handler returned, panicked or was dropped.
    Stopped,
}

/// One event, with what the handler's context said at the time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub event: Event,
    pub at: Timestamp,
    /// When the handler's thread last woke up. Only Rust handlers log it.
    pub awake_since: Option<Timestamp>,
    pub app: String,
    pub pid: u32,
    pub canary: Option<String>,
    pub task: String,
    pub task_type: String,
    pub round: u32,
    pub shard: u32,
    pub shards: u32,
    pub parameter: Option<String>,
    pub attempt: u32,
    pub token: u64,
    pub scheduled_at: Timestamp,
    /// The id, round and scheduled time of each parent.
    #[serde(default)]
    pub parents: Vec<(String, Option<u32>, Option<Timestamp>)>,
    pub data: String,
    pub context: serde_json::Value,
}

/// The name of the file that holds each `StepEntry`.
pub const STEP_LOG: &str = "steps";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepEvent {
    /// The handler is about to call a delay or a wait.
    Began,
    /// A step's work has had its effect.
    Worked,
    Returned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepEntry {
    pub event: StepEvent,
    pub at: Timestamp,
    pub app: String,
    pub task: String,
    pub token: u64,
    pub step: String,
    /// What the call returned. It is `None` for a delay, a timeout and an unknown `step_once`.
    pub value: Option<u64>,
}

/// One file that all workers share. Appends are atomic, so entries are in the order of events.
pub struct EventLog(File);

impl EventLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        OpenOptions::new().create(true).append(true).open(path).map(Self)
    }

    pub fn write(&self, entry: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all(format!("{}\n", serde_json::to_string(entry)?).as_bytes())
    }

    /// Reads all entries, except a last one that is still being written.
    pub fn read(path: &Path) -> io::Result<Vec<Entry>> {
        Self::read_as(path)
    }

    pub fn read_as<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
        let bytes = std::fs::read(path)?;
        let entries =
            bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        entries.map(|entry| Ok(serde_json::from_slice(entry)?)).collect()
    }
}
