//! The console's cookies. A session is stored entirely in a signed cookie, so every server with the
//! same `cookie_secret` accepts it, until `session_check` finds that it has signed out.

use axum::http::{HeaderMap, HeaderValue, header};
use cookie::time::Duration;
use cookie::{Cookie, CookieJar, Key, SameSite};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};
use taskbell_core::name::digest;

use super::person::Person;
use crate::access::sso::{Identity, Sso};
use crate::access::{Caller, credentials};
use crate::config::{Access, Account, Config};
use crate::paths::Prefix;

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
    /// A digest of the account's hash or of the `[sso]` settings, so that changing them ends the old
    /// sessions.
    seal: String,
    /// Set for a person from single sign-on. See [`Person`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    groups: Option<String>,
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

/// Users may also reach a server directly, over plain HTTP. Single sign-on returns only to
/// `public_url`.
fn is_https(headers: &HeaderMap, config: &Config) -> bool {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let public = config.public_url.as_ref().and_then(|url| url.strip_prefix("https://"));
    header("x-forwarded-proto").is_some_and(|proto| proto.starts_with("https"))
        || public.is_some_and(|rest| {
            config.access.sso.is_some() || rest.split('/').next() == header("host")
        })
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
    prefix: Prefix,
}

impl Cookies {
    pub fn of(headers: &HeaderMap, config: &Config) -> Self {
        let mut jar = CookieJar::new();
        // Other programs on the same host may have set cookies that are not ASCII.
        for value in headers.get_all(header::COOKIE) {
            let line = String::from_utf8_lossy(value.as_bytes()).into_owned();
            for cookie in Cookie::split_parse_encoded(line).flatten() {
                // An installation at a shorter path on the same host uses the same names. Browsers
                // send the cookie with the longest path first.
                if jar.get(cookie.name()).is_none() {
                    jar.add_original(cookie);
                }
            }
        }
        let prefix = config.prefix();
        // With the prefix in the key, that installation's cookies are not valid here, even if it has
        // the same secret.
        let key = (config.access.cookie_secret.as_ref())
            .map(|secret| Key::from(&Sha512::digest(format!("{}{prefix}", secret.expose()))));
        Self { jar, key, is_https: is_https(headers, config), prefix }
    }

    pub fn plain(&self, name: &str) -> Option<&str> {
        self.jar.get(name).map(Cookie::value)
    }

    pub fn signed(&self, name: &str) -> Option<String> {
        Some(self.jar.signed(self.key.as_ref()?).get(name)?.value().to_owned())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.jar.iter().map(Cookie::name)
    }

    /// Returns the session if it has not expired, and its password or `[sso]` is unchanged. This does
    /// not check for a sign-out.
    pub fn session(&self, access: &Access) -> Option<(Caller, Session)> {
        let session: Session = serde_json::from_str(&self.signed(SESSION)?).ok()?;
        let (seal, roles) = match &session.groups {
            Some(groups) => {
                let (sso, person) =
                    (access.sso.as_ref()?, Person::from_cookie(&session.actor, groups));
                (person.seal(sso, access), person.roles(sso, access))
            }
            None => {
                let account = access.accounts.get(&session.actor)?;
                (account_digest(account), account.roles.clone())
            }
        };
        let is_current = session.seal == seal && Timestamp::now() < session.until;
        (is_current && !roles.is_empty())
            .then(|| (Caller { actor: session.actor.clone(), roles }, session))
    }

    pub fn begin_session(&mut self, caller: Caller, access: &Access) {
        let seal = access.accounts.get(&caller.actor).map(account_digest).unwrap_or_default();
        self.store_session(caller.actor, seal, None, access);
    }

    pub fn begin_sso_session(&mut self, identity: &Identity, sso: &Sso, access: &Access) {
        let person = Person::new(identity, sso, access);
        let seal = person.seal(sso, access);
        self.store_session(person.actor, seal, Some(person.groups), access);
    }

    fn store_session(
        &mut self,
        actor: String,
        seal: String,
        groups: Option<String>,
        access: &Access,
    ) {
        // Signing in again extends the same session, so that one sign-out also ends the earlier
        // cookie.
        let earlier = self.session(access).filter(|(_, session)| session.actor == actor);
        let session = Session {
            actor,
            seal,
            groups,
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
        self.set_signed_at(
            "",
            DEVICE,
            format!("{device}.{}", device_proof(&device, account)),
            YEAR,
        );
    }

    pub fn set_plain(&mut self, name: &'static str, value: String) {
        self.jar.add(self.cookie(name, value, YEAR));
    }

    pub fn set_signed(&mut self, name: &'static str, value: String) {
        self.set_signed_at("", name, value, SESSION_LIFETIME);
    }

    /// Sets a signed cookie that the browser sends only to `path` and below.
    pub(super) fn set_signed_at(&mut self, path: &str, name: &str, value: String, age: Duration) {
        let mut cookie = self.cookie(name, value, age);
        cookie.set_path(self.path(path));
        if let Some(key) = &self.key {
            self.jar.signed_mut(key).add(cookie);
        }
    }

    pub fn remove(&mut self, name: &'static str) {
        self.remove_at("", name);
    }

    pub(super) fn remove_at(&mut self, path: &str, name: &str) {
        self.jar.remove(Cookie::build(name.to_owned()).path(self.path(path)));
    }

    fn path(&self, path: &str) -> String {
        let path = format!("{}{path}", self.prefix);
        if path.is_empty() { "/".into() } else { path }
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
    /// signed in, and so that cookies come back with the provider's redirect.
    fn cookie(&self, name: &str, value: String, age: Duration) -> Cookie<'static> {
        let cookie = Cookie::build((name.to_owned(), value)).path(self.path("")).max_age(age);
        cookie.http_only(true).same_site(SameSite::Lax).secure(self.is_https).build()
    }
}

pub fn signed_in_caller(headers: &HeaderMap, config: &Config) -> Option<Caller> {
    Cookies::of(headers, config).session(&config.access).map(|(caller, _)| caller)
}
