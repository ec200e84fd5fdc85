//! What the server asks of one executor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell_core::secret::Secret;

use super::protocol::{LogPage, SUCCESS};
use super::{BODY_BYTES, TOKEN_HEADER};
use crate::config::Address;
use crate::logging::one_line;
use crate::outbound::builder_for;

/// The newest executors refuse a call that does not name them.
const NAME_HEADER: &str = "xxl-job-appname";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than executors keep one, since a `run` on a closing connection has no clear outcome.
const IDLE_CONNECTION_LASTS: Duration = Duration::from_secs(3);
/// How Java's executors refuse a path that they do not have.
const NO_SUCH_PATH: &str = "uri-mapping";

pub struct Calls {
    client: Client,
    address: Address,
    /// The newest executors have `trigger` in place of `run`.
    has_trigger: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub enum Miss {
    /// The request was not sent.
    #[error("{0}")]
    Unreached(String),
    /// It had no effect.
    #[error("{0}")]
    Refused(String),
    /// The executor said no.
    #[error("{0}")]
    Denied(String),
    #[error("the reply is over {} MiB", BODY_BYTES >> 20)]
    TooLarge,
    /// It may have had its effect.
    #[error("{0}")]
    Unclear(String),
}

/// Some releases of pyxxl refuse any other field.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    pub job_id: i32,
    pub executor_handler: String,
    pub executor_params: String,
    pub executor_block_strategy: &'static str,
    /// Seconds, or zero for none.
    pub executor_timeout: i32,
    pub log_id: u64,
    pub log_date_time: i64,
    pub glue_type: &'static str,
    pub glue_source: &'static str,
    pub glue_updatetime: i64,
    pub broadcast_index: u32,
    pub broadcast_total: u32,
}

#[derive(Deserialize)]
struct Reply {
    code: i64,
    msg: Option<String>,
    content: Option<Value>,
    /// What the newest executors call the `content`.
    data: Option<Value>,
}

impl Calls {
    pub fn new(address: Address, name: &str, token: &Secret) -> Result<Self> {
        let mut token = HeaderValue::from_str(token.expose())?;
        token.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert(TOKEN_HEADER, token);
        headers.insert(NAME_HEADER, HeaderValue::from_bytes(name.as_bytes())?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // A proxy is not among the allowed addresses.
        let client = builder_for(address.url()).no_proxy().default_headers(headers);
        let client = client.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        let client = client.pool_idle_timeout(IDLE_CONNECTION_LASTS).build()?;
        Ok(Self { client, address, has_trigger: AtomicBool::new(false) })
    }

    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    pub async fn beat(&self) -> Result<(), Miss> {
        self.call("beat", json!({})).await.map(drop)
    }

    /// Whether it is known to have no such job, running or queued.
    pub async fn is_idle(&self, job_id: i32) -> Result<bool, Miss> {
        match self.call("idleBeat", json!({"jobId": job_id})).await {
            Err(Miss::Denied(_)) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub async fn run(&self, trigger: &Trigger) -> Result<(), Miss> {
        let path = |has_trigger| if has_trigger { "trigger" } else { "run" };
        let has_trigger = self.has_trigger.load(Ordering::Relaxed);
        match self.call(path(has_trigger), json!(trigger)).await {
            Err(Miss::Denied(cause)) if cause.contains(NO_SUCH_PATH) => {
                self.has_trigger.store(!has_trigger, Ordering::Relaxed);
                self.call(path(!has_trigger), json!(trigger)).await.map(drop)
            }
            answer => answer.map(drop),
        }
    }

    pub async fn kill(&self, job_id: i32) -> Result<(), Miss> {
        self.call("kill", json!({"jobId": job_id})).await.map(drop)
    }

    pub async fn log(&self, log_id: u64, time: i64, from_line: u32) -> Result<LogPage, Miss> {
        // The newest executors have mended the time's spelling.
        let body = json!({"logId": log_id, "logDateTim": time, "logDateTime": time, "fromLineNum": from_line});
        let page = self.call("log", body).await?;
        serde_json::from_value(page).map_err(|error| Miss::Unclear(error.to_string()))
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, Miss> {
        let request = self.client.post(format!("{}{path}", self.address()));
        let mut response = request.body(body.to_string()).send().await?;
        let status = response.status();
        match status.as_u16() {
            200 => {}
            300..=399 => return Err(Miss::Refused(answered(status) + ", which is not followed")),
            400..=499 => return Err(Miss::Refused(answered(status))),
            _ => return Err(Miss::Unclear(answered(status))),
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > BODY_BYTES {
                return Err(Miss::TooLarge);
            }
        }
        // The body is not quoted: an error page often repeats the request's headers.
        let Reply { code, msg, content, data } = serde_json::from_slice(&bytes)
            .map_err(|_| Miss::Unclear("its reply is not an XXL-JOB executor's".into()))?;
        match code {
            SUCCESS => Ok(content.or(data).unwrap_or_default()),
            _ => Err(Miss::Denied(msg.unwrap_or_else(|| format!("it answered with code {code}")))),
        }
    }
}

fn answered(status: StatusCode) -> String {
    format!("it answered {status}")
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { Self::Unreached } else { Self::Unclear };
        kind(one_line(&error.without_url().into()))
    }
}
