//! Interprets one row of `xxl_job_info`.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use taskbell_core::duration::DurationText;
use taskbell_core::name::Name;
use taskbell_core::task::Invalid;
use taskbell_core::task::options::{Misfire, Options, Shards};

use crate::import::{Plan, Timing};

/// A row's text by column, with its group's `app_name` and `address_type`. NULL is blank.
#[derive(Clone, Debug, Default)]
pub struct Row(pub HashMap<String, String>);

impl Row {
    pub(super) fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", |text| text.trim())
    }

    /// XXL-JOB treats zero and negative numbers as not set.
    fn count(&self, column: &str) -> Option<u32> {
        self.text(column).parse().ok().filter(|count| *count > 0)
    }

    pub(super) fn place(&self) -> String {
        format!("job {}", self.text("id"))
    }

    pub(super) fn executor(&self) -> Name {
        Name::fold(self.text("app_name"))
    }

    pub(super) fn children(&self) -> impl Iterator<Item = &str> {
        let ids = self.text("child_jobid").split(',').map(str::trim);
        // XXL-JOB parses each id as a number, so leading zeros do not matter.
        ids.map(|id| id.trim_start_matches('0')).filter(|id| !id.is_empty())
    }

    pub(super) fn is_broadcast(&self) -> bool {
        self.text("executor_route_strategy") == "SHARDING_BROADCAST"
    }

    pub(super) fn discards_later_triggers(&self) -> bool {
        self.text("executor_block_strategy") == "DISCARD_LATER"
    }

    fn catches_up(&self) -> bool {
        self.text("misfire_strategy") == "FIRE_ONCE_NOW"
    }

    fn schedule(&self) -> (&str, &str) {
        match self.text("schedule_type") {
            "" if !self.text("job_cron").is_empty() => ("CRON", self.text("job_cron")),
            kind => (kind, self.text("schedule_conf")),
        }
    }

    pub(super) fn is_started(&self) -> bool {
        self.text("trigger_status") == "1" && self.schedule().0 != "NONE"
    }

    pub(super) fn timing(&self) -> Result<Timing, Invalid> {
        match self.schedule() {
            ("NONE" | "", _) => Ok(Timing::OnRequest),
            ("CRON", "") => Err(Invalid::new("schedule_conf", "is blank")),
            ("CRON", cron) => Ok(Timing::Cron(cron.into())),
            ("FIX_RATE", _) => {
                let seconds = self.count("schedule_conf");
                let seconds = seconds.ok_or(Invalid::new("schedule_conf", "is not seconds"))?;
                let next = self.text("trigger_next_time").parse().ok().filter(|millis| *millis > 0);
                let next = next.and_then(|millis| Timestamp::from_millisecond(millis).ok());
                Ok(Timing::Every(Duration::from_secs(seconds.into()), next))
            }
            (other, _) => {
                Err(Invalid::new("schedule_type", format!("{other} is not NONE, CRON or FIX_RATE")))
            }
        }
    }

    pub(super) fn options(&self) -> Options {
        let retries = self.count("executor_fail_retry_count").unwrap_or_default();
        let timeout =
            self.count("executor_timeout").map(|seconds| Duration::from_secs(seconds.into()));
        let title = Some(self.text("job_desc")).filter(|text| !text.is_empty());
        let description = match (title.unwrap_or(self.text("name")), self.text("author")) {
            (text, "") => text.to_owned(),
            (text, author) => format!("{text} ({author})"),
        };
        Options {
            misfire: Some(if self.catches_up() { Misfire::Once } else { Misfire::Skip }),
            shards: self.is_broadcast().then_some(Shards::Broadcast),
            max_attempts: Some(retries.saturating_add(1)),
            // A job that is never retried may not be safe to start twice.
            failover: (retries == 0).then_some(false),
            timeout: timeout.map(DurationText),
            description: Some(description).filter(|text| !text.is_empty()),
            ..Options::default()
        }
    }

    pub(super) fn data(&self) -> String {
        let mut data = json!({"handler": self.text("executor_handler")});
        if let Some(param) = self.0.get("executor_param").filter(|text| !text.is_empty()) {
            data["param"] = json!(param);
        }
        data.to_string()
    }

    pub(super) fn note_losses(&self, plan: &mut Plan) {
        let mut note = |column: &str, unless: &[&str], reason| {
            if !self.text(column).is_empty() && !unless.contains(&self.text(column)) {
                plan.note(&self.place(), column, reason);
            }
        };
        note("alarm_email", &[], "the server's [alerts] channels decide who is notified");
        let spread = ["SHARDING_BROADCAST"];
        note("executor_route_strategy", &spread, "each round goes to whichever executor is free");
        let overlap = match self.text("executor_block_strategy") {
            "DISCARD_LATER" if !self.catches_up() => None,
            "DISCARD_LATER" => Some("the last fire time that passes during a round runs after it"),
            "COVER_EARLY" => Some("a round is not cancelled by the next, which waits for it"),
            _ => Some("a round waits for the one before it; after a minute, misfire decides"),
        };
        if let Some(reason) = overlap {
            note("executor_block_strategy", &[], reason);
        }
        note("address_type", &["0"], "its executors must register; a typed list is not read");
    }
}
