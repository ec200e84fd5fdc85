//! The AMQP consumer of one route's queue.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};

use super::acks::{Ack, Unacked};
use super::channels::{Shared, SharedChannels, get_or_open};
use super::link::Link;
use super::queues::declare;

/// A channel does not close while its queue's node is silent, which must not hold up other queues.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

static NEXT_GENERATION: AtomicU64 = AtomicU64::new(0);

pub struct QueueConsumer {
    /// Identifies this consumer and is never reused, whereas delivery tags restart on each channel.
    pub generation: u64,
    pub unacked: Unacked,
    /// Set if the queue could not be declared but can still be consumed.
    pub declare_error: Option<lapin::Error>,
    /// The consumer is being cancelled, and its deliveries will be requeued.
    pub is_cancelled: bool,
    channel: Channel,
    tag: ShortString,
    shared: Option<Shared>,
}

impl QueueConsumer {
    /// Declares the queue and starts consuming it, on `shared` or else on a channel of its own.
    pub async fn open(
        connection: &Connection,
        link: &Link,
        shared: Option<Shared>,
        queue: &str,
        prefetch: u16,
    ) -> lapin::Result<(Self, Consumer)> {
        let mut locked = match &shared {
            Some(shared) => Some(shared.clone().lock_owned().await),
            None => None,
        };
        let mut own = SharedChannels::default();
        let channels = locked.as_deref_mut().unwrap_or(&mut own);
        let declare_error = declare(&mut channels.declaring, connection, link, queue).await.err();
        if shared.is_none() {
            channels.consuming = channels.declaring.take();
        }
        let channel = get_or_open(&mut channels.consuming, connection).await?;
        // The prefetch applies to the next consumer on the channel. To RabbitMQ, 0 means no limit.
        channel.basic_qos(prefetch.max(1), BasicQosOptions::default()).await?;
        let options = BasicConsumeOptions::default();
        let deliveries = match channel
            .basic_consume(link.name(queue).into(), "".into(), options, FieldTable::default())
            .await
        {
            Ok(deliveries) => deliveries,
            Err(error) => {
                channels.consuming = None;
                return Err(declare_error.unwrap_or(error));
            }
        };
        let consumer = Self {
            generation: NEXT_GENERATION.fetch_add(1, Ordering::Relaxed),
            unacked: Unacked::default(),
            declare_error,
            is_cancelled: false,
            channel,
            tag: deliveries.tag(),
            shared,
        };
        Ok((consumer, deliveries))
    }

    /// Errors are ignored here. A failure also ends the stream of deliveries, and is handled there.
    pub async fn send_acks(&mut self) {
        let acks = match self.shared {
            Some(_) => self.unacked.take_single_acks(),
            None => self.unacked.take_acks(),
        };
        let ack = |Ack { tag, multiple }| self.channel.basic_ack(tag, BasicAckOptions { multiple });
        let _ = try_join_all(acks.into_iter().map(ack)).await;
    }

    /// Ends the stream of deliveries, after those that are in flight.
    pub fn cancel(&mut self) -> impl Future<Output = ()> + use<> {
        self.is_cancelled = true;
        let channel = self.channel.clone();
        let tag = self.tag.clone();
        let shared = self.shared.clone();
        async move {
            let _locked = match &shared {
                Some(shared) => Some(shared.lock().await),
                None => None,
            };
            let _ = channel.basic_cancel(tag, BasicCancelOptions::default()).await;
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Requeues the unacknowledged deliveries. On a shared channel, call this only after the stream
    /// of deliveries has ended.
    pub async fn close(mut self) {
        self.send_acks().await;
        if self.is_shared() {
            let options = BasicNackOptions { multiple: false, requeue: true };
            let nacks = self.unacked.tags().map(|tag| self.channel.basic_nack(tag, options));
            let _ = try_join_all(nacks).await;
        } else {
            let closing = self.channel.close(REPLY_SUCCESS, "".into());
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        }
    }
}
