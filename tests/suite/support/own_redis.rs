//! A private Redis with default settings, which a test may restart or flush.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::process::Process;
use crate::services::eventually;

pub struct OwnRedis {
    pub port: String,
    process: Option<Process>,
    folder: TempDir,
    has_own_clock: bool,
}

impl OwnRedis {
    pub async fn start() -> Self {
        Self::new(false).await
    }

    pub async fn with_own_clock() -> Self {
        Self::new(true).await
    }

    async fn new(has_own_clock: bool) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let mut redis = Self { port: port.to_string(), process: None, folder, has_own_clock };
        redis.set_clock(0);
        redis.restart().await;
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Sets its clock this many seconds ahead. Needs `with_own_clock`.
    pub fn set_clock(&self, seconds: i64) {
        let draft = self.folder.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(draft, self.folder.path().join("clock")).unwrap();
    }

    /// Kills Redis and starts it again, so it has only what it last saved.
    pub async fn restart(&mut self) {
        self.process = None;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &self.port]).current_dir(&self.folder);
        if self.has_own_clock {
            command.env("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("clock")).envs([
                // Use libc's allocator, since jemalloc reads the clock while libfaketime is
                // initializing.
                ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1 libc.so.6"),
                ("FAKETIME_NO_CACHE", "1"),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ("FAKETIME_DISABLE_SHM", "1"),
            ]);
        }
        self.process = Some(Process::spawn("redis-server", command));
        self.until("PING", "PONG").await;
    }

    pub async fn until(&self, command: &str, text: &str) {
        let what = format!("Redis answers {command} with {text}");
        eventually(&what, async || self.run(command).await.contains(text).then_some(())).await;
    }

    pub async fn run(&self, command: &str) -> String {
        let mut client = tokio::process::Command::new("redis-cli");
        client.args(["-h", "127.0.0.1", "-p", &self.port]).args(command.split(' '));
        String::from_utf8(client.output().await.unwrap().stdout).unwrap()
    }
}
