//! Opens a session, and decides who may use the nodes that it creates.
//!
//! With a login, new nodes get the ACL of the namespace's node. Taskbell gives that node to its own
//! user alone, and an operator may add others.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission, SaslOptions};

use super::nodes::unless_missing;
use super::target::{Login, Target};
use super::tls;
use crate::connect::url::{Address, list};
use crate::lock::service::{Failure, ServiceResult};

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    acl: Arc<Mutex<Vec<Acl>>>,
}

impl Session {
    /// `home` is the namespace's node.
    pub async fn open(target: &Target, home: &str, ttl: Duration) -> ServiceResult<Self> {
        let client = connect(target, &target.addresses, ttl).await?;
        let acl = match target.login {
            Login::None => Acls::anyone_all().to_vec(),
            _ => match unless_missing(client.get_acl(home).await)? {
                Some((acl, _)) => acl,
                None => {
                    create_root(&client, home).await?;
                    client
                        .mkdir(home, &CreateMode::Persistent.with_acls(Acls::creator_all()))
                        .await?;
                    restrict(&client, home, &target.login).await?
                }
            },
        };
        Ok(Self { client, acl: Arc::new(Mutex::new(acl)) })
    }

    pub fn acl(&self) -> Vec<Acl> {
        self.acl.lock().unwrap().clone()
    }

    /// An operator's narrower grant to all clients, such as reading, does not count.
    pub fn is_open_to_anyone(&self) -> bool {
        self.acl().iter().any(|entry| {
            *entry.auth_id() == AuthId::anyone() && entry.permission().has(Permission::ADMIN)
        })
    }

    /// Closes the nodes that were made before the URL had a login.
    pub async fn protect(&self, home: &str, login: &Login) -> Result<(), Error> {
        if matches!(login, Login::None) || !self.is_open_to_anyone() {
            return Ok(());
        }
        // The namespace's node comes last, so that an interrupted attempt is repeated.
        for child in ["locks", "marks"] {
            unless_missing(restrict(&self.client, &format!("{home}/{child}"), login).await)?;
        }
        let acl = restrict(&self.client, home, login).await?;
        *self.acl.lock().unwrap() = acl;
        Ok(())
    }
}

/// Other namespaces, which may have other users, must be able to create their nodes in it.
async fn create_root(client: &Client, home: &str) -> Result<(), Error> {
    let Some((root, _)) = home.rsplit_once('/').filter(|(root, _)| !root.is_empty()) else {
        return Ok(());
    };
    let mut acl = Acls::creator_all().to_vec();
    acl.push(Acl::new(Permission::READ | Permission::CREATE, AuthId::anyone()));
    client.mkdir(root, &CreateMode::Persistent.with_acls(Acls::new(&acl))).await
}

/// Gives a node to this session's user alone, and returns its new ACL.
async fn restrict(client: &Client, path: &str, login: &Login) -> Result<Vec<Acl>, Error> {
    client.set_acl(path, &Acls::creator_all(), None).await?;
    let (mut acl, _) = client.get_acl(path).await?;
    // The server adds the client certificate's name too, which other programs may share.
    acl.retain(|entry| entry.scheme() == login.scheme());
    client.set_acl(path, &acl, None).await?;
    Ok(acl)
}

/// Connects to any of the addresses, with a session timeout of `ttl`.
pub async fn connect(
    target: &Target,
    addresses: &[Address],
    ttl: Duration,
) -> ServiceResult<Client> {
    let mut connector = Client::connector().with_session_timeout(ttl).with_fail_eagerly();
    if target.addresses.len() > 1 {
        // Leave a silent server early enough to renew the locks through another.
        connector = connector.with_connection_timeout(ttl / 5);
    }
    connector = match &target.login {
        Login::Digest { user, password } => {
            connector.with_auth("digest", format!("{user}:{password}").as_bytes())
        }
        Login::Sasl { user, password } => {
            connector.with_sasl(SaslOptions::digest_md5(user.clone(), password.clone()))
        }
        Login::None | Login::Certificate => connector,
    };
    match &target.tls {
        Some(files) => tls::connect(connector, files, addresses).await,
        None => Ok(connector.connect(&list(addresses)).await?),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let advice = match error {
            Error::AuthFailed => "; check the user, the password and `auth`",
            Error::NoAuth => "; the nodes' ACL needs another user, password or `auth`",
            _ => "",
        };
        Self(format!("{error}{advice}"))
    }
}
