//! Parses `zk://user:password@host:2181,host2:2181/root?auth=sasl`, or `zks://` for TLS.

use std::fmt;

use taskbell_core::secret::Secret;

use crate::connect::url::{Address, Options, ServiceUrl, decode, list};
use crate::lock::LockError;

const DEFAULT_PORT: u16 = 2181;
/// ZooKeeper has no default, but its guide uses this port.
const DEFAULT_TLS_PORT: u16 = 2281;

pub struct Target {
    pub addresses: Vec<Address>,
    /// Empty, or a path with no slash at its end.
    pub root: String,
    pub login: Login,
    pub tls: Option<TlsFiles>,
}

pub enum Login {
    None,
    Digest {
        user: String,
        password: String,
    },
    /// With the mechanism DIGEST-MD5.
    Sasl {
        user: String,
        password: String,
    },
    /// The name in the client's certificate.
    Certificate,
}

/// Paths of PEM files.
#[cfg_attr(not(feature = "zookeeper-tls"), allow(dead_code))]
pub struct TlsFiles {
    /// `None` means the system's.
    pub authorities: Option<String>,
    /// The client's certificate and key.
    pub identity: Option<(String, String)>,
}

impl Target {
    pub fn parse(url: &Secret) -> Result<Self, LockError> {
        let url = ServiceUrl::parse(url.expose()).map_err(LockError)?;
        if url.scheme == "zks" && !cfg!(feature = "zookeeper-tls") {
            return Err(LockError("this build lacks the `zookeeper-tls` feature".into()));
        }
        let form = "://user:password@host:2181,host2:2181/root";
        Self::read(&url)
            .map_err(|cause| LockError(format!("{cause}; expected {}{form}", url.scheme)))
    }

    fn read(url: &ServiceUrl) -> Result<Self, String> {
        let has_tls = url.scheme == "zks";
        let addresses = url.addresses(if has_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT })?;
        let names: Vec<_> = url.path().split('/').filter(|name| !name.is_empty()).collect();
        if !names.iter().all(|name| is_node_name(name)) || url.tail.contains('#') {
            return Err("the path has a part that ZooKeeper refuses".into());
        }
        let mut options = url.options()?;
        let files = TlsFiles::read(&mut options)?;
        if !has_tls && (files.authorities.is_some() || files.identity.is_some()) {
            return Err("ssl-ca, ssl-cert and ssl-key need zks://".into());
        }
        let login = Login::read(url.user_info, options.take("auth"), &files)?;
        options.finish("auth, ssl-ca, ssl-cert and ssl-key")?;
        let root = names.iter().flat_map(|name| ["/", name]).collect();
        Ok(Self { addresses, root, login, tls: has_tls.then_some(files) })
    }
}

impl TlsFiles {
    fn read(options: &mut Options) -> Result<Self, String> {
        let identity = match (options.take("ssl-cert"), options.take("ssl-key")) {
            (Some(_), None) | (None, Some(_)) => {
                return Err("give both ssl-cert and ssl-key, or neither".into());
            }
            (certificate, key) => certificate.zip(key),
        };
        Ok(Self { authorities: options.take("ssl-ca"), identity })
    }
}

impl Login {
    fn read(user_info: &str, auth: Option<String>, files: &TlsFiles) -> Result<Self, String> {
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let (user, password) = (decode(user)?, decode(password)?);
        match auth.map(|auth| auth.to_ascii_lowercase()).as_deref() {
            None if user_info.is_empty() => Ok(Self::None),
            Some("x509") if user_info.is_empty() && files.identity.is_some() => {
                Ok(Self::Certificate)
            }
            Some("x509") => Err("auth=x509 needs ssl-cert and ssl-key, and no user".into()),
            None | Some("digest" | "sasl") if user.is_empty() || password.is_empty() => {
                Err("a login needs both a user and a password".into())
            }
            None | Some("digest") => Ok(Self::Digest { user, password }),
            Some("sasl") => Ok(Self::Sasl { user, password }),
            Some(_) => Err("auth must be digest, sasl or x509".into()),
        }
    }

    /// Its name in an ACL.
    pub fn scheme(&self) -> &'static str {
        match self {
            Self::None => "world",
            Self::Digest { .. } => "digest",
            Self::Sasl { .. } => "sasl",
            Self::Certificate => "x509",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ZooKeeper at {}", list(&self.addresses))
    }
}

/// ZooKeeper allows a colon, but here it suggests a mistake: a second URL, or a root before another
/// host.
fn is_node_name(name: &str) -> bool {
    let refused =
        |c: char| c.is_control() || c == ':' || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    name != "." && name != ".." && !name.contains(refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_and_the_root_are_optional() {
        for (url, hosts, root) in [
            ("zk://a", "a:2181", ""),
            ("zk://a:1/", "a:1", ""),
            ("zk://a:1, b,[::1]:3/apps//任务/", "[::1]:3,a:1,b:2181", "/apps/任务"),
        ] {
            let target = Target::parse(&url.into()).unwrap();
            assert_eq!((list(&target.addresses).as_str(), target.root.as_str()), (hosts, root));
        }
    }

    #[test]
    fn a_login_is_digest_unless_the_url_says_otherwise() {
        let login = |url: &str| Target::parse(&url.into()).unwrap().login;
        let is_digest = matches!(login("zk://u:p%2F:@,@a"), Login::Digest { password, .. } if password == "p/:@,");
        assert!(is_digest && matches!(login("zk://u:p@a/r?auth=SASL"), Login::Sasl { .. }));
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("zk://", "host"),
            ("zk://a,,b", "host"),
            ("zk://a;b", "host"),
            ("zk://a:hunter2", "port"),
            ("zk://a:0", "port"),
            ("zk://hunter2@a", "password"),
            ("zk://u:1/hunter2@a", "%2F"),
            ("zk://a?auth=sasl", "password"),
            ("zk://u:hunter2@a?auth=kerberos", "digest, sasl"),
            ("zk://a?password=hunter2", "option"),
            ("zk://a?ssl-ca=ca.pem", "zks://"),
            ("zk://a?ssl-cert=me.pem", "ssl-key"),
            ("zk://a?auth=x509", "ssl-cert"),
            ("zk://a/..", "path"),
            ("zk://a/😀", "path"),
            ("zk://a/root,b:2181/root", "path"),
        ] {
            let error = Target::parse(&url.into()).map(|_| ()).unwrap_err().to_string();
            let message = error.split(';').next().unwrap();
            assert!(message.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
