//! Cuts or stalls the connections between a process and its services.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select_all;
use tokio::time::{sleep, timeout};

use crate::chaos::member::Member;
use crate::chaos::world::{Service, World};
use crate::proxy::{Commit, Proxy};

const MAX_OUTAGE_IN_LEASES: f64 = 1.6;
const COMMIT_TIME: Duration = Duration::from_millis(100);

pub async fn disturb(
    world: &World,
    member: &Member,
    services: &[Service],
    how: fn(&Proxy),
    mut rng: Rng,
) -> String {
    let _hold = member.hold(world).await;
    let links = || services.iter().flat_map(|service| member.links(*service));
    let length = world.options.lease.mul_f64(rng.f64() * MAX_OUTAGE_IN_LEASES);
    links().for_each(how);
    sleep(length).await;
    links().for_each(Proxy::restore);
    format!("{}, for {length:.1?}", member.name)
}

/// Cuts the connection between a COMMIT and its reply. Returns `None` if the process sent no such
/// COMMIT within one lease length.
pub async fn lose_reply(world: &World, member: &Member, commit: &'static str) -> Option<String> {
    let _hold = member.hold(world).await;
    let traps = member.databases.iter().map(|link| Box::pin(link.stall_at(Commit::Reply, commit)));
    let sprung = timeout(world.options.lease, select_all(traps)).await.ok();
    if let Some(((), index, _)) = sprung {
        sleep(COMMIT_TIME).await;
        member.databases[index].cut();
    }
    member.databases.iter().for_each(Proxy::restore);
    sprung.map(|_| member.name.clone())
}
