//! Declares the queues that carry run messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection};
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::is_own_queue;
use tokio::task::JoinSet;
use tracing::warn;

/// The delay before retrying something that the broker has refused.
pub const REFUSAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_CONCURRENT_DECLARATIONS: usize = 16;

/// The broker deletes a worker's own queue once it has had no consumer for this long.
const OWN_QUEUE_EXPIRY_MILLIS: i32 = 600_000;

/// Declares a queue. A refusal closes `channel`.
pub async fn declare(channel: &Channel, queue: &str) -> lapin::Result<()> {
    let mut arguments = FieldTable::default();
    // Set the type explicitly, because a vhost may default to quorum queues, which reject
    // `x-max-priority`.
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
    arguments.insert("x-max-priority".into(), AMQPValue::LongInt(MAX_PRIORITY.into()));
    if is_own_queue(queue) {
        arguments.insert("x-expires".into(), AMQPValue::LongInt(OWN_QUEUE_EXPIRY_MILLIS));
    }
    channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
    Ok(())
}

/// The queues that the publisher has declared on one connection. Each is declared in the
/// background and on its own channel, so that a slow or refused one delays no other.
pub struct DeclaredQueues {
    connection: Arc<Connection>,
    states: HashMap<String, State>,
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
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, states: HashMap::new(), pending: JoinSet::new() }
    }

    pub fn is_ready(&self, queue: &str) -> bool {
        matches!(self.states.get(queue), Some(State::Declared | State::Refused(_)))
    }

    /// Starts declaring `queue`, unless that is unnecessary or too many declarations are in flight.
    pub fn prepare(&mut self, queue: &str) {
        let refused_before = match self.states.get(queue) {
            _ if self.pending.len() >= MAX_CONCURRENT_DECLARATIONS => return,
            None => false,
            Some(State::Wanted { refused_before }) => *refused_before,
            Some(_) => return,
        };
        let connection = self.connection.clone();
        let queue = queue.to_owned();
        self.states.insert(queue.clone(), State::Pending { refused_before });
        self.pending.spawn(async move {
            let result = async { declare(&connection.create_channel().await?, &queue).await }.await;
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
                    warn!("cannot declare the queue {queue}: {error}; if it exists it is used");
                }
                State::Refused(Instant::now())
            }
        };
        self.states.insert(queue, state);
        Ok(())
    }
}
