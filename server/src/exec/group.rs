//! A command and all that it starts, which do not outlive its run.

use std::io;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::mark::Mark;
use super::tree::Tree;
use super::watchdog::{Expiry, TERM_TO_KILL, Target, Watch};

/// A process stuck in the kernel does not heed even KILL.
const KILL_TO_GIVING_UP: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);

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
    /// Its id may be another's by now.
    Gone,
}

/// With no `/proc`, only the process group is within reach.
#[derive(Clone)]
struct Processes {
    group: Option<Pid>,
    tree: Arc<Mutex<Tree>>,
}

/// Kills what this machine still has of the run's earlier attempts, as when their worker died with
/// its watchdogs. False if some of that lives on.
pub async fn end_earlier_attempts(mark: Mark) -> bool {
    mark.is_of_a_first_attempt() || !Mark::is_supported() || Processes::new(None, mark).kill().await
}

impl<'a> Group<'a> {
    /// Takes the command, so that our ends of its pipes close.
    pub fn spawn(mut command: Command, mark: Mark, expiry: Expiry<'a>) -> io::Result<Self> {
        // First, so that it is watched from its very start.
        let watch = Mark::is_supported().then(|| Watch::start(Target::Mark(mark), expiry));
        let leader = mark.give(|| command.process_group(0).spawn())?;
        let id = Pid::from_raw(leader.id().expect("not yet waited for") as i32);
        let watch = Arc::new(watch.unwrap_or_else(|| Watch::start(Target::Group(id), expiry)));
        let processes = Processes::new(Some(id), mark);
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

    /// From now on, a process in a session of its own is none of the group's.
    pub fn spare_daemons(&self) {
        self.processes.tree.lock().unwrap().spare_daemons();
    }

    /// Whether every process has ended within `limit`.
    pub async fn ends_within(&mut self, limit: Duration) -> bool {
        timeout(limit, self.emptied()).await.is_ok()
    }

    /// TERM, and KILL for whatever is left a moment later.
    pub async fn end(&mut self) {
        if matches!(self.state, State::Gone) {
            return;
        }
        self.state = State::Terminating;
        self.processes.signal(Some(Signal::SIGTERM)).await;
        if !self.ends_within(TERM_TO_KILL).await && self.processes.kill().await {
            self.state = State::Gone;
        }
    }

    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        while self.processes.signal(None).await {
            sleep(POLL).await;
        }
        self.state = State::Gone;
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        match self.state {
            State::Gone => {}
            State::Running if self.watch.hand_over() => {}
            // It has been warned, and whoever drops it now cannot wait.
            State::Running | State::Terminating => {
                self.processes.signal_now(Some(Signal::SIGKILL));
            }
        }
    }
}

impl Processes {
    fn new(group: Option<Pid>, mark: Mark) -> Self {
        Self { group, tree: Arc::new(Mutex::new(Tree::new(group, mark))) }
    }

    /// Whether they have all ended. One that is being killed may yet start another.
    async fn kill(&self) -> bool {
        let deadline = Instant::now() + KILL_TO_GIVING_UP;
        while self.signal(Some(Signal::SIGKILL)).await {
            let is_late = Instant::now() >= deadline;
            sleep(POLL).await;
            if is_late {
                return !self.signal(Some(Signal::SIGKILL)).await;
            }
        }
        true
    }

    /// Whether there was any to signal.
    async fn signal(&self, signal: Option<Signal>) -> bool {
        let processes = self.clone();
        spawn_blocking(move || processes.signal_now(signal)).await.unwrap_or(true)
    }

    fn signal_now(&self, signal: Option<Signal>) -> bool {
        let mut tree = self.tree.lock().unwrap();
        // Twice, for a process that has forked and ended while `/proc` was read.
        let mut look = || tree.refresh().map(|()| tree.signal(signal));
        let found = Tree::is_visible().then(|| Ok::<_, io::Error>(look()? || look()?));
        match found {
            Some(Ok(found)) => found,
            _ => self.group.is_some_and(|group| killpg(group, signal).is_ok()),
        }
    }
}
