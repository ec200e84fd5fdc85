//! Keeps one `ConnectionTask` connected: reconnects with backoff, and logs each outage once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::{Connection, ConnectionState, ErrorKind, Event};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::channels::publish_confirmed;
use super::errors::{describe, is_publishing_refused};
use super::link::Link;
use super::outages::Outages;

const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(50);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(2);
/// An outage ends once a new connection has lasted this long.
const STABLE_AFTER: Duration = Duration::from_secs(2);
/// How long to wait for the broker's reason for closing a channel, which arrives after the failure.
const CAUSE_TIMEOUT: Duration = Duration::from_millis(250);

/// Work that needs a connection of its own, and starts again on each new connection.
#[async_trait]
pub trait ConnectionTask: Send {
    /// Shown in the log and in RabbitMQ's list of connections.
    fn name(&self) -> String;

    /// Runs until it fails, or returns `Ok` once the task is no longer needed. The future is
    /// dropped if the connection is lost.
    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()>;

    /// Called after each failure. Returns whether to reconnect.
    fn failed(&mut self) -> bool {
        true
    }
}

pub async fn supervise(link: Link, outages: Outages, mut task: impl ConnectionTask) {
    let (name, endpoint) = (task.name(), &link.endpoint);
    let mut delay = MIN_RECONNECT_DELAY;
    let mut outage = None;
    let mut was_refused = false;
    loop {
        let attempt = async {
            let connection = Arc::new(endpoint.connect(&name).await?);
            outages.connected();
            let mut watch = pin!(async {
                let mut failure = pin!(wait_for_failure(&connection, &link, &outages));
                if let Ok(error) = timeout(STABLE_AFTER, &mut failure).await {
                    return error;
                }
                delay = MIN_RECONNECT_DELAY;
                if outage.take().is_some() {
                    info!("the {name} is connected to the broker at {endpoint} again");
                }
                failure.await
            });
            let serving = async {
                // Without this check, the outage would appear to be over until the next message.
                if was_refused {
                    check_publishing(&connection).await?;
                }
                task.serve(&connection).await
            };
            let result = tokio::select! {
                biased;
                error = &mut watch => return Err(error),
                result = serving => result,
            };
            match result {
                Err(error) if matches!(error.kind(), ErrorKind::InvalidChannelState(..)) => {
                    Err(timeout(CAUSE_TIMEOUT, watch).await.unwrap_or(error))
                }
                result => result,
            }
        };
        let Err(error) = attempt.await else { return };
        if !task.failed() {
            return;
        }
        was_refused = is_publishing_refused(&error);
        let error = describe(&error);
        if outage.replace(outages.begin(format!("{endpoint}: {error}"))).is_none() {
            warn!(
                "broker_url: the {name} cannot use the broker at {endpoint}: {error}; {}, while \
                 it keeps trying",
                link.consequence()
            );
        }
        sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        delay = MAX_RECONNECT_DELAY.min(delay * 2);
    }
}

/// Fails if the user may not publish to queues. The test message reaches no queue.
async fn check_publishing(connection: &Connection) -> lapin::Result<()> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    publish_confirmed(&channel, "", "", b"").await
}

/// Waits until the connection is unusable, and returns why. Meanwhile it records an outage
/// whenever the broker blocks publishing.
async fn wait_for_failure(connection: &Connection, link: &Link, outages: &Outages) -> lapin::Error {
    let endpoint = &link.endpoint;
    let mut blocked = None;
    let mut events = pin!(connection.events_listener());
    loop {
        // Also check the status every second, since lapin has no event for some ways of closing.
        match timeout(Duration::from_secs(1), events.next()).await {
            Ok(Some(Event::Error(error))) if !connection.status().connected() => return error,
            Ok(Some(Event::Error(error))) if is_publishing_refused(&error) => return error,
            Ok(Some(Event::ConnectionBlocked(reason))) => {
                blocked.get_or_insert_with(|| {
                    outages.begin(format!("{endpoint} takes no messages: {reason}"))
                });
                warn!(
                    "the broker at {endpoint} takes no messages ({reason}); {}",
                    link.consequence()
                );
            }
            Ok(Some(Event::ConnectionUnblocked)) => {
                blocked.take();
                info!("the broker at {endpoint} takes messages again");
            }
            Ok(Some(_)) => {}
            Err(_) if connection.status().connected() => {}
            _ => return ErrorKind::InvalidConnectionState(ConnectionState::Closed).into(),
        }
    }
}
