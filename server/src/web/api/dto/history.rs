//! The JSON forms of the history, logs and the audit trail.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{AuditEntry, LogPage};
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Origin, Phase, Via};
use utoipa::ToSchema;

use super::tasks::{RawJson, verbatim};

/// A row of `TaskHistory`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AttemptView {
    pub task: String,
    #[serde(rename = "type")]
    pub task_type: String,
    pub round: u32,
    pub shard: u32,
    pub shards: u32,
    /// before or after; null for a shard.
    #[schema(value_type = Option<String>)]
    pub step: Option<Phase>,
    pub attempt: u32,
    /// succeeded, failed, timed_out, gave_up, snoozed, suspended, interrupted, lost, cancelled,
    /// skipped or invalid.
    #[schema(value_type = String)]
    pub outcome: Outcome,
    /// What opened the round, such as schedule or manual.
    #[schema(value_type = Option<String>)]
    pub origin: Option<Origin>,
    pub error: Option<String>,
    pub note: Option<String>,
    /// The beginning of the data that the attempt received, as text.
    pub data: Option<String>,
    /// The end of its log.
    pub output: Option<String>,
    /// Its fencing token, which selects its whole log.
    pub token: Option<u64>,
    #[schema(value_type = Option<Value>)]
    pub result: Option<RawJson>,
    pub worker: Option<String>,
    pub canary: Option<String>,
    /// queue or sweep.
    #[schema(value_type = Option<String>)]
    pub via: Option<Via>,
    pub scheduled_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    /// Null if no other attempt follows.
    pub retry_at: Option<Timestamp>,
}

impl From<Entry> for AttemptView {
    fn from(entry: Entry) -> Self {
        Self {
            task: entry.task_id,
            task_type: entry.task_type,
            round: entry.round,
            shard: entry.shard,
            shards: entry.shards,
            step: entry.phase,
            attempt: entry.attempt,
            outcome: entry.outcome,
            origin: entry.origin,
            error: entry.error,
            note: entry.note,
            data: entry.data,
            output: entry.output,
            token: entry.holder.as_ref().map(|holder| holder.token),
            result: entry.result.and_then(verbatim),
            canary: entry.canary.map(|version| version.to_string()),
            via: entry.holder.as_ref().map(|holder| holder.via),
            scheduled_at: entry.scheduled_at,
            started_at: entry.holder.as_ref().map(|holder| holder.started_at),
            worker: entry.holder.map(|holder| holder.worker),
            ended_at: entry.ended_at,
            retry_at: entry.retry_at,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogView {
    pub round: u32,
    pub shard: u32,
    #[schema(value_type = Option<String>)]
    pub step: Option<Phase>,
    pub attempt: u32,
    pub token: u64,
    pub worker: String,
    /// Null while the attempt runs.
    #[schema(value_type = Option<String>)]
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
    pub text: String,
    /// The `from` of the next page.
    pub next: u64,
    /// Whether the next page has text already.
    pub has_more: bool,
    /// The attempt has ended, and this is the last page.
    pub is_complete: bool,
}

impl From<LogPage> for LogView {
    fn from(
        LogPage { round, shard, phase: step, attempt, holder, ended, error, text, next, has_more }: LogPage,
    ) -> Self {
        Self {
            round,
            shard,
            step,
            attempt,
            token: holder.token,
            worker: holder.worker,
            outcome: ended.map(|(outcome, _)| outcome),
            error,
            text,
            next,
            has_more,
            is_complete: ended.is_some() && !has_more,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditView {
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    pub task: Option<String>,
    /// An object. If it was too long, a string with the beginning of its JSON.
    #[schema(value_type = Option<Value>)]
    pub detail: Option<RawJson>,
}

impl From<AuditEntry> for AuditView {
    fn from(AuditEntry { at, actor, action, task, detail }: AuditEntry) -> Self {
        Self { at, actor, action, task, detail: verbatim(detail) }
    }
}
