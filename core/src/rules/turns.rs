//! Fair turns: the order in which the groups of one queue get their runs queued.
//!
//! A server keeps the first few waiters of each group in memory. They are only hints: the store
//! checks each before it queues it.

mod choice;
mod length;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use jiff::Timestamp;

pub use self::choice::{Candidates, Choice};
pub use self::length::{MAX_QUEUE_WAIT, QueueLength};

/// Where waiters are stored. On a tie, a group's runs go before its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// `TaskRun`, in the state `limited`.
    Runs,
    /// `Task`: due, with no open round.
    Tasks,
}

/// A run or a due task that waits for its turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub source: Source,
    pub planned_at: Timestamp,
    pub task_id: String,
    pub shard: u32,
}

/// The first waiters of one group in one source, in order.
#[derive(Clone, Debug, Default)]
pub struct Waiters {
    pub first: VecDeque<Waiter>,
    /// The store may have more behind them.
    pub has_more: bool,
}

/// Whether a group may queue one more run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
    /// It need not be asked again before this time.
    NotBefore(Timestamp),
}

#[derive(Debug, Default)]
struct Group {
    name: String,
    sources: [Waiters; 2],
    not_before: Option<Timestamp>,
}

impl Group {
    fn is_empty(&self) -> bool {
        self.sources.iter().all(|source| source.first.is_empty() && !source.has_more)
    }

    /// The source with the earliest waiter. `None` if that is not known without a read.
    fn next_source(&mut self) -> Option<&mut Waiters> {
        let sources = self.sources.iter_mut().filter(|it| it.has_more || !it.first.is_empty());
        let first = sources.min_by_key(|it| it.first.front().map(|waiter| waiter.planned_at))?;
        Some(first).filter(|it| !it.first.is_empty())
    }
}

/// The groups that have waiters, in the order of their next turns.
#[derive(Debug, Default)]
pub struct Turns {
    by_position: BTreeMap<u64, Group>,
    positions: HashMap<String, u64>,
    last_position: u64,
}

impl Turns {
    pub fn groups(&self) -> usize {
        self.positions.len()
    }

    pub fn contains(&self, group: &str) -> bool {
        self.positions.contains_key(group)
    }

    /// Records waiters that a scan has come across. A longer list with the same first waiter is kept.
    pub fn found(&mut self, group: &str, source: Source, mut waiters: Waiters) {
        if let Some(known) =
            self.positions.get(group).map(|it| &self.by_position[it].sources[source as usize])
        {
            if known.first.front() == waiters.first.front()
                && known.first.len() > waiters.first.len()
            {
                return;
            }
            waiters.has_more |= known.has_more;
        }
        self.replace(group, source, waiters);
    }

    /// Records the result of reading one group. A new group goes last.
    pub fn replace(&mut self, group: &str, source: Source, waiters: Waiters) {
        let position = match self.positions.get(group) {
            Some(position) => *position,
            None => self.push(Group { name: group.to_owned(), ..Group::default() }),
        };
        let known = self.by_position.get_mut(&position).expect("each position has a group");
        // A run that has come back may have given back its start.
        if source == Source::Runs
            && known.sources[source as usize].first.front() != waiters.first.front()
        {
            known.not_before = None;
        }
        known.sources[source as usize] = waiters;
        // A task that has been opened meanwhile waits as a run.
        let [runs, tasks] = &mut known.sources;
        let opened: HashSet<_> = runs.first.iter().map(|run| &run.task_id).collect();
        tasks.first.retain(|task| !opened.contains(&task.task_id));
        if known.is_empty() {
            self.remove(group);
        }
    }

    /// The first `max` groups that are ready at `now` and that `may_start` accepts.
    fn next_groups(
        &self,
        max: usize,
        now: Timestamp,
        mut may_start: impl FnMut(&str) -> bool,
    ) -> Vec<String> {
        let ready = self.by_position.values().filter(|group| group.not_before <= Some(now));
        ready.map(|group| &group.name).filter(|name| may_start(name)).take(max).cloned().collect()
    }

    /// Has these groups read again, because what is known of them is stale.
    pub fn forget_waiters(&mut self, groups: &[String]) {
        for position in groups.iter().filter_map(|name| self.positions.get(name)) {
            for source in
                self.by_position.get_mut(position).into_iter().flat_map(|group| &mut group.sources)
            {
                source.has_more |= !std::mem::take(&mut source.first).is_empty();
            }
        }
    }

    /// Makes every group ready, because the limit or the clock has changed.
    pub fn clear_waits(&mut self) {
        self.by_position.values_mut().for_each(|group| group.not_before = None);
    }

    /// Those of `groups` that have more in `source`, and fewer than `wanted` known.
    pub fn short_of<'a>(
        &self,
        groups: &'a [String],
        source: Source,
        wanted: usize,
    ) -> Vec<&'a str> {
        let is_short = |name: &&str| {
            let known =
                self.positions.get(*name).map(|it| &self.by_position[it].sources[source as usize]);
            known.is_some_and(|known| known.has_more && known.first.len() < wanted)
        };
        groups.iter().map(String::as_str).filter(is_short).collect()
    }

    /// Takes up to `max` waiters, one from each of `groups` in turn. A group that has had a turn goes
    /// last, and one that `ask` refuses keeps its position.
    fn take(
        &mut self,
        groups: Vec<String>,
        max: usize,
        mut ask: impl FnMut(&str) -> Answer,
    ) -> Vec<Waiter> {
        let mut taken = Vec::new();
        let mut groups = VecDeque::from(groups);
        while taken.len() < max
            && let Some(name) = groups.pop_front()
        {
            let group = self.positions.get(&name).and_then(|it| self.by_position.get_mut(it));
            let Some(group) = group else { continue };
            let Some(source) = group.next_source() else { continue };
            match ask(&name) {
                Answer::No => {}
                Answer::NotBefore(time) => group.not_before = Some(time),
                Answer::Yes => {
                    taken.extend(source.first.pop_front());
                    if let Some(group) = self.remove(&name).filter(|group| !group.is_empty()) {
                        self.push(group);
                        groups.push_back(name);
                    }
                }
            }
        }
        taken
    }

    fn push(&mut self, group: Group) -> u64 {
        self.last_position += 1;
        self.positions.insert(group.name.clone(), self.last_position);
        self.by_position.insert(self.last_position, group);
        self.last_position
    }

    fn remove(&mut self, group: &str) -> Option<Group> {
        self.by_position.remove(&self.positions.remove(group)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(100, 0);

    /// Each waiter's id is its group and its planned second.
    fn found(turns: &mut Turns, group: &str, source: Source, seconds: &[i64], has_more: bool) {
        let waiter = |second: &i64| Waiter {
            source,
            planned_at: Timestamp::constant(*second, 0),
            task_id: format!("{group}{second}"),
            shard: 0,
        };
        turns.found(
            group,
            source,
            Waiters { first: seconds.iter().map(waiter).collect(), has_more },
        );
    }

    fn take(turns: &mut Turns, max: usize, ask: impl FnMut(&str) -> Answer) -> String {
        let groups = turns.next_groups(max, NOW, |_| true);
        Vec::from_iter(turns.take(groups, max, ask).into_iter().map(|it| it.task_id)).join(" ")
    }

    #[test]
    fn groups_alternate_across_calls_and_each_goes_by_planned_time() {
        let mut turns = Turns::default();
        found(&mut turns, "a", Source::Tasks, &[1, 3, 4], false);
        found(&mut turns, "a", Source::Runs, &[2], false);
        found(&mut turns, "b", Source::Tasks, &[8, 9], false);
        assert_eq!(take(&mut turns, 3, |_| Answer::Yes), "a1 b8 a2");
        found(&mut turns, "c", Source::Tasks, &[7], false);
        assert_eq!(take(&mut turns, 9, |_| Answer::Yes), "b9 a3 c7 a4");
        assert_eq!(turns.groups(), 0);
    }

    #[test]
    fn a_refused_group_takes_no_room_and_goes_first_when_it_is_ready() {
        let mut turns = Turns::default();
        found(&mut turns, "a", Source::Tasks, &[1], false);
        found(&mut turns, "b", Source::Tasks, &[1, 2, 3, 4], false);
        let later = Timestamp::constant(200, 0);
        let ask = |group: &str| if group == "a" { Answer::NotBefore(later) } else { Answer::Yes };
        assert_eq!(take(&mut turns, 2, ask), "b1 b2");
        assert_eq!(take(&mut turns, 1, |_| Answer::Yes), "b3");
        turns.clear_waits();
        assert_eq!(take(&mut turns, 2, |_| Answer::Yes), "a1 b4");
    }

    #[test]
    fn a_task_does_not_pass_runs_that_have_yet_to_be_read() {
        let mut turns = Turns::default();
        found(&mut turns, "a", Source::Runs, &[1], true);
        found(&mut turns, "a", Source::Tasks, &[5], false);
        assert_eq!(take(&mut turns, 9, |_| Answer::Yes), "a1");
        assert_eq!(turns.short_of(&["a".into()], Source::Runs, 1), ["a"]);
        turns.replace("a", Source::Runs, Waiters::default());
        assert_eq!(take(&mut turns, 9, |_| Answer::Yes), "a5");
    }
}
