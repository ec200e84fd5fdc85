//! Sends what the outbox holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use lapin::options::{BasicPublishOptions, BasicQosOptions};
use lapin::{Channel, Connection};

use super::message::Letter;
use super::outbox::SharedOutbox;
use super::queues::Declared;
use super::supervisor::Role;
use super::wake_ups::WakeUpSender;

const BATCH: usize = 1000;
/// lapin keeps returned messages until it is asked, so we ask often for a while after sending.
const RETURNS_EXPECTED_FOR: Duration = Duration::from_secs(2);
const ASK_OFTEN: Duration = Duration::from_millis(25);
const ASK_SELDOM: Duration = Duration::from_secs(1);

pub struct Publisher {
    outbox: Arc<SharedOutbox>,
    namespace: String,
}

impl Publisher {
    pub fn new(outbox: Arc<SharedOutbox>, namespace: &str) -> Self {
        Self { outbox, namespace: namespace.to_owned() }
    }

    /// Queues again what the broker had no queue for.
    async fn take_returns(&self, channel: &Channel, declared: &mut Declared) -> lapin::Result<()> {
        let mut letters = Vec::new();
        // Without confirms this waits for nothing.
        for message in channel.wait_for_confirms().await? {
            let queue = message.delivery.routing_key.to_string();
            declared.missing(&queue);
            letters.push((queue, Letter::returned(message.delivery)));
        }
        self.outbox.lock().add_letters(letters, Instant::now());
        Ok(())
    }

    fn next_batch(&self, declared: &mut Declared) -> Vec<(String, Vec<Letter>)> {
        let mut outbox = self.outbox.lock();
        outbox.queues().for_each(|queue| declared.prepare(queue));
        outbox.take_letters(BATCH, |queue| declared.is_ready(queue), Instant::now())
    }

    fn is_flushed(&self) -> bool {
        let outbox = self.outbox.lock();
        outbox.has_flushes() && outbox.is_empty()
    }
}

#[async_trait]
impl Role for Publisher {
    fn name(&self) -> String {
        "publisher".into()
    }

    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()> {
        let channel = connection.create_channel().await?;
        let mut declared = Declared::new(connection.clone());
        let mut nudger = WakeUpSender::new(connection.clone(), &self.namespace);
        let mut last_sent = Instant::now();
        loop {
            let wake_ups = self.outbox.lock().take_wake_ups(Instant::now());
            nudger.send(wake_ups).await?;
            self.take_returns(&channel, &mut declared).await?;
            let batch = self.next_batch(&mut declared);
            if !batch.is_empty() {
                send(&channel, &batch).await?;
                last_sent = Instant::now();
                self.outbox.changed.notify_one();
            } else if self.is_flushed() {
                nudger.settle().await;
                settle(&channel).await?;
                self.take_returns(&channel, &mut declared).await?;
                if self.is_flushed() {
                    self.outbox.lock().end_flushes();
                }
                continue;
            }
            let recent = last_sent.elapsed() < RETURNS_EXPECTED_FOR;
            tokio::select! {
                biased;
                result = declared.progress() => result?,
                () = self.outbox.changed.notified() => {}
                () = tokio::time::sleep(if recent { ASK_OFTEN } else { ASK_SELDOM }) => {}
            }
        }
    }

    fn failed(&mut self) -> bool {
        self.outbox.lock().end_flushes();
        true
    }
}

/// Each publish waits for its own write to the socket, so a batch is awaited together.
async fn send(channel: &Channel, batch: &[(String, Vec<Letter>)]) -> lapin::Result<()> {
    let mut writes = Vec::new();
    for (queue, letters) in batch {
        for letter in letters {
            let options = BasicPublishOptions { mandatory: !letter.returned, immediate: false };
            let (exchange, queue) = ("".into(), queue.as_str().into());
            writes.push(channel.basic_publish(
                exchange,
                queue,
                options,
                &letter.body,
                letter.properties(),
            ));
        }
    }
    try_join_all(writes).await.map(drop)
}

/// A request that changes nothing. Its answer shows that the broker has read all before it.
pub async fn settle(channel: &Channel) -> lapin::Result<()> {
    channel.basic_qos(0, BasicQosOptions::default()).await
}
