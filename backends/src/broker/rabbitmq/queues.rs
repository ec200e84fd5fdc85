//! Declares the queues that carry run messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection};
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::is_own_queue;
use tokio::task::JoinSet;
use tracing::warn;

use super::channels::get_or_open;
use super::errors::{has_other_locator, is_argument_invalid};
use super::link::{Learned, Link};

/// The delay before retrying something that the broker has refused.
pub const REFUSAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_CONCURRENT_DECLARATIONS: usize = 16;

/// The broker deletes a worker's own queue once it has had no consumer for this long.
const OWN_QUEUE_EXPIRY_MILLIS: i32 = 600_000;

/// The arguments that put a queue on the declaring client's node, whatever the cluster's default.
/// RabbitMQ 3 refuses the first, and 4.3 the second.
const LOCATOR: &str = "x-queue-leader-locator";
const VERSION_3_LOCATOR: &str = "x-queue-master-locator";

/// Declares the link's queue for a plain name, on the channel in `slot`. A refusal closes the
/// channel, and leaves `slot` empty.
pub async fn declare(
    slot: &mut Option<Channel>,
    connection: &Connection,
    link: &Link,
    queue: &str,
) -> lapin::Result<()> {
    let Learned { is_version_3, has_other_spares } = &*link.learned;
    let name = link.name(queue);
    if has_other_spares.load(Relaxed)
        && !is_version_3.load(Relaxed)
        && check_queue(slot, connection, &name).await.is_ok()
    {
        return Ok(());
    }
    loop {
        let channel = get_or_open(slot, connection).await?;
        let (options, arguments) = (QueueDeclareOptions::durable(), arguments(link, queue));
        let Err(error) = channel.queue_declare(name.as_str().into(), options, arguments).await
        else {
            return Ok(());
        };
        *slot = None;
        if is_argument_invalid(&error, LOCATOR) {
            is_version_3.store(true, Relaxed);
        } else if link.is_spare() && has_other_locator(&error) {
            has_other_spares.store(true, Relaxed);
            return Ok(());
        } else {
            return Err(error);
        }
    }
}

/// Fails unless the queue's own process answers, on whichever node it is. A refusal closes the
/// channel, and leaves `slot` empty.
pub async fn check_queue(
    slot: &mut Option<Channel>,
    connection: &Connection,
    name: &str,
) -> lapin::Result<()> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let channel = get_or_open(slot, connection).await?;
    let result = channel.queue_declare(name.into(), passive, FieldTable::default()).await;
    result.map(|_| ()).inspect_err(|_| *slot = None)
}

fn arguments(link: &Link, queue: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    // Set the type explicitly, because a vhost may default to quorum queues, which reject
    // `x-max-priority`.
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
    arguments.insert("x-max-priority".into(), AMQPValue::LongInt(MAX_PRIORITY.into()));
    if is_own_queue(queue) {
        arguments.insert("x-expires".into(), AMQPValue::LongInt(OWN_QUEUE_EXPIRY_MILLIS));
    }
    // The first link's queues may already exist without this argument.
    if link.is_spare() {
        let locator =
            if link.learned.is_version_3.load(Relaxed) { VERSION_3_LOCATOR } else { LOCATOR };
        arguments.insert(locator.into(), AMQPValue::LongString("client-local".into()));
    }
    arguments
}

/// The queues that the publisher has declared on one connection. Each is declared in the
/// background and on its own channel, so that a slow or refused one delays no other.
pub struct DeclaredQueues {
    connection: Arc<Connection>,
    link: Link,
    /// By plain name.
    states: HashMap<String, State>,
    /// The plain name for each of the link's.
    plain_names: HashMap<String, String>,
    pending: JoinSet<(String, lapin::Result<()>)>,
}

enum State {
    Wanted {
        refused_before: bool,
    },
    Pending {
        refused_before: bool,
    },
    Declared,
    /// Messages are still published to it. The queue may exist with other settings, or the user may
    /// only lack the permission to declare it.
    Refused(Instant),
}

impl DeclaredQueues {
    pub fn new(connection: Arc<Connection>, link: Link) -> Self {
        Self {
            connection,
            link,
            states: HashMap::new(),
            plain_names: HashMap::new(),
            pending: JoinSet::new(),
        }
    }

    pub fn is_ready(&self, queue: &str) -> bool {
        matches!(self.states.get(queue), Some(State::Declared | State::Refused(_)))
    }

    pub fn plain_name(&self, name: &str) -> Option<String> {
        self.plain_names.get(name).cloned()
    }

    /// Starts declaring `queue`, unless that is unnecessary or too many declarations are in flight.
    pub fn prepare(&mut self, queue: &str) {
        let refused_before = match self.states.get(queue) {
            _ if self.pending.len() >= MAX_CONCURRENT_DECLARATIONS => return,
            None => false,
            Some(State::Wanted { refused_before }) => *refused_before,
            Some(_) => return,
        };
        let (connection, link) = (self.connection.clone(), self.link.clone());
        let queue = queue.to_owned();
        self.plain_names.insert(link.name(&queue), queue.clone());
        self.states.insert(queue.clone(), State::Pending { refused_before });
        self.pending.spawn(async move {
            let result = declare(&mut None, &connection, &link, &queue).await;
            (queue, result)
        });
    }

    /// Records that the broker returned a message for `queue`, so that it is declared again.
    pub fn mark_missing(&mut self, queue: &str) {
        let Some(state) = self.states.get_mut(queue) else { return };
        match state {
            State::Declared => *state = State::Wanted { refused_before: false },
            State::Refused(at) if at.elapsed() >= REFUSAL_RETRY_DELAY => {
                *state = State::Wanted { refused_before: true };
            }
            _ => {}
        }
    }

    /// Waits for one declaration to finish. Never resolves if none is in flight.
    pub async fn finish_one(&mut self) -> lapin::Result<()> {
        let Some(Ok((queue, result))) = self.pending.join_next().await else {
            return std::future::pending().await;
        };
        let state = match result {
            Ok(()) => State::Declared,
            Err(error) if !self.connection.status().connected() => return Err(error),
            Err(error) => {
                if let Some(State::Pending { refused_before: false }) = self.states.get(&queue) {
                    let name = self.link.name(&queue);
                    warn!("cannot declare the queue {name}: {error}; if it exists it is used");
                }
                State::Refused(Instant::now())
            }
        };
        self.states.insert(queue, state);
        Ok(())
    }
}
