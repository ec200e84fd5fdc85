//! The HTTP client for one executor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell_core::secret::Secret;

use super::protocol::{LogPage, SUCCESS};
use super::{MAX_BODY_BYTES, TOKEN_HEADER};
use crate::config::Address;
use crate::logging::one_line;
use crate::outbound::builder_for;

/// Since XXL-JOB 3.5, executors reject a call that does not include their app name.
const NAME_HEADER: &str = "xxl-job-appname";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than executors' own idle timeout, because a `run` sent on a closing connection has an
/// unknown outcome.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);
/// Part of the message with which Java executors reject an unknown path.
const NO_SUCH_PATH: &str = "uri-mapping";

pub struct ExecutorClient {
    client: Client,
    address: Address,
    /// XXL-JOB 3.5 has `trigger` in place of `run`.
    has_trigger: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The request was not sent.
    #[error("{0}")]
    NotSent(String),
    /// The HTTP status shows that the request had no effect.
    #[error("{0}")]
    Refused(String),
    /// The executor replied with an error code.
    #[error("{0}")]
    Denied(String),
    #[error("the reply is over {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    /// The request may or may not have taken effect.
    #[error("{0}")]
    Unknown(String),
}

/// The body of `run`. Some releases of pyxxl reject any other field.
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
    /// What newer Java executors call the `content`.
    data: Option<Value>,
}

impl ExecutorClient {
    pub fn new(address: Address, name: &str, token: &Secret) -> Result<Self> {
        let mut token = HeaderValue::from_str(token.expose())?;
        token.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert(TOKEN_HEADER, token);
        headers.insert(NAME_HEADER, HeaderValue::from_bytes(name.as_bytes())?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // Do not use an HTTP proxy, which is not among the allowed addresses.
        let client = builder_for(address.url()).no_proxy().default_headers(headers);
        let client = client.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        let client = client.pool_idle_timeout(IDLE_CONNECTION_TIMEOUT).build()?;
        Ok(Self { client, address, has_trigger: AtomicBool::new(false) })
    }

    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    pub async fn beat(&self) -> Result<(), CallError> {
        self.call("beat", json!({})).await.map(drop)
    }

    /// Returns true if the executor confirms that it has no such job, running or queued.
    pub async fn is_idle(&self, job_id: i32) -> Result<bool, CallError> {
        match self.call("idleBeat", json!({"jobId": job_id})).await {
            Err(CallError::Denied(_)) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub async fn run(&self, trigger: &Trigger) -> Result<(), CallError> {
        let path = |has_trigger| if has_trigger { "trigger" } else { "run" };
        let has_trigger = self.has_trigger.load(Ordering::Relaxed);
        match self.call(path(has_trigger), json!(trigger)).await {
            Err(CallError::Denied(cause)) if cause.contains(NO_SUCH_PATH) => {
                self.has_trigger.store(!has_trigger, Ordering::Relaxed);
                self.call(path(!has_trigger), json!(trigger)).await.map(drop)
            }
            answer => answer.map(drop),
        }
    }

    pub async fn kill(&self, job_id: i32) -> Result<(), CallError> {
        self.call("kill", json!({"jobId": job_id})).await.map(drop)
    }

    pub async fn log(&self, log_id: u64, time: i64, from_line: u32) -> Result<LogPage, CallError> {
        // Send both spellings: Java executors after 3.3 have fixed `logDateTim`.
        let body = json!({
            "logId": log_id,
            "logDateTim": time,
            "logDateTime": time,
            "fromLineNum": from_line,
        });
        let page = self.call("log", body).await?;
        serde_json::from_value(page).map_err(|error| CallError::Unknown(error.to_string()))
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, CallError> {
        let request = self.client.post(format!("{}{path}", self.address()));
        let mut response = request.body(body.to_string()).send().await?;
        let status = response.status();
        match status.as_u16() {
            200 => {}
            300..=399 => {
                return Err(CallError::Refused(answered(status) + ", which is not followed"));
            }
            400..=499 => return Err(CallError::Refused(answered(status))),
            _ => return Err(CallError::Unknown(answered(status))),
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_BODY_BYTES {
                return Err(CallError::TooLarge);
            }
        }
        // The body is not quoted: an error page often repeats the request's headers.
        let Reply { code, msg, content, data } = serde_json::from_slice(&bytes)
            .map_err(|_| CallError::Unknown("its reply is not an XXL-JOB executor's".into()))?;
        match code {
            SUCCESS => Ok(content.or(data).unwrap_or_default()),
            _ => Err(CallError::Denied(
                msg.unwrap_or_else(|| format!("it answered with code {code}")),
            )),
        }
    }
}

fn answered(status: StatusCode) -> String {
    format!("it answered {status}")
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { Self::NotSent } else { Self::Unknown };
        kind(one_line(&error.without_url().into()))
    }
}
