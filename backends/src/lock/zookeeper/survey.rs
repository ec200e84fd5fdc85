//! Checks each ZooKeeper server, that they form one ensemble, and who can use Taskbell's nodes.

use std::time::Duration;

use futures_util::future::join_all;
use taskbell_core::duration;
use tokio::time::timeout;
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error};

use super::ZooKeeper;
use super::session::connect;
use super::target::Login;
use crate::connect::url::Address;
use crate::lock::service::{Failure, ServiceResult};
use crate::lock::survey::{Problem, Survey};

/// Returns `None` for one server with no login. Takes at most twice `limit`.
pub async fn survey(zookeeper: &ZooKeeper, limit: Duration) -> Option<Survey> {
    let target = &zookeeper.target;
    let (servers, has_login) = (target.addresses.len(), !matches!(target.login, Login::None));
    if servers == 1 && !has_login {
        return None;
    }
    let open = async |address: &Address| {
        let client = connect(target, std::slice::from_ref(address), zookeeper.ttl);
        (address.clone(), within(limit, client).await)
    };
    let clients = join_all(target.addresses.iter().map(open));
    let (clients, session) = tokio::join!(clients, within(limit, zookeeper.session()));
    let (mut problems, mut reached) = (Vec::new(), Vec::new());
    for (address, client) in clients {
        match client {
            Ok(client) => reached.push((address, client)),
            Err(cause) => problems.push(Problem::unreachable(address, cause)),
        }
    }
    if let Ok(session) = &session {
        match within(limit, find_stranger(&reached, &zookeeper.home, &session.acl())).await {
            Ok(None) => {}
            Ok(Some(cause)) => {
                let remedy =
                    "list the servers of one ensemble; until then, a mutex can have two holders";
                problems.push(Problem { is_unsafe: true, ..Problem::new(cause, remedy) });
            }
            Err(Failure(cause)) => problems.push(Problem::new(
                format!("cannot tell whether the servers form one ensemble: {cause}"),
                "run doctor again when they all answer",
            )),
        }
    }
    if servers == 2 {
        problems.push(Problem::new(
            "lock_url lists two servers, and an ensemble of two stops when either does",
            "run three, and list them all",
        ));
    }
    if has_login && session.is_ok_and(|session| session.is_open_to_anyone()) {
        problems.push(Problem::new(
            format!("any client may use the node {}", zookeeper.home),
            "start a worker with this lock_url, which closes it to others",
        ));
    }
    if matches!(target.login, Login::Digest { .. }) && target.tls.is_none() {
        problems.push(Problem::new(
            "a digest login sends its password unencrypted",
            "use zks://, or add ?auth=sasl",
        ));
    }
    let access = if has_login { "only with a login" } else { "by any client" };
    let summary =
        format!("{servers} of {servers} servers answer; the nodes can be changed {access}");
    Some(Survey { summary, problems })
}

async fn within<T, E: Into<Failure>>(
    limit: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> ServiceResult<T> {
    let silent = |_| Failure(format!("no answer within {}", duration::format(limit)));
    timeout(limit, request).await.map_err(silent)?.map_err(Into::into)
}

/// Creates a node through the first server, and describes a server that does not have it.
async fn find_stranger(
    servers: &[(Address, Client)],
    home: &str,
    acl: &[Acl],
) -> Result<Option<String>, Error> {
    let [(first, client), others @ ..] = servers else { return Ok(None) };
    let path = format!("{home}/probe-{}", uuid::Uuid::now_v7().simple());
    client.mkdir(home, &CreateMode::Persistent.with_acls(Acls::new(acl))).await?;
    client.create(&path, &[], &CreateMode::Ephemeral.with_acls(Acls::new(acl))).await?;
    let mut stranger = None;
    for (address, other) in others {
        other.sync(home).await?;
        if other.check_stat(&path).await?.is_none() {
            stranger = Some(format!("{first} and {address} are not in the same ensemble"));
        }
    }
    client.delete(&path, None).await?;
    Ok(stranger)
}
