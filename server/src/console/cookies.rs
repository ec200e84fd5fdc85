//! What a browser keeps for the console. A session is all in its signed cookie, so any server with
//! the same `cookie_secret` honours it.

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
/// Stands in for a session's form token on the sign-in page.
pub const FORM_TOKEN: &str = "taskbell_form";
/// What the last action did, for the page that follows it.
pub const NOTICE: &str = "taskbell_notice";
pub const LANGUAGE: &str = "taskbell_language";
pub const THEME: &str = "taskbell_theme";
/// Written by the script.
pub const ZONE: &str = "taskbell_zone";

const SESSION_LENGTH: Duration = Duration::hours(12);

#[derive(Serialize, Deserialize)]
struct Session {
    actor: String,
    /// Of the account's hash, so that a new password ends the old sessions.
    seal: String,
    until: Timestamp,
    form_token: String,
}

fn seal(account: &Account) -> String {
    digest(&["session", account.hash.expose()])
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

    /// Who is signed in, and the token that their forms carry.
    pub fn session(&self, access: &Access) -> Option<(Caller, String)> {
        let session: Session = serde_json::from_str(&self.signed(SESSION)?).ok()?;
        let account = access.accounts.get_key_value(&session.actor)?;
        let is_current = session.seal == seal(account.1) && Timestamp::now() < session.until;
        is_current.then(|| (Caller::of(account), session.form_token))
    }

    pub fn begin_session(&mut self, caller: Caller, access: &Access) {
        let session = Session {
            seal: access.accounts.get(&caller.actor).map(seal).unwrap_or_default(),
            actor: caller.actor,
            until: Timestamp::now() + SESSION_LENGTH.unsigned_abs(),
            form_token: credentials::random_secret(),
        };
        self.set_signed(SESSION, serde_json::json!(session).to_string());
    }

    pub fn set_plain(&mut self, name: &'static str, value: String) {
        self.jar.add(self.cookie(name, value, Duration::days(365)));
    }

    pub fn set_signed(&mut self, name: &'static str, value: String) {
        let cookie = self.cookie(name, value, SESSION_LENGTH);
        if let Some(key) = &self.key {
            self.jar.signed_mut(key).add(cookie);
        }
    }

    pub fn remove(&mut self, name: &'static str) {
        self.jar.remove(Cookie::build(name).path("/"));
    }

    pub fn write_changes(&self, headers: &mut HeaderMap) {
        let lines = self.jar.delta().map(|it| HeaderValue::try_from(it.encoded().to_string()));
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
