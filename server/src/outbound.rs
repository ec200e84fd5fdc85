//! HTTP calls to others: handlers' URLs, alert hooks, executors and servers.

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

/// Its clients follow no redirect.
pub fn builder_for(url: &Url) -> ClientBuilder {
    let mut client = Client::builder()
        .user_agent(concat!("taskbell/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if url.scheme() == "http" {
        // Otherwise a system with no root certificates could not even call plain HTTP.
        client = client.tls_certs_only([]);
    }
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    if is_local { client.no_proxy() } else { client }
}
