//! The context in which a page is rendered: the user, language, theme, time zone and cookies.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use taskbell_core::limits::truncate;
use taskbell_core::say;
use taskbell_core::sentence::Sentence;
use taskbell_core::time::zone;

use crate::access::Caller;
use crate::admin::{Admin, ApiError, Result};
use crate::language::Language;
use crate::paths::Prefix;
use crate::web::auth::cookies;
use crate::web::auth::cookies::Cookies;

/// A notice travels in a cookie, which holds 4 KB. An encoded Chinese character takes nine bytes.
const MAX_NOTICE_CHARS: usize = 300;

/// The context of one request. It is cheap to clone.
#[derive(Clone)]
pub struct PageContext(Arc<ContextData>);

pub struct ContextData {
    pub admin: Admin,
    pub caller: Option<Caller>,
    pub form_token: Option<String>,
    pub language: Language,
    /// `None` means the system's theme.
    pub theme: Option<&'static str>,
    pub zone: TimeZone,
    pub zone_name: String,
    pub prefix: Prefix,
    /// The requested path and query, as the browser sees them: with the prefix.
    pub address: String,
    /// Whether the request comes from the console's script, as opposed to a browser navigation.
    pub is_script: bool,
    cookies: Mutex<Cookies>,
}

impl PageContext {
    pub fn new(uri: &Uri, headers: &HeaderMap, admin: Admin) -> Self {
        let config = admin.config();
        let (access, prefix) = (&config.access, config.prefix());
        let jar = Cookies::of(headers, &config);
        let (caller, form_token) =
            jar.session(access).map(|(caller, session)| (caller, session.form_token)).unzip();
        let accepted = headers.get(header::ACCEPT_LANGUAGE).and_then(|value| value.to_str().ok());
        let mut tags = jar.plain(cookies::LANGUAGE).or(accepted).unwrap_or("").split([',', ';']);
        let zone = jar.plain(cookies::ZONE).and_then(|name| Some((name, zone::parse(name).ok()?)));
        let (zone_name, zone) = zone.unwrap_or(("UTC", TimeZone::UTC));
        Self(Arc::new(ContextData {
            admin,
            caller,
            form_token: form_token.or_else(|| jar.signed(cookies::FORM_TOKEN)),
            language: tags.find_map(Language::from_tag).unwrap_or_default(),
            theme: ["light", "dark"]
                .into_iter()
                .find(|theme| jar.plain(cookies::THEME) == Some(theme)),
            zone,
            zone_name: zone_name.to_owned(),
            address: format!("{prefix}{}", uri.path_and_query().map_or("/", |path| path.as_str())),
            prefix,
            is_script: headers.contains_key("taskbell-script"),
            cookies: Mutex::new(jar),
        }))
    }
}

impl Deref for PageContext {
    type Target = ContextData;

    fn deref(&self) -> &ContextData {
        &self.0
    }
}

impl ContextData {
    /// The address of one of the server's paths, for a link, a form or a redirect.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// Translates a text that has no placeholders.
    pub fn t(&self, english: &'static str) -> &'static str {
        self.language.t(english)
    }

    /// Translates a sentence and fills in its placeholders.
    pub fn say(&self, sentence: &Sentence) -> String {
        self.language.say(sentence)
    }

    pub fn error(&self, error: &ApiError) -> String {
        self.say(&match error {
            ApiError::Unauthenticated => say!("Your session has ended. Sign in again, and then come back to this page: it keeps what you typed."),
            other => other.sentence(),
        })
    }

    /// Changes to these cookies are sent with the response.
    pub fn cookies(&self) -> MutexGuard<'_, Cookies> {
        self.cookies.lock().unwrap()
    }

    /// Stores a notice for the next page to show.
    pub fn notify(&self, notice: &str) {
        self.cookies().set_signed(cookies::NOTICE, truncate(notice, MAX_NOTICE_CHARS).to_owned());
    }

    pub fn notify_saved(&self, has_changed: bool) {
        self.notify(if has_changed {
            self.t("Saved.")
        } else {
            self.t("Nothing needed to change.")
        });
    }

    /// Returns the notice once. The script's background requests do not use it up.
    pub fn take_notice(&self) -> Option<String> {
        let notice = self.cookies().signed(cookies::NOTICE).filter(|_| !self.is_script)?;
        self.cookies().remove(cookies::NOTICE);
        Some(notice)
    }

    /// Formats a time in the user's time zone.
    pub fn format_time(&self, time: Timestamp, format: &str) -> String {
        self.zone.to_datetime(time).strftime(format).to_string()
    }

    pub fn time(&self, time: impl Into<Option<Timestamp>>) -> Markup {
        html! {
            @if let Some(at) = time.into() {
                time datetime=(at) title=(at) { (self.format_time(at, "%Y-%m-%d %H:%M:%S")) }
            } @else {
                span.quiet { "–" }
            }
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for PageContext {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or(ApiError::Unauthenticated)
    }
}
