//! One connection to each of the Redis servers that share a login.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, IntoConnectionInfo, Pipeline, RedisConnectionInfo,
    RedisError, RedisFuture, RedisResult, Value,
};

use crate::connect::choose_tls_provider;
use crate::connect::url::Address;
use crate::lock::lazy_connection::LazyConnection;

pub struct Connections {
    scheme: &'static str,
    login: RedisConnectionInfo,
    timeout: Duration,
    open: Mutex<HashMap<Address, LazyConnection<Connection, RedisError>>>,
}

#[derive(Clone)]
pub struct Connection {
    inner: MultiplexedConnection,
    failed: Arc<AtomicBool>,
    /// Sends `ASKING` before each command, as a Redis Cluster requires while a slot is moving.
    pub is_asking: bool,
}

impl Connections {
    pub fn new(has_tls: bool, login: RedisConnectionInfo, timeout: Duration) -> Self {
        if has_tls {
            choose_tls_provider();
        }
        let scheme = if has_tls { "rediss" } else { "redis" };
        Self { scheme, login, timeout, open: Mutex::default() }
    }

    /// Sends a request. Retries once if the connection was dropped, as idle connections often are.
    pub async fn request<T, F>(
        &self,
        address: &Address,
        request: impl Fn(Connection) -> F,
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut retried = false;
        loop {
            let connection = self.get(address).await?;
            let failed = connection.failed.clone();
            let error = match request(connection).await {
                Err(error) if error.redirect_node().is_none() => error,
                result => return result,
            };
            // Reconnect after any other error. When an address moves to another server, the old one
            // still responds, but only with READONLY.
            failed.store(true, Ordering::Relaxed);
            if std::mem::replace(&mut retried, true) || !error.is_connection_dropped() {
                return Err(first_cause(error));
            }
        }
    }

    fn get(&self, address: &Address) -> impl Future<Output = RedisResult<Connection>> + use<> {
        let usable = |connection: &Connection| !connection.failed.load(Ordering::Relaxed);
        let url = || format!("{}://{address}", self.scheme);
        let mut open = self.open.lock().unwrap();
        let connection = open.entry(address.clone()).or_insert_with(LazyConnection::new);
        connection.get(usable, || connect(url(), self.login.clone(), self.timeout))
    }
}

async fn connect(
    url: String,
    login: RedisConnectionInfo,
    timeout: Duration,
) -> RedisResult<Connection> {
    let info = url.into_connection_info()?.set_redis_settings(login);
    let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(timeout))
        .set_response_timeout(Some(timeout));
    let inner = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(Connection { inner, failed: Arc::default(), is_asking: false })
}

/// Returns only the first server error, since a pipeline repeats it for each of its commands.
fn first_cause(error: RedisError) -> RedisError {
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned());
    first.map_or(error, |(_, cause)| cause.into())
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        if !self.is_asking {
            return self.inner.req_packed_command(command);
        }
        // A pipeline keeps other callers' commands from coming between the two.
        Box::pin(async move {
            let mut both = redis::pipe();
            both.cmd("ASKING").ignore().add_command(command.clone());
            let (reply,) = both.query_async(&mut self.inner).await.map_err(first_cause)?;
            Ok(reply)
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.inner.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.inner.get_db()
    }
}
