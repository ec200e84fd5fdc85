//! `[alerts.<name>]`: a channel, and what it is told.

mod mail;

use std::fmt;

use anyhow::{Result, anyhow};
use config::ValueKind;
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
    /// None is every app.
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
    /// What requests are signed with.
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
        let apps = list(&mut section, "apps", |text| {
            let app = Name::normalize(text).to_string();
            let unknown = || format!("no app is named {text:?}; there are: {}", apps.join(", "));
            if apps.contains(&app.as_str()) { Ok(app) } else { Err(unknown()) }
        })?;
        let kinds = list(&mut section, "kinds", kind)?;
        let language = section.parse("language", |text| {
            Language::of_tag(text).ok_or_else(|| format!("{text:?} is not en or zh"))
        })?;
        let target = match service {
            Some(service) => Target::Hook(Hook::read(service, section)?),
            None => Target::Mail(Mail::read(section)?),
        };
        Ok((name, Self { target, apps, kinds, language: language.unwrap_or_default() }))
    }

    pub fn covers(&self, app: &str) -> bool {
        self.apps.as_ref().is_none_or(|apps| apps.iter().any(|it| it == app))
    }

    /// Busy workers are no alarm by default. If they stay so, tasks become overdue.
    pub fn wants(&self, kind: Kind) -> bool {
        self.kinds
            .as_ref()
            .map_or(![Kind::NoFreeSlot, Kind::Held].contains(&kind), |kinds| kinds.contains(&kind))
    }
}

impl Hook {
    fn read(service: Service, mut section: Section) -> Result<Self> {
        let url = section.secret("url", handler::url)?;
        let (mut secret, mut headers) = Default::default();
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

/// With no secret in it.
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

/// None is mail.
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

/// A list, or as a variable holds one: in JSON, or with commas.
pub(super) fn list<T>(
    section: &mut Section,
    key: &'static str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<Vec<T>>> {
    let Some(setting) = section.take(key) else { return Ok(None) };
    let texts: Option<Vec<String>> = match &setting.value.kind {
        ValueKind::Array(items) => items.iter().map(|it| it.clone().into_string().ok()).collect(),
        ValueKind::String(text) if text.trim().starts_with('[') => serde_json::from_str(text).ok(),
        ValueKind::String(text) => Some(text.split([',', '，', ';']).map(str::to_owned).collect()),
        _ => None,
    };
    let texts = texts.ok_or_else(|| setting.error(r#"expected a list such as ["a", "b"]"#))?;
    let filled = texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
    match filled.map(read).collect::<Result<Vec<_>, _>>() {
        Ok(items) if items.is_empty() => Err(setting.error("the list is empty")),
        items => items.map(Some).map_err(|cause| setting.error(cause)),
    }
}

/// Where the console is reached from outside, with no `/` at its end.
pub(super) fn public_url(text: &str) -> Result<String, String> {
    let url = Url::parse(handler::url(text)?.expose()).map_err(|error| error.to_string())?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || url.query().is_some() || url.fragment().is_some() {
        return Err("goes into messages, so it takes no login, `?` or `#`".into());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
