//! The background task of a `Subscription`. It keeps one consumer for each route, turns deliveries
//! into events, and applies commands.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt};
use lapin::Connection;
use lapin::message::Delivery;
use tokio::sync::{Semaphore, mpsc};
use tracing::warn;

use super::channels::Channels;
use super::link::Link;
use super::message::read_runs;
use super::queue_consumer::QueueConsumer;
use super::queues::REFUSAL_RETRY_DELAY;
use super::routes::{Routes, SubscribedRoute};
use super::supervisor::ConnectionTask;
use crate::broker::{Command, Event, Receipt, Subscription};

/// The delay before replacing a consumer that the broker has ended.
const REOPEN_DELAY: Duration = Duration::from_millis(100);
const MAX_COMMAND_BATCH: usize = 256;
/// Each retry of a refused route needs a channel of its own.
const MAX_CONCURRENT_RETRIES: usize = 8;

pub struct Subscriber {
    app: String,
    link: Link,
    routes: Routes,
    events: mpsc::UnboundedSender<Event>,
    commands: mpsc::UnboundedReceiver<Command>,
    is_down: bool,
}

type Opened = lapin::Result<(QueueConsumer, lapin::Consumer)>;

/// The state of one connection. Each `usize` is an index into `Subscriber::routes`.
struct Consumers {
    channels: Channels,
    opening: FuturesUnordered<BoxFuture<'static, (usize, Opened)>>,
    cancelling: FuturesUnordered<BoxFuture<'static, ()>>,
    /// By generation.
    open: HashMap<u64, (usize, QueueConsumer)>,
    /// For each route, the generation of its consumer, or `None` while that is being opened.
    generations: HashMap<usize, Option<u64>>,
    /// Deliveries, with their consumer's generation. `None` marks the end of that consumer's
    /// stream.
    deliveries: SelectAll<BoxStream<'static, (u64, Option<Delivery>)>>,
    /// The routes that the broker has refused. They are retried, and `Listening` does not wait for
    /// them.
    refused: HashSet<usize>,
    retries: Arc<Semaphore>,
    /// The routes that `Listening` waits for. `None` once it has been sent.
    awaited: Option<HashSet<usize>>,
}

impl Subscriber {
    pub fn new(app: &str, link: Link, routes: Routes) -> (Self, Subscription) {
        let (events, event_receiver) = mpsc::unbounded_channel();
        let (command_sender, commands) = mpsc::unbounded_channel();
        let subscriber =
            Self { app: app.to_owned(), link, routes, events, commands, is_down: false };
        (subscriber, Subscription { events: event_receiver, commands: command_sender })
    }

    /// Starts opening a consumer, unless the route is paused or has one. A cancelled consumer is
    /// replaced only after its stream has ended.
    fn open(&self, consumers: &mut Consumers, index: usize, delay: Duration) {
        let SubscribedRoute { queue, prefetch: Some(prefetch), .. } = &self.routes[index] else {
            return;
        };
        if consumers.generations.contains_key(&index) {
            return;
        }
        consumers.generations.insert(index, None);
        let retries = consumers.refused.contains(&index).then(|| consumers.retries.clone());
        let shared = consumers.channels.shared_by(index).filter(|_| retries.is_none());
        let connection = consumers.channels.connection.clone();
        let (link, queue) = (self.link.clone(), queue.clone());
        let prefetch = *prefetch;
        let opening = async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let _permit = match &retries {
                Some(retries) => retries.acquire().await.ok(),
                None => None,
            };
            (index, QueueConsumer::open(&connection, &link, shared, &queue, prefetch).await)
        };
        consumers.opening.push(opening.boxed());
    }

    /// Opens consumers for these routes, and arranges for `Listening` to be sent once they are
    /// open.
    fn listen(&self, consumers: &mut Consumers, indexes: Vec<usize>) {
        let needs_consumer = |index: &usize| {
            let generation = consumers.generations.get(index).copied().flatten();
            let consumer = generation.and_then(|generation| consumers.open.get(&generation));
            self.routes[*index].prefetch.is_some()
                && !consumers.refused.contains(index)
                && consumer.is_none_or(|(_, consumer)| consumer.is_cancelled)
        };
        let awaited: Vec<_> = indexes.iter().copied().filter(needs_consumer).collect();
        consumers.awaited.get_or_insert_default().extend(awaited);
        for index in indexes {
            self.open(consumers, index, Duration::ZERO);
        }
    }

    async fn on_opened(
        &mut self,
        consumers: &mut Consumers,
        index: usize,
        opened: Opened,
    ) -> lapin::Result<()> {
        consumers.stop_awaiting(index);
        consumers.generations.remove(&index);
        let route = &mut self.routes[index];
        match opened {
            Ok((consumer, deliveries)) => {
                let to_warning =
                    |error| format!("is used as it is, and may ignore priority: {error}");
                route.set_warning(&self.link, consumer.declare_error.as_ref().map(to_warning));
                let generation = consumer.generation;
                let was_refused = consumers.refused.remove(&index);
                let deliveries = deliveries.map(Result::ok).chain(stream::iter([None]));
                consumers.deliveries.push(deliveries.map(move |next| (generation, next)).boxed());
                consumers.open.insert(generation, (index, consumer));
                consumers.generations.insert(index, Some(generation));
                // A refused route was retried on a channel of its own, and now returns to a shared
                // one.
                let returns_to_shared =
                    was_refused && consumers.channels.shared_by(index).is_some();
                if route.prefetch.is_none() || returns_to_shared {
                    consumers.stop(vec![index]).await;
                    self.open(consumers, index, Duration::ZERO);
                }
            }
            Err(error) if !consumers.channels.connection.status().connected() => return Err(error),
            Err(error) => {
                route.set_warning(
                    &self.link,
                    Some(format!(
                        "cannot be consumed: {error}; its runs are found in the database meanwhile"
                    )),
                );
                consumers.refused.insert(index);
                self.open(consumers, index, REFUSAL_RETRY_DELAY);
            }
        }
        Ok(())
    }

    async fn on_delivery(
        &mut self,
        consumers: &mut Consumers,
        generation: u64,
        delivery: Option<Delivery>,
    ) {
        let Some(delivery) = delivery else {
            // It was cancelled, the queue was deleted, or the broker closed the channel.
            if let Some((index, consumer)) = consumers.open.remove(&generation) {
                let delay = if consumer.is_cancelled { Duration::ZERO } else { REOPEN_DELAY };
                consumers.generations.remove(&index);
                consumer.close().await;
                self.open(consumers, index, delay);
            }
            return;
        };
        let Some((index, consumer)) = consumers.open.get_mut(&generation) else { return };
        let SubscribedRoute { queue, route, .. } = &self.routes[*index];
        let tag = delivery.delivery_tag;
        let runs = read_runs(&delivery, route);
        consumer.unacked.delivered(tag, runs.as_ref().map_or(1, Vec::len));
        match runs {
            _ if consumer.is_cancelled => {}
            Ok(runs) => {
                for (part, run) in runs.into_iter().enumerate() {
                    self.emit(Event::Delivered(run, Receipt { generation, tag, part }));
                }
            }
            Err(error) => {
                warn!("dropped a message in the queue {queue} that cannot be read: {error}");
                consumer.unacked.done(tag, 0);
                consumer.send_acks().await;
            }
        }
    }

    async fn apply_commands(&mut self, consumers: &mut Consumers, commands: Vec<Command>) {
        // Record every command before the first await, so that none is lost if the connection
        // fails.
        let route_indexes: Vec<_> = commands.iter().map(|command| self.record(command)).collect();
        let mut acked = HashSet::new();
        for (command, indexes) in commands.into_iter().zip(route_indexes) {
            match command {
                Command::Ack(receipts) => {
                    for Receipt { generation, tag, part } in receipts {
                        let open = consumers.open.get_mut(&generation);
                        if let Some((_, consumer)) =
                            open.filter(|(_, consumer)| !consumer.is_cancelled)
                        {
                            consumer.unacked.done(tag, part);
                            acked.insert(generation);
                        }
                    }
                }
                Command::Pause(_) => consumers.stop(indexes).await,
                Command::Resume(..) => self.listen(consumers, indexes),
            }
        }
        let mut acked: Vec<_> =
            acked.iter().filter_map(|generation| consumers.open.remove(generation)).collect();
        join_all(acked.iter_mut().map(|(_, consumer)| consumer.send_acks())).await;
        consumers.open.extend(acked.into_iter().map(|open| (open.1.generation, open)));
    }

    /// Records a pause or a resume, and returns the indexes of its routes.
    fn record(&mut self, command: &Command) -> Vec<usize> {
        match command {
            Command::Ack(_) => Vec::new(),
            Command::Pause(routes) => self.routes.pause(routes),
            Command::Resume(routes, prefetch) => self.routes.resume(routes.clone(), *prefetch),
        }
    }

    fn emit(&self, event: Event) {
        let _ = self.events.send(event);
    }

    fn record_pending_commands(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.record(&command);
        }
    }
}

#[async_trait]
impl ConnectionTask for Subscriber {
    fn name(&self) -> String {
        format!("consumer of app {}", self.app)
    }

    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()> {
        self.record_pending_commands();
        let mut consumers = Consumers::new(connection.clone());
        self.listen(&mut consumers, self.routes.indexes());
        loop {
            if consumers.awaited.take_if(|awaited| awaited.is_empty()).is_some() {
                self.is_down = false;
                self.emit(Event::Listening);
            }
            let mut commands = Vec::new();
            tokio::select! {
                biased;
                count = self.commands.recv_many(&mut commands, MAX_COMMAND_BATCH) => match count {
                    0 => break,
                    _ => self.apply_commands(&mut consumers, commands).await,
                },
                Some(()) = consumers.cancelling.next() => {}
                Some((index, opened)) = consumers.opening.next() => {
                    self.on_opened(&mut consumers, index, opened).await?;
                }
                Some((generation, delivery)) = consumers.deliveries.next() => {
                    self.on_delivery(&mut consumers, generation, delivery).await;
                }
            }
        }
        // The shared channels close with the connection.
        let own = consumers
            .open
            .drain()
            .map(|(_, (_, consumer))| consumer)
            .filter(|consumer| !consumer.is_shared());
        join_all(own.map(QueueConsumer::close).collect::<Vec<_>>()).await;
        Ok(())
    }

    fn failed(&mut self) -> bool {
        self.record_pending_commands();
        if !std::mem::replace(&mut self.is_down, true) {
            self.emit(Event::Down);
        }
        !self.commands.is_closed()
    }
}

impl Consumers {
    fn new(connection: Arc<Connection>) -> Self {
        Self {
            channels: Channels::new(connection),
            opening: FuturesUnordered::new(),
            cancelling: FuturesUnordered::new(),
            open: HashMap::new(),
            generations: HashMap::new(),
            deliveries: SelectAll::new(),
            refused: HashSet::new(),
            retries: Arc::new(Semaphore::new(MAX_CONCURRENT_RETRIES)),
            awaited: None,
        }
    }

    fn stop_awaiting(&mut self, index: usize) {
        if let Some(awaited) = &mut self.awaited {
            awaited.remove(&index);
        }
    }

    /// Stops the consumers of these routes. One that is still being opened is stopped in
    /// `on_opened`.
    async fn stop(&mut self, indexes: Vec<usize>) {
        let mut closing = Vec::new();
        for index in indexes {
            self.stop_awaiting(index);
            let Some(generation) = self.generations.get(&index).copied().flatten() else {
                continue;
            };
            match self.open.get_mut(&generation) {
                Some((_, consumer)) if consumer.is_cancelled => {}
                Some((_, consumer)) if consumer.is_shared() => {
                    self.cancelling.push(consumer.cancel().boxed())
                }
                _ => {
                    self.generations.remove(&index);
                    closing.extend(
                        self.open.remove(&generation).map(|(_, consumer)| consumer.close()),
                    );
                }
            }
        }
        join_all(closing).await;
    }
}
