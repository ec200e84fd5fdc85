//! An executor's address, and the entries of `executors` that allow one.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

const MAX_ADDRESS_CHARS: usize = 255;

/// An executor's URL that `executors` allows. It ends in `/`.
#[derive(Clone, Debug, PartialEq)]
pub struct Address(Url);

/// One entry of `executors`. A scheme or port that it leaves out matches any.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowed {
    scheme: Option<String>,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    /// Compared as text and never resolved, because a name's DNS record could change later.
    Named(String),
    Within(IpNet),
}

impl Address {
    pub(super) fn among(allowed: &[Allowed], text: &str) -> Result<Self, String> {
        let url = url_of(text.trim())?;
        match allowed.iter().any(|entry| entry.covers(&url)) {
            true => Ok(Self(url)),
            false => Err(format!("{url} is not among the app's xxl_job.executors")),
        }
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The host, and the port if there is one.
    pub fn authority(&self) -> &str {
        self.0.authority()
    }
}

impl Allowed {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = || {
            // Do not quote an entry that may hold a password.
            let it = if text.contains('@') { "an entry".into() } else { format!("{text:?}") };
            format!(
                "{it} is not a host or a network, with or without a port, such as \
                 \"billing-1:9999\", \"10.0.3.0/24\" or \"http://10.0.3.7:9999/\""
            )
        };
        if text.contains("://") {
            let url = url_of(text).ok().filter(|url| url.path() == "/").ok_or_else(expected)?;
            let hosts = url.host_str().and_then(Hosts::parse).ok_or_else(expected)?;
            let scheme = Some(url.scheme().to_owned());
            let port = url.port_or_known_default();
            return Ok(Self { scheme, hosts, port });
        }
        let with_port = || {
            let (hosts, port) = text.trim_end_matches('/').rsplit_once(':')?;
            Some((Hosts::parse(hosts)?, Some(port.parse().ok()?)))
        };
        let read = Hosts::parse(text).map(|hosts| (hosts, None)).or_else(with_port);
        read.map(|(hosts, port)| Self { scheme: None, hosts, port }).ok_or_else(expected)
    }

    fn covers(&self, url: &Url) -> bool {
        let has_host = match (&self.hosts, url.host()) {
            (Hosts::Named(name), Some(Host::Domain(host))) => name == host,
            (Hosts::Within(network), Some(Host::Ipv4(host))) => network.contains(&IpAddr::V4(host)),
            (Hosts::Within(network), Some(Host::Ipv6(host))) => network.contains(&IpAddr::V6(host)),
            _ => false,
        };
        has_host
            && self.scheme.as_ref().is_none_or(|scheme| scheme == url.scheme())
            && self.port.is_none_or(|port| Some(port) == url.port_or_known_default())
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Some(network) = bare.parse().ok().or(bare.parse::<IpAddr>().ok().map(IpNet::from)) {
            return Some(Self::Within(network));
        }
        match Host::parse(text) {
            Ok(Host::Domain(name)) if !name.contains('*') => Some(Self::Named(name)),
            _ => None,
        }
    }
}

fn url_of(text: &str) -> Result<Url, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}"));
    let mut url = url.map_err(|error| format!("the address is not a URL: {error}"))?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    let has_more = has_login || url.query().is_some() || url.fragment().is_some();
    if has_more || !["http", "https"].contains(&url.scheme()) {
        return Err("the address must be http:// or https://, with no login, `?` or `#`".into());
    }
    let path = format!("{}/", url.path().trim_end_matches('/'));
    url.set_path(&path);
    match url.as_str().len() <= MAX_ADDRESS_CHARS {
        true => Ok(url),
        false => Err(format!("the address is over {MAX_ADDRESS_CHARS} characters")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(entry: &str, address: &str) -> Result<Address, String> {
        Address::among(&[Allowed::parse(entry).unwrap()], address)
    }

    #[test]
    fn an_entry_allows_only_the_addresses_it_names() {
        for (entry, allowed, refused) in [
            ("10.0.3.0/24", "http://10.0.3.7:9999/", "http://10.0.4.7:9999/"),
            ("10.0.3.0/24:9999", "10.0.3.255:9999", "10.0.3.7:6379"),
            ("10.0.3.7", "https://10.0.3.7/jobs", "http://10.0.3.7.example/"),
            ("10.0.3.7:80/", "http://10.0.3.7", "http://[::ffff:10.0.3.7]"),
            ("Billing-1:9999", "HTTP://BILLING-1:9999", "http://billing-1.example:9999"),
            ("billing_1", "http://billing_1:1", "http://billing_1@billing_2/"),
            ("https://billing/", "https://billing:443", "http://billing:443"),
            ("http://[fd00::7]:9999", "[fd00:0::7]:9999", "[fd00::8]:9999"),
            ("fd00::/64", "http://[fd00::7]:1/", "http://[fd01::7]:1/"),
            ("[fd00::7]:9999", "[fd00::7]:9999", "[fd00::7:9999]"),
            ("127.0.0.1", "http://127.0.0.1:1/", "http://localhost:1/"),
            ("10.0.3.7", " 10.0.3.7 ", "http://10.0.3.7/?"),
            ("10.0.3.7", "http://10.0.3.7//", "ftp://10.0.3.7/"),
        ] {
            assert!(among(entry, allowed).is_ok(), "{entry} refuses {allowed}");
            assert!(among(entry, refused).is_err(), "{entry} allows {refused}");
        }
    }

    #[test]
    fn an_address_is_normalized() {
        for spelling in ["billing:9999/jobs", "http://Billing:9999/jobs//"] {
            assert_eq!(among("billing", spelling).unwrap().as_str(), "http://billing:9999/jobs/");
        }
        let long = format!("billing/{}", "a".repeat(MAX_ADDRESS_CHARS));
        assert!(among("billing", &long).unwrap_err().contains("over 255"));
    }

    #[test]
    fn a_misleading_entry_is_rejected() {
        let urls = ["http://billing/jobs", "http://u:hunter2@billing"];
        for entry in
            ["*", "10.0.*.*", "10.0.3", "10.0.3.0/33", "a:99999", "a b"].iter().chain(&urls)
        {
            let error = Allowed::parse(entry).unwrap_err();
            assert!(error.contains("is not a host") && !error.contains("hunter2"), "{error}");
        }
    }
}
