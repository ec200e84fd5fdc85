//! The console's cookies. A session is stored entirely in a signed cookie, so every server with the
//! same `cookie_secret` accepts it, until `session_check` finds that it has signed out.

use axum::http::{HeaderMap, HeaderValue, header};
use cookie::time::Duration;
use cookie::{Cookie, CookieJar, Key, SameSite};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};
use taskbell_core::name::digest;

use crate::access::{Caller, credentials};
use crate::config::{Access, Account};

pub const SESSION: &str = "taskbell_session";
/// Proves that this browser has signed in before. Its only effect is that other clients' failed
/// sign-ins do not throttle this browser.
const DEVICE: &str = "taskbell_device";
/// Holds the form token of the sign-in page, where there is no session yet.
pub const FORM_TOKEN: &str = "taskbell_form";
/// The result of the last action, for the next page to show.
pub const NOTICE: &str = "taskbell_notice";
pub const LANGUAGE: &str = "taskbell_language";
pub const THEME: &str = "taskbell_theme";
/// The browser's time zone, which the script sets.
pub const ZONE: &str = "taskbell_zone";

const SESSION_LIFETIME: Duration = Duration::hours(12);
const YEAR: Duration = Duration::days(365);

#[derive(Serialize, Deserialize)]
pub struct Session {
    actor: String,
    /// A digest of the account's hash, so that a new password ends the old sessions.
    #[serde(rename = "seal")]
    account_digest: String,
    pub until: Timestamp,
    pub form_token: String,
}

impl Session {
    /// Identifies the session. It is the same in every copy of the cookie, and is not secret.
    pub fn id(&self) -> String {
        digest(&["session id", &self.form_token])
    }

    /// When a session that begins now expires.
    pub fn expiry() -> Timestamp {
        Timestamp::now() + SESSION_LIFETIME.unsigned_abs()
    }
}

fn account_digest(account: &Account) -> String {
    digest(&["session", account.hash.expose()])
}

fn device_proof(device: &str, account: &Account) -> String {
    digest(&["device", device, account.hash.expose()])
}

/// A request's cookies, and the changes to send with its response.
#[derive(Clone)]
pub struct Cookies {
    jar: CookieJar,
    key: Option<Key>,
    is_https: bool,
}

impl Cookies {
    pub fn of(headers: &HeaderMap, access: &Access) -> Self {
        let mut jar = CookieJar::new();
        // Other programs on the same host may have set cookies that are not ASCII.
        for value in headers.get_all(header::COOKIE) {
            let line = String::from_utf8_lossy(value.as_bytes()).into_owned();
            for cookie in Cookie::split_parse_encoded(line).flatten() {
                jar.add_original(cookie);
            }
        }
        let key =
            access.cookie_secret.as_ref().map(|secret| Key::from(&Sha512::digest(secret.expose())));
        let is_https = headers
            .get("x-forwarded-proto")
            .is_some_and(|proto| proto.as_bytes().starts_with(b"https"));
        Self { jar, key, is_https }
    }

    pub fn plain(&self, name: &str) -> Option<&str> {
        self.jar.get(name).map(Cookie::value)
    }

    pub fn signed(&self, name: &str) -> Option<String> {
        Some(self.jar.signed(self.key.as_ref()?).get(name)?.value().to_owned())
    }

    /// Returns the session if it has not expired and the password is unchanged. This does not check
    /// for a sign-out.
    pub fn session(&self, access: &Access) -> Option<(Caller, Session)> {
        let session: Session = serde_json::from_str(&self.signed(SESSION)?).ok()?;
        let account = access.accounts.get(&session.actor)?;
        let is_current =
            session.account_digest == account_digest(account) && Timestamp::now() < session.until;
        is_current.then(|| (Caller::from_account(&session.actor, account), session))
    }

    pub fn begin_session(&mut self, caller: Caller, access: &Access) {
        // Signing in again extends the same session, so that one sign-out also ends the earlier
        // cookie.
        let earlier = self.session(access).filter(|(_, session)| session.actor == caller.actor);
        let session = Session {
            account_digest: access
                .accounts
                .get(&caller.actor)
                .map(account_digest)
                .unwrap_or_default(),
            actor: caller.actor,
            until: Session::expiry(),
            form_token: earlier
                .map_or_else(credentials::random_secret, |(_, session)| session.form_token),
        };
        self.set_signed(SESSION, serde_json::json!(session).to_string());
    }

    /// Removes the session cookie from a request's headers.
    pub fn hide_session(&self, request: &mut HeaderMap) {
        request.remove(header::COOKIE);
        let others = self.jar.iter().filter(|cookie| cookie.name() != SESSION);
        let lines =
            others.map(|cookie| HeaderValue::try_from(cookie.encoded().stripped().to_string()));
        for line in lines.flatten() {
            request.append(header::COOKIE, line);
        }
    }

    /// Returns the browser's id, if it has signed in with the account's current password.
    pub fn device(&self, account: &Account) -> Option<String> {
        let cookie = self.signed(DEVICE)?;
        let (device, proof) = cookie.split_once('.')?;
        (proof == device_proof(device, account)).then(|| device.to_owned())
    }

    pub fn remember_device(&mut self, account: &Account) {
        let device = self.device(account).unwrap_or_else(credentials::random_secret);
        self.sign(DEVICE, format!("{device}.{}", device_proof(&device, account)), YEAR);
    }

    pub fn set_plain(&mut self, name: &'static str, value: String) {
        self.jar.add(self.cookie(name, value, YEAR));
    }

    pub fn set_signed(&mut self, name: &'static str, value: String) {
        self.sign(name, value, SESSION_LIFETIME);
    }

    fn sign(&mut self, name: &'static str, value: String, age: Duration) {
        let cookie = self.cookie(name, value, age);
        if let Some(key) = &self.key {
            self.jar.signed_mut(key).add(cookie);
        }
    }

    pub fn remove(&mut self, name: &'static str) {
        self.jar.remove(Cookie::build(name).path("/"));
    }

    pub fn write_changes(&self, headers: &mut HeaderMap) {
        let mut changes: Vec<_> = self.jar.delta().collect();
        // Put the session first, for scripts that read only the first `Set-Cookie` header.
        changes.sort_by_key(|cookie| cookie.name() != SESSION);
        let lines =
            changes.iter().map(|cookie| HeaderValue::try_from(cookie.encoded().to_string()));
        for line in lines.flatten() {
            headers.append(header::SET_COOKIE, line);
        }
    }

    /// `SameSite` is lax instead of strict, so that a user who follows a link in an alert is still
    /// signed in.
    fn cookie(&self, name: &'static str, value: String, age: Duration) -> Cookie<'static> {
        let cookie = Cookie::build((name, value)).path("/").max_age(age).http_only(true);
        cookie.same_site(SameSite::Lax).secure(self.is_https).build()
    }
}

pub fn signed_in_caller(headers: &HeaderMap, access: &Access) -> Option<Caller> {
    Cookies::of(headers, access).session(access).map(|(caller, _)| caller)
}
