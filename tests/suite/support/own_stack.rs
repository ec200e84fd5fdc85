//! Starts private services, for a test that must restart or reconfigure them.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use taskbell_tests::proxy::Proxy;
use taskbell_tests::services::{Database, Engine};
use taskbell_tests::{machine, stack};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/stack");

/// A shell script that keeps the services up until its standard input closes, so they stop even if
/// the test is killed.
const SUPERVISOR: &str = r#"
    trap '"$0" down' EXIT
    trap '' PIPE
    "$0" up "$@" >/dev/null && "$0" env | cut -d= -f2- | xargs printf '%s\n' && read -r
"#;

pub struct OwnStack {
    supervisor: Child,
    pub folder: TempDir,
}

impl OwnStack {
    /// Starts the services and returns their URLs too. List them in the order in which
    /// `scripts/stack env` prints them.
    pub fn start<const N: usize>(options: &[&str], services: [&str; N]) -> (Self, [String; N]) {
        machine::share_blocking();
        let folder = tempfile::tempdir().unwrap();
        let is_conda = std::env::var("TASKBELL_TEST_FLAVOR").is_ok_and(|flavor| flavor == "conda");
        let mut supervisor = Command::new("bash")
            .args(["-c", SUPERVISOR, SCRIPT])
            .args(options.iter().chain(is_conda.then_some(&"--conda")).chain(&services))
            .env("TASKBELL_STACK_DIR", folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut urls = BufReader::new(supervisor.stdout.take().unwrap()).lines();
        let urls = services.map(|_| urls.next().expect("`scripts/stack up` failed").unwrap());
        (Self { supervisor, folder }, urls)
    }

    /// Starts a database server whose clock can jump, and returns an empty database on it.
    pub fn with_clock(engine: Engine) -> (Self, Database) {
        let (stack, [url]) = Self::start(&["--clock"], [engine.pick("mysql", "postgres")]);
        (stack, Database::at(url + engine.pick("/shop", "")))
    }

    /// Runs a `scripts/stack` command and returns its output.
    pub async fn run(&self, arguments: &[&str]) -> String {
        let mut command = tokio::process::Command::new(SCRIPT);
        stack::run(command.args(arguments).env("TASKBELL_STACK_DIR", self.folder.path())).await
    }

    /// The port that `scripts/stack` has reserved under this name.
    pub fn port(&self, name: &str) -> u16 {
        let file = self.folder.path().join("ports").join(name);
        std::fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }

    /// Makes the database's clock jump, and returns once the change is visible. Needs the option
    /// `--clock`.
    pub async fn jump_clock(&self, seconds: i64) {
        self.run(&["step-clock", &seconds.to_string()]).await;
    }

    /// Swaps the roles of the services `mysql` and `replica`. The old primary becomes read-only and
    /// keeps its connections. New connections through `address` reach the new primary.
    pub async fn switch_over(&self, address: &Proxy) {
        address.redirect(&self.run(&["switchover"]).await);
    }
}

impl Drop for OwnStack {
    fn drop(&mut self) {
        // `wait` first closes the script's standard input, which stops the services.
        let _ = self.supervisor.wait();
    }
}
