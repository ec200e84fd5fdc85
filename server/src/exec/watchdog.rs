//! Ending commands when their worker cannot: it is dead, or frozen while their leases run out.
//!
//! Two shells run `watchdog.sh` for the whole worker, and either is enough. The one that keeps the
//! time is not the worker's child and does not bear its name, so that it outlasts `pkill taskbell`.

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
use taskbell_backends::backoff::should_log;
use tokio::net::unix::pipe::Sender;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::mark::{self, Mark};

pub const TERM_TO_KILL: Duration = Duration::from_secs(1);
/// Shares of a lease that has not been renewed. A worker that is awake cancels its run before both.
const TERM_AT: f64 = 0.8;
const KILL_AT: f64 = 0.9;
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(10);

static WATCHDOGS: LazyLock<Mutex<Watchdogs>> = LazyLock::new(Mutex::default);

/// When a share of the attempt's lease will have passed, if nothing is renewed from now.
pub type Expiry<'a> = &'a (dyn Fn(f64) -> Instant + Sync);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Mark(Mark),
    /// Where there are no marks.
    Group(Pid),
}

/// Dropping it leaves the processes alone.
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
    /// The timed one, and the other.
    shells: [Option<Shell>; 2],
}

struct Shell {
    input: File,
    group: Pid,
    /// None if it is detached.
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

    /// Passes on the lease's renewals, until the watch [has expired](Self::has_expired).
    pub async fn keep_renewing(&self) {
        while let Some(deadline) = self.deadline().filter(|it| !it.is_near()) {
            sleep((deadline.left() / 4).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            self.renew();
        }
    }

    pub fn renew(&self) {
        let (mut watchdogs, next) = (WATCHDOGS.lock().unwrap(), Deadline::of(self.expiry));
        if watchdogs.deadlines.get(&self.target).is_some_and(|it| !it.is_near() && *it != next) {
            watchdogs.watch(self.target, next);
        }
    }

    /// Has the watchdogs end the processes. False if there is none to do it.
    pub fn hand_over(&self) -> bool {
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
        Self { term_at, grace: (expiry(KILL_AT) - term_at).min(TERM_TO_KILL) }
    }

    fn left(self) -> Duration {
        self.term_at - Instant::now()
    }

    /// So near that a line sent now could be read too late.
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

    /// Whether a watchdog has been told.
    fn finish(&mut self, target: Target, verb: &str) -> bool {
        let Some(deadline) = self.deadlines.get(&target).copied() else { return false };
        // The id of a timer that has run out may be another process's by now.
        let forget =
            if deadline.left().is_zero() { format!("forget {target}\n") } else { "".into() };
        self.send(&format!("{forget}{verb} {target} {:.3}\n", deadline.grace.as_secs_f64()));
        self.deadlines.remove(&target);
        self.shells.iter().any(Option::is_some)
    }

    /// Gets rid of a shell that has died, or has stopped reading.
    fn send(&mut self, line: &str) {
        for shell in &mut self.shells {
            let Some(broken) = shell.take_if(|it| it.input.write_all(line.as_bytes()).is_err())
            else {
                continue;
            };
            // Its timers would end commands that are well. With none, its id may be another's.
            if broken.child.is_some() || !self.deadlines.is_empty() {
                let _ = killpg(broken.group, Signal::SIGKILL);
            }
            let _ = broken.child.map(|mut child| child.wait());
        }
    }
}

impl Shell {
    fn start(is_timed: bool, lines: &str) -> io::Result<Self> {
        const RUN: &str = r#"eval "$SCRIPT""#;
        // A command in the background gets no input unless it is handed one.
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
            // Apart from the worker's, which a terminal or a supervisor signals as a whole.
            .process_group(0);
        let mut child = mark::unmarked(|| command.spawn())?;
        let group = Pid::from_raw(child.id() as i32);
        if is_timed {
            child.wait()?;
        }
        let mut shell = Self { input, group, child: (!is_timed).then_some(child) };
        // What does not fit in the pipe comes with the next renewals.
        for line in lines.split_inclusive('\n') {
            let _ = shell.input.write_all(line.as_bytes());
        }
        Ok(shell)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mark(mark) => write!(f, "m{mark}"),
            Self::Group(group) => write!(f, "g{group}"),
        }
    }
}
