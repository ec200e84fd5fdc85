//! How a worker and a server prove to each other that they have an app's token.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use taskbell_backends::backoff::should_log;
use taskbell_core::secret::Secret;
use tracing::warn;

use super::message::{Code, Conn, Fault, check_length};
use crate::config::{AppConfig, Config};
use crate::web::auth::credentials::random_secret;

const CHALLENGE_LASTS: Duration = Duration::from_secs(30);

/// A challenge carries its own signed time, so that asking for one costs the server no memory.
pub struct Door {
    key: String,
    started: Instant,
    used: Mutex<HashMap<String, Instant>>,
}

pub struct Admitted {
    pub app: String,
    pub config: AppConfig,
    /// The one of the app's that the worker has.
    pub token: Secret,
    pub proof: String,
}

impl Door {
    pub fn new() -> Self {
        Self { key: random_secret(), started: Instant::now(), used: Mutex::default() }
    }

    pub fn challenge(&self) -> String {
        let issue = format!("{}-{}", self.started.elapsed().as_millis(), &random_secret()[..16]);
        format!("{issue}.{}", digits(mac(&self.key, &issue)))
    }

    pub fn admit(&self, conn: &Conn, config: &Config) -> Result<Admitted, Fault> {
        let stale = || Code::NoSession.because("the challenge is stale or not this server's");
        check_length("nonce", &conn.nonce, 16..=128)?;
        self.is_fresh(&conn.challenge).then_some(()).ok_or_else(stale)?;

        let known = config.app(&conn.app).ok();
        let proven = known.and_then(|(name, app)| {
            let Conn { app: spelled, challenge, nonce, proof } = conn;
            let by = |side, token: &Secret| {
                mac(token.expose(), &format!("{side}\n{spelled}\n{challenge}\n{nonce}"))
            };
            let token = app.gateway_tokens().find(|it| matches(by("worker", it), proof))?.clone();
            let proof = digits(by("server", &token));
            if app.gateway_token.as_ref() != Some(&token) && should_log(&["previous token", name]) {
                warn!(app = name, "a worker has connected with the previous_gateway_token");
            }
            Some(Admitted { app: name.into(), config: app.clone(), token, proof })
        });
        let Some(admitted) = proven else {
            // An unknown name may be a token in the wrong field.
            let app = known.map(|(name, _)| name);
            if should_log(&["gateway", app.unwrap_or_default()]) {
                warn!(app, "a worker was refused at the gateway: its app or its token is wrong");
            }
            let cause = "the token is wrong, or this server has no such app with a gateway_token";
            return Err(Code::Unauthenticated.because(cause));
        };
        let mut used = self.used.lock().unwrap();
        used.retain(|_, at| at.elapsed() <= CHALLENGE_LASTS);
        used.insert(conn.challenge.clone(), Instant::now()).map_or(Ok(admitted), |_| Err(stale()))
    }

    fn is_fresh(&self, challenge: &str) -> bool {
        let ours =
            challenge.split_once('.').filter(|(issue, it)| matches(mac(&self.key, issue), it));
        let issued = ours.and_then(|(issue, _)| issue.split_once('-')?.0.parse().ok());
        issued
            .is_some_and(|at| self.started.elapsed() < Duration::from_millis(at) + CHALLENGE_LASTS)
    }
}

fn mac(key: &str, text: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(key.as_bytes()).expect("a key may have any length").chain_update(text)
}

fn digits(mac: Hmac<Sha256>) -> String {
    hex::encode(mac.finalize().into_bytes())
}

/// In constant time.
fn matches(mac: Hmac<Sha256>, digits: &str) -> bool {
    hex::decode(digits).is_ok_and(|bytes| mac.verify_slice(&bytes).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_good_on_its_own_server_for_a_while() {
        let mut door = Door::new();
        let challenge = door.challenge();
        assert!(door.is_fresh(&challenge) && !door.is_fresh(&format!("9{challenge}")));
        assert!(!Door::new().is_fresh(&challenge));
        door.started -= CHALLENGE_LASTS;
        assert!(!door.is_fresh(&challenge));
    }
}
