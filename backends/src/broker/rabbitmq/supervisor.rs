//! Keeps one role connected, and logs each outage once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use lapin::{Connection, ConnectionState, ErrorKind, Event};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::endpoint::Endpoint;
use super::outages::Outages;
use super::probe::{DEFAULT_EXCHANGE, check_publishing, is_access_refused};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A connection that fails sooner belongs to the same outage.
const STEADY_AFTER: Duration = Duration::from_secs(2);
/// Why the broker closed a channel is reported a moment after the channel fails.
const CAUSE_TIMEOUT: Duration = Duration::from_millis(250);

#[async_trait]
pub trait Role: Send {
    fn name(&self) -> String;

    /// Works until the connection fails, or with `Ok` until nobody needs the role any more. It is
    /// dropped if the connection is lost meanwhile.
    async fn serve(&mut self, connection: &Arc<Connection>) -> lapin::Result<()>;

    /// Follows each failure. Says whether to connect again.
    fn failed(&mut self) -> bool {
        true
    }
}

pub async fn supervise(endpoint: Endpoint, outages: Outages, mut role: impl Role) {
    let name = role.name();
    let mut pause = FIRST_PAUSE;
    let (mut outage, mut was_refused) = (None, false);
    loop {
        let attempt = async {
            let connection = Arc::new(endpoint.connect(&name).await?);
            outages.connected();
            let mut watch = pin!(async {
                let mut lost = pin!(lost(&connection, &endpoint, &outages));
                if let Ok(error) = timeout(STEADY_AFTER, &mut lost).await {
                    return error;
                }
                pause = FIRST_PAUSE;
                if outage.take().is_some() {
                    info!("the {name} is connected to the broker at {endpoint} again");
                }
                lost.await
            });
            let serving = async {
                // Or the outage would seem to be over until the next message.
                if was_refused {
                    check_publishing(&connection.create_channel().await?).await?;
                }
                role.serve(&connection).await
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
        if !role.failed() {
            return;
        }
        was_refused = is_publishing_refused(&error);
        let error = crate::backoff::explained(error);
        if outage.replace(outages.begin(format!("{endpoint}: {error}"))).is_none() {
            warn!(
                "broker_url: the {name} cannot use the broker at {endpoint}: {error}; tasks still \
                 run, a little later, while it keeps trying"
            );
        }
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}

fn is_publishing_refused(error: &lapin::Error) -> bool {
    is_access_refused(error) && error.to_string().contains(&format!("'{DEFAULT_EXCHANGE}'"))
}

async fn lost(connection: &Connection, endpoint: &Endpoint, outages: &Outages) -> lapin::Error {
    let mut blocked = None;
    let mut events = pin!(connection.events_listener());
    loop {
        // Not every way of closing has an event.
        match timeout(Duration::from_secs(1), events.next()).await {
            Ok(Some(Event::Error(error))) if !connection.status().connected() => return error,
            Ok(Some(Event::Error(error))) if is_publishing_refused(&error) => return error,
            Ok(Some(Event::ConnectionBlocked(reason))) => {
                blocked.get_or_insert_with(|| {
                    outages.begin(format!("{endpoint} takes no messages: {reason}"))
                });
                warn!(
                    "the broker at {endpoint} takes no messages ({reason}); tasks still run, a \
                     little later"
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
