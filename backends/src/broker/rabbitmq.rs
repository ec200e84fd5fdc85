//! The broker on RabbitMQ.
//!
//! The `publisher`, each `subscriber` and each listener for `wake_ups` has its own connection,
//! because a broker that is short of memory stops reading from connections that publish.
//! `supervisor` keeps each of them connected. On a cluster, there is one of each for every `link`.

mod acks;
mod channels;
mod choice;
mod endpoint;
mod errors;
mod health;
mod link;
mod merge;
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

use self::choice::Choice;
use self::endpoint::Endpoint;
use self::link::Link;
use self::merge::merge;
use self::message::OutgoingMessage;
use self::outages::Outages;
use self::outbox::SharedOutbox;
use self::publish_rate::PublishRate;
use self::publisher::Publisher;
use self::routes::Routes;
use self::subscriber::Subscriber;
use self::supervisor::supervise;
use self::wake_ups::{WakeUpListener, exchange_name};
use super::{Broker, RunMessage, Subscription, WakeUp};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[cfg(feature = "admin")]
pub fn addresses(url: &Secret) -> Result<Vec<String>, String> {
    Ok(Endpoint::parse_all(url)?.iter().map(Endpoint::to_string).collect())
}

pub fn open(url: &Secret, namespace: &str) -> Result<Arc<dyn Broker>, String> {
    let links = Link::all(&Endpoint::parse_all(url)?);
    Ok(Arc::new(RabbitMq {
        links: links.into_iter().map(|link| (link, Outages::default())).collect(),
        namespace: namespace.to_owned(),
        runtime: Handle::current(),
        outbox: Arc::default(),
        publish_rate: Mutex::default(),
        publishers: OnceLock::new(),
    }))
}

struct RabbitMq {
    links: Vec<(Link, Outages)>,
    namespace: String,
    runtime: Handle,
    outbox: Arc<SharedOutbox>,
    publish_rate: Mutex<PublishRate>,
    publishers: OnceLock<Vec<AbortOnDropHandle<()>>>,
}

impl RabbitMq {
    fn wake_publisher(&self) {
        self.publishers.get_or_init(|| {
            let choice = Arc::new(Choice::new(self.links.len()));
            let start = |(link, outages): (Link, Outages)| {
                let (outbox, choice) = (self.outbox.clone(), choice.clone());
                let publisher =
                    Publisher::new(outbox, &self.namespace, link.clone(), choice, outages.clone());
                AbortOnDropHandle::new(self.runtime.spawn(supervise(link, outages, publisher)))
            };
            self.links.iter().cloned().map(start).collect()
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
        for (link, outages) in self.links.iter().cloned() {
            let sender = sender.clone();
            let exchange = link.name(&exchange_name(&self.namespace));
            let listening = supervise(link, outages, WakeUpListener::new(exchange, sender.clone()));
            self.runtime.spawn(async move {
                tokio::select! {
                    () = listening => {}
                    () = sender.closed() => {}
                }
            });
        }
        receiver
    }

    fn subscribe(&self, app: &str, routes: Vec<Route>, prefetch: u16) -> Subscription {
        let subscribe = |(link, outages): (Link, Outages)| {
            let mut subscribed = Routes::new(&self.namespace, app);
            subscribed.resume(routes.clone(), prefetch);
            let (subscriber, subscription) = Subscriber::new(app, link.clone(), subscribed);
            self.runtime.spawn(supervise(link, outages, subscriber));
            subscription
        };
        merge(self.links.iter().cloned().map(subscribe).collect(), &self.runtime)
    }

    fn connection_state(&self) -> Option<Result<(), String>> {
        self.links.iter().filter_map(|(_, outages)| outages.state()).reduce(Result::or)
    }

    async fn flush(&self) {
        if self.publishers.get().is_some() {
            let sent = self.outbox.lock().add_flush();
            self.wake_publisher();
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, sent).await;
        }
    }
}
