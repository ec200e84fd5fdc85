//! Splits a URL that lists several addresses, such as `amqp://user:password@a:5672,b/vhost`.
//!
//! No error repeats any of the URL, since a mistake can move a password to any part of it.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

/// The parts of a URL, still percent-encoded. A missing part is empty.
pub struct ServiceUrl<'a> {
    /// In lower case.
    pub scheme: String,
    /// Without the `@`.
    pub user_info: &'a str,
    /// Each with its port, if it has one.
    pub hosts: Vec<&'a str>,
    /// Everything after the hosts.
    pub tail: &'a str,
}

/// A server's host and port. An IPv6 host has no brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// The options of a URL that have not been read yet.
pub struct Options(Vec<(String, String)>);

impl<'a> ServiceUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").ok_or("is not a URL")?;
        let prefix = &url[..url.len() - rest.len()];
        // Lists from other clients' settings repeat the scheme before each host.
        let mut end = 0;
        loop {
            end += rest[end..].find(['/', '?', '#']).unwrap_or(rest.len() - end);
            let last = rest[..end].rfind(',').map(|comma| rest[comma + 1..].trim_start());
            match last.filter(|last| last.starts_with(prefix)) {
                Some(last) if rest.len() - last.len() + prefix.len() > end => end += 2,
                _ => break,
            }
        }
        let (authority, tail) = rest.split_at(end);
        let path = tail.split(['?', '#']).next().unwrap_or_default();
        let has_later_host = path.split_once(',').is_some_and(|(_, it)| it.contains([':', '/']));
        if has_later_host || (authority.ends_with(':') && path.starts_with("//")) {
            return Err("give the scheme once, then all hosts, and then one path".into());
        }
        // Part of such a password would be parsed as a host, which is logged.
        if tail.contains('@') {
            return Err("in a password write / as %2F, ? as %3F and # as %23; after the host, @ \
                        as %40"
                .into());
        }
        let (user_info, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let repeats_login = user_info.split_once('@').is_some_and(|(login, rest)| {
            rest.rsplit_once(',').is_some_and(|(_, last)| last.trim_start() == login)
        });
        if repeats_login || user_info.contains(prefix) {
            return Err("give the user and password once, before the first host".into());
        }
        let hosts = hosts.split(',').map(str::trim);
        let hosts = hosts.map(|host| host.strip_prefix(prefix).unwrap_or(host)).collect();
        Ok(Self { scheme: scheme.to_ascii_lowercase(), user_info, hosts, tail })
    }

    /// Returns the addresses without repeats, and sorted, so that their order has no effect.
    pub fn addresses(&self, default_port: u16) -> Result<Vec<Address>, String> {
        let addresses: Option<Vec<_>> =
            self.hosts.iter().map(|host| Address::parse(host, default_port)).collect();
        let mut addresses = addresses.ok_or("a host or port is not valid")?;
        addresses.sort();
        addresses.dedup();
        Ok(addresses)
    }

    /// The URL with only this host.
    pub fn with_host(&self, host: impl fmt::Display) -> String {
        let at = if self.user_info.is_empty() { "" } else { "@" };
        format!("{}://{}{at}{host}{}", self.scheme, self.user_info, self.tail)
    }

    pub fn path(&self) -> &'a str {
        self.tail.split(['?', '#']).next().unwrap_or_default()
    }

    pub fn fragment(&self) -> &'a str {
        self.tail.split_once('#').map_or("", |(_, fragment)| fragment)
    }

    pub fn options(&self) -> Result<Options, String> {
        let before_fragment = self.tail.split('#').next().unwrap_or_default();
        let query = before_fragment.split_once('?').map_or("", |(_, query)| query);
        let option = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((fold(name), decode(value)?))
        };
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        pairs.map(option).collect::<Result<_, String>>().map(Options)
    }
}

pub fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "write % as %25".into())
}

/// Makes `sentinelPassword`, `sentinel_password` and `sentinel-password` the same name.
fn fold(name: &str) -> String {
    name.trim().replace(['-', '_'], "").to_ascii_lowercase()
}

impl Options {
    /// Removes an option, and returns its value unless that is empty.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let name = fold(name);
        let index = self.0.iter().position(|(given, _)| *given == name)?;
        Some(self.0.remove(index).1).filter(|value| !value.is_empty())
    }

    /// Fails if any option is left. `known` lists those that the URL may have.
    pub fn finish(self, known: &str) -> Result<(), String> {
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(format!(
                "an option is unknown or repeated (this URL takes {known}, with & in a value as %26)"
            )),
        }
    }
}

impl Address {
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let url = Url::parse(&format!("any://{text}")).ok()?;
        let host = url.host_str()?.trim_matches(['[', ']']).to_ascii_lowercase();
        let port = url.port().unwrap_or(default_port);
        let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        (port != 0 && is_plain).then_some(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Separates the addresses by commas.
pub fn list(addresses: &[impl ToString]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(url: &str) -> Result<String, String> {
        Ok(list(&ServiceUrl::parse(url)?.addresses(9)?))
    }

    #[test]
    fn a_list_reads_alike_however_it_is_written() {
        for url in [
            "x://a:1,b,[::1]:3",
            "X://u:p,@w@B:9, [::1]:3 ,a:1,a:1/path?q#f",
            "x://u:p@a:1,x://b, x://[::1]:3/",
        ] {
            assert_eq!(addresses(url).as_deref(), Ok("[::1]:3,a:1,b:9"), "{url}");
        }
    }

    #[test]
    fn a_mistake_is_explained_without_the_password() {
        for (url, cause) in [
            ("x://u:hunter2@a,x://u:hunter2@b", "once"),
            ("x://u:a,x://hunter2@b", "once"),
            ("x://u:1/hunter2@a,b", "%2F"),
            ("x://a,b?password=hunter2@", "%40"),
            ("x://a,,b", "host"),
            ("x://a:1,password=hunter2,ssl=True", "host"),
            ("x://u:hunter2@a:1,u:hunter2@b:1/v", "once"),
            ("x://u:hunter2@a/v,b/v", "one path"),
            ("x://a,y://b", "scheme once"),
            ("x://a,x:///", "host"),
            ("x://u:hunter2,b", "port"),
        ] {
            let error = addresses(url).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }

    #[test]
    fn options_are_named_in_any_style_and_keep_a_plus() {
        let url = ServiceUrl::parse("x://a/1?Some_Name=a+%26b&other=#end").unwrap();
        let mut options = url.options().unwrap();
        assert_eq!((url.path(), url.fragment()), ("/1", "end"));
        assert_eq!(options.take("someName").as_deref(), Some("a+&b"));
        assert!(options.finish("someName").is_err());
    }
}
