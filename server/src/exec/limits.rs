//! Enforces a command's `memory` and `cpu_time` limits.
//!
//! The worker measures usage instead of calling `setrlimit`. That would limit each process
//! separately, count address space that a JVM reserves but never uses, and not show why a program
//! failed.

use std::future::pending;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use taskbell_core::duration::{format, roughly};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use super::process_tree::ProcessTree;
use super::tag::AttemptTag;
use crate::config::{Limits, Size};

const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// The interval is this many times the duration of a measurement, so costly trees are measured less
/// often.
const INTERVAL_FACTOR: u32 = 20;
/// An excess is confirmed by a second measurement, because one can count a starting or ending child
/// twice.
const CONFIRM_DELAY: Duration = Duration::from_millis(10);

/// Waits until the process tree of `leader` exceeds a limit, kills it, and describes the excess.
pub async fn enforce(limits: Limits, leader: Pid, tag: AttemptTag) -> String {
    if limits == Limits::default() {
        return pending().await;
    }
    let mut tree = ProcessTree::new(Some(leader), tag);
    let mut pause = MIN_INTERVAL;
    let mut was_over = false;
    let mut has_warned = false;
    loop {
        sleep(pause).await;
        let measuring = spawn_blocking(move || {
            let refreshed = tree.refresh();
            // Time only the part whose cost grows with the command's memory. The scan is slow on
            // any busy machine.
            let began = Instant::now();
            let reading = refreshed.map(|()| excess(&tree, limits));
            (tree, reading, began.elapsed())
        });
        let (measured_tree, reading, took) = match measuring.await {
            Ok(measured) => measured,
            Err(error) => return format!("was stopped, as it could not be measured: {error}"),
        };
        tree = measured_tree;
        pause = (took * INTERVAL_FACTOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
        match reading {
            Ok(Some(excess)) if was_over => {
                tree.signal(Some(Signal::SIGKILL));
                return excess;
            }
            Ok(Some(_)) => {
                was_over = true;
                pause = CONFIRM_DELAY;
            }
            Ok(None) => was_over = false,
            Err(_) if has_warned => {}
            Err(error) => {
                warn!("cannot read /proc, so a command may pass its limits: {error}");
                has_warned = true;
            }
        }
    }
}

fn excess(tree: &ProcessTree, limits: Limits) -> Option<String> {
    let over = |setting: &str, limit: String, used: String| {
        Some(format!("went over its {setting} limit of {limit}, and was killed at {used}"))
    };
    if let Some(limit) = limits.cpu_time.filter(|limit| tree.cpu_time() > *limit) {
        return over("cpu_time", format(limit), roughly(tree.cpu_time()));
    }
    if let Some(limit) = limits.memory.filter(|limit| Size(tree.resident_bytes()) > *limit)
        && let used = Size(tree.memory())
        && used > limit
    {
        return over("memory", limit.to_string(), used.to_string());
    }
    None
}
