//! The broker tells workers and servers where to look. The database decides what runs, so a
//! message may be lost, repeated or late.

#[cfg(feature = "rabbitmq")]
mod rabbitmq;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use taskbell_core::run::RunKey;
use taskbell_core::run::route::Route;
use taskbell_core::secret::Secret;
use tokio::sync::mpsc;

#[cfg(feature = "rabbitmq")]
pub use self::rabbitmq::probe::{delete_queues, probe};

/// Says that a run was queued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunMessage {
    pub run: RunKey,
    pub route: Route,
    /// 0 to 4, higher first.
    pub priority: u8,
    pub queued_at: Timestamp,
}

/// Tells servers that something in an app is due sooner than their next poll may be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WakeUp {
    pub app: String,
    pub due_in: Duration,
}

/// No method waits for the network or fails: a broker that is down only loses messages. The
/// implementation connects when first used, reconnects by itself and logs why it cannot.
#[async_trait]
pub trait Broker: Send + Sync {
    fn publish(&self, app: &str, notices: Vec<RunMessage>);

    /// Reaches every server. Nudges for one app that wait together are sent as the soonest.
    fn wake_up(&self, wake_up: WakeUp);

    /// Every nudge in the namespace from now on, until the receiver is dropped.
    fn wake_ups(&self) -> mpsc::UnboundedReceiver<WakeUp>;

    /// Starts consuming, with at most `prefetch` unacknowledged messages for each route. While a
    /// route moves fast, one message may bring several deliveries.
    fn subscribe(&self, app: &str, routes: Vec<Route>, prefetch: u16) -> Subscription;

    /// The cause, while a connection that this process needs is failing or the broker blocks it.
    /// `None` until one has been tried.
    fn connection_state(&self) -> Option<Result<(), String>>;

    fn is_up(&self) -> bool {
        self.connection_state().is_none_or(|reach| reach.is_ok())
    }

    /// Sends what is still buffered, giving up after a moment. For a process about to exit.
    async fn flush(&self);
}

/// A worker's side of its queues. Dropping it hands back what was not acknowledged.
pub struct Subscription {
    pub events: mpsc::UnboundedReceiver<Event>,
    pub commands: mpsc::UnboundedSender<Command>,
}

#[derive(Debug)]
pub enum Event {
    /// Every route that is not paused has a consumer: at the start, after `Resume` and after a
    /// reconnection. One that the broker refuses is not waited for; it is logged and tried again.
    Listening,
    /// The broker cannot be reached. Earlier receipts are void, and their messages come again.
    Down,
    Delivered(RunMessage, Receipt),
}

#[derive(Debug)]
pub enum Command {
    /// A void receipt is ignored.
    Ack(Vec<Receipt>),
    /// Stops consuming these routes and hands back their unacknowledged deliveries, which voids
    /// the receipts.
    Pause(Vec<Route>),
    /// Consumes these routes with this prefetch. They may be new to the subscription.
    Resume(Vec<Route>, u16),
}

/// Names one delivery, for its acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) generation: u64,
    pub(crate) tag: u64,
    /// Which of the runs in its message.
    pub(crate) part: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("broker_url: {0}")]
pub struct BrokerUrlError(String);

impl BrokerUrlError {
    /// The message without the setting's name.
    pub fn into_cause(self) -> String {
        self.0
    }
}

/// Checks `broker_url` without connecting.
pub fn check_url(url: &Secret) -> Result<(), BrokerUrlError> {
    rabbitmq::check_url(url).map_err(BrokerUrlError)
}

/// The broker that `url` names. It runs on the current Tokio runtime.
pub fn open(url: &Secret, namespace: &str) -> Result<Arc<dyn Broker>, BrokerUrlError> {
    rabbitmq::open(url, namespace).map_err(BrokerUrlError)
}

#[cfg(not(feature = "rabbitmq"))]
mod rabbitmq {
    use super::{Arc, Broker, Secret};

    const MISSING: &str = "this build lacks the `rabbitmq` feature";

    pub fn check_url(_: &Secret) -> Result<(), String> {
        Err(MISSING.into())
    }

    pub fn open(_: &Secret, _: &str) -> Result<Arc<dyn Broker>, String> {
        Err(MISSING.into())
    }
}
