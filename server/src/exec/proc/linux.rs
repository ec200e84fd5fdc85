//! Parses the files in `/proc/PID` with `procfs`.

use std::fs;
use std::io::{self, ErrorKind};

use nix::errno::Errno;
use procfs::FromRead;
use procfs::process::{LimitValue, Limits, SmapsRollup, Stat, Status};
pub use procfs::ticks_per_second;

use super::Process;

/// Returns `None` if the process has ended or is hidden from this user.
pub fn stat(id: i32) -> io::Result<Option<Process>> {
    Ok(read(id, "stat")?.and_then(from_stat))
}

/// The soft `RLIMIT_LOCKS`. Returns `None` if it is unlimited, or the process has ended or is
/// hidden from this user.
pub fn file_lock_limit(id: i32) -> io::Result<Option<u64>> {
    let Some(limits) = read::<Limits>(id, "limits")? else { return Ok(None) };
    Ok(match limits.max_file_locks.soft_limit {
        LimitValue::Value(limit) => Some(limit),
        LimitValue::Unlimited => None,
    })
}

/// The bytes in RAM that are not backed by a file.
pub fn anonymous_memory(id: i32) -> Option<u64> {
    proportional_memory(id).or_else(|| memory_from_status(id))
}

/// Divides each shared page among the processes that share it. Needs permission to trace `id`.
fn proportional_memory(id: i32) -> Option<u64> {
    let rollup: SmapsRollup = read(id, "smaps_rollup").ok()??;
    let bytes = &rollup.memory_map_rollup.0.first()?.extension.map;
    Some(bytes.get("Pss_Anon")? + bytes.get("Pss_Shmem")?)
}

/// Counts shared pages in full. Any user may read this.
fn memory_from_status(id: i32) -> Option<u64> {
    let status: Status = read(id, "status").ok()??;
    Some((status.rssanon? + status.rssshmem?) * 1024)
}

fn from_stat(stat: Stat) -> Option<Process> {
    // The kernel reports the group -1 for a process that is being reaped.
    if stat.pgrp < 0 {
        return None;
    }
    let ticks_of_children = u64::try_from(stat.cutime + stat.cstime).ok()?;
    Some(Process {
        parent: stat.ppid,
        group: stat.pgrp,
        ticks: stat.utime + stat.stime + ticks_of_children,
        started: stat.starttime,
        resident_bytes: stat.rss * procfs::page_size(),
        // A process whose main thread has ended shows as a zombie while its other threads run.
        is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
    })
}

/// Returns `None` if the process has ended or is hidden from this user.
///
/// The file is read here because `procfs` reports a failed read of `limits` as a parse error. A
/// real I/O error must not be mistaken for a process that has ended.
fn read<T: FromRead>(id: i32, file: &str) -> io::Result<Option<T>> {
    match fs::read(format!("/proc/{id}/{file}")) {
        Ok(bytes) => Ok(parse(&bytes)),
        Err(error) if is_gone_or_hidden(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns `None` for an incomplete file, such as the empty `limits` of a process that is exiting.
fn parse<T: FromRead>(bytes: &[u8]) -> Option<T> {
    // A process's name can hold any bytes, and `procfs` rejects a `status` that is not UTF-8.
    T::from_read(String::from_utf8_lossy(bytes).as_bytes()).ok()
}

fn is_gone_or_hidden(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
        || error.raw_os_error() == Some(Errno::ESRCH as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_stat(name: &[u8], group: i32) -> Option<Process> {
        let used = format!(") R 5 {group} 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 900 4096 77");
        let unused = " 0".repeat(28);
        parse(&[b"7 (", name, used.as_bytes(), unused.as_bytes(), b"\n"].concat())
            .and_then(from_stat)
    }

    #[test]
    fn a_programs_name_cannot_shift_the_fields() {
        let process = Process {
            parent: 5,
            group: 6,
            ticks: 10,
            started: 900,
            resident_bytes: 77 * procfs::page_size(),
            is_zombie: false,
        };
        assert_eq!(parse_stat(b"a) S 1 (b", 6), Some(process));
        assert_eq!(parse_stat(b"\xff\n)", 6), Some(process));
    }

    #[test]
    fn a_process_that_is_ending_or_gone_is_absent() {
        assert_eq!(parse_stat(b"a", -1), None);
        assert!(parse::<Limits>(b"").is_none());
        assert_eq!(stat(i32::MAX).unwrap(), None);
    }

    #[test]
    fn status_is_parsed_even_if_the_name_is_not_utf8() {
        let own = fs::read_to_string("/proc/self/status").unwrap();
        let (_name, rest) = own.split_once('\n').unwrap();
        let status: Status = parse(&[b"Name:\t\xff:\n", rest.as_bytes()].concat()).unwrap();
        assert!(status.rssanon.is_some_and(|kibibytes| kibibytes > 0));
    }
}
