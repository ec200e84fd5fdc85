//! The JSON format of messages. Unknown fields are ignored, so that a later release can add some.

use std::time::Duration;

use jiff::Timestamp;
use lapin::BasicProperties;
use lapin::message::Delivery;
use serde::{Deserialize, Serialize};
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;

use crate::broker::{RunMessage, WakeUp};

/// The message TTL. A run can stop being queued without its message being consumed, and such
/// messages must not pile up.
const TTL_MILLIS: &str = "3600000";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunBody {
    task_id: String,
    shard: u32,
    queued_at: Timestamp,
    /// Further runs, each as its task and shard.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more: Vec<(String, u32)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WakeUpBody {
    app: String,
    due_in_micros: u64,
}

/// A message about one or more runs, ready to be published.
pub struct OutgoingMessage {
    pub body: Vec<u8>,
    priority: u8,
    /// The broker returned it once because its queue was missing. It is not retried a second time.
    pub returned: bool,
}

impl OutgoingMessage {
    /// `runs` must not be empty, and must share their route, priority and `queued_at`.
    pub fn of(runs: &[RunMessage]) -> Self {
        let first = &runs[0];
        let more = runs[1..].iter().map(|other| (other.run.task_id.clone(), other.run.shard));
        let body = json(&RunBody {
            task_id: first.run.task_id.clone(),
            shard: first.run.shard,
            queued_at: first.queued_at,
            more: more.collect(),
        });
        Self { body, priority: first.priority.min(MAX_PRIORITY), returned: false }
    }

    pub fn returned(delivery: Delivery) -> Self {
        Self { priority: priority(&delivery), body: delivery.data, returned: true }
    }

    /// Sets no delivery mode, which makes the message transient.
    pub fn properties(&self) -> BasicProperties {
        BasicProperties::default().with_priority(self.priority).with_expiration(TTL_MILLIS.into())
    }
}

pub fn read_runs(delivery: &Delivery, route: &Route) -> serde_json::Result<Vec<RunMessage>> {
    let RunBody { task_id, shard, queued_at, more } = serde_json::from_slice(&delivery.data)?;
    let to_message = |(task_id, shard)| {
        let run = RunKey { task_id, shard };
        RunMessage { run, route: route.clone(), priority: priority(delivery), queued_at }
    };
    Ok([(task_id, shard)].into_iter().chain(more).map(to_message).collect())
}

pub fn write_wake_up(WakeUp { app, due_in }: WakeUp) -> Vec<u8> {
    json(&WakeUpBody { app, due_in_micros: due_in.as_micros().try_into().unwrap_or(u64::MAX) })
}

pub fn read_wake_up(delivery: &Delivery) -> serde_json::Result<WakeUp> {
    let WakeUpBody { app, due_in_micros } = serde_json::from_slice(&delivery.data)?;
    Ok(WakeUp { app, due_in: Duration::from_micros(due_in_micros) })
}

fn priority(delivery: &Delivery) -> u8 {
    delivery.properties.priority().unwrap_or(0).min(MAX_PRIORITY)
}

fn json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("a struct of strings and numbers is valid JSON")
}
