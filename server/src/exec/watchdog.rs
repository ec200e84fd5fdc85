//! Kills commands when their worker cannot: it has died, or is frozen while their leases expire.
//!
//! Two shells run `watchdog.sh` for the whole worker, and either one can clean up after it dies.
//! The one that also runs the lease timers is not the worker's child and has a different name, so
//! that it survives `pkill taskbell`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fmt};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use taskbell_backends::log_limit::should_log;
use tokio::net::unix::pipe::Sender;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::tag::{self, AttemptTag};

pub const KILL_DELAY: Duration = Duration::from_secs(1);
/// The fractions of an unrenewed lease at which SIGTERM and SIGKILL are sent. A responsive worker
/// cancels the run before either.
const TERM_AT: f64 = 0.8;
const KILL_AT: f64 = 0.9;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(10);

static WATCHDOGS: LazyLock<Mutex<Watchdogs>> = LazyLock::new(Mutex::default);

/// Returns the time at which a given fraction of the attempt's lease will have passed, if it is not
/// renewed again.
pub type Expiry<'a> = &'a (dyn Fn(f64) -> Instant + Sync);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    AttemptTag(AttemptTag),
    /// Used where tags are not supported.
    Group(Pid),
}

/// Registers a command with the watchdogs. Dropping it unregisters the command without killing it.
pub struct Watch<'a> {
    target: Target,
    expiry: Expiry<'a>,
}

#[derive(Clone, Copy, PartialEq)]
struct Deadline {
    term_at: Instant,
    grace: Duration,
}

#[derive(Default)]
struct Watchdogs {
    deadlines: HashMap<Target, Deadline>,
    /// The shell with timers, and then the one without.
    shells: [Option<Shell>; 2],
}

struct Shell {
    input: File,
    group: Pid,
    /// `None` if the shell is detached.
    child: Option<Child>,
}

impl<'a> Watch<'a> {
    pub fn start(target: Target, expiry: Expiry<'a>) -> Self {
        WATCHDOGS.lock().unwrap().watch(target, Deadline::of(expiry));
        Self { target, expiry }
    }

    /// Whether a watchdog may have signalled the processes.
    pub fn has_expired(&self) -> bool {
        self.deadline().is_none_or(Deadline::is_near)
    }

    /// Passes lease renewals to the watchdogs, until the watch [has expired](Self::has_expired).
    pub async fn keep_renewing(&self) {
        while let Some(deadline) = self.deadline().filter(|deadline| !deadline.is_near()) {
            sleep((deadline.left() / 4).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
            self.renew();
        }
    }

    pub fn renew(&self) {
        let mut watchdogs = WATCHDOGS.lock().unwrap();
        let next = Deadline::of(self.expiry);
        if watchdogs
            .deadlines
            .get(&self.target)
            .is_some_and(|current| !current.is_near() && *current != next)
        {
            watchdogs.watch(self.target, next);
        }
    }

    /// Asks the watchdogs to end the processes. Returns false if no watchdog is running.
    pub fn request_termination(&self) -> bool {
        WATCHDOGS.lock().unwrap().finish(self.target, "end")
    }

    fn deadline(&self) -> Option<Deadline> {
        WATCHDOGS.lock().unwrap().deadlines.get(&self.target).copied()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        WATCHDOGS.lock().unwrap().finish(self.target, "release");
    }
}

impl Deadline {
    fn of(expiry: Expiry) -> Self {
        let term_at = expiry(TERM_AT);
        Self { term_at, grace: (expiry(KILL_AT) - term_at).min(KILL_DELAY) }
    }

    fn left(self) -> Duration {
        self.term_at - Instant::now()
    }

    /// Whether the deadline is so close that a renewal sent now might be read too late.
    fn is_near(self) -> bool {
        self.left() <= self.grace / 4
    }

    fn line(self, target: Target) -> String {
        format!("watch {target} {:.3} {:.3}\n", self.left().as_secs_f64(), self.grace.as_secs_f64())
    }
}

impl Watchdogs {
    fn watch(&mut self, target: Target, deadline: Deadline) {
        self.send(&deadline.line(target));
        self.deadlines.insert(target, deadline);
        for (shell, is_timed) in self.shells.iter_mut().zip([true, false]) {
            if shell.is_some() {
                continue;
            }
            let lines: String = self.deadlines.iter().map(|(id, it)| it.line(*id)).collect();
            match Shell::start(is_timed, &lines) {
                Ok(started) => *shell = Some(started),
                Err(error) if should_log(&["watchdog"]) => {
                    warn!("cannot start /bin/sh, so a command may outlive a crash: {error}");
                }
                Err(_) => {}
            }
        }
    }

    /// Sends the last message about `target`. Returns whether a watchdog received it.
    fn finish(&mut self, target: Target, verb: &str) -> bool {
        let Some(deadline) = self.deadlines.get(&target).copied() else { return false };
        // An expired timer's process id may have been reused, so the shell must not signal it.
        let forget =
            if deadline.left().is_zero() { format!("forget {target}\n") } else { "".into() };
        self.send(&format!("{forget}{verb} {target} {:.3}\n", deadline.grace.as_secs_f64()));
        self.deadlines.remove(&target);
        self.shells.iter().any(Option::is_some)
    }

    /// Sends a line to both shells, and discards any that has died or stopped reading.
    fn send(&mut self, line: &str) {
        for shell in &mut self.shells {
            let Some(broken) =
                shell.take_if(|shell| shell.input.write_all(line.as_bytes()).is_err())
            else {
                continue;
            };
            // Kill the shell's timers, which would otherwise end healthy commands. A detached shell
            // with no timers is skipped, as its group id may have been reused.
            if broken.child.is_some() || !self.deadlines.is_empty() {
                let _ = killpg(broken.group, Signal::SIGKILL);
            }
            if let Some(mut child) = broken.child {
                let _ = child.wait();
            }
        }
    }
}

impl Shell {
    fn start(is_timed: bool, lines: &str) -> io::Result<Self> {
        const RUN: &str = r#"eval "$SCRIPT""#;
        // A background command reads /dev/null unless its input is redirected explicitly.
        const DETACH: &str = r#"exec 3<&0; /bin/sh -c "$@" <&3 3<&- &"#;
        let (reader, writer) = io::pipe()?;
        let input = Sender::from_owned_fd(writer.into())?.into_nonblocking_fd()?.into();
        let worker = std::process::id().to_string();
        let mut command = Command::new("/bin/sh");
        match is_timed {
            true => command.args(["-c", DETACH, "sh", RUN, "lease-timer", &worker, "timed"]),
            false => command.args(["-c", RUN, "taskbell-watchdog", &worker, "untimed"]),
        };
        command
            .env_clear()
            .env("SCRIPT", include_str!("watchdog.sh"))
            .env("PATH", format!("/usr/bin:/bin:{}", env::var("PATH").unwrap_or_default()))
            .current_dir("/")
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Use a new process group, because a terminal or supervisor signals the worker's whole
            // group.
            .process_group(0);
        let mut child = tag::untagged(|| command.spawn())?;
        let group = Pid::from_raw(child.id() as i32);
        if is_timed {
            child.wait()?;
        }
        let mut shell = Self { input, group, child: (!is_timed).then_some(child) };
        // Lines that do not fit in the pipe are sent with the next renewals.
        for line in lines.split_inclusive('\n') {
            let _ = shell.input.write_all(line.as_bytes());
        }
        Ok(shell)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AttemptTag(tag) => write!(f, "m{tag}"),
            Self::Group(group) => write!(f, "g{group}"),
        }
    }
}
