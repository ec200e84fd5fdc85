//! The broker on RabbitMQ. The publisher, each subscription and each nudge listener has its own
//! connection, because a broker short of memory stops reading from those that publish.

mod acks;
mod channels;
mod consumer;
mod endpoint;
mod feed;
mod message;
mod outages;
mod outbox;
mod pace;
pub mod probe;
mod publisher;
mod queues;
mod sources;
mod supervisor;
mod wake_ups;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use taskbell_core::run::route::Route;
use taskbell_core::secret::Secret;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::consumer::Consumer;
use self::endpoint::Endpoint;
use self::message::Letter;
use self::outages::Outages;
use self::outbox::SharedOutbox;
use self::pace::Pace;
use self::publisher::Publisher;
use self::sources::Sources;
use self::supervisor::{Role, supervise};
use self::wake_ups::WakeUpListener;
use super::{Broker, RunMessage, Subscription, WakeUp};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub fn check_url(url: &Secret) -> Result<(), String> {
    Endpoint::parse(url).map(drop)
}

pub fn open(url: &Secret, namespace: &str) -> Result<Arc<dyn Broker>, String> {
    Ok(Arc::new(RabbitMq {
        endpoint: Endpoint::parse(url)?,
        namespace: namespace.to_owned(),
        runtime: Handle::current(),
        outages: Outages::default(),
        outbox: Arc::default(),
        pace: Mutex::default(),
        publisher: OnceLock::new(),
    }))
}

struct RabbitMq {
    endpoint: Endpoint,
    namespace: String,
    runtime: Handle,
    outages: Outages,
    outbox: Arc<SharedOutbox>,
    pace: Mutex<Pace>,
    publisher: OnceLock<AbortOnDropHandle<()>>,
}

impl RabbitMq {
    fn supervise<R: Role>(&self, role: R) -> impl Future<Output = ()> + use<R> {
        supervise(self.endpoint.clone(), self.outages.clone(), role)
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
    fn publish(&self, app: &str, notices: Vec<RunMessage>) {
        let (now, mut letters) = (Instant::now(), Vec::new());
        let are_alike = |a: &RunMessage, b: &RunMessage| {
            (&a.route, a.priority, a.queued_at) == (&b.route, b.priority, b.queued_at)
        };
        for alike in notices.chunk_by(are_alike) {
            let queue = alike[0].route.queue_name(&self.namespace, app);
            let sharing =
                self.pace.lock().unwrap().note(&queue, alike[0].priority, alike.len(), now);
            letters.extend(alike.chunks(sharing).map(|it| (queue.clone(), Letter::of(it))));
        }
        self.outbox.lock().add_letters(letters, now);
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
        let mut sources = Sources::new(&self.namespace, app);
        sources.resume(routes, prefetch);
        let (consumer, subscription) = Consumer::new(app, sources);
        self.runtime.spawn(self.supervise(consumer));
        subscription
    }

    fn connection_state(&self) -> Option<Result<(), String>> {
        self.outages.reach()
    }

    async fn flush(&self) {
        if self.publisher.get().is_some() {
            let sent = self.outbox.lock().add_flush();
            self.wake_publisher();
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, sent).await;
        }
    }
}
