//! The interface to the message broker, which notifies workers of queued runs and wakes servers.
//! The database decides what runs, so a message may safely be lost, repeated or late.

#[cfg(feature = "rabbitmq")]
mod rabbitmq;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;
use taskbell_core::secret::Secret;
use tokio::sync::mpsc;

#[cfg(all(feature = "rabbitmq", feature = "admin"))]
pub use self::rabbitmq::probe::{NodeProbe, delete_queues, probe};

/// Notifies a worker that a run was queued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunMessage {
    pub run: RunKey,
    pub route: Route,
    /// 0 to 4, higher first.
    pub priority: u8,
    pub queued_at: Timestamp,
}

/// Notifies servers that something in an app may be due before their next poll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WakeUp {
    pub app: String,
    pub due_in: Duration,
}

/// A message broker. No method fails, and only `flush` waits for the network: a broker that is down
/// just loses messages. An implementation connects on first use, reconnects by itself, and logs why
/// it cannot.
#[async_trait]
pub trait Broker: Send + Sync {
    fn publish(&self, app: &str, runs: Vec<RunMessage>);

    /// Sends a wake-up to every server. Pending wake-ups for one app are merged into the earliest.
    fn wake_up(&self, wake_up: WakeUp);

    /// Receives every wake-up in the namespace from now on, until the receiver is dropped.
    fn wake_ups(&self) -> mpsc::UnboundedReceiver<WakeUp>;

    /// Starts consuming, with at most `prefetch` unacknowledged messages for each route. On a busy
    /// route, one message may carry several runs, each of which is a delivery.
    fn subscribe(&self, app: &str, routes: Vec<Route>, prefetch: u16) -> Subscription;

    /// Returns the error while a connection that this process needs is failing or blocked by the
    /// broker, on every node. Returns `None` until a connection has been tried.
    fn connection_state(&self) -> Option<Result<(), String>>;

    fn is_up(&self) -> bool {
        self.connection_state().is_none_or(|state| state.is_ok())
    }

    /// Sends the buffered messages, with a short timeout. Call it before the process exits.
    async fn flush(&self);
}

/// A worker's subscription to its queues. Dropping it requeues the unacknowledged messages.
pub struct Subscription {
    pub events: mpsc::UnboundedReceiver<Event>,
    pub commands: mpsc::UnboundedSender<Command>,
}

#[derive(Debug)]
pub enum Event {
    /// Every route that is not paused has a consumer. Sent at the start, after `Resume` and after a
    /// reconnection. It does not wait for a route that the broker refuses, which is logged and
    /// retried. On a cluster, it is sent for each node.
    Listening,
    /// The broker cannot be reached. Earlier receipts are invalid, and their messages will be
    /// redelivered.
    Down,
    Delivered(RunMessage, Receipt),
}

#[derive(Clone, Debug)]
pub enum Command {
    /// Acknowledges deliveries. An invalid receipt is ignored.
    Ack(Vec<Receipt>),
    /// Stops consuming these routes and requeues their unacknowledged deliveries, whose receipts
    /// become invalid.
    Pause(Vec<Route>),
    /// Consumes these routes with this prefetch. They may be new to the subscription.
    Resume(Vec<Route>, u16),
}

/// Identifies one delivery, so that it can be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// Identifies the AMQP consumer that received the message.
    pub(crate) generation: u64,
    pub(crate) tag: u64,
    /// The run's position in its message.
    pub(crate) part: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("broker_url: {0}")]
pub struct BrokerUrlError(String);

impl BrokerUrlError {
    /// Returns the message without the setting's name.
    pub fn into_cause(self) -> String {
        self.0
    }
}

/// Checks `broker_url` without connecting, and returns its addresses.
#[cfg(feature = "admin")]
pub fn check_url(url: &Secret) -> Result<Vec<String>, BrokerUrlError> {
    rabbitmq::addresses(url).map_err(BrokerUrlError)
}

/// Creates the client for `url`. Its background work runs on the current Tokio runtime.
pub fn open(url: &Secret, namespace: &str) -> Result<Arc<dyn Broker>, BrokerUrlError> {
    rabbitmq::open(url, namespace).map_err(BrokerUrlError)
}

#[cfg(not(feature = "rabbitmq"))]
mod rabbitmq {
    use super::{Arc, Broker, Secret};

    const MISSING: &str = "this build lacks the `rabbitmq` feature";

    pub fn addresses(_: &Secret) -> Result<Vec<String>, String> {
        Err(MISSING.into())
    }

    pub fn open(_: &Secret, _: &str) -> Result<Arc<dyn Broker>, String> {
        Err(MISSING.into())
    }
}
