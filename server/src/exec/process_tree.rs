//! Tracks a command's processes and their resource usage, by scanning `/proc`.

use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{io, mem};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getsid};

use super::proc::{self, Process};
use super::tag::AttemptTag;

/// The leader's process group, the processes that the tag covers, and the descendants of both.
pub struct ProcessTree {
    leader: Option<i32>,
    tag: AttemptTag,
    spares_daemons: bool,
    members: HashMap<i32, Process>,
    /// Processes known not to be members. They are not read again, which keeps a refresh cheap on a
    /// busy machine.
    non_members: HashSet<i32>,
    /// The CPU time of ended members whose parent was not a member. The kernel adds the time of the
    /// others to their parent's.
    ticks_of_orphans: u64,
}

impl ProcessTree {
    pub fn new(leader: Option<Pid>, tag: AttemptTag) -> Self {
        Self {
            leader: leader.map(Pid::as_raw),
            tag,
            spares_daemons: false,
            members: HashMap::new(),
            non_members: HashSet::new(),
            ticks_of_orphans: 0,
        }
    }

    /// From now on, processes outside the worker's session are not members.
    pub fn spare_daemons(&mut self) {
        self.spares_daemons = true;
    }

    pub fn refresh(&mut self) -> io::Result<()> {
        let mut ids = proc::process_ids()?;
        self.non_members.retain(|id| ids.contains(id));
        // Exclude the worker, which has the tag itself while it starts the command.
        ids.remove(&getpid().as_raw());
        if self.spares_daemons {
            let session = getsid(None);
            ids.retain(|id| getsid(Some(Pid::from_raw(*id))) == session);
        }
        let mut seen = HashMap::new();
        let mut tagged = HashSet::new();
        for &id in ids.difference(&self.non_members) {
            if let Some(process) = proc::stat(id)? {
                seen.insert(id, process);
            }
            if !self.members.contains_key(&id)
                && AttemptTag::of_process(id)?.is_some_and(|other| self.tag.covers(other))
            {
                tagged.insert(id);
            }
        }
        self.update_members(seen, &tagged);
        Ok(())
    }

    fn update_members(&mut self, mut seen: HashMap<i32, Process>, tagged: &HashSet<i32>) {
        let before = mem::take(&mut self.members);
        let is_among = |all: &HashMap<i32, Process>, id: &i32, process: &Process| {
            all.get(id).is_some_and(|known| known.started == process.started)
        };
        loop {
            let joining = seen.extract_if(|id, process| {
                Some(process.group) == self.leader
                    || tagged.contains(id)
                    || self.members.contains_key(&process.parent)
                    || is_among(&before, id, process)
            });
            let joining: Vec<_> = joining.collect();
            if joining.is_empty() {
                break;
            }
            self.members.extend(joining);
        }
        self.non_members.extend(seen.into_keys());
        for (id, process) in &before {
            if !is_among(&self.members, id, process) && !before.contains_key(&process.parent) {
                self.ticks_of_orphans += process.ticks;
            }
        }
    }

    pub fn cpu_time(&self) -> Duration {
        let ticks =
            self.ticks_of_orphans + self.members.values().map(|process| process.ticks).sum::<u64>();
        proc::ticks_to_duration(ticks)
    }

    /// An upper bound on [`memory`](Self::memory) that needs no further reads.
    pub fn resident_bytes(&self) -> u64 {
        self.members.values().map(|process| process.resident_bytes).sum()
    }

    /// The bytes in RAM that are not backed by a file. Shared pages count once, where that can be
    /// measured.
    pub fn memory(&self) -> u64 {
        self.members
            .iter()
            .map(|(&id, process)| proc::anonymous_memory(id).unwrap_or(process.resident_bytes))
            .sum()
    }

    /// Signals each member once, and returns whether any was alive.
    pub fn signal(&self, signal: Option<Signal>) -> bool {
        let mut targets = HashSet::new();
        let own = getpid().as_raw();
        for (&id, process) in &self.members {
            if !process.is_zombie {
                // A negative id signals the whole group, including a child that is just being
                // forked.
                targets.insert(if Some(process.group) == self.leader {
                    -process.group
                } else {
                    id
                });
            } else if process.parent == own && Some(id) != self.leader {
                // As a container's PID 1, the worker inherits orphans and must reap them.
                let _ = waitpid(Pid::from_raw(id), Some(WaitPidFlag::WNOHANG));
            }
        }
        // This fails for a process that has just ended.
        for &id in &targets {
            let _ = kill(Pid::from_raw(id), signal);
        }
        !targets.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Updates the tree with processes given as (id, parent, group, start time), each of which has
    /// used one second. Returns the members and their CPU seconds.
    fn see(tree: &mut ProcessTree, processes: &[(i32, i32, i32, u64)]) -> (Vec<i32>, u64) {
        let ticks = proc::ticks_per_second();
        let process = |&(id, parent, group, started): &(i32, i32, i32, u64)| {
            (id, Process { parent, group, ticks, started, resident_bytes: 0, is_zombie: false })
        };
        tree.update_members(processes.iter().map(process).collect(), &HashSet::new());
        let mut ids: Vec<_> = tree.members.keys().copied().collect();
        ids.sort();
        (ids, tree.cpu_time().as_secs())
    }

    #[test]
    fn members_are_followed_out_of_the_group_and_orphans_keep_their_time() {
        let mut tree = ProcessTree::new(Some(Pid::from_raw(10)), AttemptTag::new("a", 0, 1));
        let leader = (10, 5, 10, 0);
        let first = [leader, (11, 10, 11, 0), (12, 11, 11, 0), (13, 1, 10, 0), (14, 5, 14, 0)];
        assert_eq!(see(&mut tree, &first), (vec![10, 11, 12, 13], 4));
        // The kernel would have added 11's second to the leader's.
        assert_eq!(see(&mut tree, &[leader, (12, 1, 11, 0)]), (vec![10, 12], 3));
        assert_eq!(see(&mut tree, &[leader, (12, 1, 12, 99)]), (vec![10], 3));
    }
}
