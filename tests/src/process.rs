//! Runs the workspace's binaries as real processes.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::pty::{OpenptyResult, Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::services::{DEADLINE, eventually};

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// A running program. Dropping it kills it, and prints the end of its log if the test has failed.
pub struct Process {
    title: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts one of the workspace's binaries, such as `taskbell` or `test-worker`.
    pub fn start(program: &str, args: &[&str], envs: &[(&str, &str)]) -> Self {
        Self::spawn(&format!("{program} {}", args.join(" ")), command(program, args, envs))
    }

    /// Starts any program. It inherits no `TASKBELL_…` variables other than those set on `command`.
    pub fn spawn(title: &str, mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        let child = isolate(&mut command).stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{title}`: {error}"));
        Self { title: title.to_owned(), child, log }
    }

    /// Like [`start`](Self::start), with a terminal as its standard error.
    pub fn start_on_terminal(program: &str, args: &[&str], envs: &[(&str, &str)]) -> Self {
        let size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let OpenptyResult { master, slave } = openpty(&size, None).unwrap();
        let log = NamedTempFile::new().unwrap();
        let mut sink = log.as_file().try_clone().unwrap();
        let mut command = command(program, args, envs);
        command.env("TERM", "xterm").stdout(sink.try_clone().unwrap()).stderr(slave);
        let child = command.spawn().unwrap();
        std::thread::spawn(move || std::io::copy(&mut File::from(master), &mut sink));
        Self { title: format!("{program} {}", args.join(" ")), child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns everything written to standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub async fn wait_for_log(&self, text: &str) {
        let what = format!("`{}` logs {text:?}", self.title);
        eventually(&what, async || self.log().contains(text).then_some(())).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the process to end.
    pub async fn exit(&mut self) -> ExitStatus {
        let what = format!("`{}` exits", self.title);
        eventually(&what, async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("--- {} (pid {})\n{}", self.title, self.pid(), tail.join("\n"));
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a short `taskbell` command and returns its output.
pub async fn taskbell(args: &[&str]) -> Output {
    taskbell_with(args, &[]).await
}

pub async fn taskbell_with(args: &[&str], envs: &[(&str, &str)]) -> Output {
    let mut command = tokio::process::Command::from(command("taskbell", args, envs));
    let output = tokio::time::timeout(DEADLINE, command.kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|_| panic!("taskbell {args:?} did not end")).unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn command(program: &str, args: &[&str], envs: &[(&str, &str)]) -> Command {
    let mut command = Command::new(binary(program));
    isolate(command.args(args).envs(envs.iter().copied()));
    command
}

/// Detaches the command from standard input and from the `TASKBELL_…` variables of whoever runs the
/// tests.
fn isolate(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let is_given = command.get_envs().any(|(given, _)| given == name);
        if name.to_string_lossy().starts_with("TASKBELL_") && !is_given {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null())
}

pub fn binary(program: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    // Tests are built into `deps`, one folder below the binaries.
    let path = own
        .parent()
        .filter(|folder| folder.ends_with("deps"))
        .unwrap_or(&own)
        .with_file_name(program);
    assert!(path.is_file(), "{} is missing: run `cargo build --workspace`", path.display());
    path
}
