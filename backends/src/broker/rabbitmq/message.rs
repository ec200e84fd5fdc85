//! Messages as they travel. Unknown fields are ignored, so that a later release may add some.

use std::time::Duration;

use jiff::Timestamp;
use lapin::BasicProperties;
use lapin::message::Delivery;
use serde::{Deserialize, Serialize};
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::run::RunKey;
use taskbell_core::run::route::Route;

use crate::broker::{RunMessage, WakeUp};

/// Runs can leave a queue by other ways, and their messages must not pile up in it for ever.
const LIFE_MILLIS: &str = "3600000";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NoticeBody {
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

/// A message on its way to a queue.
pub struct Letter {
    pub body: Vec<u8>,
    priority: u8,
    /// It came back once for want of a queue, and will not be asked back again.
    pub returned: bool,
}

impl Letter {
    /// Of one or more notices that differ only in their runs.
    pub fn of(notices: &[RunMessage]) -> Self {
        let key = |notice: &RunMessage| (notice.run.task_id.clone(), notice.run.shard);
        let (first, more) = (&notices[0], notices[1..].iter().map(key).collect());
        let (task_id, shard) = key(first);
        let body = json(&NoticeBody { task_id, shard, queued_at: first.queued_at, more });
        Self { body, priority: first.priority.min(MAX_PRIORITY), returned: false }
    }

    pub fn returned(delivery: Delivery) -> Self {
        Self { priority: priority(&delivery), body: delivery.data, returned: true }
    }

    /// With no delivery mode a message is transient.
    pub fn properties(&self) -> BasicProperties {
        BasicProperties::default().with_priority(self.priority).with_expiration(LIFE_MILLIS.into())
    }
}

pub fn read_notices(delivery: &Delivery, route: &Route) -> serde_json::Result<Vec<RunMessage>> {
    let NoticeBody { task_id, shard, queued_at, more } = serde_json::from_slice(&delivery.data)?;
    let notice = |(task_id, shard)| {
        let run = RunKey { task_id, shard };
        RunMessage { run, route: route.clone(), priority: priority(delivery), queued_at }
    };
    Ok([(task_id, shard)].into_iter().chain(more).map(notice).collect())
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
    serde_json::to_vec(body).expect("a struct of texts and numbers is valid JSON")
}
