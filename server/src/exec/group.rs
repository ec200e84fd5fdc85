//! Starts a command, and makes sure that it and its descendants do not outlive the run.

use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::proc;
use super::process_tree::ProcessTree;
use super::tag::AttemptTag;
use super::watchdog::{Expiry, KILL_DELAY, Target, Watch};

/// How long to wait after SIGKILL. A process that is stuck in the kernel does not die even then.
const KILL_TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Group<'a> {
    leader: Child,
    id: Pid,
    processes: Processes,
    state: State,
    watch: Arc<Watch<'a>>,
}

enum State {
    Running,
    Terminating,
    /// All processes have ended. The group's id may have been reused, so it must not be signalled.
    Gone,
}

/// The processes to signal. Without `/proc`, only the process group can be reached.
#[derive(Clone)]
struct Processes {
    group: Option<Pid>,
    tree: Arc<Mutex<ProcessTree>>,
}

/// Kills any processes left on this machine by the run's earlier attempts, for example after a
/// worker died together with its watchdogs. Returns false if any survive.
pub async fn kill_earlier_attempts(tag: AttemptTag) -> bool {
    tag.is_first_attempt() || !AttemptTag::is_supported() || Processes::new(None, tag).kill().await
}

impl<'a> Group<'a> {
    /// Consumes `command`, so that the worker's copies of its pipe ends are closed.
    pub fn spawn(mut command: Command, tag: AttemptTag, expiry: Expiry<'a>) -> io::Result<Self> {
        // Start the watch before the process, so that the process is never unwatched.
        let watch =
            AttemptTag::is_supported().then(|| Watch::start(Target::AttemptTag(tag), expiry));
        let leader = tag.apply_to(|| command.process_group(0).spawn())?;
        let id = Pid::from_raw(leader.id().expect("the child has not been waited for yet") as i32);
        let watch = Arc::new(watch.unwrap_or_else(|| Watch::start(Target::Group(id), expiry)));
        let processes = Processes::new(Some(id), tag);
        Ok(Self { leader, id, processes, state: State::Running, watch })
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    pub fn watch(&self) -> Arc<Watch<'a>> {
        self.watch.clone()
    }

    pub async fn leader_exit(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }

    /// From now on, processes in another session are not treated as part of the group.
    pub fn spare_daemons(&self) {
        self.processes.tree.lock().unwrap().spare_daemons();
    }

    /// Whether every process has ended within `limit`.
    pub async fn ends_within(&mut self, limit: Duration) -> bool {
        timeout(limit, self.wait_until_empty()).await.is_ok()
    }

    /// Sends SIGTERM, and then SIGKILL to whatever is left after `KILL_DELAY`.
    pub async fn end(&mut self) {
        if matches!(self.state, State::Gone) {
            return;
        }
        self.state = State::Terminating;
        self.processes.signal(Some(Signal::SIGTERM)).await;
        if !self.ends_within(KILL_DELAY).await && self.processes.kill().await {
            self.state = State::Gone;
        }
    }

    async fn wait_until_empty(&mut self) {
        let _ = self.leader.wait().await;
        while self.processes.signal(None).await {
            sleep(POLL_INTERVAL).await;
        }
        self.state = State::Gone;
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        match self.state {
            State::Gone => {}
            State::Running if self.watch.request_termination() => {}
            // Kill at once: `drop` cannot wait, and either SIGTERM was already sent or there is no
            // watchdog.
            State::Running | State::Terminating => {
                self.processes.signal_now(Some(Signal::SIGKILL));
            }
        }
    }
}

impl Processes {
    fn new(group: Option<Pid>, tag: AttemptTag) -> Self {
        Self { group, tree: Arc::new(Mutex::new(ProcessTree::new(group, tag))) }
    }

    /// Returns whether all processes have ended. SIGKILL is repeated, because a process can fork
    /// while it is being killed.
    async fn kill(&self) -> bool {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while self.signal(Some(Signal::SIGKILL)).await {
            let is_late = Instant::now() >= deadline;
            sleep(POLL_INTERVAL).await;
            if is_late {
                return !self.signal(Some(Signal::SIGKILL)).await;
            }
        }
        true
    }

    /// Returns whether there was a process to signal.
    async fn signal(&self, signal: Option<Signal>) -> bool {
        let processes = self.clone();
        spawn_blocking(move || processes.signal_now(signal)).await.unwrap_or(true)
    }

    fn signal_now(&self, signal: Option<Signal>) -> bool {
        let mut tree = self.tree.lock().unwrap();
        // Scan twice, in case a process forked and exited while `/proc` was being read.
        let mut scan = || tree.refresh().map(|()| tree.signal(signal));
        let found = proc::is_available().then(|| Ok::<_, io::Error>(scan()? || scan()?));
        match found {
            Some(Ok(found)) => found,
            _ => self.group.is_some_and(|group| killpg(group, signal).is_ok()),
        }
    }
}
