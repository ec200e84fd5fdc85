//! Parses the URL of one Redis, of a master that sentinels watch, or of a Redis Cluster.

use std::fmt;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use taskbell_core::secret::Secret;

use crate::connect::url::{Address, Options, ServiceUrl, decode, list};
use crate::lock::LockError;

const DATA_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const SINGLE_FORM: &str = "redis://user:password@host:6379/database";
const SENTINEL_FORM: &str = "redis-sentinel://:password@a:26379,b:26379,c:26379/database#master";
const CLUSTER_FORM: &str = "redis-cluster://:password@a:6379,b:6379,c:6379";

pub struct Target {
    pub topology: Topology,
    pub addresses: Vec<Address>,
    pub has_tls: bool,
    /// For the servers that hold data.
    pub login: RedisConnectionInfo,
}

#[derive(Clone)]
pub enum Topology {
    Single,
    /// The master's name is never shown, since it is the end of a password with an unescaped `#`.
    Sentinel {
        master: String,
        login: RedisConnectionInfo,
    },
    Cluster,
}

impl Target {
    pub fn parse(url: &Secret) -> Result<Self, LockError> {
        let url = ServiceUrl::parse(url.expose()).map_err(LockError)?;
        let has_tls = url.scheme.starts_with("rediss");
        if url.fragment() == "insecure" {
            return Err(LockError(
                "#insecure is not supported; name the server's authority in SSL_CERT_FILE".into(),
            ));
        }
        let (target, form) = match url.hosts[..] {
            _ if url.scheme.ends_with("-sentinel") => {
                (Self::sentinel(&url, has_tls), SENTINEL_FORM)
            }
            [host] if !url.scheme.ends_with("-cluster") => (Self::single(&url, host), SINGLE_FORM),
            _ => (Self::cluster(&url, has_tls), CLUSTER_FORM),
        };
        target.map_err(|cause| LockError(format!("{cause}; expected {form}")))
    }

    fn single(url: &ServiceUrl, host: &str) -> Result<Self, String> {
        // Ignored, these would put the locks elsewhere than another app's sentinel URL does.
        let mut options = url.options()?;
        if options.take("database").is_some() {
            return Err("give the database number as the path".into());
        }
        if options.take("sentinelMasterId").or_else(|| options.take("masterName")).is_some() {
            return Err("for sentinels, write redis-sentinel://".into());
        }
        let info = url.with_host(host).into_connection_info().map_err(|error| error.to_string())?;
        let (host, port, has_tls) = match info.addr().clone() {
            ConnectionAddr::Tcp(host, port) => (host, port, false),
            ConnectionAddr::TcpTls { host, port, .. } => (host, port, true),
            _ => return Err("has no host".into()),
        };
        let (addresses, login) = (vec![Address { host, port }], info.redis_settings().clone());
        Ok(Self { topology: Topology::Single, addresses, has_tls, login })
    }

    fn sentinel(url: &ServiceUrl, has_tls: bool) -> Result<Self, String> {
        let addresses = url.addresses(SENTINEL_PORT)?;
        let mut options = options_of(url)?;
        let named = options.take("sentinelMasterId").or_else(|| options.take("masterName"));
        let master = match (named, decode(url.fragment())?) {
            (Some(name), fragment) if fragment.is_empty() || fragment == name => name,
            (Some(_), _) => return Err("names two masters; in a password write # as %23".into()),
            (None, fragment) if fragment.is_empty() => return Err("names no master".into()),
            (None, fragment) if fragment.contains(['#', '?']) => {
                return Err("the master's name comes last; in a password write # as %23".into());
            }
            (None, fragment) => fragment,
        };
        let user = options.take("sentinelUsername");
        let sentinel_login = login(user, options.take("sentinelPassword"));
        let login = data_login(url)?.set_db(database(url, &mut options)?);
        options.finish("sentinelMasterId, sentinelUsername, sentinelPassword and database")?;
        let topology = Topology::Sentinel { master, login: sentinel_login };
        Ok(Self { topology, addresses, has_tls, login })
    }

    fn cluster(url: &ServiceUrl, has_tls: bool) -> Result<Self, String> {
        let addresses = url.addresses(DATA_PORT)?;
        let mut options = options_of(url)?;
        if !url.fragment().is_empty() || options.take("sentinelMasterId").is_some() {
            return Err("a Redis Cluster has no master's name; for sentinels, write \
                        redis-sentinel://"
                .into());
        }
        if database(url, &mut options)? != 0 {
            return Err("a Redis Cluster has only database 0".into());
        }
        options.finish("only database=0")?;
        Ok(Self { topology: Topology::Cluster, addresses, has_tls, login: data_login(url)? })
    }

    pub fn is_single(&self) -> bool {
        matches!(self.topology, Topology::Single)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster)
    }
}

/// Leaves out those of Lettuce's options that do not say where the locks are.
fn options_of(url: &ServiceUrl) -> Result<Options, String> {
    let mut options = url.options()?;
    for name in ["timeout", "clientName", "libraryName", "libraryVersion"] {
        options.take(name);
    }
    Ok(options)
}

/// As in Lettuce, text without a colon is a password.
fn data_login(url: &ServiceUrl) -> Result<RedisConnectionInfo, String> {
    let (user, password) = url.user_info.split_once(':').unwrap_or(("", url.user_info));
    let given = |text| decode(text).map(|text| Some(text).filter(|text| !text.is_empty()));
    Ok(login(given(user)?, given(password)?))
}

fn login(user: Option<String>, password: Option<String>) -> RedisConnectionInfo {
    let login = user.iter().fold(RedisConnectionInfo::default(), |it, user| it.set_username(user));
    password.iter().fold(login, |it, password| it.set_password(password))
}

fn database(url: &ServiceUrl, options: &mut Options) -> Result<i64, String> {
    let number = options.take("database").unwrap_or_else(|| url.path().trim_matches('/').into());
    match number.parse::<u32>() {
        _ if number.is_empty() => Ok(0),
        number => number.map(Into::into).map_err(|_| "the database number is not valid".into()),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.topology {
            Topology::Single => "Redis",
            Topology::Sentinel { .. } => "Redis Sentinel",
            Topology::Cluster => "Redis Cluster",
        };
        write!(f, "{name} at {}", list(&self.addresses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Target {
        Target::parse(&url.into()).unwrap()
    }

    #[test]
    fn sentinels_and_data_have_their_own_passwords() {
        for url in [
            "rediss-sentinel://d%2Fp@b,a:1/3?sentinelPassword=s+%26#main",
            "rediss-sentinel://:d%2Fp@a:1, b?masterName=main&database=3&sentinel_password=s+%26",
            "rediss-sentinel://d%2Fp@a:1,b/3/?timeout=10s&sentinelMasterId=main&sentinelPassword=s+%26",
        ] {
            let target = parse(url);
            assert_eq!(target.to_string(), "Redis Sentinel at a:1,b:26379");
            let Topology::Sentinel { master, login } = &target.topology else { panic!("{url}") };
            assert_eq!((master.as_str(), login.password(), login.db()), ("main", Some("s+&"), 0));
            assert_eq!((target.login.password(), target.login.db()), (Some("d/p"), 3));
            assert!(target.has_tls && target.login.username().is_none());
        }
    }

    #[test]
    fn several_hosts_are_a_cluster() {
        for url in ["redis://u:p@b,a", "redis://u:p@a,redis://b/0", "redis-cluster://u:p@a,b/"] {
            assert_eq!(parse(url).to_string(), "Redis Cluster at a:6379,b:6379");
            assert_eq!(parse(url).login.username(), Some("u"));
        }
        assert!(parse("redis-cluster://a").is_cluster() && parse("redis://[::1]/2").is_single());
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("redis://:hunter2@h:port", "expected redis://"),
            ("redis://:hunter2@", "expected redis://"),
            ("redis://:hunter2@h/shop", "database number"),
            ("redis://:hunter2@h?database=2", "as the path"),
            ("redis://:hunter2@h?sentinelMasterId=main", "redis-sentinel://"),
            ("redis://u:12/hunter2@h", "%2F"),
            ("rediss://:hunter2@h/#insecure", "SSL_CERT_FILE"),
            ("redis://:hunter2@a,b/1", "only database 0"),
            ("redis://:hunter2@a,b#main", "redis-sentinel://"),
            ("redis-sentinel://:hunter2@a,b/0", "no master"),
            ("redis-sentinel://a/main#main", "database number"),
            ("redis-sentinel://a?sentinelPassword=x&hunter2#main", "%26"),
            ("redis-sentinel://a?sentinelPassword=x#hunter2#main", "%23"),
            ("redis-sentinel://a#main?sentinelPassword=hunter2", "comes last"),
        ] {
            let error = Target::parse(&url.into()).map(|_| ()).unwrap_err().to_string();
            assert!(error.starts_with("lock_url: ") && error.contains(cause), "{url}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
