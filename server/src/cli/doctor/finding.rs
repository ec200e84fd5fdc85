//! What a check came to.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use taskbell_core::duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Tasks run, but late or at a risk; or the check could not be made.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub app: Option<String>,
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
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

pub fn lines(findings: &[Finding]) -> String {
    let width = findings.iter().map(|it| it.subject().chars().count()).max().unwrap_or(0);
    let line = |finding: &Finding| {
        let status = format!("{:?}", finding.status).to_lowercase();
        let remedy = finding.remedy.as_ref().map_or(String::new(), |it| format!(" -> {it}"));
        let line = format!("{status:7}  {:width$}  {}{remedy}", finding.subject(), finding.message);
        line.replace(char::is_control, " ")
    };
    findings.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The answer, or else why there was none in time.
pub async fn within<T>(
    patience: Duration,
    asking: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    match tokio::time::timeout(patience, asking).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {}", duration::format(patience))),
    }
}
