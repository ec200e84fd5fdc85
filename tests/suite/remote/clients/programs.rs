//! Starts Python and Java workers as processes.

use std::process::Command;

use jiff::tz::Offset;

use crate::process::Process;
use crate::services::{Database, Engine};
use crate::support::api::Api;
use crate::support::rig::Rig;

pub const TOKEN: &str = "the-shop's-gateway-token-é";
/// The `column_time_zone` of `rig_with_zone`, except on PostgreSQL, which stores instants.
pub const COLUMN_ZONE: Offset = Offset::constant(8);
/// Workers are neither in UTC nor in `COLUMN_ZONE`, and have daylight saving time.
const WORKER_ZONE: &str = "America/St_Johns";
const JAVA_BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java/scripted/target");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    Java,
}

impl Language {
    pub fn interpreter(self) -> Command {
        match self {
            Self::Python => Command::new(
                std::env::var("TASKBELL_TEST_PYTHON")
                    .expect("TASKBELL_TEST_PYTHON is not set: run the tests with scripts/test"),
            ),
            Self::Java => {
                let mut java = Command::new("java");
                java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
                java.args(["-cp", &format!("{JAVA_BUILD}/classes:{JAVA_BUILD}/lib/*")]);
                java
            }
        }
    }

    /// Starts the test worker, which runs the actions in each task's data.
    pub fn scripted(self, rig: &Rig, urls: &str, variables: &[(&str, &str)]) -> Process {
        let program = match self {
            Self::Python => {
                concat!(env!("CARGO_MANIFEST_DIR"), "/suite/remote/clients/scripted")
            }
            Self::Java => "scripted.Main",
        };
        self.start(program, rig, urls, variables)
    }

    pub fn start(self, program: &str, rig: &Rig, urls: &str, more: &[(&str, &str)]) -> Process {
        let mut command = self.interpreter();
        command.arg(program).env("TEST_FOLDER", &rig.folder);
        command.env("TEST_DATABASE", &rig.db.url).env("TZ", WORKER_ZONE);
        command.env("TASKBELL_GATEWAY_URL", urls).env("TASKBELL_APP", &rig.app);
        command.env("TASKBELL_GATEWAY_TOKEN_FILE", rig.folder.join("token"));
        command.envs(more.iter().copied());
        Process::spawn(&format!("{self:?} worker of {urls}"), command)
    }
}

pub async fn rig_with_token(engine: Engine) -> Rig {
    with_token(Rig::new(engine).await)
}

pub async fn rig_with_zone(engine: Engine) -> Rig {
    let zone = if engine == Engine::Postgres { Offset::UTC } else { COLUMN_ZONE };
    with_token(Rig::on(Database::empty(engine).await, zone).await)
}

fn with_token(mut rig: Rig) -> Rig {
    rig.app_settings = format!("gateway_token = \"{TOKEN}\"");
    // Write it with a byte order mark and CRLF, as Notepad does.
    std::fs::write(rig.folder.join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    rig
}

/// `scheme` is `ws` or `http`.
pub async fn url_of(server: &Process, scheme: &str) -> String {
    Api::of(server).await.origin.replacen("http", scheme, 1)
}
