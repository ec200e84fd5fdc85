//! The challenge and response by which a worker and a server prove that they have an app's gateway
//! token.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use taskbell_backends::log_limit::should_log;
use taskbell_core::secret::Secret;
use tracing::warn;

use super::error::{ErrorCode, GatewayError, check_length};
use super::message::Conn;
use crate::access::credentials::random_secret;
use crate::config::{AppConfig, Config};

const CHALLENGE_LIFETIME: Duration = Duration::from_secs(30);

/// Issues challenges and checks the responses. A challenge contains its own signed timestamp, so
/// issuing one uses no memory.
pub struct Authenticator {
    key: String,
    started: Instant,
    /// The challenges that have been answered, to prevent replays.
    used: Mutex<HashMap<String, Instant>>,
}

pub struct Authenticated {
    pub app: String,
    pub config: AppConfig,
    /// Which of the app's gateway tokens the worker has.
    pub token: Secret,
    pub proof: String,
}

impl Authenticator {
    pub fn new() -> Self {
        Self { key: random_secret(), started: Instant::now(), used: Mutex::default() }
    }

    pub fn challenge(&self) -> String {
        let payload = format!("{}-{}", self.started.elapsed().as_millis(), &random_secret()[..16]);
        format!("{payload}.{}", to_hex(mac(&self.key, &payload)))
    }

    pub fn authenticate(
        &self,
        conn: &Conn,
        config: &Config,
    ) -> Result<Authenticated, GatewayError> {
        let stale = || ErrorCode::NoSession.because("the challenge is stale or not this server's");
        check_length("nonce", &conn.nonce, 16..=128)?;
        if !self.is_fresh(&conn.challenge) {
            return Err(stale());
        }

        let known = config.app(&conn.app).ok();
        let proven = known.and_then(|(name, app)| {
            let Conn { app: spelled, challenge, nonce, proof } = conn;
            let sign = |side, token: &Secret| {
                mac(token.expose(), &format!("{side}\n{spelled}\n{challenge}\n{nonce}"))
            };
            let token =
                app.gateway_tokens().find(|token| verify(sign("worker", token), proof))?.clone();
            let proof = to_hex(sign("server", &token));
            if app.gateway_token.as_ref() != Some(&token) && should_log(&["previous token", name]) {
                warn!(app = name, "a worker has connected with the previous_gateway_token");
            }
            Some(Authenticated { app: name.into(), config: app.clone(), token, proof })
        });
        let Some(authenticated) = proven else {
            return Err(refuse(known.map(|(name, _)| name)));
        };
        let mut used = self.used.lock().unwrap();
        used.retain(|_, at| at.elapsed() <= CHALLENGE_LIFETIME);
        let was_used = used.insert(conn.challenge.clone(), Instant::now()).is_some();
        if was_used { Err(stale()) } else { Ok(authenticated) }
    }

    fn is_fresh(&self, challenge: &str) -> bool {
        let ours = challenge
            .split_once('.')
            .filter(|(payload, signature)| verify(mac(&self.key, payload), signature));
        let issued = ours.and_then(|(payload, _)| payload.split_once('-')?.0.parse().ok());
        issued.is_some_and(|at| {
            self.started.elapsed() < Duration::from_millis(at) + CHALLENGE_LIFETIME
        })
    }
}

/// Checks the proof of a wake-up, and returns the app's name. It needs no challenge, because a
/// replay only causes a poll.
pub fn authenticate_wake<'a>(
    spelled: &str,
    proof: &str,
    config: &'a Config,
) -> Result<&'a str, GatewayError> {
    let (name, app) = config.app(spelled).map_err(|_| refuse(None))?;
    let is_proven =
        |token: &Secret| verify(mac(token.expose(), &format!("wake\n{spelled}")), proof);
    if app.gateway_tokens().any(is_proven) { Ok(name) } else { Err(refuse(Some(name))) }
}

/// `app` is `None` if it is unknown. Such a name may be a gateway token in the wrong field, so it is
/// not logged.
fn refuse(app: Option<&str>) -> GatewayError {
    if should_log(&["gateway", app.unwrap_or_default()]) {
        warn!(app, "a worker was refused at the gateway: its app or its token is wrong");
    }
    let cause = "the token is wrong, or this server has no such app with a gateway_token";
    ErrorCode::Unauthenticated.because(cause)
}

fn mac(key: &str, text: &str) -> Hmac<Sha256> {
    Hmac::new_from_slice(key.as_bytes()).expect("a key may have any length").chain_update(text)
}

fn to_hex(mac: Hmac<Sha256>) -> String {
    hex::encode(mac.finalize().into_bytes())
}

/// Compares in constant time.
fn verify(mac: Hmac<Sha256>, signature: &str) -> bool {
    hex::decode(signature).is_ok_and(|bytes| mac.verify_slice(&bytes).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_valid_only_on_its_own_server_and_expires() {
        let mut authenticator = Authenticator::new();
        let challenge = authenticator.challenge();
        assert!(
            authenticator.is_fresh(&challenge) && !authenticator.is_fresh(&format!("9{challenge}"))
        );
        assert!(!Authenticator::new().is_fresh(&challenge));
        authenticator.started -= CHALLENGE_LIFETIME;
        assert!(!authenticator.is_fresh(&challenge));
    }
}
