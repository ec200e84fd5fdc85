//! Runs `taskbell` commands against an app, through a server or directly on its database.

use serde_json::Value;

use super::api::token;
use crate::process::{Output, taskbell_with};
use crate::support::rig::Rig;

/// Runs `taskbell` with the variables that point it at an app.
pub struct Shell(pub Vec<(&'static str, String)>);

impl Shell {
    /// Returns a shell whose commands go through the server at `origin`.
    pub fn at(origin: &str, account: &str) -> Self {
        Self(vec![("TASKBELL_URL", origin.into()), ("TASKBELL_TOKEN", token(account))])
    }

    /// Returns a shell whose commands use the rig's database directly.
    pub fn beside(rig: &Rig) -> Self {
        Self(vec![("TASKBELL_CONFIG", rig.configure(""))])
    }

    /// The same, without writing the configuration file that a server may be watching.
    pub fn on_database(rig: &Rig) -> Self {
        Self(vec![("TASKBELL_DATABASE_URL", rig.db.url.clone())])
    }

    /// Runs a command and checks its exit code. `line` is split at spaces, and `more` is appended
    /// unsplit.
    pub async fn exits(&self, code: i32, line: &str, more: &[&str]) -> Output {
        let args: Vec<_> = line.split(' ').chain(more.iter().copied()).collect();
        let variables: Vec<_> =
            self.0.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let output = taskbell_with(&args, &variables).await;
        assert_eq!(output.status.code(), Some(code), "{args:?}: {output:?}");
        output
    }

    pub async fn ok(&self, line: &str) -> String {
        self.exits(0, line, &[]).await.stdout
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.exits(0, line, &["--json"]).await.stdout).unwrap()
    }
}

/// Returns the lines of a table, with one space between cells.
pub fn cells(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
