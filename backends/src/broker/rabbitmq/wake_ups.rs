//! Sends and receives wake-ups. Each namespace has one fanout exchange for each link, and each
//! server has a private queue that is bound to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};
use tokio::sync::mpsc;
use tracing::warn;

use super::channels::round_trip;
use super::message::{read_wake_up, write_wake_up};
use super::queues::REFUSAL_RETRY_DELAY;
use super::supervisor::ConnectionTask;
use crate::broker::WakeUp;

/// The queue is bound again at this interval, because deleting the exchange silently unbinds it.
const REBIND_INTERVAL: Duration = Duration::from_secs(5);

pub fn exchange_name(namespace: &str) -> String {
    // Users' RabbitMQ permissions name this exchange, so it cannot be renamed.
    format!("{namespace}.nudges")
}

pub async fn declare_exchange(channel: &Channel, exchange: &str) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel
        .exchange_declare(exchange.into(), ExchangeKind::Fanout, options, FieldTable::default())
        .await
}

/// Publishes wake-ups on a channel of its own, so that a missing or forbidden exchange does not
/// affect run messages.
pub struct WakeUpSender {
    connection: Arc<Connection>,
    exchange: String,
    channel: Option<Channel>,
    refused_at: Option<Instant>,
}

impl WakeUpSender {
    pub fn new(connection: Arc<Connection>, exchange: String) -> Self {
        Self { connection, exchange, channel: None, refused_at: None }
    }

    /// Returns an error only if the connection has failed. Other errors are logged.
    pub async fn send(&mut self, wake_ups: Vec<WakeUp>) -> lapin::Result<()> {
        if wake_ups.is_empty()
            || self.refused_at.is_some_and(|at| at.elapsed() < REFUSAL_RETRY_DELAY)
        {
            return Ok(());
        }
        match self.try_send(wake_ups).await {
            Ok(()) => self.refused_at = None,
            Err(error) if !self.connection.status().connected() => return Err(error),
            Err(error) => {
                if self.refused_at.replace(Instant::now()).is_none() {
                    let exchange = &self.exchange;
                    warn!("cannot use the exchange {exchange}: {error}; servers poll instead");
                }
            }
        }
        Ok(())
    }

    async fn try_send(&mut self, wake_ups: Vec<WakeUp>) -> lapin::Result<()> {
        let channel = match self.channel.take() {
            Some(channel) if channel.status().connected() => channel,
            _ => {
                let channel = self.connection.create_channel().await?;
                declare_exchange(&channel, &self.exchange).await?;
                channel
            }
        };
        let bodies: Vec<_> = wake_ups.into_iter().map(write_wake_up).collect();
        let mut writes = Vec::new();
        for body in &bodies {
            writes.push(channel.basic_publish(
                self.exchange.as_str().into(),
                "".into(),
                BasicPublishOptions::default(),
                body,
                BasicProperties::default(),
            ));
        }
        try_join_all(writes).await?;
        self.channel = Some(channel);
        Ok(())
    }

    /// Waits until the broker has read the wake-ups that were sent.
    pub async fn flush(&self) {
        if let Some(channel) = &self.channel {
            let _ = round_trip(channel).await;
        }
    }
}

pub struct WakeUpListener {
    exchange: String,
    wake_ups: mpsc::UnboundedSender<WakeUp>,
}

impl WakeUpListener {
    pub fn new(exchange: String, wake_ups: mpsc::UnboundedSender<WakeUp>) -> Self {
        Self { exchange, wake_ups }
    }
}

#[async_trait]
impl ConnectionTask for WakeUpListener {
    fn name(&self) -> String {
        "wake-up listener".into()
    }

    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()> {
        let channel = connection.create_channel().await?;
        // Choose the name here, so that a user whose permissions cover only the namespace can
        // declare it.
        let queue = format!("{}-{}", self.exchange, uuid::Uuid::now_v7().simple());
        let queue = || queue.as_str().into();
        let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.queue_declare(queue(), private, FieldTable::default()).await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut deliveries =
            channel.basic_consume(queue(), "".into(), no_ack, FieldTable::default()).await?;
        // Binding waits while any node of a cluster is silent, so it has a channel of its own.
        let binding = connection.create_channel().await?;
        let rebinding = async {
            loop {
                declare_exchange(&binding, &self.exchange).await?;
                let exchange = self.exchange.as_str().into();
                let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
                binding.queue_bind(queue(), exchange, "".into(), options, arguments).await?;
                tokio::time::sleep(REBIND_INTERVAL).await;
            }
        };
        let receiving = async {
            loop {
                let deleted = || std::io::Error::other("its queue was deleted");
                match read_wake_up(&deliveries.next().await.ok_or_else(deleted)??) {
                    Ok(wake_up) => _ = self.wake_ups.send(wake_up),
                    Err(error) => warn!("dropped a wake-up that cannot be read: {error}"),
                }
            }
        };
        tokio::select! {
            result = rebinding => result,
            result = receiving => result,
        }
    }
}
