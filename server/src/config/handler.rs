//! `[handlers.<type>]`: what `taskbell worker` does for a type of task.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use config::{Value, ValueKind};
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_core::{duration, limits};
use url::Url;

use super::section::{Section, Setting};
use super::sources::variable_of;
use super::values;

/// The type that every `taskbell worker` serves, by doing nothing.
pub const PING: &str = "taskbell.ping";

const METHODS: [Method; 6] =
    [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::GET, Method::HEAD];

#[derive(Clone, Debug, PartialEq)]
pub struct HandlerConfig {
    pub action: Action,
    pub timeout: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub backoff: Option<Duration>,
    pub concurrency: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Command(CommandConfig),
    Http(HttpConfig),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandConfig {
    pub program: String,
    pub arguments: Vec<String>,
    /// The configuration file's, where the command runs.
    pub folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpConfig {
    pub url: Secret,
    pub method: Method,
    /// Marked sensitive, so that `Debug` hides them.
    pub headers: HeaderMap,
}

impl HttpConfig {
    pub fn origin(&self) -> String {
        origin(&self.url)
    }
}

/// Scheme, host and port: the only parts of a URL that never hold a secret.
pub(super) fn origin(url: &Secret) -> String {
    Url::parse(url.expose()).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}

impl HandlerConfig {
    pub(super) fn read(name: &str, mut section: Section) -> Result<(Name, Self)> {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(section.error("a type cannot be blank or hold control characters"));
        }
        if name == PING {
            return Err(section.error("this type is built in; choose another name"));
        }
        let command = section.take("command").map(|it| command(&it, &section)).transpose()?;
        let url = section.secret("url", url)?;
        let method = section.parse("method", method)?;
        let headers = section.take_secret("headers")?.map(|it| headers(&it)).transpose()?;
        let timeout = section.parse("timeout", values::at_least(Duration::from_millis(1)))?;
        let max_attempts = section.parse("max_attempts", values::count(i32::MAX as u32))?;
        let backoff = section.parse("backoff", duration::parse)?;
        let concurrency = section.parse("concurrency", values::count(limits::SLOTS))?;
        section.finish()?;

        let action = match (command, url) {
            (Some(_), Some(_)) => return Err(section.error("has a command and a url; keep one")),
            (None, None) => return Err(section.error("needs a command or a url")),
            (Some(_), None) if method.is_some() || headers.is_some() => {
                return Err(section.error("method and headers go with a url, not with a command"));
            }
            (Some(command), None) => Action::Command(command),
            (None, Some(url)) => Action::Http(HttpConfig {
                url,
                method: method.unwrap_or(Method::POST),
                headers: headers.unwrap_or_default(),
            }),
        };
        Ok((Name::fold(name), Self { action, timeout, max_attempts, backoff, concurrency }))
    }
}

fn command(setting: &Setting, section: &Section) -> Result<CommandConfig> {
    const EXPECTED: &str =
        r#"expected a list such as ["./report.sh", "--full"]; no shell splits it"#;
    let words: Option<Vec<String>> = match &setting.value.kind {
        // Only text: a number would lose its spelling, as 1.10 or 0o755 do.
        ValueKind::Array(words) => words.iter().map(text_of).collect(),
        // A variable cannot hold a list, so it holds one in JSON.
        ValueKind::String(text) if text.trim().starts_with('[') => serde_json::from_str(text).ok(),
        ValueKind::String(text) if !text.trim().contains(char::is_whitespace) => {
            Some(vec![text.trim().to_owned()])
        }
        _ => None,
    };
    match words.as_deref() {
        Some([program, arguments @ ..]) if !program.trim().is_empty() => Ok(CommandConfig {
            program: program.clone(),
            arguments: arguments.to_vec(),
            folder: section.folder().to_owned(),
        }),
        _ => Err(setting.error(EXPECTED)),
    }
}

fn text_of(value: &Value) -> Option<String> {
    match &value.kind {
        ValueKind::String(text) => Some(text.clone()),
        _ => None,
    }
}

pub(super) fn url(text: &str) -> Result<Secret, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.into()),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err("must start with http:// or https://".into())
        }
        Err(error) => Err(format!("is not a URL: {error}")),
    }
}

fn method(text: &str) -> Result<Method, String> {
    let found = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("{text:?} is not POST, PUT, PATCH, DELETE, GET or HEAD"))
}

/// A table, or lines of `Name: value` as a secret file or a variable holds them.
pub(super) fn headers(setting: &Setting) -> Result<HeaderMap> {
    let malformed = || setting.error("expected a table of headers, or lines of `Name: value`");
    let pairs: Vec<(String, String)> = match &setting.value.kind {
        ValueKind::Table(table) => (table.iter())
            .map(|(name, value)| {
                let from_variable = variable_of(value).is_some();
                let name = if from_variable { name.replace('_', "-") } else { name.clone() };
                Some((name, value.clone().into_string().ok()?))
            })
            .collect::<Option<_>>(),
        ValueKind::String(text) => (text.lines().filter(|line| !line.trim().is_empty()))
            .map(|line| line.split_once(':').map(|(name, value)| (name.into(), value.into())))
            .collect(),
        _ => None,
    }
    .ok_or_else(malformed)?;

    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| setting.error("a header's name holds a space or other unfit character"))?;
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| setting.error(format!("the value of {name} holds a control character")))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
