//! Parses the broker's URL, and connects to it.

use std::time::Duration;
use std::{fmt, io};

use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties};
use taskbell_core::secret::Secret;

use crate::connect;
use crate::connect::url::{Address, ServiceUrl};

const HEARTBEAT_SECONDS: u16 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One node's address and credentials. `Display` shows only the host and port.
#[derive(Clone)]
pub struct Endpoint(AMQPUri);

impl Endpoint {
    /// Returns one endpoint for each address, in sorted order.
    pub fn parse_all(url: &Secret) -> Result<Vec<Self>, String> {
        let scheme = url.expose().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let default_port = match scheme.as_deref() {
            Some("amqp") => AMQPScheme::AMQP.default_port(),
            Some("amqps") => AMQPScheme::AMQPS.default_port(),
            _ => return Err("must start with amqp:// or amqps://".into()),
        };
        let url = ServiceUrl::parse(url.expose())?;
        // AMQP lets a single address leave out its host.
        if let [host] = url.hosts[..] {
            return Ok(vec![Self::parse(&url.with_host(host))?]);
        }
        let explain = |cause| format!("{cause}; expected amqp://user:password@a:5672,b:5672/vhost");
        let addresses = url.addresses(default_port).map_err(explain)?;
        addresses.iter().map(|address| Self::parse(&url.with_host(address))).collect()
    }

    fn parse(url: &str) -> Result<Self, String> {
        let mut uri: AMQPUri = url.parse().map_err(|cause| {
            format!("{cause}; expected amqp://user:password@host:5672/vhost?heartbeat=10")
        })?;
        // By the specification, a trailing slash means the vhost with an empty name. Nobody intends
        // that.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        Ok(Self(uri))
    }

    /// `name` shows in RabbitMQ's list of connections.
    pub async fn connect(&self, name: &str) -> lapin::Result<Connection> {
        if self.0.scheme == AMQPScheme::AMQPS {
            connect::choose_tls_provider();
        }
        let properties =
            ConnectionProperties::default().with_connection_name(format!("taskbell {name}").into());
        // lapin's own timeout does not cover the AMQP handshake.
        let timeout = self.0.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        tokio::time::timeout(timeout, Connection::connect_uri(self.0.clone(), properties))
            .await
            .map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address { host: self.0.authority.host.clone(), port: self.0.authority.port }.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<AMQPUri, String> {
        Endpoint::parse_all(&url.into()).map(|mut endpoints| endpoints.remove(0).0)
    }

    #[test]
    fn no_vhost_means_the_default_one() {
        for url in ["amqp://h", "amqp://h/", "amqp://h/%2f", "amqp://h//", "amqps://h/?heartbeat=1"]
        {
            assert_eq!(parse(url).unwrap().vhost, "/", "{url}");
        }
        assert_eq!(parse("amqp://h/shop").unwrap().vhost, "shop");
    }

    #[test]
    fn every_address_gets_the_user_the_vhost_and_the_options() {
        let url = "amqps://u:p%2F,w@b:1,[::1],a/shop?heartbeat=3".into();
        let endpoints = Endpoint::parse_all(&url).unwrap();
        assert_eq!(crate::connect::url::list(&endpoints), "[::1]:5671,a:5671,b:1");
        for Endpoint(uri) in endpoints {
            assert_eq!((&*uri.authority.userinfo.password, &*uri.vhost), ("p/,w", "shop"));
            assert_eq!(uri.query.heartbeat, Some(3));
        }
    }

    #[test]
    fn the_url_may_choose_another_heartbeat() {
        assert_eq!(parse("amqp://h").unwrap().query.heartbeat, Some(10));
        assert_eq!(parse("amqp://h?heartbeat=30").unwrap().query.heartbeat, Some(30));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("u:hunter2@h", "amqp://"),
            ("http://u:hunter2@h", "amqp://"),
            ("amqp://u:hunter2@h:port", "port"),
            ("amqp://u:hunter2", "port"),
            ("amqp://u:12/hunter2@h", "%2F"),
            ("amqp://u:#hunter2@h", "%23"),
            ("amqp://u:hunter2@h?heartbeat=soon", "digit"),
        ] {
            let error = parse(url).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
