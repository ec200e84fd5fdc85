//! Parses workers' requests and serializes the server's messages.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use taskbell::remote::{CommitStatus, RemoteOutcome};
use taskbell_core::limits::truncate;
use taskbell_core::run::step::{StepKind, StepState, Suspension};

use super::clock::WorkerClock;
use super::error::{ErrorCode, GatewayError};
use super::registration::Reg;
use crate::web::api::dto::RawJson;
use crate::web::http::extract::MAX_BODY_BYTES;

const MAX_ID_CHARS: usize = 64;
pub enum Request {
    Hello,
    Conn(Conn),
    InSession(SessionRequest),
}

pub enum SessionRequest {
    Reg(Reg),
    Heartbeat(Heartbeat),
    Log(Log),
    Checkpoint(Checkpoint),
    Check(Check),
    Steps(PageRequest),
    Step(StoreStep),
    Wait(CheckWait),
    Results(PageRequest),
    Result(RunResult),
    Bye(Bye),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Empty {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conn {
    pub app: String,
    pub challenge: String,
    pub nonce: String,
    pub proof: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    pub stopping: Option<bool>,
    pub runs: Option<Vec<String>>,
    pub clock_ms: Option<WorkerClock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bye {
    pub runs: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    pub run_id: String,
    pub lines: Option<Vec<String>>,
    pub progress: Option<Progress>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub run_id: String,
    pub checkpoint: RawJson,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreStep {
    pub run_id: String,
    pub name: String,
    pub kind: StepKind,
    pub state: StepState,
    pub value: Option<RawJson>,
    pub commits: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckWait {
    pub run_id: String,
    pub name: String,
    pub kind: StepKind,
    pub wait_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub run_id: String,
    pub commits: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    pub run_id: String,
    pub from: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunResult {
    pub run_id: String,
    outcome: Outcome,
    error: Option<String>,
    snooze_ms: Option<u64>,
    suspend: Option<Suspension>,
    pub result: Option<RawJson>,
    transaction: Option<Transaction>,
    pub commits: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Transaction {
    Committed,
    Marked,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Succeeded,
    Failed,
    GaveUp,
    Snoozed,
    Suspended,
    Interrupted,
    Lost,
}

impl RunResult {
    pub fn marked(&self) -> Option<CommitStatus> {
        self.transaction.map(|transaction| match transaction {
            Transaction::Committed => CommitStatus::Committed,
            Transaction::Marked => CommitStatus::Unconfirmed,
        })
    }

    pub fn outcome(&self) -> Result<RemoteOutcome, GatewayError> {
        let error = |or: &str| self.error.clone().unwrap_or_else(|| or.to_owned());
        let no_wait = || ErrorCode::Invalid.because("snooze_ms: is missing");
        Ok(match self.outcome {
            Outcome::Succeeded => RemoteOutcome::Succeeded,
            Outcome::Failed => RemoteOutcome::Failed(error("the worker gave no cause")),
            Outcome::GaveUp => RemoteOutcome::GaveUp(error("the worker gave no cause")),
            Outcome::Snoozed => {
                RemoteOutcome::Snoozed(Duration::from_millis(self.snooze_ms.ok_or_else(no_wait)?))
            }
            Outcome::Suspended => {
                let missing = || ErrorCode::Invalid.because("suspend: is missing");
                let suspension = self.suspend.clone().ok_or_else(missing)?;
                suspension
                    .check()
                    .map_err(|cause| ErrorCode::Invalid.because(format!("suspend: {cause}")))?;
                RemoteOutcome::Suspended(suspension)
            }
            Outcome::Interrupted => RemoteOutcome::Interrupted,
            Outcome::Lost => RemoteOutcome::Lost(error("the worker could not confirm its lease")),
        })
    }
}

/// The `msg_id`, or null if that cannot be read, and the request.
pub type ReadRequest = (Value, Result<Request, GatewayError>);

pub fn read(bytes: &[u8]) -> ReadRequest {
    #[derive(Deserialize)]
    struct Named {
        msg_id: Value,
    }
    let fits =
        |id: &Value| id.is_u64() || id.as_str().is_some_and(|id| truncate(id, MAX_ID_CHARS) == id);
    let id = serde_json::from_slice(bytes).ok().map(|Named { msg_id }| msg_id).filter(fits);
    let request = match bytes.len() > MAX_BODY_BYTES {
        true => Err(GatewayError::too_large()),
        false => request(bytes, id.is_some()),
    };
    (id.unwrap_or_default(), request)
}

fn request(bytes: &[u8], has_id: bool) -> Result<Request, GatewayError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a JSON object with msg_id, msg_type and msg_body")]
    struct Envelope {
        #[serde(rename = "msg_id")]
        _id: RawJson,
        msg_type: String,
        msg_body: Option<RawJson>,
        #[serde(rename = "reply_to")]
        _reply_to: Option<RawJson>,
    }
    let envelope =
        serde_json::from_slice(bytes).map_err(|error| ErrorCode::Malformed.because(error))?;
    let Envelope { msg_type, msg_body, .. } = envelope;
    if !has_id {
        let cause = format!("msg_id: expected a whole number, or up to {MAX_ID_CHARS} characters");
        return Err(ErrorCode::Malformed.because(cause));
    }
    let json = msg_body.as_deref().map_or("{}", RawValue::get);
    Ok(Request::InSession(match msg_type.as_str() {
        "hello" => return body(json).map(|Empty {}| Request::Hello),
        "conn" => return body(json).map(Request::Conn),
        "reg" => SessionRequest::Reg(body(json)?),
        "heartbeat" => SessionRequest::Heartbeat(body(json)?),
        "log" => SessionRequest::Log(body(json)?),
        "checkpoint" => SessionRequest::Checkpoint(body(json)?),
        "check" => SessionRequest::Check(body(json)?),
        "steps" => SessionRequest::Steps(body(json)?),
        "step" => SessionRequest::Step(body(json)?),
        "wait" => SessionRequest::Wait(body(json)?),
        "results" => SessionRequest::Results(body(json)?),
        "result" => SessionRequest::Result(body(json)?),
        "bye" => SessionRequest::Bye(body(json)?),
        _ => {
            let known = "hello, conn, reg, heartbeat, log, checkpoint, check, steps, step, wait, \
                         results, result or bye";
            return Err(ErrorCode::Malformed.because(format!("msg_type: expected {known}")));
        }
    }))
}

fn body<T: DeserializeOwned>(json: &str) -> Result<T, GatewayError> {
    let read = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
    read.map_err(|error| ErrorCode::Malformed.because(format!("msg_body: {error}")))
}

/// Serializes a body directly, because a `Value` would round the long numbers in users' JSON.
pub fn to_body(body: impl Serialize) -> RawJson {
    to_raw_value(&body).expect("every map in a body has string keys")
}

/// A message from the server to a worker.
#[derive(Serialize)]
pub struct Message {
    msg_id: String,
    msg_type: &'static str,
    msg_body: RawJson,
    reply_to: Value,
}

impl Message {
    pub fn new(msg_type: &'static str, body: impl Serialize) -> Self {
        static SENT: AtomicU64 = AtomicU64::new(1);
        let msg_id = format!("s{}", SENT.fetch_add(1, Ordering::Relaxed));
        Self { msg_id, msg_type, msg_body: to_body(body), reply_to: Value::Null }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("every map in a message has string keys")
    }

    pub fn reply(reply_to: Value, answer: Result<RawJson, GatewayError>) -> Self {
        let message = match answer {
            Ok(body) => Self::new("ok", body),
            Err(GatewayError { code, cause }) => {
                Self::new("error", json!({"code": code, "message": cause}))
            }
        };
        Self { reply_to, ..message }
    }
}
