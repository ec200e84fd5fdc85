//! How a round's shards are spread over workers.

use std::fmt;
use std::str::FromStr;

use crate::name::Name;
use crate::text;

/// The `strategy` option.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Strategy {
    /// Whichever worker is free, so a slow one holds nobody up.
    #[default]
    Any,
    /// Equal blocks, with the remainder going to the first workers.
    Average,
    /// `Average`, over the workers in reverse if the hash of the task's id is even.
    Odevity,
    /// `Average`, starting from the worker that the hash of the task's id picks.
    RoundRobin,
    /// Blocks in proportion to each worker's slots.
    Weighted,
    /// One that the workers registered under this name.
    Custom(String),
}

const BUILT_IN: [(&str, Strategy); 5] = [
    ("any", Strategy::Any),
    ("average", Strategy::Average),
    ("odevity", Strategy::Odevity),
    ("round_robin", Strategy::RoundRobin),
    ("weighted", Strategy::Weighted),
];

#[warn(missing_docs)]
impl Strategy {
    /// Returns the index of each shard's worker. `slots` has an entry for each worker, in the order
    /// of their ids. Returns `None` if there are no workers, and for `Any` and `Custom`.
    #[doc(hidden)]
    pub fn assign(&self, task_id: &str, shards: u32, slots: &[usize]) -> Option<Vec<usize>> {
        if slots.is_empty() {
            return None;
        }
        let shards = shards as usize;
        let workers = slots.len();
        let hash = java_hash(task_id);
        let block = shards / workers;
        let average = (0..shards).map(|shard| match shard.checked_sub(block * workers) {
            Some(left_over) => left_over,
            None => shard / block,
        });
        Some(match self {
            Self::Any | Self::Custom(_) => return None,
            Self::Odevity if hash % 2 == 0 => average.map(|place| workers - 1 - place).collect(),
            Self::Average | Self::Odevity => average.collect(),
            Self::RoundRobin => {
                average.map(|place| (place + hash.unsigned_abs() as usize) % workers).collect()
            }
            Self::Weighted => weighted(shards, slots),
        })
    }
}

/// Each worker gets its share rounded down, and the largest remainders get one more.
fn weighted(shards: usize, slots: &[usize]) -> Vec<usize> {
    let total = slots.iter().sum::<usize>().max(1);
    let mut counts: Vec<_> = slots.iter().map(|slots| shards * slots / total).collect();
    let mut by_remainder: Vec<_> = (0..slots.len()).collect();
    by_remainder.sort_by_key(|worker| std::cmp::Reverse(shards * slots[*worker] % total));
    let left_over = shards - counts.iter().sum::<usize>();
    by_remainder.into_iter().cycle().take(left_over).for_each(|worker| counts[worker] += 1);
    let blocks = counts.into_iter().enumerate();
    blocks.flat_map(|(worker, count)| std::iter::repeat_n(worker, count)).collect()
}

/// Java's `String.hashCode`, so that a job keeps its assignment when it comes from ElasticJob.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |text| text::to_plain(text).to_lowercase();
        // The name's look-alike characters are kept, because it must equal the name that workers
        // registered.
        let custom = text.split_once([':', '：']).filter(|(word, _)| plain(word) == "custom");
        if let Some(name) = Name::optional(custom.map(|(_, name)| name)) {
            return Ok(Self::Custom(name.to_string()));
        }
        let word = plain(text).replace("avg_allocation", "average").replace('-', "_");
        let found = BUILT_IN.into_iter().find(|(name, _)| *name == word);
        found.map(|(_, strategy)| strategy).ok_or_else(|| {
            format!("{text:?} is not any, average, odevity, round_robin, weighted or custom:NAME")
        })
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(name) => write!(f, "custom:{name}"),
            _ => {
                let built_in = BUILT_IN.into_iter().find(|(_, strategy)| strategy == self);
                f.write_str(built_in.map_or("", |(name, _)| name))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each worker's shards, as in `0,1|2|`.
    fn spread(strategy: &str, task_id: &str, shards: u32, slots: &[usize]) -> String {
        let owners = strategy.parse::<Strategy>().unwrap().assign(task_id, shards, slots).unwrap();
        let of = |worker| {
            let shards = owners.iter().enumerate().filter(|(_, owner)| **owner == worker);
            shards.map(|(shard, _)| shard.to_string()).collect::<Vec<_>>().join(",")
        };
        (0..slots.len()).map(of).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn elasticjobs_strategies_assign_as_they_do_there() {
        assert_eq!(spread("average", "a", 3, &[1]), "0,1,2");
        assert_eq!(Strategy::Average.assign("a", 3, &[]), None);
        for (strategy, task_id, shards, expected) in [
            ("average", "a", 2, "0|1|"),
            ("average", "a", 8, "0,1,6|2,3,7|4,5"),
            ("average", "a", 9, "0,1,2|3,4,5|6,7,8"),
            ("AVG_ALLOCATION", "a", 10, "0,1,2,9|3,4,5|6,7,8"),
            ("odevity", "1", 2, "0|1|"),
            ("odevity", "0", 2, "|1|0"),
            ("round_robin", "1", 2, "|0|1"),
            ("round_robin", "2", 2, "1||0"),
            ("Round-Robin", "3", 2, "0|1|"),
            ("round_robin", "polygenelubricants", 1, "||0"),
        ] {
            assert_eq!(
                spread(strategy, task_id, shards, &[1; 3]),
                expected,
                "{strategy} {task_id}"
            );
        }
    }

    #[test]
    fn the_hash_is_javas() {
        let hashes =
            ["test_job", "target_clear_task_us", "对账", "polygenelubricants"].map(java_hash);
        assert_eq!(hashes, [-1146456432, 1754137976, 766029, i32::MIN]);
    }

    #[test]
    fn weighted_follows_the_slots() {
        assert_eq!(spread("weighted", "a", 8, &[4, 12]), "0,1|2,3,4,5,6,7");
        assert_eq!(spread("weighted", "a", 3, &[1, 5, 4]), "|0,1|2");
        assert_eq!(spread("weighted", "a", 1, &[1, 2]), "|0");
    }
}
