//! A worker with many types, on the broker.

use serde_json::{Value, json};
use taskbell_core::route::Route;
use url::Url;

use super::rig::Rig as Queues;
use crate::services::broker_url;
use crate::support::rig::{Rig, ids};

const TYPES: usize = 120;

#[tokio::test]
async fn types_outnumber_the_channels_and_a_full_worker_pauses_only_those_with_runs() {
    let queues = Queues::new().await;
    let mut url = Url::parse(&broker_url()).unwrap();
    url.set_query(Some("channel_max=100"));
    let (namespace, broker_url) = (queues.namespace.clone(), Some(url.into()));
    let rig = Rig { namespace, broker_url, ..Rig::mysql().await };
    let types: Vec<_> = ids("t", TYPES).collect();
    let routes: Vec<Route> = types.iter().map(|name| queues.route(name, None)).collect();
    let settings = [("TEST_TYPES", &*types.join(",")), ("TEST_SLOTS", "1")];
    let processes = tokio::join!(rig.server(), rig.worker_with(&settings));
    for route in &routes {
        queues.queue_has(route, 0, 1).await;
    }

    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"type": "t0"})).await;
    rig.until_started("holder").await;
    for task_type in &types[..20] {
        rig.add(task_type, Value::Null, json!({"type": task_type})).await;
    }
    for (index, route) in routes.iter().enumerate() {
        let has_a_run = u32::from(index < 20);
        queues.queue_has(route, has_a_run, 1 - has_a_run).await;
    }
    rig.open_gate("go");
    rig.until_all_done().await;
    for route in &routes[..20] {
        queues.queue_has(route, 0, 1).await;
    }

    // The worker's own queue for this type is created only now.
    let broadcast = json!({"type": "t7", "options": {"shards": "broadcast"}});
    rig.add("everywhere", Value::Null, broadcast).await;
    rig.until_all_done().await;
    drop(processes);
    queues.clean_up().await;
}
