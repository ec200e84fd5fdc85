//! `[handlers.<type>]`: what `taskbell worker` does for a type of task.

mod kubernetes;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use config::{Value, ValueKind};
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use taskbell_core::duration::DurationText;
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_core::task::options::Backoff;
use taskbell_core::{duration, limits};
use url::Url;

pub use self::kubernetes::JobConfig;
use super::Size;
use super::section::{Section, Setting, variable_of};
use super::values;

/// The built-in type that every `taskbell worker` serves. Its handler does nothing.
pub const PING: &str = "taskbell.ping";

const MIN_CPU_TIME: Duration = Duration::from_millis(100);
const METHODS: [Method; 6] =
    [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::GET, Method::HEAD];

#[derive(Clone, Debug, PartialEq)]
pub struct HandlerConfig {
    pub action: Action,
    pub timeout: Option<Duration>,
    pub max_attempts: Option<u32>,
    pub backoff: Option<Backoff>,
    pub concurrency: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Command(CommandConfig),
    Http(HttpConfig),
    Job(JobConfig),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandConfig {
    pub program: String,
    pub arguments: Vec<String>,
    /// The working directory. A relative `program` is resolved against it.
    pub folder: PathBuf,
    /// A user name or id. It is looked up later, on the worker's machine.
    pub user: Option<String>,
    pub clean_env: bool,
    pub env: Vec<Variable>,
    pub limits: Limits,
}

/// An environment variable. Its value is not a `Secret`, because that type trims its text.
#[derive(Clone, PartialEq)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=***", self.name)
    }
}

/// Each limit applies to the total over all processes of one attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub memory: Option<Size>,
    pub cpu_time: Option<Duration>,
}

impl CommandConfig {
    /// A command that runs as the worker's user, with the worker's variables and no limits.
    pub fn new(program: String, arguments: Vec<String>, folder: PathBuf) -> Self {
        Self {
            program,
            arguments,
            folder,
            user: None,
            clean_env: false,
            env: Vec::new(),
            limits: Limits::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpConfig {
    pub url: Secret,
    pub method: Method,
    /// Marked sensitive, so that `Debug` hides them.
    pub headers: HeaderMap,
    /// How long a run waits for the service's signal after a 202. Without it, a 202 is a success.
    pub await_signal: Option<Duration>,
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
    pub(super) fn read(
        name: &str,
        mut section: Section,
        capacity: Option<Size>,
    ) -> Result<(Name, Self)> {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(section.error("a type cannot be blank or hold control characters"));
        }
        if name == PING {
            return Err(section.error("this type is built in; choose another name"));
        }
        let command =
            section.take("command").map(|setting| command(&setting, &section)).transpose()?;
        let url = section.secret("url", url)?;
        let method = section.parse("method", method)?;
        let headers =
            section.take_secret("headers")?.map(|setting| headers(&setting)).transpose()?;
        let await_signal =
            section.parse("await_signal", values::at_least(Duration::from_millis(1)))?;
        let timeout = section.parse("timeout", values::at_least(Duration::from_millis(1)))?;
        let max_attempts = section.parse("max_attempts", values::count(i32::MAX as u32))?;
        let backoff = section.take("backoff").map(backoff).transpose()?;
        let concurrency = section.parse("concurrency", values::count(limits::SLOTS))?;
        let config_folder = section.folder().to_owned();
        let folder = section.parse("folder", |text| path_in(text, &config_folder))?;
        let user = section.parse("user", |text| Ok(text.to_owned()))?;
        let clean_env = section.parse("clean_env", values::flag)?;
        let env = section.take("env").map(|setting| variables(&setting)).transpose()?;
        let limits = Limits {
            memory: section.parse("memory", |text| memory(text, capacity))?,
            cpu_time: section.parse("cpu_time", values::at_least(MIN_CPU_TIME))?,
        };
        let job = section.section("kubernetes")?.map(JobConfig::read).transpose()?;
        section.finish()?;

        let has_command_settings = folder.is_some()
            || user.is_some()
            || clean_env.is_some()
            || env.is_some()
            || limits != Limits::default();
        let has_http_settings = method.is_some() || headers.is_some() || await_signal.is_some();
        if let Some(job) = job {
            if command.is_some() || url.is_some() || has_command_settings || has_http_settings {
                return Err(section.error(
                    "has a kubernetes table, so only timeout, max_attempts, backoff and \
                     concurrency go here; command, env and memory go in that table",
                ));
            }
            let action = Action::Job(job);
            return Ok((
                Name::fold(name),
                Self { action, timeout, max_attempts, backoff, concurrency },
            ));
        }
        let action = match (command, url) {
            (Some(_), Some(_)) => return Err(section.error("has a command and a url; keep one")),
            (None, None) => {
                return Err(
                    section.error("needs a command or a url, or a kubernetes table with an image")
                );
            }
            (Some(_), None) if method.is_some() || headers.is_some() => {
                return Err(section.error("method and headers go with a url, not with a command"));
            }
            (Some(_), None) if await_signal.is_some() => {
                return Err(section.error("await_signal goes with a url, not with a command"));
            }
            (None, Some(_))
                if await_signal.is_some() && matches!(method, Some(Method::GET | Method::HEAD)) =>
            {
                return Err(section.error(
                    "await_signal needs a method with a body, which tells the service the task's id",
                ));
            }
            (None, Some(_)) if has_command_settings => {
                return Err(section.error(
                    "env, folder, user, clean_env, memory and cpu_time go with a command, \
                     not with a url",
                ));
            }
            (Some(command), None) => Action::Command(CommandConfig {
                folder: folder.unwrap_or(config_folder),
                // By default, hide the worker's variables from another user.
                clean_env: clean_env.unwrap_or(user.is_some()),
                user,
                env: env.unwrap_or_default(),
                limits,
                ..command
            }),
            (None, Some(url)) => Action::Http(HttpConfig {
                url,
                method: method.unwrap_or(Method::POST),
                headers: headers.unwrap_or_default(),
                await_signal,
            }),
        };
        Ok((Name::fold(name), Self { action, timeout, max_attempts, backoff, concurrency }))
    }
}

/// One duration, or a list of them. A variable gives the list as JSON.
fn backoff(setting: Setting) -> Result<Backoff> {
    let is_list = match &setting.value.kind {
        ValueKind::String(text) => text.trim().starts_with('['),
        kind => matches!(kind, ValueKind::Array(_)),
    };
    if !is_list {
        return Ok(Backoff::Doubling(DurationText(setting.parse(duration::parse)?)));
    }
    let waits = setting.list(duration::parse)?;
    Backoff::check_ladder_length(waits.len()).map_err(|cause| setting.error(cause))?;
    Ok(Backoff::ladder(waits))
}

fn command(setting: &Setting, section: &Section) -> Result<CommandConfig> {
    const EXPECTED: &str =
        r#"expected a list such as ["./report.sh", "--full"]; no shell splits it"#;
    let words: Option<Vec<String>> = match &setting.value.kind {
        // Accept only strings, because a number such as 1.10 or 0o755 would lose its spelling.
        ValueKind::Array(words) => words.iter().map(text_of).collect(),
        // An environment variable gives the list as JSON.
        ValueKind::String(text) if text.trim().starts_with('[') => serde_json::from_str(text).ok(),
        ValueKind::String(text) if !text.trim().contains(char::is_whitespace) => {
            Some(vec![text.trim().to_owned()])
        }
        _ => None,
    };
    match words.as_deref() {
        Some([program, arguments @ ..]) if !program.trim().is_empty() => {
            // Check only the program, because an argument may be a shell script.
            setting.reject_placeholder(program)?;
            Ok(CommandConfig::new(program.clone(), arguments.to_vec(), section.folder().to_owned()))
        }
        _ => Err(setting.error(EXPECTED)),
    }
}

/// The error never quotes an entry, as it may hold a secret.
fn variables(setting: &Setting) -> Result<Vec<Variable>> {
    let entries: Option<Vec<String>> = match &setting.value.kind {
        ValueKind::Array(entries) => entries.iter().map(text_of).collect(),
        ValueKind::String(text) => serde_json::from_str(text).ok(),
        _ => None,
    };
    let variable = |entry: &String| {
        let (name, value) = entry.split_once('=')?;
        let is_valid = !name.is_empty() && !entry.contains('\0');
        is_valid.then(|| Variable { name: name.into(), value: value.into() })
    };
    entries.and_then(|entries| entries.iter().map(variable).collect()).ok_or_else(|| {
        setting.error(r#"expected a list such as ["REGION=north"], with a name in each and no NUL"#)
    })
}

/// Does not check that the path exists, because a server may load the same file on another
/// machine. The worker checks it.
fn path_in(text: &str, config_folder: &Path) -> Result<PathBuf, String> {
    if text.starts_with(['~', '$']) {
        return Err(format!("no shell expands {text:?}; write the path out"));
    }
    std::path::absolute(config_folder.join(text)).map_err(|error| error.to_string())
}

fn memory(text: &str, capacity: Option<Size>) -> Result<Size, String> {
    let memory = Size::parse(text)?;
    match capacity.filter(|capacity| memory > *capacity) {
        Some(capacity) => Err(format!(
            "{text:?} is more than the memory_capacity of {capacity}, so it never fits"
        )),
        None => Ok(memory),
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

/// Parses a table of headers, or lines of `Name: value` from a secret file or a variable.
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
        setting.reject_placeholder(&value)?;
        let name = HeaderName::try_from(name.trim()).map_err(|_| {
            setting.error("a header's name holds a space or another invalid character")
        })?;
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| setting.error(format!("the value of {name} holds a control character")))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
