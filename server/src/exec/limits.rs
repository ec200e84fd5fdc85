//! Holding a command to its `memory` and `cpu_time`.
//!
//! They are measured, and not left to `setrlimit`: that counts each process apart, counts address
//! space that a JVM reserves and never uses, and leaves no sign of why a program failed.

use std::future::pending;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use taskbell_core::duration::{format, roughly};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use super::mark::Mark;
use super::tree::Tree;
use crate::config::{Limits, Size};

const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A tree that is costly to measure is measured less often.
const PAUSE_PER_READING: u32 = 20;
/// One reading can count twice a child that is just starting, or just ending.
const CONFIRM_AFTER: Duration = Duration::from_millis(10);

/// Waits until the tree of `leader` is over a limit, kills it, and says which.
pub async fn enforce(limits: Limits, leader: Pid, mark: Mark) -> String {
    if limits == Limits::default() {
        return pending().await;
    }
    let (mut tree, mut pause) = (Tree::new(Some(leader), mark), MIN_PAUSE);
    let (mut was_over, mut has_warned) = (false, false);
    loop {
        sleep(pause).await;
        let measuring = spawn_blocking(move || {
            let refreshed = tree.refresh();
            // Only what grows with the command's memory is timed: a busy machine slows the rest.
            let began = Instant::now();
            let reading = refreshed.map(|()| excess(&tree, limits));
            (tree, reading, began.elapsed())
        });
        let (reading, took);
        (tree, reading, took) = match measuring.await {
            Ok(measured) => measured,
            Err(error) => return format!("was stopped, as it could not be measured: {error}"),
        };
        pause = (took * PAUSE_PER_READING).clamp(MIN_PAUSE, MAX_PAUSE);
        match reading {
            Ok(Some(excess)) if was_over => {
                tree.signal(Some(Signal::SIGKILL));
                return excess;
            }
            Ok(Some(_)) => (was_over, pause) = (true, CONFIRM_AFTER),
            Ok(None) => was_over = false,
            Err(_) if has_warned => {}
            Err(error) => {
                warn!("cannot read /proc, so a command may pass its limits: {error}");
                has_warned = true;
            }
        }
    }
}

fn excess(tree: &Tree, limits: Limits) -> Option<String> {
    let over = |setting: &str, limit: String, used: String| {
        Some(format!("went over its {setting} limit of {limit}, and was killed at {used}"))
    };
    if let Some(limit) = limits.cpu_time.filter(|limit| tree.cpu_time() > *limit) {
        return over("cpu_time", format(limit), roughly(tree.cpu_time()));
    }
    if let Some(limit) = limits.memory.filter(|limit| Size(tree.resident()) > *limit)
        && let used = Size(tree.memory())
        && used > limit
    {
        return over("memory", limit.to_string(), used.to_string());
    }
    None
}
