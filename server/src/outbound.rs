//! The HTTP client for outgoing calls: to HTTP handlers, alert hooks, executors and other servers.

mod redact;
pub(crate) mod retry_after;

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use url::{Host, Url};

pub use self::redact::Secrets;
pub use self::retry_after::retry_after;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client_for(url: &Url) -> reqwest::Result<Client> {
    builder_for(url).build()
}

/// Returns a builder for a client that follows no redirects, and uses no proxy for a local `url`.
pub fn builder_for(url: &Url) -> ClientBuilder {
    let mut client = Client::builder()
        .user_agent(concat!("taskbell/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if url.scheme() == "http" {
        // Load no root certificates. On a system that has none, loading them would fail even for
        // plain HTTP.
        client = client.tls_certs_only([]);
    }
    if is_loopback(url) { client.no_proxy() } else { client }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
