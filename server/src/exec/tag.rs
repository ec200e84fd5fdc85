//! A number that identifies every process of one attempt, however the process detaches itself.
//!
//! The tag is stored as the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. Unlike a
//! process group, a parent, a variable or an open file, a limit survives `setsid`, a double fork,
//! `env -i` and a change of user. Setting and reading it need no privilege.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use taskbell_core::name::digest;

use super::proc;

const ATTEMPT_BITS: u32 = 16;
/// Keeps tags far above any real limit that someone may have set.
const HIGH_BIT: u64 = 1 << 61;
const RUN_HEX_DIGITS: usize = 11;

/// The limit is set on the whole worker and inherited, so only one process may be spawned at a
/// time.
static SPAWNING: Mutex<()> = Mutex::new(());

/// From high bits to low: `HIGH_BIT`, a digest of the run, and the attempt's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttemptTag(u64);

impl AttemptTag {
    pub fn new(round_id: &str, shard: u32, attempt: u32) -> Self {
        let run = digest(&[round_id, &shard.to_string()]);
        let run = u64::from_str_radix(&run[..RUN_HEX_DIGITS], 16).expect("a digest is in hex");
        Self(HIGH_BIT | (run << ATTEMPT_BITS) | u64::from(attempt % (1 << ATTEMPT_BITS)))
    }

    /// Whether processes on this machine can be tagged and then found by their tag.
    pub fn is_supported() -> bool {
        static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
            let own = || AttemptTag::of_process(std::process::id() as i32).ok()?;
            let trial = AttemptTag(u64::MAX >> 2);
            proc::is_available() && trial.apply_to(own) == Some(trial)
        });
        *IS_SUPPORTED
    }

    /// Returns `None` if the process has no tag, has ended or is hidden from this user.
    pub fn of_process(id: i32) -> io::Result<Option<Self>> {
        Ok(proc::file_lock_limit(id)?.map(Self))
    }

    /// Whether `other` belongs to the same run, and to this attempt or an earlier one.
    pub fn covers(self, other: Self) -> bool {
        self.0 >> ATTEMPT_BITS == other.0 >> ATTEMPT_BITS && other.0 <= self.0
    }

    pub fn is_first_attempt(self) -> bool {
        self.0 % (1 << ATTEMPT_BITS) == 1
    }

    /// Tags the processes that `spawn` starts.
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    pub fn apply_to<T>(self, spawn: impl FnOnce() -> T) -> T {
        use nix::sys::resource::Resource::RLIMIT_LOCKS;
        use nix::sys::resource::{getrlimit, setrlimit};

        let _spawning = lock();
        let Ok((soft, hard)) = getrlimit(RLIMIT_LOCKS) else { return spawn() };
        // This fails if the hard limit is lower than the tag. `is_supported` detects that.
        let _ = setrlimit(RLIMIT_LOCKS, self.0, hard);
        let spawned = spawn();
        let _ = setrlimit(RLIMIT_LOCKS, soft, hard);
        spawned
    }

    #[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
    pub fn apply_to<T>(self, spawn: impl FnOnce() -> T) -> T {
        spawn()
    }
}

/// Runs `spawn` while no command is starting, so that its processes do not inherit a tag.
pub fn untagged<T>(spawn: impl FnOnce() -> T) -> T {
    let _spawning = lock();
    spawn()
}

fn lock() -> MutexGuard<'static, ()> {
    SPAWNING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Display for AttemptTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_covers_only_this_and_earlier_attempts_of_its_run() {
        let others = [("a", 0, 1), ("a", 0, 2), ("a", 0, 3), ("a", 1, 1), ("b", 0, 1)];
        let others = others.map(|(round, shard, attempt)| AttemptTag::new(round, shard, attempt));
        assert_eq!(others.map(|tag| others[1].covers(tag)), [true, true, false, false, false]);
    }
}
