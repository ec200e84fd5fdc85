//! Sends requests to the server that holds the locks.
//!
//! A master that has been replaced can go on answering. So a server is used only within
//! `CONFIRMED_FOR` of when a majority of the voters was asked and named it. Any two majorities
//! share a voter, so once some worker has found the new master, the old one takes or renews no lock
//! after that much longer. The redis crate's own clients for these topologies trust the first
//! answer, which gives no such bound.

use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, RedisError, RedisResult, ServerErrorKind};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::connections::{Connection, Connections};
use super::target::Target;
use super::voters::Voters;
use crate::connect::describe_error;
use crate::connect::url::Address;
use crate::lock::service::{Failure, ServiceResult};

pub const CONFIRMED_FOR: Duration = Duration::from_millis(500);
/// After a slot has moved, most nodes hear of it within this many pauses.
const MAX_MOVED_RETRIES: usize = 10;
const MOVED_PAUSE: Duration = Duration::from_millis(100);

pub struct Master {
    pub target: Target,
    pub voters: Option<Arc<Voters>>,
    connections: Connections,
    timeout: Duration,
    election: Mutex<Election>,
}

#[derive(Default)]
struct Election {
    /// The master, and when the voters were asked.
    result: Option<(Address, Instant)>,
    voters: Vec<Address>,
}

impl Master {
    /// `key` is any key of the locks.
    pub fn new(target: Target, key: &str, timeout: Duration) -> Self {
        Self {
            // Less than the caller's timeout, so that its error can name a silent voter.
            voters: Voters::new(&target, key, timeout.mul_f64(0.8)),
            connections: Connections::new(target.has_tls, target.login.clone(), timeout),
            timeout,
            election: Mutex::default(),
            target,
        }
    }

    pub async fn request<T, F>(&self, request: impl Fn(Connection) -> F) -> ServiceResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let Some(voters) = &self.voters else {
            return Ok(self.connections.request(&self.target.addresses[0], request).await?);
        };
        let (mut earliest, mut retries) = (Instant::now(), 0);
        loop {
            let address = self.confirmed(voters, earliest).await?;
            let error = match self.follow_ask(&address, &request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            retries += 1;
            if error.redirect_node().is_none() || retries > MAX_MOVED_RETRIES {
                return Err(Failure(format!("the master {address}: {}", describe_error(&error))));
            }
            // Only a poll that begins from now on will do.
            earliest = Instant::now() + CONFIRMED_FOR;
            sleep(MOVED_PAUSE).await;
        }
    }

    /// Returns a master whose confirmation is still good at `at`. Concurrent callers share a poll.
    async fn confirmed(&self, voters: &Arc<Voters>, at: Instant) -> ServiceResult<Address> {
        let confirming = async {
            let mut election = self.election.lock().await;
            election.result.take_if(|(_, asked)| *asked + CONFIRMED_FOR < at);
            if let Some((master, _)) = &election.result {
                return Ok(master.clone());
            }
            let asked = Instant::now();
            let master = voters.elect(&mut election.voters).await?;
            election.result = Some((master.clone(), asked));
            Ok(master)
        };
        let silent = || Failure(format!("too few {} answer", voters.kind()));
        timeout(self.timeout, confirming).await.map_err(|_| silent())?
    }

    /// While a slot is moving, its master sends requests for the keys that have left to their new
    /// server.
    async fn follow_ask<T, F>(
        &self,
        master: &Address,
        request: &impl Fn(Connection) -> F,
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let result = self.connections.request(master, request).await;
        let Some(other) = result.as_ref().err().and_then(|it| asked_address(it, master)) else {
            return result;
        };
        let asking = |mut connection: Connection| {
            connection.is_asking = true;
            request(connection)
        };
        self.connections.request(&other, asking).await
    }

    /// The output of `INFO`, which hosted services usually allow where they refuse `CONFIG GET`.
    pub async fn info(&self, section: &str) -> ServiceResult<String> {
        self.request(|mut connection| async move {
            redis::cmd("INFO").arg(section).query_async(&mut connection).await
        })
        .await
    }
}

fn asked_address(error: &RedisError, master: &Address) -> Option<Address> {
    let is_ask = error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
    let (location, _) = error.redirect_node().filter(|_| is_ask)?;
    let (host, port) = location.rsplit_once(':')?;
    let host = if host.is_empty() { &master.host } else { host };
    Some(Address { host: host.to_owned(), port: port.parse().ok()? })
}

/// Reads one field of `INFO`.
pub fn info_field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let advice = match error.kind() {
            ErrorKind::Server(ServerErrorKind::Moved | ServerErrorKind::CrossSlot) => {
                "; for a Redis Cluster, write redis-cluster://"
            }
            _ => "",
        };
        Self(describe_error(&error) + advice)
    }
}
