//! The settings of a channel of type `smtp`.

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;
use lettre::message::Mailbox;
use taskbell_core::secret::Secret;
use url::{Host, Url};

use crate::config::section::Section;
use crate::config::values::flag;

#[derive(Clone, Debug, PartialEq)]
pub struct Mail {
    pub host: String,
    pub port: u16,
    pub encryption: Encryption,
    pub login: Option<(String, Secret)>,
    pub from: Mailbox,
    /// Has no duplicate addresses.
    pub to: Vec<Mailbox>,
    /// The host name that is sent in the SMTP greeting.
    pub ehlo_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encryption {
    Tls,
    StartTls,
    None,
}

impl Mail {
    pub(super) fn read(mut section: Section) -> Result<Self> {
        let url = section.secret("url", smtp_url)?;
        let starttls = section.parse("starttls", flag)?;
        let username = section.secret("username", |text| Ok(text.to_owned()))?;
        let password = section.secret("password", |text| Ok(Secret::from(text)))?;
        let from = section.parse("from", mailbox)?;
        let to = section.list("to", mailbox)?;
        let ehlo_name = section.parse("ehlo_name", domain)?;
        section.finish()?;

        let missing = |key| section.error(format!("{key} is missing"));
        let url = url.ok_or_else(|| missing("url"))?;
        let (encryption, port) = match (url.scheme(), starttls) {
            ("smtps", Some(_)) => {
                return Err(section.error("starttls goes with smtp://; smtps:// is always TLS"));
            }
            ("smtps", None) => (Encryption::Tls, 465),
            _ if url.port() == Some(465) => {
                return Err(section.error("port 465 speaks TLS from the start; write smtps://"));
            }
            (_, Some(false)) => (Encryption::None, 25),
            _ => (Encryption::StartTls, 587),
        };
        let login = match (username, password) {
            (Some(_), None) => return Err(missing("password")),
            (None, Some(_)) => return Err(missing("username")),
            (username, password) => username.zip(password),
        };
        let from: Mailbox = from.ok_or_else(|| missing("from"))?;
        let mut to = to.ok_or_else(|| missing("to"))?;
        let mut seen = HashSet::new();
        to.retain(|mailbox| seen.insert(mailbox.email.clone()));
        let ehlo_name = ehlo_name.unwrap_or_else(|| {
            default_ehlo_name(&gethostname::gethostname().to_string_lossy(), from.email.domain())
        });
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(port),
            encryption,
            login,
            from,
            to,
            ehlo_name,
        })
    }
}

impl fmt::Display for Mail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, encryption, to, .. } = self;
        let encryption = match encryption {
            Encryption::Tls => "TLS",
            Encryption::StartTls => "STARTTLS",
            Encryption::None => "unencrypted",
        };
        let to: Vec<_> = to.iter().map(|mailbox| mailbox.email.to_string()).collect();
        write!(f, "smtp {host}:{port} ({encryption}) to {}", to.join(" "))
    }
}

fn mailbox(text: &str) -> Result<Mailbox, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not an address such as \"Ops <ops@example.com>\""))
}

/// Picks the host's name or the sender's domain. Mail relays reject `localhost`, and many reject a
/// name that is not fully qualified, such as a container's.
fn default_ehlo_name(host: &str, sender_domain: &str) -> String {
    let is_qualified = |name: &&String| {
        let last = name.rsplit_once('.').map(|(_, last)| last);
        last.is_some_and(|last| !["localdomain", "localhost", "local"].contains(&last))
    };
    let mut names: Vec<_> = [host, sender_domain].into_iter().flat_map(domain).collect();
    names.retain(|name| name.split('.').next() != Some("localhost"));
    names.iter().find(is_qualified).or(names.first()).map_or("taskbell".into(), String::clone)
}

/// Parses a domain name into lower-case ASCII.
fn domain(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    match Host::parse(text.trim_end_matches('.')) {
        Ok(Host::Domain(name)) if name.split('.').all(is_label) => Ok(name),
        _ => Err(format!("{text:?} is not a host name such as \"bell.example.com\"")),
    }
}

fn smtp_url(text: &str) -> Result<Url, String> {
    if text.contains('@') {
        return Err("takes no login; set username and password beside it".into());
    }
    let is_server = |url: &Url| {
        let is_bare = url.query().is_none() && url.path().len() <= 1;
        matches!(url.scheme(), "smtp" | "smtps") && url.has_host() && is_bare
    };
    let url = Url::parse(text).ok().filter(is_server);
    url.ok_or_else(|| "expected smtp://host:587 for STARTTLS, or smtps://host:465 for TLS".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ehlo_name_prefers_a_fully_qualified_name() {
        for (host, sender_domain, expected) in [
            ("Web1.example.com.", "example.org", "web1.example.com"),
            ("15b0717dc4c2", "example.org", "example.org"),
            ("localhost.localdomain", "example.org", "example.org"),
            ("laptop.local", "例子.cn", "xn--fsqu00a.cn"),
            ("web_1.example.com", "example.org", "example.org"),
            ("web1", "localhost", "web1"),
            ("localhost", "[127.0.0.1]", "taskbell"),
        ] {
            assert_eq!(default_ehlo_name(host, sender_domain), expected);
        }
    }
}
