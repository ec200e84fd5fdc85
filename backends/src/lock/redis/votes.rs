//! Reads which master each sentinel or cluster node names, and finds the one with a majority.

use std::collections::{HashMap, HashSet};

use crate::connect::url::Address;

/// In a larger Redis Cluster, only the nodes with the lowest ids vote.
const MAX_CLUSTER_VOTERS: usize = 7;

/// What one sentinel or cluster node believes.
#[derive(Clone, Debug)]
pub struct Vote {
    /// The same for all addresses of one voter. `None` for a node that has no vote.
    pub voter: Option<String>,
    pub master_id: String,
    pub master: Address,
    /// The other voters that it knows of, including those that are down.
    pub peers: Vec<Address>,
}

impl Vote {
    /// Reads the replies to `SENTINEL GET-MASTER-ADDR-BY-NAME` and `SENTINEL SENTINELS`.
    pub fn of_sentinel((host, port): (String, u16), peers: &[HashMap<String, String>]) -> Self {
        let address = |peer: &HashMap<String, String>| {
            Some(Address { host: peer.get("ip")?.clone(), port: peer.get("port")?.parse().ok()? })
        };
        // Before Redis 6.2 a sentinel does not tell its id, but each lists all ids except its own.
        let mut ids: Vec<_> = peers.iter().filter_map(|peer| peer.get("runid").cloned()).collect();
        ids.sort();
        let master = Address { host, port };
        Self {
            voter: Some(ids.concat()),
            master_id: master.to_string(),
            master,
            peers: peers.iter().filter_map(address).collect(),
        }
    }

    /// Reads the reply of the node at `asked` to `CLUSTER NODES`. Returns `None` if no node serves
    /// the slot. Replicas vote too, so that a failover does not change the voters.
    pub fn of_cluster_node(nodes: &str, slot: u16, asked: &Address, has_tls: bool) -> Option<Self> {
        let node = |line| Node::parse(line, asked, has_tls);
        let mut nodes: Vec<_> = nodes.lines().filter_map(node).collect();
        nodes.sort_by_key(|node| node.id);
        let master = nodes.iter().find(|node| node.serves(slot))?;
        let voters = || nodes.iter().take(MAX_CLUSTER_VOTERS);
        Some(Self {
            voter: voters().find(|node| node.is_myself).map(|node| node.id.to_owned()),
            master_id: master.id.to_owned(),
            master: master.address.clone(),
            peers: voters().filter(|it| !it.is_myself).map(|it| it.address.clone()).collect(),
        })
    }

    pub fn voters(&self) -> usize {
        self.peers.len() + usize::from(self.voter.is_some())
    }
}

/// How many voters there are, given that there are at least `listed`.
pub fn count_voters(votes: &[Vote], listed: usize) -> usize {
    votes.iter().map(Vote::voters).fold(listed, usize::max)
}

/// Returns the master that more than half of the voters name.
pub fn majority(votes: &[Vote], listed: usize) -> Option<&Address> {
    let voters = count_voters(votes, listed);
    let has_majority = |candidate: &&Vote| {
        let alike = votes.iter().filter(|vote| vote.master_id == candidate.master_id);
        2 * alike.filter_map(|vote| vote.voter.as_ref()).collect::<HashSet<_>>().len() > voters
    };
    votes.iter().find(has_majority).map(|vote| &vote.master)
}

struct Node<'a> {
    id: &'a str,
    address: Address,
    is_myself: bool,
    slots: Vec<&'a str>,
}

impl<'a> Node<'a> {
    /// A line is `<id> <ip>:<port>@<bus port>[,<host name>] <flags>`, five more fields, and slots.
    fn parse(line: &'a str, asked: &Address, has_tls: bool) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let (id, location, flags) = (fields.next()?, fields.next()?, fields.next()?);
        let has_flag = |flag| flags.split(',').any(|given| given == flag);
        if has_flag("handshake") || has_flag("noaddr") {
            return None;
        }
        let (ip, port) = location.split(['@', ',']).next()?.rsplit_once(':')?;
        // A certificate is more likely to hold the name.
        let name = location.split(',').nth(1).filter(|_| has_tls).unwrap_or_default();
        let host = [name, ip, &asked.host].into_iter().find(|host| !host.is_empty())?;
        let address = Address { host: host.to_owned(), port: port.parse().ok()? };
        Some(Self { id, address, is_myself: has_flag("myself"), slots: fields.skip(5).collect() })
    }

    fn serves(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sentinel(me: u16, master: u16) -> Vote {
        let peer = |id: u16| {
            let fields = [("ip", "s".into()), ("port", id.to_string()), ("runid", id.to_string())];
            fields.map(|(name, value)| (name.to_owned(), value)).into()
        };
        let peers: Vec<_> = (1..=3).filter(|id| *id != me).map(peer).collect();
        Vote::of_sentinel(("m".into(), master), &peers)
    }

    #[test]
    fn a_master_needs_most_of_the_known_sentinels() {
        let port = |votes: &[Vote], listed| majority(votes, listed).map(|master| master.port);
        assert_eq!(port(&[sentinel(1, 7)], 1), None);
        assert_eq!(port(&[sentinel(1, 7), sentinel(1, 7), sentinel(2, 8)], 3), None);
        assert_eq!(port(&[sentinel(1, 7), sentinel(2, 8), sentinel(3, 8)], 3), Some(8));
        assert_eq!(port(&[Vote::of_sentinel(("m".into(), 7), &[])], 3), None);
    }

    #[test]
    fn a_moving_slot_still_belongs_to_its_source() {
        let nodes = "b :1@11 myself,master - 0 0 1 connected 0-4 [9-<-a]\n\
                     a ::1:2@12,two.test master - 0 0 2 connected 5-8 9\n\
                     c 10.0.0.3:3@13 slave,fail a 0 0 2 disconnected\n\
                     d :0@0 master,noaddr - 0 0 0 disconnected\n";
        let asked = Address { host: "asked".into(), port: 1 };
        let vote = |slot, has_tls| Vote::of_cluster_node(nodes, slot, &asked, has_tls);
        let master = |slot, has_tls| vote(slot, has_tls).unwrap().master.to_string();
        assert_eq!([master(4, false), master(9, false)], ["asked:1", "[::1]:2"]);
        assert_eq!(master(5, true), "two.test:2");
        assert!(vote(10, false).is_none() && vote(0, false).unwrap().voters() == 3);
    }

    #[test]
    fn a_large_cluster_has_few_voters() {
        let line = |id: usize| {
            format!("{id} h:{id}@1 {} - 0 0 1 connected {id}\n", ["slave", "myself"][id / 9])
        };
        let (nodes, asked) =
            (String::from_iter((1..=9).map(line)), Address { host: "h".into(), port: 9 });
        let vote = Vote::of_cluster_node(&nodes, 9, &asked, false).unwrap();
        assert_eq!((vote.voters(), vote.voter), (MAX_CLUSTER_VOTERS, None));
    }
}
