//! Starts the executor programs: tests/java/xxl-job-* and `executor.py`.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use tokio::net::TcpSocket;

use super::{TOKEN, admin_url};
use crate::process::Process;
use crate::services::{eventually, unique_name};
use crate::support::rig::Rig;

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    OldJava,
    NewJava,
    Pyxxl,
}

/// A port for executors. Its socket is bound but does not listen, so that an executor can bind it
/// too, and no other test gets it before or after.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        Self(socket)
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.0.local_addr().unwrap())
    }
}

pub struct Executor {
    pub process: Process,
    pub port: Port,
}

impl Library {
    /// Starts an executor that talks to the server directly.
    pub async fn start(self, rig: &Rig, server: &Process) -> Executor {
        self.start_with(rig, &admin_url(server).await)
    }

    /// Starts an executor with this admin. It registers at once, and then only every 30 seconds, so
    /// the admin must be running.
    pub fn start_with(self, rig: &Rig, admin: &str) -> Executor {
        let port = Port::reserve();
        Executor { process: self.spawn(rig, admin, &port.url(), &port), port }
    }

    /// Starts an executor that listens on `port` and registers `address`. A Java executor takes
    /// several admins, separated by commas, and tries them in order.
    pub fn spawn(self, rig: &Rig, admins: &str, address: &str, port: &Port) -> Process {
        let mut command = match self {
            Self::OldJava => java("xxl-job-old"),
            Self::NewJava => java("xxl-job-new"),
            Self::Pyxxl => python(),
        };
        let port = port.0.local_addr().unwrap().port().to_string();
        command.args([admins, address, &port, &unique_name()]).current_dir(&rig.folder);
        command.env("XXL_JOB_ACCESS_TOKEN", &*TOKEN);
        Process::spawn("executor", command)
    }
}

fn java(module: &str) -> Command {
    let target = format!("{TESTS}/java/{module}/target");
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    command.args(["-cp", &format!("{target}/classes:{target}/lib/*"), "xxljob.Main"]);
    // Java encodes file names, and so the names of gates, as the locale says.
    command.env("LC_ALL", "C.UTF-8");
    command
}

fn python() -> Command {
    let python = std::env::var("TASKBELL_TEST_PYTHON");
    let mut command = Command::new(python.expect("run the tests with scripts/test"));
    command.arg(format!("{TESTS}/suite/remote/xxl_job/executor.py")).env("no_proxy", "*");
    command
}

/// Counts the jobs that have reported an event, such as `started GATE`.
pub fn reports(executor: &Process, event: &str) -> usize {
    executor.log().matches(&format!("> {event} ")).count()
}

pub async fn until_reports(executor: &Process, event: &str, count: usize) {
    let what = format!("{count} jobs report {event:?}");
    eventually(&what, async || (reports(executor, event) >= count).then_some(())).await;
}
