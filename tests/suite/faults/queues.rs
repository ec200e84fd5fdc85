//! RabbitMQ duplicates a message, loses a queue, is down or hangs.

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::{Channel, Connection};
use nix::sys::signal::Signal;
use serde_json::json;
use taskbell_core::route::Route;
use taskbell_tests::event_log::Event;

use super::Outage;
use crate::proxy::Proxy;
use crate::services::{broker_url, eventually};
use crate::support::rig::{Rig, ids, in_seconds};

/// Direct access to the queue of the type `job`.
pub struct Queue {
    connection: Connection,
    queue: String,
}

impl Queue {
    pub async fn of(rig: &Rig) -> Self {
        let connection = Connection::connect(&broker_url(), Default::default()).await.unwrap();
        Self { connection, queue: Route::new("job", None).queue_name(&rig.namespace, &rig.app) }
    }

    async fn channel(&self) -> Channel {
        self.connection.create_channel().await.unwrap()
    }

    /// Waits until `wanted` accepts the numbers of ready messages and of consumers.
    pub async fn until_queue(&self, wanted: impl Fn(u32, u32) -> bool) {
        eventually("the queue has the expected messages and consumers", async || {
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            let (channel, name) = (self.channel().await, self.queue.as_str().into());
            let queue = channel.queue_declare(name, passive, Default::default()).await.ok()?;
            wanted(queue.message_count(), queue.consumer_count()).then_some(())
        })
        .await;
    }

    pub async fn until_queue_has(&self, messages: u32, consumers: u32) {
        self.until_queue(|ready, listening| (ready, listening) == (messages, consumers)).await;
    }

    async fn take_message(&self) -> Vec<u8> {
        self.until_queue_has(1, 0).await;
        let (channel, name) = (self.channel().await, self.queue.as_str().into());
        let message = channel.basic_get(name, BasicGetOptions { no_ack: true }).await;
        message.unwrap().unwrap().delivery.data
    }

    async fn publish(&self, body: &[u8]) {
        let (channel, name) = (self.channel().await, self.queue.as_str().into());
        channel.confirm_select(Default::default()).await.unwrap();
        let sent = channel
            .basic_publish("".into(), name, Default::default(), body, Default::default())
            .await;
        sent.unwrap().await.unwrap();
    }

    async fn delete_queue(&self) {
        let name = self.queue.as_str().into();
        self.channel().await.queue_delete(name, Default::default()).await.unwrap();
    }
}

#[tokio::test]
async fn a_duplicate_message_starts_nothing() {
    let rig = Rig::mysql().await;
    let (_server, queue) = tokio::join!(rig.server(), Queue::of(&rig));
    let row = json!({"cronString": "0 0 0 1 1 ? 2099", "nextTriggerTime": in_seconds(0)});
    rig.add("a", json!({"do": [{"gate": "go"}]}), row).await;
    let message = queue.take_message().await;
    let worker = rig.worker().await;

    // Each duplicate is queued before the task that the test then waits for, so it is handled
    // first.
    rig.until_started("a").await;
    queue.publish(&message).await;
    rig.until_work_comes_by_queue().await;
    rig.open_gate("go");
    rig.until_task("a", "0|1").await;
    queue.publish(&message).await;
    rig.until_work_comes_by_queue().await;

    assert_eq!(rig.starts("a").len(), 1);
    let row = rig.sql("SELECT status, round, nextTriggerTime FROM Task WHERE id = 'a'").await;
    assert_eq!(row, ["0|1|2099-01-01 00:00:00.000"]);
    worker.signal(Signal::SIGTERM);
    queue.until_queue_has(0, 0).await;
}

#[tokio::test]
async fn a_deleted_queue_loses_nothing_and_is_used_again() {
    let rig = Rig::mysql().await;
    let queue = Queue::of(&rig).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("holder").await;
    rig.add_many(ids("queued", 20), json!({}), json!({})).await;
    queue.until_queue(|messages, _| messages >= 20).await;
    queue.delete_queue().await;
    rig.open_gate("go");
    rig.until_all_done().await;
    rig.until_work_comes_by_queue().await;

    // Delete it again, this time while it has a consumer.
    queue.delete_queue().await;
    rig.until_work_comes_by_queue().await;
    assert_eq!(rig.sql("SELECT MAX(attempt) FROM TaskHistory").await, ["1"]);
}

async fn tasks_run_without_the_broker(outage: Outage) {
    let broker = Proxy::to(&broker_url()).await;
    let rig = Rig { broker_url: Some(broker.url.clone()), ..Rig::mysql().await };
    let _processes = rig.server_and_worker().await;
    rig.until_work_comes_by_queue().await;

    outage(&broker);
    rig.add("tick", json!({}), json!({"cronString": "* * * * * ?"})).await;
    rig.add("retried", json!({"attempts": [[{"fail": "no"}]]}), json!({})).await;
    rig.add_many(ids("due", 100), json!({}), json!({})).await;
    rig.until("SELECT id FROM Task WHERE status <> 3", &["tick"]).await;
    rig.until_event(Event::Started, "tick", 3).await;
    // The tasks must run well before a heartbeat could detect that the broker hangs.
    let late =
        "SELECT COUNT(*) FROM TaskHistory WHERE startedAt > scheduledAt + INTERVAL 10 SECOND";
    assert_eq!(rig.sql(late).await, ["0"]);

    // The broker comes back without its queue.
    Queue::of(&rig).await.delete_queue().await;
    broker.restore();
    rig.until_work_comes_by_queue().await;
    let due = "SELECT via, COUNT(*) FROM TaskHistory WHERE taskId LIKE 'due%' GROUP BY via";
    assert_eq!(rig.sql(due).await, ["sweep|100"]);
}

#[tokio::test]
async fn tasks_run_while_the_broker_is_down_and_go_back_to_the_queue() {
    tasks_run_without_the_broker(Proxy::cut).await;
}

#[tokio::test]
async fn tasks_run_while_the_broker_hangs_and_go_back_to_the_queue() {
    tasks_run_without_the_broker(Proxy::stall).await;
}
