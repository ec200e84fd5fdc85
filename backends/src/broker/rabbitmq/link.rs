//! A link is one way through the broker: a node to connect to, with queues and a wake-up exchange
//! that no other link uses.
//!
//! A classic queue lives on one node, and a cluster declares nothing while any node is silent. So
//! a cluster gets spare queues in advance. Workers consume from every link, and publishers use the
//! first one that works.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use taskbell_core::name::digest;

use super::endpoint::Endpoint;

/// The first link's queues may be on any node, if they are older than the cluster's URL. Two more
/// links, on different nodes, survive the loss of that one.
const MIN_CLUSTER_LINKS: usize = 3;
const QUEUE_NAME_BYTES: usize = 255;

#[derive(Clone)]
pub struct Link {
    pub index: usize,
    pub endpoint: Endpoint,
    /// Whether there are other links.
    pub is_clustered: bool,
    pub learned: Arc<Learned>,
}

/// What refused declarations have shown about the node. Each refusal is an error in its log.
#[derive(Default)]
pub struct Learned {
    pub is_version_3: AtomicBool,
    /// Some spare queues were declared with the other version's arguments.
    pub has_other_spares: AtomicBool,
}

impl Link {
    /// `endpoints` are sorted, so all processes agree on each link's node.
    pub fn all(endpoints: &[Endpoint]) -> Vec<Self> {
        let is_clustered = endpoints.len() > 1;
        let count = if is_clustered { endpoints.len().max(MIN_CLUSTER_LINKS) } else { 1 };
        let link =
            |(index, endpoint)| Self { index, endpoint, is_clustered, learned: Arc::default() };
        endpoints.iter().cloned().cycle().take(count).enumerate().map(link).collect()
    }

    pub fn is_spare(&self) -> bool {
        self.index > 0
    }

    /// This link's name for a queue or an exchange. The first link keeps the names that a process
    /// with one address uses.
    pub fn name(&self, plain: &str) -> String {
        if !self.is_spare() {
            return plain.to_owned();
        }
        let mut suffix = format!("#spare{}", self.index);
        if plain.len() + suffix.len() > QUEUE_NAME_BYTES {
            suffix = format!("#{}{suffix}", digest(&[plain]));
        }
        let kept = plain.floor_char_boundary(QUEUE_NAME_BYTES - suffix.len());
        format!("{}{suffix}", &plain[..kept])
    }

    /// What it means for tasks that this link fails, for the log.
    pub fn consequence(&self) -> &'static str {
        match self.is_clustered {
            true => "the other nodes are used if they work",
            false => "tasks still run, a little later",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(url: &str) -> Vec<Link> {
        Link::all(&Endpoint::parse_all(&url.into()).unwrap())
    }

    #[test]
    fn the_order_of_addresses_does_not_change_a_links_node() {
        let ways = |url| -> Vec<_> {
            links(url).iter().map(|link| format!("{} {}", link.endpoint, link.name("q"))).collect()
        };
        assert_eq!(ways("amqp://a"), ["a:5672 q"]);
        assert_eq!(ways("amqp://c,a,b"), ["a:5672 q", "b:5672 q#spare1", "c:5672 q#spare2"]);
        assert_eq!(ways("amqp://b,a"), ["a:5672 q", "b:5672 q#spare1", "a:5672 q#spare2"]);
    }

    #[test]
    fn long_names_stay_valid_and_distinct() {
        let spare = &links("amqp://a,b")[1];
        let [a, b] = ["a", "b"].map(|end| spare.name(&("对".repeat(84) + end)));
        assert!(a != b && a.len() <= QUEUE_NAME_BYTES, "{a}");
    }
}
