//! The retention settings: how long history, logs, finished tasks and audit rows are kept, and how
//! much of a log.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use taskbell_core::limits::MIN_RETENTION;
use taskbell_core::size::Size;
use taskbell_core::{duration, log};

use super::section::Section;
use super::values;

const DAY_SECONDS: u64 = 86_400;
const FOREVER: &str = "forever";

/// `None` means that the rows are kept forever.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub history: Option<Duration>,
    pub done_tasks: Option<Duration>,
    pub audit: Option<Duration>,
    pub logs: Option<Duration>,
    pub log_limit: Size,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |count| Some(Duration::from_secs(count * DAY_SECONDS));
        Self {
            history: days(30),
            done_tasks: None,
            audit: days(365),
            logs: days(7),
            log_limit: log::DEFAULT_LIMIT,
        }
    }
}

impl Retention {
    pub(super) fn overridden_by(self, section: &mut Section) -> Result<Self> {
        Ok(Self {
            history: section.parse("history_retention", read)?.unwrap_or(self.history),
            done_tasks: section.parse("done_task_retention", read)?.unwrap_or(self.done_tasks),
            audit: section.parse("audit_retention", read)?.unwrap_or(self.audit),
            logs: section.parse("log_retention", read)?.unwrap_or(self.logs),
            log_limit: section.parse("log_limit", log::parse_limit)?.unwrap_or(self.log_limit),
        })
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "history_retention {}", self.history.map_or(FOREVER.into(), format_retention))?;
        if let Some(kept) = self.done_tasks {
            write!(f, ", done_task_retention {}", format_retention(kept))?;
        }
        if self.audit != Self::default().audit {
            write!(f, ", audit_retention {}", self.audit.map_or(FOREVER.into(), format_retention))?;
        }
        if self.logs != Self::default().logs {
            write!(f, ", log_retention {}", self.logs.map_or(FOREVER.into(), format_retention))?;
        }
        if self.log_limit != log::DEFAULT_LIMIT {
            write!(f, ", log_limit {}", self.log_limit)?;
        }
        Ok(())
    }
}

fn read(text: &str) -> Result<Option<Duration>, String> {
    if text.eq_ignore_ascii_case(FOREVER) {
        return Ok(None);
    }
    let kept = values::at_least(MIN_RETENTION)(text);
    kept.map(Some).map_err(|cause| format!("{cause}; write \"30d\" or the like, or {FOREVER:?}"))
}

fn format_retention(kept: Duration) -> String {
    match kept.as_secs() % DAY_SECONDS {
        0 => format!("{}d", kept.as_secs() / DAY_SECONDS),
        _ => duration::format(kept),
    }
}
