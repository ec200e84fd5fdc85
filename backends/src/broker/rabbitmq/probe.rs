//! The checks that `taskbell doctor` makes on connections of its own.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::options::{
    BasicConsumeOptions, QueueBindOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::FieldTable;
use lapin::{Channel, Consumer, ErrorKind};
use taskbell_core::duration;
use taskbell_core::secret::Secret;

use super::channels::publish_confirmed;
use super::endpoint::Endpoint;
use super::errors::{DEFAULT_EXCHANGE, describe, is_access_refused, is_queue_refused};
use super::link::Link;
use super::message::write_wake_up;
use super::wake_ups::{declare_exchange, exchange_name};
use crate::broker::WakeUp;
use crate::connect::describe_error;

/// What the check of one address found.
pub struct NodeProbe {
    pub address: String,
    /// Whether it accepted a connection.
    pub is_reachable: bool,
    pub result: Result<(), String>,
}

/// Checks every address at once, each within `timeout`.
pub async fn probe(
    url: &Secret,
    namespace: &str,
    timeout: Duration,
) -> Result<Vec<NodeProbe>, String> {
    let probe_node = async |endpoint: Endpoint| {
        let mut is_reachable = false;
        let probing = with_channel(&endpoint, async |channel| {
            is_reachable = true;
            send_messages(channel, namespace).await
        });
        let result = tokio::time::timeout(timeout, probing).await;
        let silent = || Err(format!("no answer within {}", duration::format(timeout)));
        let result = result.unwrap_or_else(|_| silent());
        NodeProbe { address: endpoint.to_string(), is_reachable, result }
    };
    Ok(join_all(Endpoint::parse_all(url)?.into_iter().map(probe_node)).await)
}

/// Sends itself a message and then a wake-up, through temporary queues. This needs every permission
/// that servers and workers need.
async fn send_messages(channel: &Channel, namespace: &str) -> lapin::Result<[Consumer; 2]> {
    let id = uuid::Uuid::now_v7().simple();
    let exchange = exchange_name(namespace);
    let queue = format!("{namespace}.probe-{id}");
    let listener = format!("{exchange}-{id}");
    channel.confirm_select(Default::default()).await?;
    let mut deliveries = listen(channel, &queue).await?;
    let sent = publish_confirmed(channel, "", &queue, b"").await;
    needs("write", "exchange", DEFAULT_EXCHANGE, sent)?;
    let deleted = || std::io::Error::other("the queue was deleted");
    deliveries.next().await.ok_or_else(deleted)??;

    let wake_ups = listen(channel, &listener).await?;
    needs("configure", "exchange", &exchange, declare_exchange(channel, &exchange).await)?;
    // No app has this name, so servers ignore it.
    let wake_up = write_wake_up(WakeUp { app: String::new(), due_in: Duration::ZERO });
    let sent = publish_confirmed(channel, &exchange, "", &wake_up).await;
    needs("write", "exchange", &exchange, sent)?;
    let binding = channel.queue_bind(
        listener.as_str().into(),
        exchange.as_str().into(),
        "".into(),
        QueueBindOptions::default(),
        FieldTable::default(),
    );
    match binding.await {
        Err(error) if is_queue_refused(&error) => needs("write", "queue", &listener, Err(error)),
        bound => needs("read", "exchange", &exchange, bound),
    }?;
    Ok([deliveries, wake_ups])
}

/// Replaces a refusal by an error that names the missing permission, which RabbitMQ 3 does not do.
fn needs<T>(
    permission: &str,
    kind: &str,
    name: &str,
    result: lapin::Result<T>,
) -> lapin::Result<T> {
    match result {
        Err(error) if is_access_refused(&error) => {
            let cause = format!("its user lacks the {permission} permission on the {kind} {name}");
            Err(std::io::Error::other(cause).into())
        }
        other => other,
    }
}

async fn listen(channel: &Channel, queue: &str) -> lapin::Result<Consumer> {
    let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let declared = channel.queue_declare(queue.into(), private, Default::default()).await;
    needs("configure", "queue", queue, declared)?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume(queue.into(), "".into(), no_ack, Default::default()).await;
    needs("read", "queue", queue, consumer)
}

/// Deletes the queues with these plain names, and their spares. The caller sets the timeout.
pub async fn delete_queues(url: &Secret, queues: &[String]) -> Result<(), String> {
    let delete = async |link: Link| {
        with_channel(&link.endpoint, async |channel| {
            for queue in queues {
                channel
                    .queue_delete(link.name(queue).into(), QueueDeleteOptions::default())
                    .await?;
            }
            Ok(())
        })
        .await
    };
    let links = Link::all(&Endpoint::parse_all(url)?);
    join_all(links.into_iter().map(delete)).await.into_iter().collect()
}

/// Runs `work` on a new connection. What it returns is dropped after the connection has closed,
/// because a dropped consumer is cancelled in the background, which can make the close fail.
async fn with_channel<Kept>(
    endpoint: &Endpoint,
    work: impl AsyncFnOnce(&Channel) -> lapin::Result<Kept>,
) -> Result<(), String> {
    let running = async {
        let connection = endpoint.connect("probe").await?;
        let _kept = work(&connection.create_channel().await?).await?;
        connection.close(REPLY_SUCCESS, "".into()).await
    };
    running.await.map_err(|error| match error.kind() {
        // Without lapin's "IO error" prefix, which would mislead for a missing permission.
        ErrorKind::IOError(cause) => describe_error(&**cause),
        _ => describe(&error),
    })
}
