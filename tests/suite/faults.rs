//! Taskbell's guarantees, tested with one fault at a time: processes that die or freeze, and
//! services that go down.

mod blocked_tasks;
mod clocks;
mod commits;
mod databases;
mod frozen;
mod guards;
mod hung_types;
mod isolation;
mod killed;
mod lock_service;
mod long_runs;
mod maintenance;
mod queues;

use std::time::Duration;

use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::services::{Engine, eventually, redis_url, unique_name, zookeeper_url};
use crate::support::rig::Rig;

/// Short enough for a test to wait for its expiry, and long enough not to expire on a busy machine.
const LEASE: Duration = Duration::from_secs(4);

async fn short_leases(engine: Engine) -> Rig {
    Rig { lease: "4s", ..Rig::new(engine).await }
}

/// Runs `case` with locks in Redis, ZooKeeper and the table. The three run concurrently, as they
/// mostly wait.
async fn with_each_lock(engine: Engine, case: impl AsyncFn(Rig)) {
    let with = async |lock_url| case(Rig { lock_url, ..short_leases(engine).await }).await;
    tokio::join!(with(Some(redis_url())), with(Some(zookeeper_url())), with(None));
}

/// A kind of outage: `Proxy::cut` or `Proxy::stall`.
type Outage = fn(&Proxy);

impl Rig {
    async fn until_run(&self, id: &str, state: &str) {
        self.until(&format!("SELECT state FROM TaskRun WHERE taskId = '{id}'"), &[state]).await;
    }

    /// Waits until a run is delivered by the broker. A test that only waits for its tasks would
    /// miss a broken queue, since the sweep runs them too.
    async fn until_work_comes_by_queue(&self) {
        eventually("a run comes by queue", async || {
            let id = unique_name();
            self.add(&id, Value::Null, json!({"priority": 0})).await;
            self.until_task(&id, "3|1").await;
            (self.history(&id, "via").await == ["queue"]).then_some(())
        })
        .await;
    }
}
