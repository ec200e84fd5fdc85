//! Who is looking at a page, and in which language, theme and zone.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use taskbell_core::limits::truncate;
use taskbell_core::schedule::zone;
use taskbell_core::sentence::Sentence;

use super::cookies::{self, Cookies};
use crate::admin::{Admin, ApiError, Result};
use crate::language::Language;
use crate::web::auth::Caller;

/// A cookie holds 4 KB, and a Chinese character takes nine bytes of it.
const NOTICE_CHARS: usize = 300;

/// Cheap to clone.
#[derive(Clone)]
pub struct Viewer(Arc<Visit>);

pub struct Visit {
    pub admin: Admin,
    pub caller: Option<Caller>,
    pub form_token: Option<String>,
    pub language: Language,
    /// None follows the system.
    pub theme: Option<&'static str>,
    pub zone: TimeZone,
    pub zone_name: String,
    /// The path and query that were asked for.
    pub address: String,
    /// The console's script is asking, and not the browser itself.
    pub is_script: bool,
    cookies: Mutex<Cookies>,
}

impl Viewer {
    pub fn of(uri: &Uri, headers: &HeaderMap, admin: Admin) -> Self {
        let access = &admin.config().access;
        let jar = Cookies::of(headers, access);
        let (caller, form_token) =
            jar.session(access).map(|(caller, it)| (caller, it.form_token)).unzip();
        let accepted = headers.get(header::ACCEPT_LANGUAGE).and_then(|it| it.to_str().ok());
        let mut tags = jar.plain(cookies::LANGUAGE).or(accepted).unwrap_or("").split([',', ';']);
        let zone = jar.plain(cookies::ZONE).and_then(|name| Some((name, zone::parse(name).ok()?)));
        let (zone_name, zone) = zone.unwrap_or(("UTC", TimeZone::UTC));
        Self(Arc::new(Visit {
            admin,
            caller,
            form_token: form_token.or_else(|| jar.signed(cookies::FORM_TOKEN)),
            language: tags.find_map(Language::of_tag).unwrap_or_default(),
            theme: ["light", "dark"].into_iter().find(|it| jar.plain(cookies::THEME) == Some(it)),
            zone,
            zone_name: zone_name.to_owned(),
            address: uri.path_and_query().map_or("/", |it| it.as_str()).to_owned(),
            is_script: headers.contains_key("taskbell-script"),
            cookies: Mutex::new(jar),
        }))
    }
}

impl Deref for Viewer {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        &self.0
    }
}

impl Visit {
    pub fn t(&self, english: &'static str) -> &'static str {
        self.language.t(english)
    }

    pub fn say(&self, sentence: &Sentence) -> String {
        self.language.say(sentence)
    }

    /// What is changed here is sent with the response.
    pub fn cookies(&self) -> MutexGuard<'_, Cookies> {
        self.cookies.lock().unwrap()
    }

    /// Leaves a line for the next page.
    pub fn notify(&self, notice: &str) {
        self.cookies().set_signed(cookies::NOTICE, truncate(notice, NOTICE_CHARS).to_owned());
    }

    pub fn notify_saved(&self, has_changed: bool) {
        self.notify(if has_changed { self.t("Saved.") } else { self.t("It was so already.") });
    }

    pub fn take_notice(&self) -> Option<String> {
        let notice = self.cookies().signed(cookies::NOTICE).filter(|_| !self.is_script)?;
        self.cookies().remove(cookies::NOTICE);
        Some(notice)
    }

    pub fn clock(&self, time: Timestamp, format: &str) -> String {
        self.zone.to_datetime(time).strftime(format).to_string()
    }

    pub fn time(&self, time: impl Into<Option<Timestamp>>) -> Markup {
        html! {
            @if let Some(at) = time.into() {
                time datetime=(at) title=(at) { (self.clock(at, "%Y-%m-%d %H:%M:%S")) }
            } @else {
                span.quiet { "–" }
            }
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Viewer {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or(ApiError::Unauthenticated)
    }
}
