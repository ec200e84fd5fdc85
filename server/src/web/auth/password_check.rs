//! Checks passwords one at a time. Each check takes a core and 19 MB, so a flood of sign-ins would
//! otherwise starve the scheduler.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_core::name::Name;
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tracing::{info, warn};

use super::network_queues::NetworkQueues;
use super::throttle::{Source, Throttle};
use crate::access::Caller;
use crate::access::credentials::PasswordVerifier;
use crate::config::Access;
use crate::web::http::{Connection, network_of};

/// Limits the total rate of guesses, however many addresses they come from.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
/// The connections of up to this many waiting sign-ins are protected from eviction.
const MAX_KEPT_OPEN: usize = 32;

/// Where a sign-in comes from.
pub struct Client {
    pub address: IpAddr,
    /// The id of a browser that has signed in under this name before.
    pub device: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SignInError {
    WrongPassword,
    /// Too many sign-ins have failed. The client may retry after this time.
    Throttled(Duration),
}

#[derive(Default)]
struct VerifierState {
    verifier: PasswordVerifier,
    paused_until: Option<Instant>,
}

/// Queues sign-ins fairly. A sign-in waits behind the others from its own network, and then behind
/// at most one from each other network. A sign-in from a known device skips both queues. The limit
/// on anonymous connections bounds the length of the queues.
pub struct PasswordChecker {
    kept_open: Semaphore,
    throttle: Arc<Mutex<Throttle>>,
    network_queues: NetworkQueues,
    shared_queue: AsyncMutex<()>,
    state: Arc<AsyncMutex<VerifierState>>,
}

impl PasswordChecker {
    pub fn new() -> Self {
        Self {
            kept_open: Semaphore::new(MAX_KEPT_OPEN),
            throttle: Arc::default(),
            network_queues: NetworkQueues::default(),
            shared_queue: AsyncMutex::default(),
            state: Arc::default(),
        }
    }

    pub async fn sign_in(
        &self,
        name: &str,
        password: String,
        client: Client,
        connection: &Connection,
        access: &Access,
    ) -> Result<Caller, SignInError> {
        let kept_open = self.kept_open.try_acquire();
        if kept_open.is_ok() || client.device.is_some() {
            connection.authenticate();
        }
        let result = self.check(name, password, client, access).await;
        match result {
            Ok(_) => connection.authenticate(),
            Err(_) => connection.make_anonymous(),
        }
        result
    }

    async fn check(
        &self,
        name: &str,
        password: String,
        Client { address, device }: Client,
        access: &Access,
    ) -> Result<Caller, SignInError> {
        let name = Name::fold(name).to_string();
        let source = device.map_or(Source::Network(network_of(address)), Source::Device);
        let check_throttle = || {
            let allowed = self.throttle.lock().unwrap().check(&name, &source, Instant::now());
            allowed.map_err(SignInError::Throttled)
        };
        check_throttle()?;
        let _queue_guards = match source {
            Source::Device(_) => None,
            Source::Network(network) => {
                let network_guard = self.network_queues.wait(network).await;
                check_throttle()?;
                Some((network_guard, self.shared_queue.lock().await))
            }
        };
        let mut state = self.state.clone().lock_owned().await;
        check_throttle()?;

        let user = access.users().find(|(known, _)| **known == name);
        // Check an unknown name against another user's hash, so that it takes as long as a known
        // name.
        let (_, account) = user.or(access.users().next()).ok_or(SignInError::WrongPassword)?;
        if let Some(until) = state.paused_until {
            tokio::time::sleep_until(until.into()).await;
        }
        let hash = account.hash.clone();
        let throttle = self.throttle.clone();
        let tried_name = name.clone();
        let is_known = user.is_some();
        // A blocking task cannot be cancelled, so a failure counts even if the client disconnects.
        let matches = tokio::task::spawn_blocking(move || {
            let matches = state.verifier.matches(&password, &hash) && is_known;
            if !matches {
                throttle.lock().unwrap().count_failure(&tried_name, &source, Instant::now());
                state.paused_until = Some(Instant::now() + FAILURE_DELAY);
            }
            matches
        });
        let matches = matches.await.unwrap_or(false);
        let Some((_, account)) = user.filter(|_| matches) else {
            // Do not log an unknown name, which may be a password that was typed in the wrong
            // field.
            warn!(user = user.map(|(name, _)| name), %address, "a sign-in was refused");
            return Err(SignInError::WrongPassword);
        };
        info!(user = name, %address, "signed in");
        Ok(Caller::from_account(&name, account))
    }
}
