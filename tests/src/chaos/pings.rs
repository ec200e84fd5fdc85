//! Pings: empty tasks that fall due at a fixed interval. Their delay shows the cost of an outage.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use taskbell_core::time;
use tokio::time::sleep;

use super::cluster::{APPS, Cluster};
use super::node::PING;
use super::record::Planned;
use super::workload::{Row, from_now};
use crate::event_log::{Entry, Event};

const PING_INTERVAL: Duration = Duration::from_millis(200);
/// How far ahead pings are inserted. It exceeds a server's poll interval, which is not being
/// measured.
const LEAD_TIME: Duration = Duration::from_secs(3);
const ON_TIME_DELAY: Duration = Duration::from_secs(1);

/// Builds a one-shot task with this script.
pub fn row(app: &'static str, id: String, due: Timestamp, script: Value) -> Row {
    let plan = Planned {
        app,
        id,
        due,
        period: None,
        shards: 1,
        mutex: None,
        is_ordered: false,
        group: None,
        has_effect: false,
        checkpoints: 0,
        failures: 0,
        refund: None,
        edit: None,
    };
    Row { plan, task_type: PING, cron: None, script, options: json!({}) }
}

/// Inserts pings until the future is dropped.
pub async fn keep_inserting(cluster: &Cluster) {
    let mut due = from_now(LEAD_TIME);
    loop {
        let mut rows = Vec::new();
        while due < from_now(LEAD_TIME + Duration::from_secs(1)) {
            let id = format!("ping-{}", due.as_millisecond());
            rows.extend(APPS.map(|app| row(app, id.clone(), due, json!({}))));
            due += PING_INTERVAL;
        }
        cluster.add(rows).await;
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
pub fn during(cluster: &Cluster, ranges: &[Range<Timestamp>]) -> Vec<Ping> {
    let (event_log, now) = (cluster.event_log(), Timestamp::now());
    let starts = event_log.iter().rev().filter(|entry| entry.event == Event::Started);
    let first: HashMap<_, _> =
        starts.map(|Entry { app, task, at, .. }| ((&**app, task), *at)).collect();
    let record = cluster.record();
    let pings = record.tasks.iter().filter(|task| ranges.iter().any(|s| s.contains(&task.due)));
    let pings = pings.map(|Planned { app, id, due, .. }| {
        let start = first.get(&(*app, id)).unwrap_or(&now);
        Ping { app, due: *due, lateness: time::between(*due, *start) }
    });
    pings.collect()
}

impl Ping {
    pub fn was_on_time(&self) -> bool {
        self.lateness <= ON_TIME_DELAY
    }
}

/// Returns, for each app and second, whether a ping that was due in that second started on time.
pub fn seconds(pings: &[Ping]) -> Vec<bool> {
    let mut seconds: BTreeMap<_, bool> = BTreeMap::new();
    for ping in pings {
        *seconds.entry((ping.app, ping.due.as_second())).or_default() |= ping.was_on_time();
    }
    seconds.into_values().collect()
}
