//! Parses `zk://host:2181,host2:2181/root`.

use taskbell_core::secret::Secret;
use url::Url;

use crate::lock::LockError;

const DEFAULT_PORT: u16 = 2181;

#[derive(Debug)]
pub struct Address {
    /// `host:port`, separated by commas.
    pub hosts: String,
    /// Empty, or a path with no slash at its end.
    pub root: String,
}

impl Address {
    pub fn parse(url: &Secret) -> Result<Self, LockError> {
        let explain =
            |cause| LockError(format!("{cause}; expected zk://host:2181,host2:2181/root"));
        let rest = url.expose().strip_prefix("zk://").ok_or_else(|| explain("not a zk:// URL"))?;
        if rest.contains(['@', '?', '#']) {
            return Err(explain("ZooKeeper takes no user, password or options here"));
        }
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let hosts: Option<Vec<_>> = hosts.split(',').map(host_and_port).collect();
        let hosts = hosts.ok_or_else(|| explain("a host or port is not valid"))?.join(",");
        let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
        if !names.iter().all(|name| is_node_name(name)) {
            return Err(explain("the path has a part that ZooKeeper refuses"));
        }
        Ok(Self { hosts, root: names.iter().flat_map(|name| ["/", name]).collect() })
    }
}

fn host_and_port(text: &str) -> Option<String> {
    let url = Url::parse(&format!("zk://{}", text.trim())).ok()?;
    let (host, port) = (url.host_str()?, url.port().unwrap_or(DEFAULT_PORT));
    (port != 0 && !host.contains([';', '%'])).then(|| format!("{host}:{port}"))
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
            ("zk://a:1, b,[::1]:3/apps//任务/", "a:1,b:2181,[::1]:3", "/apps/任务"),
        ] {
            let address = Address::parse(&url.into()).unwrap();
            assert_eq!((address.hosts.as_str(), address.root.as_str()), (hosts, root));
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("zk://", "host"),
            ("zk://a,,b", "host"),
            ("zk://a;b", "host"),
            ("zk://a:hunter2", "port"),
            ("zk://a:0", "port"),
            ("zk://u:hunter2@a", "password"),
            ("zk://a/..", "path"),
            ("zk://a/😀", "path"),
            ("zk://a/root,b:2181/root", "path"),
        ] {
            let error = Address::parse(&url.into()).unwrap_err().to_string();
            let message = error.split(';').next().unwrap();
            assert!(message.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
