//! The background task that publishes the messages in the outbox.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::{Channel, Connection};

use super::channels::round_trip;
use super::message::OutgoingMessage;
use super::outbox::SharedOutbox;
use super::queues::DeclaredQueues;
use super::supervisor::ConnectionTask;
use super::wake_ups::WakeUpSender;

const BATCH_SIZE: usize = 1000;
/// lapin holds returned messages until it is polled for them. After sending, it is polled at the
/// short interval for this long.
const RETURNS_EXPECTED_FOR: Duration = Duration::from_secs(2);
const SHORT_POLL_INTERVAL: Duration = Duration::from_millis(25);
const LONG_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Publisher {
    outbox: Arc<SharedOutbox>,
    namespace: String,
}

impl Publisher {
    pub fn new(outbox: Arc<SharedOutbox>, namespace: &str) -> Self {
        Self { outbox, namespace: namespace.to_owned() }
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
            let queue = message.delivery.routing_key.to_string();
            declared.mark_missing(&queue);
            messages.push((queue, OutgoingMessage::returned(message.delivery)));
        }
        self.outbox.lock().add_messages(messages, Instant::now());
        Ok(())
    }

    fn next_batch(&self, declared: &mut DeclaredQueues) -> Vec<(String, Vec<OutgoingMessage>)> {
        let mut outbox = self.outbox.lock();
        for queue in outbox.queues() {
            declared.prepare(queue);
        }
        outbox.take_messages(BATCH_SIZE, |queue| declared.is_ready(queue), Instant::now())
    }

    fn is_flushed(&self) -> bool {
        let outbox = self.outbox.lock();
        outbox.has_flushes() && outbox.is_empty()
    }
}

#[async_trait]
impl ConnectionTask for Publisher {
    fn name(&self) -> String {
        "publisher".into()
    }

    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()> {
        let channel = connection.create_channel().await?;
        let mut declared = DeclaredQueues::new(connection.clone());
        let mut wake_up_sender = WakeUpSender::new(connection.clone(), &self.namespace);
        let mut last_sent = Instant::now();
        loop {
            let wake_ups = self.outbox.lock().take_wake_ups(Instant::now());
            wake_up_sender.send(wake_ups).await?;
            self.take_returns(&channel, &mut declared).await?;
            let batch = self.next_batch(&mut declared);
            if !batch.is_empty() {
                send(&channel, &batch).await?;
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
                () = self.outbox.changed.notified() => {}
                () = tokio::time::sleep(interval) => {}
            }
        }
    }

    fn failed(&mut self) -> bool {
        self.outbox.lock().end_flushes();
        true
    }
}

/// Each publish waits for its own write to the socket, so a batch is awaited together.
async fn send(channel: &Channel, batch: &[(String, Vec<OutgoingMessage>)]) -> lapin::Result<()> {
    let mut writes = Vec::new();
    for (queue, messages) in batch {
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
