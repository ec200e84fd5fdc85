//! Wake-ups by NOTIFY, for an app without a broker.
//!
//! A transaction that has notified takes a lock on the whole server when it commits. So each process
//! notifies after its commits, on a connection of its own, and at a limited rate.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use taskbell_migrations::postgres::Session;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, info};

use super::server::{Server, is_read_only};
use crate::db::engine::Audience;
use crate::db::error::{Result, StoreError};
use crate::log_limit::should_log;

const MIN_SEND_INTERVAL: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A listener notifies itself this often, because a connection that has gone silent raises no error.
const TEST_INTERVAL: Duration = Duration::from_secs(10);
/// While listening does not work, as through a pooler, the receiver is woken this often.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

pub(super) fn channel(server: &Server, audience: Audience) -> String {
    format!("taskbell_{}_{:x}", audience.as_str(), server.schema_key())
}

pub(super) struct Sender {
    server: Arc<Server>,
    state: Mutex<Unsent>,
    /// Whether any channel is unsent or being sent.
    is_busy: watch::Sender<bool>,
}

#[derive(Default)]
struct Unsent {
    channels: BTreeSet<String>,
    has_task: bool,
}

impl Sender {
    pub fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server, state: Mutex::default(), is_busy: watch::Sender::new(false) })
    }

    pub fn send(self: &Arc<Self>, channel: String) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut state = self.state.lock().unwrap();
        state.channels.insert(channel);
        self.is_busy.send_replace(true);
        if !std::mem::replace(&mut state.has_task, true) {
            runtime.spawn(SendLoop(Arc::downgrade(self)).run(self.is_busy.subscribe()));
        }
    }

    pub async fn flush(&self) {
        let _ = timeout(TIMEOUT, self.is_busy.subscribe().wait_for(|is_busy| !is_busy)).await;
    }

    async fn send_unsent(&self, session: &mut Option<Session>) {
        let channels = std::mem::take(&mut self.state.lock().unwrap().channels);
        let sending = async {
            let mut open = match session.take() {
                Some(open) => open,
                None => Session::new(self.server.connect().await?, ""),
            };
            let notifying: String = channels.iter().map(|name| format!("NOTIFY {name};")).collect();
            // A former primary accepts NOTIFY, so its listeners would pass their tests and stay there.
            match is_read_only(&mut open, &notifying).await? {
                true => Err(StoreError::ReadOnly),
                false => Ok(open),
            }
        };
        match timeout(TIMEOUT, sending).await.unwrap_or(Err(StoreError::Timeout(TIMEOUT))) {
            Ok(open) => *session = Some(open),
            Err(error) => debug!(%error, "cannot send a wake-up"),
        }
        let state = self.state.lock().unwrap();
        self.is_busy.send_replace(!state.channels.is_empty());
    }
}

/// Dropping it, also with its runtime, lets the next wake-up start another.
struct SendLoop(Weak<Sender>);

impl SendLoop {
    async fn run(self, mut is_busy: watch::Receiver<bool>) {
        let mut session = None;
        loop {
            let waiting = async { is_busy.wait_for(|is_busy| *is_busy).await.is_ok() };
            match (timeout(IDLE_TIMEOUT, waiting).await, self.0.upgrade()) {
                (Err(_), _) => session = None,
                (Ok(true), Some(sender)) => sender.send_unsent(&mut session).await,
                _ => return,
            }
            sleep(if session.is_some() { MIN_SEND_INTERVAL } else { POLL_INTERVAL }).await;
        }
    }
}

impl Drop for SendLoop {
    fn drop(&mut self) {
        if let Some(sender) = self.0.upgrade() {
            sender.state.lock().unwrap().has_task = false;
        }
    }
}

/// Listens until the receiver is dropped.
pub(super) fn listen(
    server: Arc<Server>,
    sender: Arc<Sender>,
    audience: Audience,
) -> watch::Receiver<()> {
    let (wake, receiver) = watch::channel(());
    tokio::spawn(async move {
        let listener = Listener { server, sender, wake };
        tokio::select! {
            () = listener.run(audience) => {}
            () = listener.wake.closed() => {}
        }
    });
    receiver
}

struct Listener {
    server: Arc<Server>,
    sender: Arc<Sender>,
    wake: watch::Sender<()>,
}

impl Listener {
    async fn run(&self, audience: Audience) {
        // Only this channel is used until it works, because a pooler would leave its own connection
        // listening.
        let test_channel = format!("taskbell_test_{:x}", fastrand::u64(..));
        let mut retry_delay = Duration::ZERO;
        loop {
            let starting = async {
                sleep(retry_delay).await;
                self.start(&test_channel, audience).await
            };
            let started = tokio::select! {
                started = starting => started,
                () = self.poll() => return,
            };
            let error = match started {
                Ok(mut listener) => {
                    retry_delay = Duration::ZERO;
                    self.forward(&mut listener, &test_channel).await
                }
                Err(error) => error,
            };
            if should_log(&["listen", &self.server.schema_key().to_string()]) {
                info!(%error, "LISTEN does not work, as through a pooler; polling for wake-ups instead");
            }
            retry_delay = (retry_delay * 2).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        }
    }

    async fn poll(&self) {
        loop {
            sleep(POLL_INTERVAL).await;
            self.wake.send_replace(());
        }
    }

    async fn start(&self, test_channel: &str, audience: Audience) -> Result<PgListener> {
        let starting = async {
            let options =
                PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
            let pool = options.connect_lazy_with(self.server.target.options.clone());
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen(test_channel).await?;
            self.test(&mut listener, test_channel).await?;
            listener.listen(&channel(&self.server, audience)).await?;
            Ok(listener)
        };
        timeout(TEST_INTERVAL, starting).await.unwrap_or(Err(StoreError::Timeout(TEST_INTERVAL)))
    }

    /// Returns the reason why it stopped.
    async fn forward(&self, listener: &mut PgListener, test_channel: &str) -> StoreError {
        // A wake-up may have been sent just before the LISTEN.
        self.wake.send_replace(());
        loop {
            let test_at = Instant::now() + TEST_INTERVAL;
            let working =
                match timeout_at(test_at, self.receive_until(listener, test_channel)).await {
                    Ok(received) => received,
                    Err(_) => self.test(listener, test_channel).await,
                };
            if let Err(error) = working {
                return error;
            }
        }
    }

    async fn test(&self, listener: &mut PgListener, test_channel: &str) -> Result<()> {
        self.sender.send(test_channel.into());
        let receiving = timeout(2 * TIMEOUT, self.receive_until(listener, test_channel));
        receiving.await.unwrap_or(Err(StoreError::Timeout(2 * TIMEOUT)))
    }

    async fn receive_until(&self, listener: &mut PgListener, test_channel: &str) -> Result<()> {
        loop {
            let closed = || sqlx::Error::Io(std::io::ErrorKind::ConnectionAborted.into());
            if listener.try_recv().await?.ok_or_else(closed)?.channel() == test_channel {
                return Ok(());
            }
            self.wake.send_replace(());
        }
    }
}
