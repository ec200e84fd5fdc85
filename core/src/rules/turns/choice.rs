//! Chooses the waiters for a queue's room, in turns and within the type's limits.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Answer, Turns, Waiter};
use crate::control::limit::Limit;
use crate::rules::limits::{LimitUsage, QUEUE_AHEAD, Reached};
use crate::time;

/// Under a rate for each group, at least this many groups are tried at once, because many of them
/// may have to wait.
const MIN_TRIED_UNDER_RATE: usize = 64;

/// The groups whose turns are next.
#[derive(Debug)]
pub struct Candidates {
    pub groups: Vec<String>,
    /// Other groups may be ready too.
    has_more: bool,
    /// A group was left out because of `runs_per_group`.
    has_full_group: bool,
    queued: usize,
}

#[derive(Debug, Default)]
pub struct Choice {
    pub waiters: Vec<Waiter>,
    /// The groups that were tried.
    pub groups: Vec<String>,
    /// How many queued runs counted against the limits.
    pub queued_before: usize,
    /// A limit has kept a waiter out.
    pub hit_limit: bool,
    /// That was a limit on runs at once.
    pub hit_runs_limit: bool,
    /// That was a limit of the whole type.
    pub is_type_full: bool,
    /// Room is left, and not every group was tried.
    pub has_unseen_groups: bool,
}

impl Turns {
    /// `running` and `queued` are the type's runs that count against its limits.
    pub fn candidates(
        &self,
        room: usize,
        now: Timestamp,
        limit: &Limit,
        running: &LimitUsage,
        queued: &[(String, usize)],
    ) -> Candidates {
        let queued: HashMap<_, _> =
            queued.iter().map(|(group, runs)| (group.as_str(), *runs)).collect();
        let mut has_full_group = false;
        let has_room = |group: &str| {
            let runs = running.runs_of(group) + queued.get(group).unwrap_or(&0);
            let is_full = limit.runs_per_group.is_some_and(|max| runs >= max as usize);
            has_full_group |= is_full;
            !is_full
        };
        let max =
            if limit.rate_per_group.is_some() { room.max(MIN_TRIED_UNDER_RATE) } else { room };
        let groups = self.next_groups(max, now, has_room);
        Candidates {
            has_more: groups.len() == max,
            has_full_group,
            groups,
            queued: queued.values().sum(),
        }
    }

    /// `usage` must include the queued runs, and the last starts of the candidates.
    pub fn choose(
        &mut self,
        candidates: Candidates,
        room: usize,
        now: Timestamp,
        limit: &Limit,
        mut usage: LimitUsage,
    ) -> Choice {
        let Candidates { groups, has_more, has_full_group, queued } = candidates;
        let mut choice = Choice {
            hit_limit: has_full_group,
            hit_runs_limit: has_full_group,
            ..Choice::default()
        };
        let ask = |group: &str| match usage.next_start(limit, group, now, QUEUE_AHEAD) {
            Ok(_) => {
                usage.add(limit, group, now);
                Answer::Yes
            }
            Err(reached) => {
                choice.hit_limit = true;
                choice.hit_runs_limit |=
                    matches!(reached, Reached::Runs(_) | Reached::RunsPerGroup(_));
                choice.is_type_full |= reached.stops_type();
                match reached {
                    Reached::RatePerGroup { next_start, .. } => {
                        Answer::NotBefore(time::before(next_start, QUEUE_AHEAD))
                    }
                    _ => Answer::No,
                }
            }
        };
        let waiters = self.take(groups.clone(), room, ask);
        Choice {
            has_unseen_groups: has_more && waiters.len() < room,
            waiters,
            groups,
            queued_before: queued,
            ..choice
        }
    }
}
