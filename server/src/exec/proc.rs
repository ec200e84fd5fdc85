//! Reads facts about processes from Linux's `/proc`. On other systems, no process is visible.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, io};

#[cfg(target_os = "linux")]
pub use self::linux::{anonymous_memory, file_lock_limit, stat, ticks_per_second};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::{anonymous_memory, file_lock_limit, stat, ticks_per_second};

/// The parts of `/proc/PID/stat` that the worker uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process {
    pub parent: i32,
    pub group: i32,
    /// CPU time in clock ticks, including that of the children it has waited for.
    pub ticks: u64,
    /// The start time, which distinguishes it from a later process with the same id.
    pub started: u64,
    pub resident_bytes: u64,
    pub is_zombie: bool,
}

/// Whether `/proc` is mounted and uses the same process ids as this process does.
pub fn is_available() -> bool {
    cfg!(target_os = "linux")
        && fs::read_link("/proc/self")
            .is_ok_and(|id| *id.as_os_str() == *std::process::id().to_string())
}

/// Lists all process ids. `procfs::process::all_processes` would also open each process's
/// directory, on every scan.
pub fn process_ids() -> io::Result<HashSet<i32>> {
    let mut ids = HashSet::new();
    for entry in fs::read_dir("/proc")? {
        if let Some(id) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            ids.insert(id);
        }
    }
    Ok(ids)
}

pub fn ticks_to_duration(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / ticks_per_second())
}
