//! Finding out who is asking. What they may do is the desk's business.

pub mod credentials;
mod throttle;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_core::access::Roles;
use taskbell_core::name::Name;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use self::throttle::Throttle;
use crate::config::{Access, Account};

/// Checking a password takes a core and 19 MB, which the scheduler must not lose to a crowd.
const PASSWORDS_AT_ONCE: usize = 1;

#[derive(Clone, Debug)]
pub struct Caller {
    /// As the audit trail names them.
    pub actor: String,
    pub roles: Roles,
}

impl Caller {
    pub fn of((name, account): (&String, &Account)) -> Self {
        Self { actor: name.clone(), roles: account.roles.clone() }
    }

    pub fn with_token(token: &str, access: &Access) -> Option<Self> {
        // Hashes are compared, so how long that takes says nothing of a token.
        let hash = credentials::hash_token(token.trim());
        access.tokens().find(|(_, account)| account.hash.expose() == hash).map(Self::of)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    Wrong,
    /// Until this has passed.
    Throttled(Duration),
}

/// Checks passwords.
pub struct Doorman {
    throttle: Mutex<Throttle>,
    checking: Arc<Semaphore>,
}

impl Doorman {
    pub fn new() -> Self {
        Self { throttle: Mutex::default(), checking: Arc::new(Semaphore::new(PASSWORDS_AT_ONCE)) }
    }

    pub async fn admit(
        &self,
        name: &str,
        password: String,
        address: IpAddr,
        access: &Access,
    ) -> Result<Caller, Denial> {
        let name = Name::fold(name).to_string();
        // Counted before it is known to fail, or many tries at once would all get through.
        let allowed = self.throttle.lock().unwrap().count(&name, address, Instant::now());
        allowed.map_err(Denial::Throttled)?;

        let user = access.users().find(|(known, _)| **known == name);
        // An unknown name takes as long as a known one.
        let (_, checked) = user.or(access.users().next()).ok_or(Denial::Wrong)?;
        let (hash, turn) = (checked.hash.clone(), self.checking.clone().acquire_owned().await);
        let matches = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            credentials::is_password(&password, &hash)
        });
        let matches = matches.await.unwrap_or(false);
        let Some(user) = user.filter(|_| matches) else {
            // An unknown name may be a password in the wrong box.
            warn!(user = user.map(|(name, _)| name), %address, "a sign-in was refused");
            return Err(Denial::Wrong);
        };
        self.throttle.lock().unwrap().forgive(&name, address);
        info!(user = name, %address, "signed in");
        Ok(Caller::of(user))
    }
}
