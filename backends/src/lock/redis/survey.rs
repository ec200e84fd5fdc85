//! Looks for what keeps sentinels or a Redis Cluster from failing over.

use std::collections::BTreeSet;

use super::Redis;
use super::master::info_field;
use super::votes::count_voters;
use crate::lock::survey::{Problem, Survey};

/// Returns `None` for a single Redis.
pub async fn survey(Redis { master, .. }: &Redis) -> Option<Survey> {
    let voters = master.voters.as_ref()?;
    let (poll, info) = tokio::join!(voters.poll(&[], |_| false), master.info("replication"));
    let unreachable = |(address, cause): &_| Problem::unreachable(address, cause);
    let mut problems: Vec<_> = poll.failures.iter().map(unreachable).collect();
    let (known, kind) = (count_voters(&poll.votes, 0), voters.kind());
    let masters: BTreeSet<_> = poll.votes.iter().map(|vote| &vote.master_id).collect();
    if masters.len() > 1 {
        problems.push(Problem::new(
            format!("the {kind} name {} different masters", masters.len()),
            "if this lasts, the addresses in lock_url are not of one group",
        ));
    }
    if (1..voters.listed()).contains(&known) {
        problems.push(Problem::new(
            format!("lock_url lists {} sentinels, but they know of {known}", voters.listed()),
            "list each sentinel once, and let them all watch the same master",
        ));
    } else if (1..3).contains(&known) {
        problems.push(Problem::new(
            format!("with only {known} {kind}, locks stop when one is lost"),
            "run at least three, on separate machines",
        ));
    }
    let replicas = info.ok().and_then(|info| info_field(&info, "connected_slaves")?.parse().ok());
    if replicas == Some(0_u32) {
        problems.push(Problem::new(
            "the master has no replica, so it cannot fail over",
            "give it a replica on another machine",
        ));
    }
    let master = poll.votes.first().map_or("none".into(), |vote| vote.master.to_string());
    let replicas = replicas.unwrap_or_default();
    let summary = format!("{known} {kind} name the master {master}; its replicas: {replicas}");
    Some(Survey { summary, problems })
}
