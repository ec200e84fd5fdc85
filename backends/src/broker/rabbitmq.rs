//! The broker on RabbitMQ.
//!
//! The `publisher`, each `subscriber` and each listener for `wake_ups` has its own connection,
//! because a broker that is short of memory stops reading from connections that publish.
//! `supervisor` keeps each of them connected.

mod acks;
mod channels;
mod endpoint;
mod errors;
mod message;
mod outages;
mod outbox;
#[cfg(feature = "admin")]
pub(crate) mod probe;
mod publish_rate;
mod publisher;
mod queue_consumer;
mod queues;
mod routes;
mod subscriber;
mod supervisor;
mod wake_ups;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use taskbell_core::route::Route;
use taskbell_core::secret::Secret;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::endpoint::Endpoint;
use self::message::OutgoingMessage;
use self::outages::Outages;
use self::outbox::SharedOutbox;
use self::publish_rate::PublishRate;
use self::publisher::Publisher;
use self::routes::Routes;
use self::subscriber::Subscriber;
use self::supervisor::{ConnectionTask, supervise};
use self::wake_ups::WakeUpListener;
use super::{Broker, RunMessage, Subscription, WakeUp};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[cfg(feature = "admin")]
pub fn check_url(url: &Secret) -> Result<(), String> {
    Endpoint::parse(url).map(|_| ())
}

pub fn open(url: &Secret, namespace: &str) -> Result<Arc<dyn Broker>, String> {
    Ok(Arc::new(RabbitMq {
        endpoint: Endpoint::parse(url)?,
        namespace: namespace.to_owned(),
        runtime: Handle::current(),
        outages: Outages::default(),
        outbox: Arc::default(),
        publish_rate: Mutex::default(),
        publisher: OnceLock::new(),
    }))
}

struct RabbitMq {
    endpoint: Endpoint,
    namespace: String,
    runtime: Handle,
    outages: Outages,
    outbox: Arc<SharedOutbox>,
    publish_rate: Mutex<PublishRate>,
    publisher: OnceLock<AbortOnDropHandle<()>>,
}

impl RabbitMq {
    fn supervise<R: ConnectionTask>(&self, task: R) -> impl Future<Output = ()> + use<R> {
        supervise(self.endpoint.clone(), self.outages.clone(), task)
    }

    fn wake_publisher(&self) {
        self.publisher.get_or_init(|| {
            let publisher = Publisher::new(self.outbox.clone(), &self.namespace);
            AbortOnDropHandle::new(self.runtime.spawn(self.supervise(publisher)))
        });
        self.outbox.changed.notify_one();
    }
}

#[async_trait]
impl Broker for RabbitMq {
    fn publish(&self, app: &str, runs: Vec<RunMessage>) {
        let now = Instant::now();
        let mut messages = Vec::new();
        let are_alike = |a: &RunMessage, b: &RunMessage| {
            (&a.route, a.priority, a.queued_at) == (&b.route, b.priority, b.queued_at)
        };
        for alike in runs.chunk_by(are_alike) {
            let queue = alike[0].route.queue_name(&self.namespace, app);
            let runs_per_message = self.publish_rate.lock().unwrap().record(
                &queue,
                alike[0].priority,
                alike.len(),
                now,
            );
            messages.extend(
                alike
                    .chunks(runs_per_message)
                    .map(|chunk| (queue.clone(), OutgoingMessage::of(chunk))),
            );
        }
        self.outbox.lock().add_messages(messages, now);
        self.wake_publisher();
    }

    fn wake_up(&self, wake_up: WakeUp) {
        self.outbox.lock().add_wake_up(wake_up, Instant::now());
        self.wake_publisher();
    }

    fn wake_ups(&self) -> mpsc::UnboundedReceiver<WakeUp> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let listener = WakeUpListener::new(&self.namespace, sender.clone());
        let listening = self.supervise(listener);
        self.runtime.spawn(async move {
            tokio::select! {
                () = listening => {}
                () = sender.closed() => {}
            }
        });
        receiver
    }

    fn subscribe(&self, app: &str, routes: Vec<Route>, prefetch: u16) -> Subscription {
        let mut subscribed = Routes::new(&self.namespace, app);
        subscribed.resume(routes, prefetch);
        let (subscriber, subscription) = Subscriber::new(app, subscribed);
        self.runtime.spawn(self.supervise(subscriber));
        subscription
    }

    fn connection_state(&self) -> Option<Result<(), String>> {
        self.outages.state()
    }

    async fn flush(&self) {
        if self.publisher.get().is_some() {
            let sent = self.outbox.lock().add_flush();
            self.wake_publisher();
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, sent).await;
        }
    }
}
