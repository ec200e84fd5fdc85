//! `[alerts.<name>]`: an alert channel, and which alerts it receives.

mod mail;

use std::fmt;

use anyhow::{Result, anyhow};
use reqwest::header::HeaderMap;
use taskbell_core::admin::issue::Kind;
use taskbell_core::name::{Name, check_segment};
use taskbell_core::secret::Secret;
use taskbell_core::word::Word;
use url::Url;

pub use self::mail::{Encryption, Mail};
use super::handler;
use super::section::Section;
use crate::language::Language;

const TYPES: &str = "webhook, slack, dingtalk, wecom, feishu or smtp";

#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
    pub target: Target,
    /// `None` means every app.
    pub apps: Option<Vec<String>>,
    pub kinds: Option<Vec<Kind>>,
    pub language: Language,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Hook(Hook),
    Mail(Mail),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub service: Service,
    pub url: Secret,
    /// The key for signing requests.
    pub secret: Option<Secret>,
    pub headers: HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Webhook,
    Slack,
    DingTalk,
    WeCom,
    Feishu,
}

impl Channel {
    pub(super) fn read(
        name: String,
        mut section: Section,
        apps: &[&str],
    ) -> Result<(String, Self)> {
        check_segment(&name).map_err(|cause| anyhow!("alerts: the name {cause}"))?;
        let service = section.parse("type", service)?;
        let service = service.ok_or_else(|| section.error(format!("type is missing: {TYPES}")))?;
        let apps = section.list("apps", |text| {
            let app = Name::fold(text).to_string();
            let unknown = || format!("no app is named {text:?}; there are: {}", apps.join(", "));
            if apps.contains(&app.as_str()) { Ok(app) } else { Err(unknown()) }
        })?;
        let kinds = section.list("kinds", kind)?;
        let language = section.parse("language", |text| {
            Language::from_tag(text).ok_or_else(|| format!("{text:?} is not en or zh"))
        })?;
        let target = match service {
            Some(service) => Target::Hook(Hook::read(service, section)?),
            None => Target::Mail(Mail::read(section)?),
        };
        Ok((name, Self { target, apps, kinds, language: language.unwrap_or_default() }))
    }

    pub fn covers(&self, app: &str) -> bool {
        self.apps.as_ref().is_none_or(|apps| apps.iter().any(|name| name == app))
    }

    /// By default, a channel gets neither `NoFreeSlot` nor `Held`. If workers stay busy, tasks
    /// become overdue, which does alert.
    pub fn wants(&self, kind: Kind) -> bool {
        self.kinds
            .as_ref()
            .map_or(![Kind::Failing, Kind::NoFreeSlot, Kind::Held].contains(&kind), |kinds| {
                kinds.contains(&kind)
            })
    }
}

impl Hook {
    fn read(service: Service, mut section: Section) -> Result<Self> {
        let url = section.secret("url", handler::url)?;
        let mut secret = None;
        let mut headers = HeaderMap::new();
        if matches!(service, Service::DingTalk | Service::Feishu) {
            secret = section.secret("secret", |text| Ok(text.into()))?;
        }
        if service == Service::Webhook
            && let Some(setting) = section.take_secret("headers")?
        {
            headers = handler::headers(&setting)?;
        }
        section.finish()?;
        let url = url.ok_or_else(|| section.error("url is missing"))?;
        Ok(Self { service, url, secret, headers })
    }
}

/// Leaves out all secrets.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hook(Hook { service, url, secret, .. }) => {
                let service = format!("{service:?}").to_lowercase();
                let signed = if secret.is_some() { " (signed)" } else { "" };
                write!(f, "{service} {}{signed}", handler::origin(url))
            }
            Self::Mail(mail) => mail.fmt(f),
        }
    }
}

/// Returns `None` for `smtp`.
fn service(text: &str) -> Result<Option<Service>, String> {
    Ok(Some(match text.to_lowercase().as_str() {
        "smtp" => return Ok(None),
        "webhook" => Service::Webhook,
        "slack" => Service::Slack,
        "dingtalk" => Service::DingTalk,
        "wecom" => Service::WeCom,
        "feishu" | "lark" => Service::Feishu,
        _ => return Err(format!("{text:?} is not {TYPES}")),
    }))
}

fn kind(text: &str) -> Result<Kind, String> {
    Kind::from_word(&text.to_lowercase().replace(['-', ' '], "_")).ok_or_else(|| {
        let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.as_str()).collect();
        format!("{text:?} is not one of {}", kinds.join(", "))
    })
}

/// Parses the console's external URL, and removes any trailing `/`.
pub(super) fn public_url(text: &str) -> Result<String, String> {
    let url = Url::parse(handler::url(text)?.expose()).map_err(|error| error.to_string())?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || url.query().is_some() || url.fragment().is_some() {
        return Err("goes into messages, so it takes no login, `?` or `#`".into());
    }
    // The path starts every link, where `//` would name another host, and is the cookies' path.
    if url.path().trim_end_matches('/').contains("//") || url.path().contains(';') {
        return Err("its path takes no `//` or `;`".into());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
