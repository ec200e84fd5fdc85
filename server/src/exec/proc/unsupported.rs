//! Stubs for systems without Linux's `/proc`. They find no process.

use std::io;

use super::Process;

pub fn stat(_id: i32) -> io::Result<Option<Process>> {
    Ok(None)
}

pub fn file_lock_limit(_id: i32) -> io::Result<Option<u64>> {
    Ok(None)
}

pub fn anonymous_memory(_id: i32) -> Option<u64> {
    None
}

pub fn ticks_per_second() -> u64 {
    100
}
