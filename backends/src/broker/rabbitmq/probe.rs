//! Errands on a connection of their own, for `taskbell doctor`. The caller bounds their time.

use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::{Channel, Consumer, ErrorKind};
use taskbell_core::secret::Secret;

use super::endpoint::Endpoint;
use super::message::write_wake_up;
use super::wake_ups::{declare_exchange, exchange_name};
use crate::backoff::explained;
use crate::broker::WakeUp;

/// What permissions call the exchange that has no name.
pub const DEFAULT_EXCHANGE: &str = "amq.default";

/// Sends a message to itself, and then a nudge, through queues that go with the connection. That
/// takes each permission that servers and workers need.
pub async fn probe(url: &Secret, namespace: &str) -> Result<String, String> {
    let (id, exchange) = (uuid::Uuid::now_v7().simple(), exchange_name(namespace));
    let (queue, listener) = (format!("{namespace}.probe-{id}"), format!("{exchange}-{id}"));
    errand(url, async |channel| {
        channel.confirm_select(Default::default()).await?;
        let mut deliveries = listen(channel, &queue).await?;
        let sent = publish(channel, "", &queue, b"").await;
        needs("write", "exchange", DEFAULT_EXCHANGE, sent)?;
        let deleted = || std::io::Error::other("the queue was deleted");
        deliveries.next().await.ok_or_else(deleted)??;

        let _nudges = listen(channel, &listener).await?;
        needs("configure", "exchange", &exchange, declare_exchange(channel, &exchange).await)?;
        // No app has this name, so servers pass it over.
        let wake_up = write_wake_up(WakeUp { app: String::new(), due_in: Duration::ZERO });
        needs("write", "exchange", &exchange, publish(channel, &exchange, "", &wake_up).await)?;
        let (options, arguments) = Default::default();
        let (to, from) = (listener.as_str().into(), exchange.as_str().into());
        match channel.queue_bind(to, from, "".into(), options, arguments).await {
            Err(error) if error.to_string().contains("queue '") => {
                needs("write", "queue", &listener, Err(error))
            }
            bound => needs("read", "exchange", &exchange, bound),
        }
    })
    .await
}

/// Fails if the account may not send to queues. The message goes to none.
pub async fn check_publishing(channel: &Channel) -> lapin::Result<()> {
    channel.confirm_select(Default::default()).await?;
    publish(channel, "", "", b"").await
}

pub fn is_access_refused(error: &lapin::Error) -> bool {
    let refused = AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED);
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == refused)
}

/// RabbitMQ 3 says what was refused, but not which permission it takes.
fn needs<T>(permission: &str, kind: &str, name: &str, done: lapin::Result<T>) -> lapin::Result<T> {
    done.map_err(|error| match is_access_refused(&error) {
        true => std::io::Error::other(format!(
            "its user lacks the {permission} permission on the {kind} {name}"
        ))
        .into(),
        false => error,
    })
}

async fn listen(channel: &Channel, queue: &str) -> lapin::Result<Consumer> {
    let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let declared = channel.queue_declare(queue.into(), private, Default::default()).await;
    needs("configure", "queue", queue, declared)?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume(queue.into(), "".into(), no_ack, Default::default()).await;
    needs("read", "queue", queue, consumer)
}

/// On a channel with confirms, as nothing else answers a publish.
async fn publish(channel: &Channel, exchange: &str, key: &str, body: &[u8]) -> lapin::Result<()> {
    let (options, properties) = Default::default();
    let confirm = channel.basic_publish(exchange.into(), key.into(), options, body, properties);
    confirm.await?.await.map(drop)
}

pub async fn delete_queues(url: &Secret, queues: &[String]) -> Result<String, String> {
    errand(url, async |channel| {
        for queue in queues {
            channel.queue_delete(queue.as_str().into(), QueueDeleteOptions::default()).await?;
        }
        Ok(())
    })
    .await
}

/// Gives the broker's address.
async fn errand(
    url: &Secret,
    work: impl AsyncFnOnce(&Channel) -> lapin::Result<()>,
) -> Result<String, String> {
    let endpoint = Endpoint::parse(url)?;
    let running = async {
        let connection = endpoint.connect("probe").await?;
        work(&connection.create_channel().await?).await?;
        connection.close(REPLY_SUCCESS, "".into()).await
    };
    match running.await {
        Ok(()) => Ok(endpoint.to_string()),
        Err(error) => {
            let cause = explained(error);
            Err(format!("RabbitMQ at {endpoint}: {}", cause.trim_start_matches("IO error: ")))
        }
    }
}
