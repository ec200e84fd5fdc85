//! Starts Python and Java workers as processes.

use std::process::Command;

use crate::process::Process;
use crate::services::Engine;
use crate::support::api::Api;
use crate::support::rig::Rig;

pub const TOKEN: &str = "the-shop's-gateway-token-é";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    Java,
}

impl Language {
    pub fn interpreter(self) -> Command {
        let given = |name| {
            std::env::var(name)
                .unwrap_or_else(|_| panic!("{name} is not set: run the tests with scripts/test"))
        };
        match self {
            Self::Python => Command::new(given("TASKBELL_TEST_PYTHON")),
            Self::Java => {
                let mut java = Command::new("java");
                java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
                java.args(["-cp", &given("TASKBELL_TEST_CLASSPATH")]);
                java
            }
        }
    }

    /// Starts the test worker, whose handler does what each task's data says.
    pub fn scripted(self, rig: &Rig, urls: &str, variables: &[(&str, &str)]) -> Process {
        let program = match self {
            Self::Python => {
                concat!(env!("CARGO_MANIFEST_DIR"), "/suite/remote/clients/scripted.py")
            }
            Self::Java => "Scripted",
        };
        self.start(program, rig, urls, variables)
    }

    pub fn start(self, program: &str, rig: &Rig, urls: &str, more: &[(&str, &str)]) -> Process {
        let mut command = self.interpreter();
        command.arg(program).env("TEST_FOLDER", &rig.folder);
        command.env("TASKBELL_GATEWAY_URL", urls).env("TASKBELL_APP", &rig.app);
        command.env("TASKBELL_GATEWAY_TOKEN_FILE", rig.folder.join("token"));
        command.envs(more.iter().copied());
        Process::spawn(&format!("{self:?} worker of {urls}"), command)
    }
}

pub async fn rig_with_token(engine: Engine) -> Rig {
    let mut rig = Rig::new(engine).await;
    rig.app_settings = format!("gateway_token = \"{TOKEN}\"");
    // Write it with a byte order mark and CRLF, as Notepad does.
    std::fs::write(rig.folder.join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    rig
}

/// `scheme` is `ws` or `http`.
pub async fn url_of(server: &Process, scheme: &str) -> String {
    Api::of(server).await.origin.replacen("http", scheme, 1)
}
