//! Asks the sentinels, or the nodes of a Redis Cluster, which server is the master.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use redis::ErrorKind;
use tokio::task::JoinSet;

use super::connections::{Connection, Connections};
use super::target::{Target, Topology};
use super::votes::{Vote, count_voters, majority};
use crate::connect::url::Address;
use crate::lock::service::{Failure, ServiceResult};

pub struct Voters {
    connections: Connections,
    seeds: Vec<Address>,
    subject: Subject,
    has_tls: bool,
}

enum Subject {
    MasterNamed(String),
    SlotOfKey(String),
}

/// The answers so far.
#[derive(Default)]
pub struct Poll {
    pub votes: Vec<Vote>,
    pub failures: Vec<(Address, Failure)>,
}

impl Voters {
    /// Returns `None` for a single Redis. `key` is any key of the locks.
    pub fn new(target: &Target, key: &str, timeout: Duration) -> Option<Arc<Self>> {
        let (subject, login) = match &target.topology {
            Topology::Single => return None,
            Topology::Sentinel { master, login } => (Subject::MasterNamed(master.clone()), login),
            Topology::Cluster => (Subject::SlotOfKey(key.to_owned()), &target.login),
        };
        Some(Arc::new(Self {
            connections: Connections::new(target.has_tls, login.clone(), timeout),
            seeds: target.addresses.clone(),
            subject,
            has_tls: target.has_tls,
        }))
    }

    /// The fewest voters that there can be. A sentinel that has just been reset knows no others.
    pub fn listed(&self) -> usize {
        match self.subject {
            Subject::MasterNamed(_) => self.seeds.len(),
            Subject::SlotOfKey(_) => 1,
        }
    }

    /// Returns the master as soon as a majority has named it. `known` holds the voters that the last
    /// poll learned of, so that the URL's own addresses may be down.
    pub async fn elect(self: &Arc<Self>, known: &mut Vec<Address>) -> ServiceResult<Address> {
        let poll = self.poll(known, |votes| majority(votes, self.listed()).is_some()).await;
        if let Some(master) = majority(&poll.votes, self.listed()) {
            *known = poll.votes.iter().flat_map(|vote| vote.peers.clone()).collect();
            return Ok(master.clone());
        }
        let (voters, kind) = (count_voters(&poll.votes, self.listed()), self.kind());
        let failures = poll.failures.iter().map(|(address, cause)| format!("; {address}: {cause}"));
        let what = match poll.votes.is_empty() {
            true => format!("none of the {kind} names a master"),
            false => format!("no majority of the {voters} {kind} names one master"),
        };
        Err(Failure(what + &String::from_iter(failures)))
    }

    pub fn kind(&self) -> &'static str {
        match self.subject {
            Subject::MasterNamed(_) => "sentinels",
            Subject::SlotOfKey(_) => "nodes",
        }
    }

    /// Asks the URL's addresses until `is_enough`. If they are too few or one fails, it also asks
    /// the voters that it has learned of, whose addresses may not suit a certificate.
    pub async fn poll(
        self: &Arc<Self>,
        known: &[Address],
        is_enough: impl Fn(&[Vote]) -> bool,
    ) -> Poll {
        let (mut poll, mut asked, mut answers) = (Poll::default(), HashSet::new(), JoinSet::new());
        let mut wanted = self.seeds.clone();
        // The only seed may be silent, which takes as long to find out as the caller can wait.
        if self.seeds.len() == 1 || self.listed() < self.seeds.len() {
            wanted.extend_from_slice(known);
        }
        while !is_enough(&poll.votes) {
            for address in wanted.drain(..).filter(|address| asked.insert(address.clone())) {
                let voters = self.clone();
                answers.spawn(async move { (voters.ask(&address).await, address) });
            }
            match answers.join_next().await {
                Some(Ok((Ok(vote), _))) => poll.votes.push(vote),
                Some(Ok((Err(cause), address))) => poll.failures.push((address, cause)),
                Some(Err(_)) | None => break,
            }
            let has_voteless = poll.votes.iter().any(|vote| vote.voter.is_none());
            let are_too_few = self.seeds.len() < count_voters(&poll.votes, 0) || has_voteless;
            if are_too_few || !poll.failures.is_empty() {
                let learned = poll.votes.iter().flat_map(|vote| &vote.peers);
                wanted.extend(learned.chain(known).cloned());
            }
        }
        // A slow voter's connection is kept for the next poll.
        answers.detach_all();
        poll.failures.sort_by(|a, b| a.0.cmp(&b.0));
        poll
    }

    async fn ask(&self, address: &Address) -> ServiceResult<Vote> {
        match &self.subject {
            Subject::MasterNamed(name) => self.ask_sentinel(address, name).await,
            Subject::SlotOfKey(key) => {
                let ask = |mut connection: Connection| async move {
                    let mut both = redis::pipe();
                    both.cmd("CLUSTER").arg("KEYSLOT").arg(key).cmd("CLUSTER").arg("NODES");
                    both.query_async::<(u16, String)>(&mut connection).await
                };
                let (slot, nodes) = self.connections.request(address, ask).await?;
                Vote::of_cluster_node(&nodes, slot, address, self.has_tls)
                    .ok_or_else(|| Failure(format!("no node serves slot {slot}")))
            }
        }
    }

    async fn ask_sentinel(&self, address: &Address, name: &str) -> ServiceResult<Vote> {
        let ask = |mut connection: Connection| async move {
            let mut both = redis::pipe();
            for question in ["GET-MASTER-ADDR-BY-NAME", "SENTINELS"] {
                both.cmd("SENTINEL").arg(question).arg(name);
            }
            both.query_async::<(_, Vec<HashMap<_, _>>)>(&mut connection).await
        };
        match self.connections.request(address, ask).await {
            Ok((master, peers)) => Ok(Vote::of_sentinel(master, &peers)),
            Err(error)
                if error.kind() == ErrorKind::AuthenticationFailed
                    || error.code() == Some("NOAUTH") =>
            {
                Err(Failure("the sentinel refuses the login; check sentinelPassword".into()))
            }
            // Redis's reply would repeat the master's name.
            Err(error) if error.detail().is_some_and(|it| it.starts_with("unknown command")) => {
                Err(Failure("it is not a sentinel".into()))
            }
            Err(error) => Err(error.into()),
        }
    }
}
