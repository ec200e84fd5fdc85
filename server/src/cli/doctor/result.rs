//! The result of one check, and its text format.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use taskbell_core::duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Tasks run, but late or at risk. Also used when the check could not be made.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub app: Option<String>,
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    pub remedy: Option<String>,
}

impl CheckResult {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self { app: None, check, status: Status::Ok, message: message.to_string(), remedy: None }
    }

    pub fn warning(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Warning, ..Self::failed(check, message, remedy) }
    }

    pub fn failed(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self {
            status: Status::Failed,
            remedy: Some(remedy.to_string()),
            ..Self::ok(check, message)
        }
    }

    fn subject(&self) -> String {
        self.app.as_ref().map_or(self.check.into(), |app| format!("{app}: {}", self.check))
    }
}

pub fn lines(results: &[CheckResult]) -> String {
    let width = results.iter().map(|result| result.subject().chars().count()).max().unwrap_or(0);
    let line = |result: &CheckResult| {
        let status = format!("{:?}", result.status).to_lowercase();
        let remedy = result.remedy.as_ref().map_or(String::new(), |remedy| format!(" -> {remedy}"));
        let line = format!("{status:7}  {:width$}  {}{remedy}", result.subject(), result.message);
        line.replace(char::is_control, " ")
    };
    results.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Awaits `request`. Returns its error, or a timeout, as a message.
pub async fn with_timeout<T>(
    timeout: Duration,
    request: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    match tokio::time::timeout(timeout, request).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {}", duration::format(timeout))),
    }
}
