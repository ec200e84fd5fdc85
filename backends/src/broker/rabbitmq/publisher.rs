//! The background task that publishes the messages in the outbox, while its link is the chosen one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::{Channel, Connection};

use super::channels::round_trip;
use super::choice::Choice;
use super::health::HealthCheck;
use super::link::Link;
use super::message::OutgoingMessage;
use super::outages::Outages;
use super::outbox::SharedOutbox;
use super::queues::DeclaredQueues;
use super::supervisor::ConnectionTask;
use super::wake_ups::{WakeUpSender, exchange_name};

const BATCH_SIZE: usize = 1000;
/// lapin holds returned messages until it is polled for them. After sending, it is polled at the
/// short interval for this long.
const RETURNS_EXPECTED_FOR: Duration = Duration::from_secs(2);
const SHORT_POLL_INTERVAL: Duration = Duration::from_millis(25);
const LONG_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Publisher {
    outbox: Arc<SharedOutbox>,
    exchange: String,
    link: Link,
    choice: Arc<Choice>,
    health: HealthCheck,
}

impl Publisher {
    pub fn new(
        outbox: Arc<SharedOutbox>,
        namespace: &str,
        link: Link,
        choice: Arc<Choice>,
        outages: Outages,
    ) -> Self {
        let exchange = link.name(&exchange_name(namespace));
        Self { outbox, exchange, health: HealthCheck::new(link.clone(), outages), link, choice }
    }

    /// Puts back in the outbox the messages that the broker returned because their queue was
    /// missing.
    async fn take_returns(
        &self,
        channel: &Channel,
        declared: &mut DeclaredQueues,
    ) -> lapin::Result<()> {
        let mut messages = Vec::new();
        // The channel is not in confirm mode, so this returns at once with the returned messages.
        for message in channel.wait_for_confirms().await? {
            let name = message.delivery.routing_key.as_str();
            let Some(queue) = declared.plain_name(name) else { continue };
            declared.mark_missing(&queue);
            messages.push((queue, OutgoingMessage::returned(message.delivery)));
        }
        self.outbox.lock().add_messages(messages, Instant::now());
        Ok(())
    }

    fn next_batch(&self, declared: &mut DeclaredQueues) -> Vec<(String, Vec<OutgoingMessage>)> {
        let mut outbox = self.outbox.lock();
        for queue in outbox.queues() {
            self.health.note_use(queue);
            declared.prepare(queue);
        }
        outbox.take_messages(BATCH_SIZE, |queue| declared.is_ready(queue), Instant::now())
    }

    fn is_flushed(&self) -> bool {
        let outbox = self.outbox.lock();
        outbox.has_flushes() && outbox.is_empty()
    }

    async fn publish(&self, connection: &Arc<Connection>) -> lapin::Result<()> {
        let channel = connection.create_channel().await?;
        let mut declared = DeclaredQueues::new(connection.clone(), self.link.clone());
        let mut wake_up_sender = WakeUpSender::new(connection.clone(), self.exchange.clone());
        let mut last_sent = Instant::now();
        let mut chosen = self.choice.watch();
        loop {
            let _ = chosen.wait_for(|chosen| *chosen == Some(self.link.index)).await;
            let wake_ups = self.outbox.lock().take_wake_ups(Instant::now());
            wake_up_sender.send(wake_ups).await?;
            self.take_returns(&channel, &mut declared).await?;
            let batch = self.next_batch(&mut declared);
            if !batch.is_empty() {
                send(&channel, &self.link, &batch).await?;
                last_sent = Instant::now();
                self.outbox.changed.notify_one();
            } else if self.is_flushed() {
                wake_up_sender.flush().await;
                round_trip(&channel).await?;
                self.take_returns(&channel, &mut declared).await?;
                if self.is_flushed() {
                    self.outbox.lock().end_flushes();
                }
                continue;
            }
            let recent = last_sent.elapsed() < RETURNS_EXPECTED_FOR;
            let interval = if recent { SHORT_POLL_INTERVAL } else { LONG_POLL_INTERVAL };
            tokio::select! {
                biased;
                result = declared.finish_one() => result?,
                _ = chosen.changed() => {}
                () = self.outbox.changed.notified() => {}
                () = tokio::time::sleep(interval) => {}
            }
        }
    }
}

#[async_trait]
impl ConnectionTask for Publisher {
    fn name(&self) -> String {
        "publisher".into()
    }

    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()> {
        tokio::select! {
            result = self.publish(connection) => result,
            result = self.health.run(connection, &self.choice) => result,
        }
    }

    fn failed(&mut self) -> bool {
        self.choice.report(self.link.index, false, Instant::now());
        if !self.choice.is_any_usable() {
            self.outbox.lock().end_flushes();
        }
        true
    }
}

/// Each publish waits for its own write to the socket, so a batch is awaited together.
async fn send(
    channel: &Channel,
    link: &Link,
    batch: &[(String, Vec<OutgoingMessage>)],
) -> lapin::Result<()> {
    let mut writes = Vec::new();
    for (queue, messages) in batch {
        let queue = link.name(queue);
        for message in messages {
            let options = BasicPublishOptions { mandatory: !message.returned, immediate: false };
            writes.push(channel.basic_publish(
                "".into(),
                queue.as_str().into(),
                options,
                &message.body,
                message.properties(),
            ));
        }
    }
    try_join_all(writes).await?;
    Ok(())
}
