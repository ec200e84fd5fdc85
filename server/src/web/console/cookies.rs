//! What a browser keeps for the console. A session is all in its signed cookie, so any server with
//! the same `cookie_secret` honours it, until `credentials` finds that it has signed out.

use axum::http::{HeaderMap, HeaderValue, header};
use cookie::time::Duration;
use cookie::{Cookie, CookieJar, Key, SameSite};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};
use taskbell_core::name::digest;

use crate::config::{Access, Account};
use crate::web::auth::{Caller, credentials};

pub const SESSION: &str = "taskbell_session";
/// Shows that this browser has signed in before. It only exempts it from others' failed sign-ins.
const DEVICE: &str = "taskbell_device";
/// Stands in for a session's form token on the sign-in page.
pub const FORM_TOKEN: &str = "taskbell_form";
/// What the last action did, for the page that follows it.
pub const NOTICE: &str = "taskbell_notice";
pub const LANGUAGE: &str = "taskbell_language";
pub const THEME: &str = "taskbell_theme";
/// Written by the script.
pub const ZONE: &str = "taskbell_zone";

const SESSION_LENGTH: Duration = Duration::hours(12);
const YEAR: Duration = Duration::days(365);

#[derive(Serialize, Deserialize)]
pub struct Session {
    actor: String,
    /// Of the account's hash, so that a new password ends the old sessions.
    seal: String,
    pub until: Timestamp,
    pub form_token: String,
}

impl Session {
    /// The same in every copy of the cookie, and no secret.
    pub fn id(&self) -> String {
        digest(&["session id", &self.form_token])
    }

    /// When a session that begins now expires.
    pub fn expiry() -> Timestamp {
        Timestamp::now() + SESSION_LENGTH.unsigned_abs()
    }
}

fn seal(account: &Account) -> String {
    digest(&["session", account.hash.expose()])
}

fn device_proof(device: &str, account: &Account) -> String {
    digest(&["device", device, account.hash.expose()])
}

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
        for line in
            headers.get_all(header::COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes()))
        {
            Cookie::split_parse_encoded(line.into_owned())
                .flatten()
                .for_each(|it| jar.add_original(it));
        }
        let key = access.cookie_secret.as_ref().map(|it| Key::from(&Sha512::digest(it.expose())));
        let is_https =
            headers.get("x-forwarded-proto").is_some_and(|it| it.as_bytes().starts_with(b"https"));
        Self { jar, key, is_https }
    }

    pub fn plain(&self, name: &str) -> Option<&str> {
        self.jar.get(name).map(Cookie::value)
    }

    pub fn signed(&self, name: &str) -> Option<String> {
        Some(self.jar.signed(self.key.as_ref()?).get(name)?.value().to_owned())
    }

    pub fn session(&self, access: &Access) -> Option<(Caller, Session)> {
        let session: Session = serde_json::from_str(&self.signed(SESSION)?).ok()?;
        let account = access.accounts.get_key_value(&session.actor)?;
        let is_current = session.seal == seal(account.1) && Timestamp::now() < session.until;
        is_current.then(|| (Caller::of(account), session))
    }

    pub fn begin_session(&mut self, caller: Caller, access: &Access) {
        // Signing in again prolongs a session, so that one sign-out also ends the earlier cookie.
        let earlier = self.session(access).filter(|(_, it)| it.actor == caller.actor);
        let session = Session {
            seal: access.accounts.get(&caller.actor).map(seal).unwrap_or_default(),
            actor: caller.actor,
            until: Session::expiry(),
            form_token: earlier.map_or_else(credentials::random_secret, |(_, it)| it.form_token),
        };
        self.set_signed(SESSION, serde_json::json!(session).to_string());
    }

    /// Makes a request look as if it had come without its session.
    pub fn hide_session(&self, request: &mut HeaderMap) {
        request.remove(header::COOKIE);
        let others = self.jar.iter().filter(|it| it.name() != SESSION);
        let lines = others.map(|it| HeaderValue::try_from(it.encoded().stripped().to_string()));
        lines.flatten().for_each(|line| _ = request.append(header::COOKIE, line));
    }

    /// The browser's id, if it has signed in with the account's present password.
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
        self.sign(name, value, SESSION_LENGTH);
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
        // For scripts that read only the first.
        changes.sort_by_key(|it| it.name() != SESSION);
        let lines = changes.iter().map(|it| HeaderValue::try_from(it.encoded().to_string()));
        lines.flatten().for_each(|line| _ = headers.append(header::SET_COOKIE, line));
    }

    /// Lax and not strict, so that a link in an alert opens signed in.
    fn cookie(&self, name: &'static str, value: String, age: Duration) -> Cookie<'static> {
        let cookie = Cookie::build((name, value)).path("/").max_age(age).http_only(true);
        cookie.same_site(SameSite::Lax).secure(self.is_https).build()
    }
}

pub fn signed_in(headers: &HeaderMap, access: &Access) -> Option<Caller> {
    Cookies::of(headers, access).session(access).map(|(caller, _)| caller)
}
