//! The fixture for broker tests: a private namespace, and a direct connection to inspect and change
//! it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use lapin::options::QueueDeclareOptions;
use lapin::{Channel, Connection};
use taskbell_backends::broker::{self, Broker, Event, Receipt, RunMessage, Subscription};
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;

use crate::services::{DEADLINE, broker_url, eventually, unique_name};

pub const APP: &str = "shop";

pub struct Rig {
    pub namespace: String,
    operator: Connection,
    queues: RefCell<BTreeSet<String>>,
}

impl Rig {
    pub async fn new() -> Self {
        let operator = Connection::connect(&broker_url(), Default::default()).await.unwrap();
        Self { namespace: unique_name(), operator, queues: RefCell::default() }
    }

    pub fn broker(&self) -> Arc<dyn Broker> {
        self.broker_at(&broker_url())
    }

    pub fn broker_at(&self, url: &str) -> Arc<dyn Broker> {
        broker::open(&url.into(), &self.namespace).unwrap()
    }

    /// Returns a route whose queue `clean_up` deletes.
    pub fn route(&self, task_type: &str, canary: Option<&str>) -> Route {
        let route = Route::new(task_type, canary);
        self.queues.borrow_mut().insert(self.queue(&route));
        route
    }

    pub fn queue(&self, route: &Route) -> String {
        route.queue_name(&self.namespace, APP)
    }

    pub async fn channel(&self) -> Channel {
        self.operator.create_channel().await.unwrap()
    }

    /// Waits until the queue has this many messages ready, and this many consumers.
    pub async fn queue_has(&self, route: &Route, messages: u32, consumers: u32) {
        let what = format!("{route} has {messages} messages and {consumers} consumers");
        eventually(&what, async || {
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            // The error for a queue that is still missing can reach the next channel too.
            let channel = self.operator.create_channel().await.ok()?;
            let name = self.queue(route).into();
            let queue = channel.queue_declare(name, passive, Default::default()).await.ok()?;
            (queue.message_count() == messages && queue.consumer_count() == consumers).then_some(())
        })
        .await;
    }

    pub async fn delete_queue(&self, queue: &str) {
        self.channel().await.queue_delete(queue.into(), Default::default()).await.unwrap();
    }

    pub async fn delete_exchange(&self) {
        let exchange = format!("{}.nudges", self.namespace).into();
        self.channel().await.exchange_delete(exchange, Default::default()).await.unwrap();
    }

    /// Drop all subscriptions first, or they declare their queues again.
    pub async fn clean_up(self) {
        for queue in self.queues.take() {
            self.delete_queue(&queue).await;
        }
        self.delete_exchange().await;
    }
}

pub fn run_message(route: &Route, task_id: impl ToString) -> RunMessage {
    RunMessage {
        run: RunKey { task_id: task_id.to_string(), shard: 0 },
        route: route.clone(),
        priority: 2,
        queued_at: Timestamp::from_microsecond(1_900_000_000_123_456).unwrap(),
    }
}

pub async fn next_event(subscription: &mut Subscription) -> Event {
    let event = tokio::time::timeout(DEADLINE, subscription.events.recv()).await;
    event.expect("no event came").expect("the subscription ended")
}

/// Returns the next delivery. It skips `Listening` and panics on `Down`.
pub async fn delivery(subscription: &mut Subscription) -> (RunMessage, Receipt) {
    loop {
        match next_event(subscription).await {
            Event::Delivered(run_message, receipt) => return (run_message, receipt),
            Event::Listening => {}
            Event::Down => panic!("the subscription went down"),
        }
    }
}

pub async fn listening(subscription: &mut Subscription) {
    let event = next_event(subscription).await;
    assert!(matches!(event, Event::Listening), "{event:?}");
}

/// Captures what Taskbell logs on this thread, where the test's runtime runs all of its tasks.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn capture() -> (Self, impl Sized) {
        use tracing_subscriber::util::SubscriberInitExt;

        // Register a second subscriber. With only one, tracing lets the first thread that reaches a
        // log statement decide for all threads whether it is enabled.
        let second = tracing_subscriber::registry().set_default();
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_env_filter("taskbell_backends=info");
        let subscriber = subscriber.with_ansi(false).with_writer(move || writer.clone());
        (log, (subscriber.set_default(), second))
    }

    pub fn count(&self, text: &str) -> usize {
        let log = self.0.lock().unwrap();
        String::from_utf8_lossy(&log).lines().filter(|line| line.contains(text)).count()
    }

    pub async fn shows(&self, text: &str) {
        eventually(&format!("{text:?} is logged"), async || (self.count(text) > 0).then_some(()))
            .await;
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
