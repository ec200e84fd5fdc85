//! One route's consumer. It has a channel to itself, since a refusal closes the whole channel.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::FieldTable;
use lapin::{Channel, Connection, Consumer};

use super::acks::{Ack, Unacked};
use super::queues::declare;

static NEXT_GENERATION: AtomicU64 = AtomicU64::new(0);

pub struct Feed {
    /// Never reused, whereas delivery tags start again on each channel.
    pub generation: u64,
    pub unacked: Unacked,
    /// Why the queue could not be declared, though it can be consumed.
    pub undeclared: Option<lapin::Error>,
    channel: Channel,
}

impl Feed {
    pub async fn open(
        connection: &Connection,
        queue: &str,
        prefetch: u16,
    ) -> lapin::Result<(Self, Consumer)> {
        let mut channel = connection.create_channel().await?;
        let undeclared = declare(&channel, queue).await.err();
        if undeclared.is_some() {
            channel = connection.create_channel().await?;
        }
        // To RabbitMQ, 0 means no limit.
        channel.basic_qos(prefetch.max(1), BasicQosOptions::default()).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let deliveries =
            match channel.basic_consume(queue.into(), "".into(), options, arguments).await {
                Ok(deliveries) => deliveries,
                Err(error) => return Err(undeclared.unwrap_or(error)),
            };
        let generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
        Ok((Self { generation, unacked: Unacked::default(), undeclared, channel }, deliveries))
    }

    /// A failure ends the stream of deliveries too, and is handled there.
    pub async fn send_acks(&mut self) {
        let mut writes = Vec::new();
        for Ack { tag, multiple } in self.unacked.take_acks() {
            writes.push(self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        }
        let _ = try_join_all(writes).await;
    }

    /// Hands back what is not acknowledged.
    pub async fn close(mut self) {
        self.send_acks().await;
        let _ = self.channel.close(REPLY_SUCCESS, "".into()).await;
    }
}
