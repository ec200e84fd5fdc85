//! Each service's limits, and what its replies mean.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::StatusCode;
use serde_json::Value;
use taskbell_core::limits::truncate;
use taskbell_core::name::digest;
use url::Url;

use crate::config::{Hook, Service};
use crate::outbound::Secrets;

const MAX_QUOTED_CHARS: usize = 300;
/// The services limit messages per minute. DingTalk blocks a bot for ten minutes, but does not say
/// when the block began.
const RATE_LIMIT_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Reply {
    /// The response, with secrets removed. It is `Ok` only if the message was delivered.
    pub summary: Result<String>,
    /// The receiver wants no message for this long.
    pub retry_after: Option<Duration>,
}

impl From<Result<String>> for Reply {
    fn from(summary: Result<String>) -> Self {
        Self { summary, retry_after: None }
    }
}

impl Service {
    /// The minimum time between two messages to one bot. DingTalk and WeCom allow 20 a minute,
    /// Feishu 100 and Slack 60. The margin covers network delays and `taskbell alert test`.
    pub fn min_interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Webhook => 0,
            Self::Slack | Self::Feishu => 2,
            Self::DingTalk | Self::WeCom => 4,
        })
    }

    /// The size limit of a message's text. Slack advises at most 4,000 characters. DingTalk and
    /// Feishu reject a request of over 20,000 bytes, which 4,000 stays under after JSON escaping.
    pub(super) fn max_bytes(self) -> usize {
        match self {
            Self::Webhook => 20_000,
            Self::Slack | Self::DingTalk | Self::Feishu => 4000,
            Self::WeCom => 2048,
        }
    }

    /// Interprets a response. It quotes only the service's own error message, because a proxy's
    /// error page may repeat the secret URL.
    pub(super) fn parse_reply(self, status: StatusCode, body: &str, secrets: &Secrets) -> Reply {
        let json: Option<Value> = serde_json::from_str(body).ok();
        let field = |names: &[&str]| {
            let value = names.iter().find_map(|name| json.as_ref()?.get(name))?;
            Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let code = field(match self {
            Self::DingTalk | Self::WeCom => &["errcode"],
            Self::Feishu => &["code", "StatusCode"],
            Self::Webhook | Self::Slack => &[],
        });
        let is_word = body.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let message = field(&["errmsg", "msg", "StatusMessage", "error"]);
        let message = message.or(is_word.then(|| body.to_owned())).unwrap_or_default();
        let message = secrets.redact(&message).replace(char::is_control, " ");
        let mut summary = status.to_string();
        if let Some(code) = &code {
            summary += &format!(", code {}", truncate(code, 20));
        }
        if !message.is_empty() {
            summary += &format!(": {}", truncate(&message, MAX_QUOTED_CHARS));
        }

        // `None` if the response is not in this service's format at all.
        let is_success = match self {
            Self::Webhook => Some(true),
            Self::Slack if body == "ok" => Some(true),
            // A workflow's trigger answers in JSON.
            Self::Slack => field(&["ok"]).map(|ok| ok == "true"),
            _ => code.as_ref().map(|code| code == "0"),
        };
        let summary = match is_success {
            _ if status.is_redirection() => {
                Err(anyhow!("answered {summary}; redirects are not followed"))
            }
            Some(true) if status.is_success() => Ok(summary),
            None if status.is_success() => {
                Err(anyhow!("answered {summary}, but not as {self:?} does; check the url"))
            }
            _ => Err(anyhow!("answered {summary}")),
        };
        let is_limited = matches!(
            (self, code.as_deref()),
            (Self::DingTalk, Some("130101" | "410100" | "660026"))
                | (Self::WeCom, Some("45009"))
                | (Self::Feishu, Some("11232"))
        );
        Reply { summary, retry_after: is_limited.then_some(RATE_LIMIT_DELAY) }
    }
}

impl Hook {
    /// Returns a hash that identifies the bot or webhook, so that channels which share one also
    /// share its rate limit. It reveals no secret.
    pub fn receiver(&self) -> String {
        let Ok(url) = Url::parse(self.url.expose()) else { return digest(&[self.url.expose()]) };
        let token_name = match self.service {
            Service::DingTalk => Some("access_token"),
            Service::WeCom => Some("key"),
            _ => None,
        };
        let token = url.query_pairs().find(|(name, _)| Some(&**name) == token_name);
        let token = token.map_or(url.query().unwrap_or_default().into(), |(_, token)| token);
        let host = url.host_str().unwrap_or_default();
        let port = url.port().unwrap_or_default().to_string();
        digest(&[host, &port, url.path().trim_end_matches('/'), &token])
    }
}
