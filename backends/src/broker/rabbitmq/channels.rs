//! AMQP channels: how a subscription's consumers share them, and requests that wait for the broker.
//!
//! A connection has at most about 2,000 channels, so only the first routes get their own, and the
//! rest share a few. A refusal closes the whole channel, so a refused route is retried on its own.

use std::sync::Arc;

use lapin::options::{BasicPublishOptions, BasicQosOptions};
use lapin::{BasicProperties, Channel, Connection};
use tokio::sync::Mutex;

const OWN_CHANNELS: usize = 32;
const SHARED_CHANNELS: usize = 16;

pub struct Channels {
    pub connection: Arc<Connection>,
    shared: Vec<Shared>,
}

/// Locked during each request, so that a refusal is blamed on the route that caused it.
pub type Shared = Arc<Mutex<SharedChannels>>;

#[derive(Default)]
pub struct SharedChannels {
    pub declaring: Option<Channel>,
    pub consuming: Option<Channel>,
}

impl Channels {
    pub fn new(connection: Arc<Connection>) -> Self {
        let shared = std::iter::repeat_with(Shared::default).take(SHARED_CHANNELS).collect();
        Self { connection, shared }
    }

    /// Returns the channels that the route with this index shares, or `None` if it has its own.
    pub fn shared_by(&self, index: usize) -> Option<Shared> {
        Some(self.shared[index.checked_sub(OWN_CHANNELS)? % SHARED_CHANNELS].clone())
    }
}

/// Returns the channel in `slot`, after opening a new one if it is missing or closed.
pub async fn get_or_open(
    slot: &mut Option<Channel>,
    connection: &Connection,
) -> lapin::Result<Channel> {
    match slot.as_ref().filter(|channel| channel.status().connected()) {
        Some(channel) => Ok(channel.clone()),
        None => Ok(slot.insert(connection.create_channel().await?).clone()),
    }
}

/// Makes a request that changes nothing. Its reply shows that the broker has read all earlier ones.
pub async fn round_trip(channel: &Channel) -> lapin::Result<()> {
    channel.basic_qos(0, BasicQosOptions::default()).await
}

/// Publishes and waits for the result. `channel` must be in confirm mode, since the broker does
/// not otherwise reply to a publish.
pub async fn publish_confirmed(
    channel: &Channel,
    exchange: &str,
    key: &str,
    body: &[u8],
) -> lapin::Result<()> {
    let options = BasicPublishOptions::default();
    let confirm = channel
        .basic_publish(exchange.into(), key.into(), options, body, BasicProperties::default())
        .await?;
    confirm.await?;
    Ok(())
}
