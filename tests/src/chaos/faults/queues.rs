//! Loses and duplicates the broker's messages.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use lapin::{Connection, ConnectionProperties};
use taskbell_backends::broker::{self, RunMessage};
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;
use taskbell_core::secret::Secret;
use tokio::time::sleep;

use crate::chaos::cluster::{APPS, Cluster, NAMESPACE, Service};
use crate::chaos::node::Role;
use crate::chaos::workload::all_kinds;
use crate::stack::{addresses, with_addresses};

/// How long workers are cut off before a purge, so that there are messages to lose.
const BACKLOG: Duration = Duration::from_secs(1);
const MAX_RUNS_REPEATED: usize = 200;
const COPIES: usize = 3;

/// Purges or deletes each queue of one app.
pub async fn empty(cluster: &Cluster, delete: bool, mut rng: Rng) -> String {
    let app = APPS[rng.usize(..APPS.len())];
    let _up = cluster.uptime(Service::Broker).read().await;
    let url = cluster.url(Service::Broker);
    let url = with_addresses(&url, &addresses(&url)[..1]);
    let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
    let workers = cluster.nodes(Role::Worker);
    let links =
        || workers.iter().filter(|worker| worker.apps == [app]).flat_map(|it| &it.broker.proxies);
    if !delete {
        links().for_each(|link| link.cut());
        sleep(BACKLOG).await;
    }
    let mut messages = 0;
    for task_type in BTreeSet::from_iter(all_kinds().map(|kind| kind.task_type())) {
        let queue = Route::new(task_type, None).queue_name(NAMESPACE, app);
        // Purging a queue that is missing closes the channel.
        let channel = connection.create_channel().await.unwrap();
        let emptied = match delete {
            true => channel.queue_delete(queue.into(), Default::default()).await,
            false => channel.queue_purge(queue.into(), Default::default()).await,
        };
        messages += emptied.unwrap_or(0);
    }
    if !delete {
        links().for_each(|link| link.restore());
    }
    connection.close(200, "done".into()).await.unwrap();
    format!("{app}, with {messages} messages")
}

/// Publishes one app's open runs again, whatever their state. Returns `None` if it has none.
pub async fn duplicate(cluster: &Cluster, mut rng: Rng) -> Option<String> {
    let app = APPS[rng.usize(..APPS.len())];
    let _up = cluster.uptime(Service::Broker).read().await;
    let json_array = cluster.dialect().json_array;
    let query = format!(
        "SELECT {json_array}(taskId, shard, type, priority) FROM TaskRun \
         ORDER BY state = 'queued' LIMIT {MAX_RUNS_REPEATED}"
    );
    let runs = cluster.sql(app, &query).await;
    let messages = runs.iter().flat_map(|run| {
        let (task_id, shard, task_type, priority): (_, _, String, _) =
            serde_json::from_str(run).unwrap();
        let (run, route) = (RunKey { task_id, shard }, Route::new(&task_type, None));
        vec![RunMessage { run, route, priority, queued_at: Timestamp::now() }; COPIES]
    });
    let broker = broker::open(&Secret::from(cluster.url(Service::Broker)), NAMESPACE).unwrap();
    broker.publish(app, messages.collect());
    broker.flush().await;
    (!runs.is_empty()).then(|| format!("{app}, {} runs", runs.len()))
}
