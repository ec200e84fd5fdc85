//! Reads and writes the epoch's record. It is the data of the node `locks`, the parent of every
//! lock.

use std::time::Duration;

use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::nodes::unless_missing;
use super::session::Session;
use crate::lock::epoch::ServiceState;

/// A node that all namespaces under one root share. It cannot collide with a namespace, since their
/// names have no dots.
const FIRST_USE: &str = "taskbell.first-use";

pub async fn read(client: &Client, home: &str) -> Result<ServiceState, Error> {
    let node = unless_missing(client.get_data(&format!("{home}/locks")).await)?;
    let Some((data, stat)) = node else { return Ok(ServiceState::default()) };
    let record = Some(String::from_utf8_lossy(&data).into_owned()).filter(|text| !text.is_empty());
    Ok(ServiceState { record, changes: stat.pzxid, ..ServiceState::default() })
}

/// Does nothing unless the record is still `old`.
pub async fn write(session: &Session, home: &str, old: &str, new: &str) -> Result<(), Error> {
    let client = &session.client;
    let path = format!("{home}/locks");
    let Some((data, stat)) = unless_missing(client.get_data(&path).await)? else {
        return make_node(session, &path).await;
    };
    if String::from_utf8_lossy(&data) != old {
        return Ok(());
    }
    match client.set_data(&path, new.as_bytes(), Some(stat.version)).await {
        Ok(_) | Err(Error::BadVersion) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns the time since Taskbell first used the root, since ZooKeeper does not report its own
/// age.
pub async fn age(session: &Session, home: &str) -> Result<Duration, Error> {
    let path = format!("{}/{FIRST_USE}", home.rsplit_once('/').map_or("", |(root, _)| root));
    // Namespaces with other users write to it too. Only its creation time counts.
    session.client.mkdir(&path, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
    // A write is the only way to read the server's clock.
    let stat = session.client.set_data(&path, &[], None).await?;
    Ok(Duration::from_millis((stat.mtime - stat.ctime).try_into().unwrap_or(0)))
}

async fn make_node(session: &Session, path: &str) -> Result<(), Error> {
    session.client.mkdir(path, &CreateMode::Persistent.with_acls(Acls::new(&session.acl()))).await
}
