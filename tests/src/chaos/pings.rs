//! Pings: empty tasks that fall due at a fixed interval. Their delay shows the cost of an outage.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use taskbell_core::time;
use tokio::time::sleep;

use super::member::PING;
use super::record::Planned;
use super::workload::{Row, from_now};
use super::world::{APPS, World};
use crate::ledger::{Event, Line};

const BEAT: Duration = Duration::from_millis(200);
/// How far ahead pings are inserted. It exceeds a server's poll interval, which is not being
/// measured.
const NOTICE: Duration = Duration::from_secs(3);
const PROMPT: Duration = Duration::from_secs(1);

/// Builds a one-shot task with this script.
pub fn row(app: &'static str, id: String, due: Timestamp, script: Value) -> Row {
    let (period, mutex, edit) = Default::default();
    let plan =
        Planned { app, id, due, period, shards: 1, mutex, has_effect: false, failures: 0, edit };
    Row { plan, task_type: PING, cron: None, script, options: json!({}) }
}

/// Inserts pings until the future is dropped.
pub async fn keep_inserting(world: &World) {
    let mut due = from_now(NOTICE);
    loop {
        let mut rows = Vec::new();
        while due < from_now(NOTICE + Duration::from_secs(1)) {
            let id = format!("ping-{}", due.as_millisecond());
            rows.extend(APPS.map(|app| row(app, id.clone(), due, json!({}))));
            due += BEAT;
        }
        world.add(rows).await;
        sleep(Duration::from_secs(1)).await;
    }
}

pub struct Ping {
    pub app: &'static str,
    pub due: Timestamp,
    /// For a ping that has not started, this is its delay so far.
    pub lateness: Duration,
}

/// Returns the pings that were due in any of these time ranges.
pub fn during(world: &World, stretches: &[Range<Timestamp>]) -> Vec<Ping> {
    let (ledger, now) = (world.ledger(), Timestamp::now());
    let starts = ledger.iter().rev().filter(|line| line.event == Event::Started);
    let first: HashMap<_, _> =
        starts.map(|Line { app, task, at, .. }| ((&**app, task), *at)).collect();
    let record = world.record();
    let pings = record.tasks.iter().filter(|it| stretches.iter().any(|s| s.contains(&it.due)));
    let pings = pings.map(|Planned { app, id, due, .. }| {
        let start = first.get(&(*app, id)).unwrap_or(&now);
        Ping { app, due: *due, lateness: time::between(*due, *start) }
    });
    pings.collect()
}

impl Ping {
    pub fn was_prompt(&self) -> bool {
        self.lateness <= PROMPT
    }
}

/// Returns, for each app and second, whether a ping that was due in that second started on time.
pub fn seconds(pings: &[Ping]) -> Vec<bool> {
    let mut seconds: BTreeMap<_, bool> = BTreeMap::new();
    for ping in pings {
        *seconds.entry((ping.app, ping.due.as_second())).or_default() |= ping.was_prompt();
    }
    seconds.into_values().collect()
}
