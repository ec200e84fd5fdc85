//! A number that every process of one attempt carries, so that none can slip away from it.
//!
//! It is their soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. Unlike a process group,
//! a parent, a variable or an open file, a limit outlasts `setsid`, a double fork, `env -i` and a
//! change of user. Setting and reading it take no privilege.

use std::fmt;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use taskbell_core::name::digest;

use super::tree::Tree;

const ATTEMPT_BITS: u32 = 16;
/// Keeps it far above any limit that someone has set in earnest.
const HIGH_BIT: u64 = 1 << 61;
const RUN_HEX_DIGITS: usize = 11;

/// The limit is the whole worker's, so it starts one process at a time.
static SPAWNING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark(u64);

impl Mark {
    pub fn new(round_id: &str, shard: u32, attempt: u32) -> Self {
        let run = digest(&[round_id, &shard.to_string()]);
        let run = u64::from_str_radix(&run[..RUN_HEX_DIGITS], 16).expect("a digest is in hex");
        Self(HIGH_BIT | (run << ATTEMPT_BITS) | u64::from(attempt % (1 << ATTEMPT_BITS)))
    }

    /// Whether processes can be given a mark here, and be found by it.
    pub fn is_supported() -> bool {
        static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
            let own = || Mark::parse(&std::fs::read_to_string("/proc/self/limits").ok()?);
            let trial = Mark(u64::MAX >> 2);
            Tree::is_visible() && trial.give(own) == Some(trial)
        });
        *IS_SUPPORTED
    }

    /// From the text of `/proc/PID/limits`.
    pub fn parse(limits: &str) -> Option<Self> {
        let values = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        values.split_whitespace().next()?.parse().ok().map(Self)
    }

    /// Whether it is of the same run as `other`, and not of a later attempt.
    pub fn covers(self, other: Self) -> bool {
        self.0 >> ATTEMPT_BITS == other.0 >> ATTEMPT_BITS && other.0 <= self.0
    }

    pub fn is_of_a_first_attempt(self) -> bool {
        self.0 % (1 << ATTEMPT_BITS) == 1
    }

    /// Marks the processes that `spawn` starts.
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    pub fn give<T>(self, spawn: impl FnOnce() -> T) -> T {
        use nix::sys::resource::Resource::RLIMIT_LOCKS;
        use nix::sys::resource::{getrlimit, setrlimit};

        let _spawning = lock();
        let Ok((soft, hard)) = getrlimit(RLIMIT_LOCKS) else { return spawn() };
        // It fails under a hard limit, which `is_supported` finds out.
        let _ = setrlimit(RLIMIT_LOCKS, self.0, hard);
        let spawned = spawn();
        let _ = setrlimit(RLIMIT_LOCKS, soft, hard);
        spawned
    }

    #[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
    pub fn give<T>(self, spawn: impl FnOnce() -> T) -> T {
        spawn()
    }
}

/// Keeps the processes that `spawn` starts from taking the mark of a command that is starting too.
pub fn unmarked<T>(spawn: impl FnOnce() -> T) -> T {
    let _spawning = lock();
    spawn()
}

fn lock() -> MutexGuard<'static, ()> {
    SPAWNING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_covers_the_earlier_attempts_of_its_run_and_nothing_else() {
        let others = [("a", 0, 1), ("a", 0, 2), ("a", 0, 3), ("a", 1, 1), ("b", 0, 1)];
        let others = others.map(|(round, shard, attempt)| Mark::new(round, shard, attempt));
        assert_eq!(others.map(|it| others[1].covers(it)), [true, true, false, false, false]);
    }
}
