//! Checking passwords, one at a time: each takes a core and 19 MB, which the scheduler must not
//! lose to a crowd.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use taskbell_core::name::Name;
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tracing::{info, warn};

use super::Caller;
use super::credentials::PasswordVerifier;
use super::throttle::{Source, Throttle};
use crate::config::Access;
use crate::web::http::{Connection, network_of};

/// Bounds the rate of guesses from any number of addresses.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// This many waiting sign-ins are not closed to make room for new connections.
const MAX_KEPT_OPEN: usize = 32;

/// Who is signing in.
pub struct Client {
    pub address: IpAddr,
    /// The id of a browser that has signed in under this name before.
    pub device: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    Wrong,
    /// Until this has passed.
    Throttled(Duration),
}

#[derive(Default)]
struct Checker {
    verifier: PasswordVerifier,
    paused_until: Option<Instant>,
}

/// A try waits behind those of its own network, and then behind one of each other network. One
/// from a known device skips both queues. The limit on anonymous connections bounds them all.
pub struct Doorman {
    kept_open: Semaphore,
    throttle: Arc<Mutex<Throttle>>,
    network_queues: Mutex<HashMap<IpAddr, Weak<AsyncMutex<()>>>>,
    shared_queue: AsyncMutex<()>,
    checker: Arc<AsyncMutex<Checker>>,
}

impl Doorman {
    pub fn new() -> Self {
        let (throttle, network_queues, shared_queue, checker) = Default::default();
        let kept_open = Semaphore::new(MAX_KEPT_OPEN);
        Self { kept_open, throttle, network_queues, shared_queue, checker }
    }

    pub async fn admit(
        &self,
        name: &str,
        password: String,
        client: Client,
        connection: &Connection,
        access: &Access,
    ) -> Result<Caller, Denial> {
        let kept_open = self.kept_open.try_acquire();
        if kept_open.is_ok() || client.device.is_some() {
            connection.authenticate();
        }
        let checked = self.check(name, password, client, access).await;
        match checked {
            Ok(_) => connection.authenticate(),
            Err(_) => connection.make_anonymous(),
        }
        checked
    }

    async fn check(
        &self,
        name: &str,
        password: String,
        Client { address, device }: Client,
        access: &Access,
    ) -> Result<Caller, Denial> {
        let name = Name::normalize(name).to_string();
        let source = device.map_or(Source::Network(network_of(address)), Source::Device);
        let allow = || {
            let allowed = self.throttle.lock().unwrap().allow(&name, &source, Instant::now());
            allowed.map_err(Denial::Throttled)
        };
        allow()?;
        let _turns = match source {
            Source::Device(_) => None,
            Source::Network(network) => {
                let own = self.queue_of(network).lock_owned().await;
                allow()?;
                Some((own, self.shared_queue.lock().await))
            }
        };
        let mut checker = self.checker.clone().lock_owned().await;
        allow()?;

        let user = access.users().find(|(known, _)| **known == name);
        // An unknown name takes as long as a known one.
        let (_, checked) = user.or(access.users().next()).ok_or(Denial::Wrong)?;
        if let Some(until) = checker.paused_until {
            tokio::time::sleep_until(until.into()).await;
        }
        let (hash, throttle) = (checked.hash.clone(), self.throttle.clone());
        let (tried, is_known) = (name.clone(), user.is_some());
        // It runs to its end, so a client that hangs up is counted all the same.
        let matches = tokio::task::spawn_blocking(move || {
            let matches = checker.verifier.is_password(&password, &hash) && is_known;
            if !matches {
                throttle.lock().unwrap().count_failure(&tried, &source, Instant::now());
                checker.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE);
            }
            matches
        });
        let matches = matches.await.unwrap_or(false);
        let Some(user) = user.filter(|_| matches) else {
            // An unknown name may be a password in the wrong box.
            warn!(user = user.map(|(name, _)| name), %address, "a sign-in was refused");
            return Err(Denial::Wrong);
        };
        info!(user = name, %address, "signed in");
        Ok(Caller::of(user))
    }

    fn queue_of(&self, network: IpAddr) -> Arc<AsyncMutex<()>> {
        let mut queues = self.network_queues.lock().unwrap();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&network).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(network, Arc::downgrade(&queue));
        queue
    }
}
