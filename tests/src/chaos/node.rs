//! A server or worker in the cluster: its current process, and the proxies between it and the
//! services.

use std::fs::OpenOptions;
use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use taskbell_core::duration;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::cluster::{Cluster, NAMESPACE, Service};
use super::gateway::{self, Language};
use super::links::Links;
use super::record::FaultWindow;
use super::workload::rust_kinds;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::eventually;

pub const PING: &str = "ping";
const RESTART_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    /// A worker that uses the Rust SDK.
    Worker,
    Gateway(Language),
}

pub struct Node {
    pub name: String,
    pub role: Role,
    /// Counts from 1 among the nodes with the same role and apps.
    pub number: usize,
    pub apps: Vec<&'static str>,
    /// One proxy for each of `apps`.
    pub databases: Vec<Proxy>,
    pub broker: Links,
    pub locks: Links,
    /// A server's fixed address for gateway workers, since each of its processes picks a new port.
    pub gateway: Option<Proxy>,
    process: Mutex<Option<Process>>,
}

/// Exclusive access to a node, so that only one fault acts on it at a time. Dropping it records a
/// fault window.
pub struct NodeGuard<'a> {
    pub node: &'a Node,
    cluster: &'a Cluster,
    process: MutexGuard<'a, Option<Process>>,
    /// The node's pid when the guard was taken, and the time of that.
    taken: (Option<u32>, Timestamp),
}

impl Node {
    pub async fn new(
        role: Role,
        number: usize,
        apps: Vec<&'static str>,
        cluster: &Cluster,
    ) -> Self {
        let mut databases = Vec::new();
        for app in &apps {
            databases.push(Proxy::to(&cluster.database_url(app)).await);
        }
        let (group, gateway) = match role {
            Role::Server => ("server", Some(Proxy::to("http://127.0.0.1:0").await)),
            Role::Worker => (apps[0], None),
            Role::Gateway(language) => (language.name(), None),
        };
        gateway.iter().for_each(Proxy::cut);
        Self {
            name: format!("{group}-{number}"),
            role,
            number,
            gateway,
            apps,
            databases,
            broker: Links::to(&cluster.url(Service::Broker)).await,
            locks: Links::to(&cluster.url(Service::Locks)).await,
            process: Mutex::default(),
        }
    }

    pub fn links(&self, service: Service) -> &[Proxy] {
        match service {
            Service::Database => &self.databases,
            Service::Broker => &self.broker.proxies,
            Service::Locks => &self.locks.proxies,
        }
    }

    /// Returns `None` while a fault has the node locked.
    pub fn pid(&self) -> Option<u32> {
        self.process.try_lock().ok()?.as_ref().map(Process::pid)
    }

    pub async fn lock<'a>(&'a self, cluster: &'a Cluster) -> NodeGuard<'a> {
        let process = self.process.lock().await;
        let taken = (process.as_ref().map(Process::pid), Timestamp::now());
        NodeGuard { node: self, cluster, process, taken }
    }

    /// Starts the process. Also returns the text that it logs once it is ready.
    fn spawn(&self, cluster: &Cluster) -> (Process, &'static str) {
        if let Role::Gateway(language) = self.role {
            return (gateway::spawn(self, language, cluster), gateway::READY_TEXT);
        }
        let lease = duration::format(cluster.options.lease);
        let mut variables = vec![
            ("TASKBELL_BROKER_URL", self.broker.url.as_str()),
            ("TASKBELL_LOCK_URL", &self.locks.url),
            ("TASKBELL_NAMESPACE", NAMESPACE),
        ];
        if !cluster.options.figures {
            variables.extend([("TASKBELL_LEASE", lease.as_str()), ("TEST_GRACE_MS", "1000")]);
        }
        if self.role == Role::Server {
            let apps = self.apps.iter().zip(&self.databases);
            let apps = apps.map(|(app, db)| {
                let (url, token) = (&db.url, gateway::TOKEN);
                format!("[apps.{app}]\ndatabase_url = '{url}'\ngateway_token = '{token}'\n")
            });
            let path = cluster.folder().join(format!("{}.toml", self.name));
            std::fs::write(&path, format!("listen = '127.0.0.1:0'\n{}", String::from_iter(apps)))
                .unwrap();
            let arguments = ["server", "--config", path.to_str().unwrap()];
            return (Process::start("taskbell", &arguments, &variables), "serving app");
        }
        let types = rust_kinds().map(|kind| kind.name).chain([PING]).collect::<Vec<_>>().join(",");
        variables.extend([
            ("TASKBELL_APP", self.apps[0]),
            ("TASKBELL_DATABASE_URL", &self.databases[0].url),
            ("TEST_FOLDER", cluster.folder().to_str().unwrap()),
            ("TEST_TYPES", &types),
        ]);
        (Process::start("test-worker", &[], &variables), "worker has started")
    }
}

impl Drop for NodeGuard<'_> {
    fn drop(&mut self) {
        if let (pid @ Some(_), from) = self.taken {
            self.cluster.record().fault_windows.push(FaultWindow {
                pid,
                from,
                until: Timestamp::now(),
            });
        }
    }
}

impl NodeGuard<'_> {
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the node has a process")
    }

    /// Starts the process and retries as a supervisor would, since a worker exits if its database
    /// is down.
    pub async fn start(&mut self) {
        eventually(&format!("{} starts", self.node.name), async || {
            let (process, ready_text) = self.node.spawn(self.cluster);
            *self.process = Some(process);
            let started = eventually(ready_text, async || match self.has_exited() {
                true => Some(false),
                false => self.process().log().contains(ready_text).then_some(true),
            });
            if started.await {
                self.open_gateway().await;
                return Some(());
            }
            self.record_exit();
            sleep(RESTART_DELAY).await;
            None
        })
        .await;
    }

    async fn open_gateway(&self) {
        let Some(proxy) = &self.node.gateway else { return };
        let address = eventually("a server listens", async || {
            let log = self.process().log();
            Some(log.split_once("listening on ")?.1.split_once('\n')?.0.trim().to_owned())
        });
        proxy.redirect(&format!("http://{}", address.await));
        proxy.restore();
        self.cluster.record().server_pids.push(self.process().pid());
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(Process::has_exited)
    }

    /// Sends a signal that ends the process, and waits for it to exit. Records a crash if it had
    /// exited already.
    pub async fn end(&mut self, signal: Signal) {
        if self.has_exited() {
            let crash = format!("{} (pid {})", self.node.name, self.process().pid());
            self.cluster.record().crashes.push(crash);
        } else {
            self.process().signal(signal);
        }
        self.wait_for_exit().await;
    }

    /// Waits for a process that has been sent a signal to exit.
    pub async fn wait_for_exit(&mut self) {
        if let Some(process) = self.process.as_mut() {
            process.exit().await;
        }
        self.record_exit();
    }

    /// Records that the process has ended, and appends its output to the node's log file.
    pub fn record_exit(&mut self) {
        let Some(process) = self.process.take() else { return };
        // Another program may get the server's port.
        self.node.gateway.iter().for_each(Proxy::cut);
        self.cluster.record().deaths.push((process.pid(), Timestamp::now()));
        let path = self.cluster.folder().join(format!("{}.log", self.node.name));
        let mut file = OpenOptions::new().create(true).append(true).open(path).unwrap();
        write!(file, "--- pid {}\n{}", process.pid(), process.log()).unwrap();
    }
}
