//! The workers that take their runs from the servers' gateways: the Spring Boot service in
//! `tests/java/chaos`, and `worker.py` beside this file.

use std::env::var;
use std::process::Command;

use url::Url;

use super::cluster::{APPS, Cluster};
use super::node::{Node, Role};
use crate::process::Process;

pub const TOKEN: &str = "the-gateway-token-of-the-harness";
/// What both clients log once they have registered.
pub const READY_TEXT: &str = "connected to ";
/// A worker lives for seconds, so a quick start matters more than peak speed.
const JVM_OPTIONS: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Java,
    Python,
}

/// One way to commit a run with its effect. Only the workers of `language` serve `task_type`.
#[derive(Clone, Copy)]
pub struct Handler {
    pub task_type: &'static str,
    pub language: Language,
    pub can_checkpoint: bool,
}

pub const HANDLERS: [Handler; 4] = [
    Handler { task_type: "java-transactional", language: Language::Java, can_checkpoint: false },
    Handler { task_type: "java-template", language: Language::Java, can_checkpoint: true },
    Handler { task_type: "python-transaction", language: Language::Python, can_checkpoint: true },
    Handler { task_type: "python-complete", language: Language::Python, can_checkpoint: true },
];

impl Language {
    pub const ALL: [Self; 2] = [Self::Java, Self::Python];

    pub fn name(self) -> &'static str {
        match self {
            Self::Java => "java",
            Self::Python => "python",
        }
    }

    pub fn app(self) -> &'static str {
        APPS[self as usize]
    }

    pub fn handlers(self) -> Vec<Handler> {
        HANDLERS.into_iter().filter(|handler| handler.language == self).collect()
    }

    fn command(self) -> Command {
        let from_script = |name| var(name).unwrap_or_else(|_| panic!("scripts/chaos sets {name}"));
        let mut command;
        match self {
            Self::Java => {
                command = Command::new("java");
                command.args(JVM_OPTIONS).arg("-cp").arg(from_script("CHAOS_CLASSPATH"));
                command.arg("chaos.ChaosWorker");
            }
            Self::Python => {
                command = Command::new(from_script("TASKBELL_TEST_PYTHON"));
                command.args(["-m", "worker"]).env("PYTHONPATH", from_script("CHAOS_PYTHONPATH"));
            }
        }
        command
    }
}

pub fn spawn(node: &Node, language: Language, cluster: &Cluster) -> Process {
    let database = Url::parse(&node.databases[0].url).unwrap();
    let mut command = language.command();
    command.envs([
        ("TASKBELL_GATEWAY_URL", server_urls(node, language, cluster).as_str()),
        ("TASKBELL_GATEWAY_TOKEN", TOKEN),
        ("TASKBELL_APP", language.app()),
        ("TEST_FOLDER", cluster.folder().to_str().unwrap()),
        ("TEST_DATABASE_ENGINE", cluster.dialect().name()),
        ("TEST_DATABASE_PORT", &database.port().unwrap().to_string()),
        ("TEST_DATABASE_USER", database.username()),
        ("TEST_DATABASE_PASSWORD", database.password().unwrap_or_default()),
    ]);
    Process::spawn(&node.name, command)
}

/// The workers of a language start at different servers, and use different transports.
fn server_urls(node: &Node, language: Language, cluster: &Cluster) -> String {
    let scheme = ["ws", "http"][(node.number + language as usize) % 2];
    let mut servers = cluster.nodes(Role::Server);
    let first = node.number % servers.len();
    servers.rotate_left(first);
    let gateways = servers.iter().filter_map(|server| server.gateway.as_ref());
    gateways.map(|proxy| proxy.url.replacen("http", scheme, 1)).collect::<Vec<_>>().join(",")
}
