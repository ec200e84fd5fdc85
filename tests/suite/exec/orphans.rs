//! No process that a command started is still running when the next attempt starts.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::is_gone;
use crate::process::Process;
use crate::services::eventually;
use crate::support::command_worker::worker;
use crate::support::rig::Rig;

/// The first attempt writes its pid to the file `$1` and ignores TERM. Later attempts fail if that
/// process is still alive.
const WORK: &str = r#"
if [ -e "$1" ]; then ! grep -qs '^State:.[^Z]' "/proc/$(cat "$1")/status"; exit; fi
trap '' TERM
echo $$ >"$1.new"; mv "$1.new" "$1"
exec sleep 120
"#;

/// Ways for a process to escape its command's process group, session, process tree and environment.
const WAYS: [(&str, &str); 4] = [
    ("timeout", "timeout 300 sh work.sh timeout; exit"),
    ("setsid", "exec setsid -w sh work.sh setsid"),
    (
        "forks",
        "[ -e forks ] && exec sh work.sh forks; (env -i setsid sh work.sh forks &); sleep 120",
    ),
    ("limits", "(ulimit -w unlimited || ulimit -x unlimited; setsid sh work.sh limits); exit"),
];

struct Orphans {
    rig: Rig,
    handlers: String,
    _server: Process,
    worker: Process,
    workloads: Vec<Pid>,
}

impl Orphans {
    async fn running(ways: &[(&str, &str)], settings: &str) -> Self {
        let rig = Rig { lease: "6s", ..Rig::mysql().await };
        fs::write(rig.folder.join("work.sh"), WORK).unwrap();
        let handler = |(name, line): &(&str, &str)| {
            format!("[handlers.{name}]\ncommand = ['sh', '-c', '{line}']\n{settings}\n")
        };
        let handlers: String = ways.iter().map(handler).collect();
        let (_server, worker) = (rig.server().await, worker(&rig, &handlers, &[]).await);
        for (name, _) in ways {
            rig.add(name, Value::Null, json!({"type": name})).await;
        }
        let mut workloads = Vec::new();
        for (name, _) in ways {
            let read = async || fs::read_to_string(rig.folder.join(name)).ok();
            let id = eventually("the command starts its work", read).await;
            workloads.push(Pid::from_raw(id.trim().parse().unwrap()));
        }
        Self { rig, handlers, _server, worker, workloads }
    }

    /// Returns the worker's watchdog processes whose title starts with `name`.
    fn watchdogs(&self, name: &str) -> Vec<Pid> {
        let worker = self.worker.pid().to_string();
        let watchdog = |entry: fs::DirEntry| {
            let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
            let words: Vec<_> = line.split('\0').collect();
            let [_, "-c", _, title, owner, ..] = words[..] else { return None };
            let is_it = ["taskbell-watchdog", "lease-timer"].contains(&title)
                && title.starts_with(name)
                && owner == worker;
            entry.file_name().to_str()?.parse().ok().filter(|_| is_it).map(Pid::from_raw)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(watchdog).collect()
    }

    /// Stops all of them before killing any, so that they die as if at the same moment.
    fn kill_worker_and(&self, watchdogs: &[Pid]) {
        self.worker.signal(Signal::SIGSTOP);
        assert!(!watchdogs.is_empty());
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            watchdogs.iter().for_each(|id| _ = kill(*id, signal));
        }
        self.worker.signal(Signal::SIGKILL);
    }

    async fn assert_work_ends_before(&self, outcome: &str) {
        let all = format!("SELECT COUNT(*) FROM TaskHistory WHERE outcome = '{outcome}'");
        self.rig.until(&all, &[&self.workloads.len().to_string()]).await;
        let left: Vec<_> = self.workloads.iter().map(|id| !is_gone(*id)).collect();
        assert!(!left.contains(&true), "these still run: {left:?}");
    }
}

#[tokio::test]
async fn the_commands_of_a_killed_worker_end_before_their_leases() {
    let orphans = Orphans::running(&WAYS, "").await;
    orphans.worker.signal(Signal::SIGKILL);
    orphans.assert_work_ends_before("lost").await;
    let all_gone = async || orphans.watchdogs("").is_empty().then_some(());
    eventually("the watchdogs end", all_gone).await;
}

#[tokio::test]
async fn commands_end_even_if_every_process_named_taskbell_is_killed() {
    let orphans = Orphans::running(&WAYS, "").await;
    orphans.kill_worker_and(&orphans.watchdogs("taskbell"));
    orphans.assert_work_ends_before("lost").await;
}

#[tokio::test]
async fn the_commands_of_a_frozen_worker_end_before_their_leases() {
    let orphans = Orphans::running(&WAYS, "").await;
    orphans.worker.signal(Signal::SIGSTOP);
    orphans.assert_work_ends_before("lost").await;
    orphans.worker.signal(Signal::SIGCONT);
    orphans.rig.until_all_done().await;
    assert_eq!(orphans.rig.history("setsid", "outcome").await, ["lost", "succeeded"]);
}

#[tokio::test]
async fn without_a_watchdog_the_next_attempt_on_the_machine_kills_orphans() {
    let orphans = Orphans::running(&WAYS, "max_attempts = 1").await;
    orphans.kill_worker_and(&orphans.watchdogs(""));
    let _next = worker(&orphans.rig, &orphans.handlers, &[]).await;
    orphans.assert_work_ends_before("succeeded").await;
}

#[tokio::test]
async fn a_cancel_kills_processes_in_any_session() {
    let orphans = Orphans::running(&WAYS, "").await;
    orphans.rig.sql("DELETE FROM Task").await;
    orphans.assert_work_ends_before("cancelled").await;
}

#[tokio::test]
async fn a_command_that_fails_leaves_no_daemon() {
    let line = "setsid sh work.sh daemon & until [ -e daemon ]; do sleep 0.05; done; exit 1";
    let orphans = Orphans::running(&[("daemon", line)], "max_attempts = 1").await;
    orphans.assert_work_ends_before("failed").await;
}

#[tokio::test]
async fn a_command_outlasts_its_first_lease_though_the_watchdogs_are_killed() {
    let orphans = Orphans::running(&WAYS[..1], "").await;
    // Kill only one process of each group, and spare the timers, whose death would end the command.
    let leader = |id: &Pid| nix::unistd::getpgid(Some(*id)).ok();
    let mut watchdogs = orphans.watchdogs("");
    watchdogs.sort();
    watchdogs.dedup_by_key(|id| leader(id));
    watchdogs.iter().for_each(|id| _ = kill(*id, Signal::SIGKILL));
    let renewed = "SELECT TIMESTAMPDIFF(SECOND, startedAt, wakeAt) > 12 FROM TaskRun";
    orphans.rig.until(renewed, &["1"]).await;
    assert!(!is_gone(orphans.workloads[0]));
    orphans.worker.signal(Signal::SIGKILL);
    orphans.assert_work_ends_before("lost").await;
}
