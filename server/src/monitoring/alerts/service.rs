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

const ANSWER_CHARS: usize = 300;
/// The limits are by the minute. DingTalk blocks for ten, but does not say since when.
const AFTER_RATE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Reply {
    /// What was answered, and `Ok` only if the message was delivered. It holds no secret.
    pub said: Result<String>,
    /// The receiver wants no message for this long.
    pub retry_after: Option<Duration>,
}

impl From<Result<String>> for Reply {
    fn from(said: Result<String>) -> Self {
        Self { said, retry_after: None }
    }
}

impl Service {
    /// Between two messages to one bot. DingTalk and WeCom take 20 a minute, Feishu 100 and Slack
    /// 60. The margin is for messages that are slow on their way, and for `taskbell alert test`.
    pub fn min_interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Webhook => 0,
            Self::Slack | Self::Feishu => 2,
            Self::DingTalk | Self::WeCom => 4,
        })
    }

    /// Slack advises at most 4,000 characters. DingTalk and Feishu refuse a request of over 20,000
    /// bytes, which this stays under however JSON escapes it.
    pub(super) fn max_bytes(self) -> usize {
        match self {
            Self::Webhook => 20_000,
            Self::Slack | Self::DingTalk | Self::Feishu => 4000,
            Self::WeCom => 2048,
        }
    }

    /// Only the service's own words are quoted. A proxy's error page may repeat the URL.
    pub(super) fn judge(self, status: StatusCode, answer: &str, secrets: &Secrets) -> Reply {
        let json: Option<Value> = serde_json::from_str(answer).ok();
        let field = |names: &[&str]| {
            let value = names.iter().find_map(|name| json.as_ref()?.get(name))?;
            Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        let code = field(match self {
            Self::DingTalk | Self::WeCom => &["errcode"],
            Self::Feishu => &["code", "StatusCode"],
            Self::Webhook | Self::Slack => &[],
        });
        let is_word = answer.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let words = field(&["errmsg", "msg", "StatusMessage", "error"]);
        let words = words.or(is_word.then(|| answer.to_owned())).unwrap_or_default();
        let words = secrets.hide_in(&words).replace(char::is_control, " ");
        let mut said = status.to_string();
        said.extend(code.as_ref().map(|code| format!(", code {}", truncate(code, 20))));
        said.extend((!words.is_empty()).then(|| format!(": {}", truncate(&words, ANSWER_CHARS))));

        // None for a reply that is not this service's at all.
        let is_success = match self {
            Self::Webhook => Some(true),
            Self::Slack if answer == "ok" => Some(true),
            // A workflow's trigger answers in JSON.
            Self::Slack => field(&["ok"]).map(|ok| ok == "true"),
            _ => code.as_ref().map(|code| code == "0"),
        };
        let said = match is_success {
            _ if status.is_redirection() => {
                Err(anyhow!("answered {said}; redirects are not followed"))
            }
            Some(true) if status.is_success() => Ok(said),
            None if status.is_success() => {
                Err(anyhow!("answered {said}, but not as {self:?} does; check the url"))
            }
            _ => Err(anyhow!("answered {said}")),
        };
        let is_limited = matches!(
            (self, code.as_deref()),
            (Self::DingTalk, Some("130101" | "410100" | "660026"))
                | (Self::WeCom, Some("45009"))
                | (Self::Feishu, Some("11232"))
        );
        Reply { said, retry_after: is_limited.then_some(AFTER_RATE_LIMIT) }
    }
}

impl Hook {
    /// The same for channels that reach one bot or webhook. It gives away no secret.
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
