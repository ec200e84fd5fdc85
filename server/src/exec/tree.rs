//! A command and all that it has started, and what they use, as Linux's `/proc` shows it.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::time::Duration;
use std::{fs, mem};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, SysconfVar, getpid, getsid, sysconf};

use super::mark::Mark;

/// The leader's process group, the processes that the mark covers, and the descendants of both.
pub struct Tree {
    leader: Option<i32>,
    mark: Mark,
    spares_daemons: bool,
    members: HashMap<i32, Process>,
    /// Each is read only once, which keeps a refresh cheap on a busy machine.
    strangers: HashSet<i32>,
    /// Of members that ended with no member as their parent, to whose own time it would be added.
    ticks_of_orphans: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Process {
    parent: i32,
    group: i32,
    /// CPU time, with that of the children that it has waited for.
    ticks: u64,
    /// Tells it from a later process with the same id.
    started: u64,
    resident_pages: u64,
    is_zombie: bool,
}

impl Tree {
    pub fn new(leader: Option<Pid>, mark: Mark) -> Self {
        let (spares_daemons, members, strangers, ticks_of_orphans) = Default::default();
        let leader = leader.map(Pid::as_raw);
        Self { leader, mark, spares_daemons, members, strangers, ticks_of_orphans }
    }

    /// From now on, a process in another session than the worker's is no member.
    pub fn spare_daemons(&mut self) {
        self.spares_daemons = true;
    }

    /// Whether there is a `/proc`, and it numbers processes as this one does.
    pub fn is_visible() -> bool {
        fs::read_link("/proc/self")
            .is_ok_and(|id| *id.as_os_str() == *std::process::id().to_string())
    }

    pub fn refresh(&mut self) -> io::Result<()> {
        let mut ids = HashSet::new();
        for entry in fs::read_dir("/proc")? {
            ids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
        }
        self.strangers.retain(|id| ids.contains(id));
        // The worker has the mark itself while it starts the command.
        ids.remove(&getpid().as_raw());
        if self.spares_daemons {
            let session = getsid(None);
            ids.retain(|id| getsid(Some(Pid::from_raw(*id))) == session);
        }
        let (mut seen, mut marked) = (HashMap::new(), HashSet::new());
        for &id in ids.difference(&self.strangers) {
            seen.extend(
                read(id, "stat")?.and_then(|text| Process::parse(&text)).map(|it| (id, it)),
            );
            if !self.members.contains_key(&id) {
                let mark = read(id, "limits")?.and_then(|text| Mark::parse(&text));
                marked.extend(mark.filter(|it| self.mark.covers(*it)).map(|_| id));
            }
        }
        self.sort_out(seen, &marked);
        Ok(())
    }

    fn sort_out(&mut self, mut seen: HashMap<i32, Process>, marked: &HashSet<i32>) {
        let before = mem::take(&mut self.members);
        let is_among = |all: &HashMap<i32, Process>, id: &i32, process: &Process| {
            all.get(id).is_some_and(|it| it.started == process.started)
        };
        loop {
            let joining = seen.extract_if(|id, it| {
                Some(it.group) == self.leader
                    || marked.contains(id)
                    || self.members.contains_key(&it.parent)
                    || is_among(&before, id, it)
            });
            let joining: Vec<_> = joining.collect();
            if joining.is_empty() {
                break;
            }
            self.members.extend(joining);
        }
        self.strangers.extend(seen.into_keys());
        for (id, process) in &before {
            if !is_among(&self.members, id, process) && !before.contains_key(&process.parent) {
                self.ticks_of_orphans += process.ticks;
            }
        }
    }

    pub fn cpu_time(&self) -> Duration {
        let ticks = self.ticks_of_orphans + self.members.values().map(|it| it.ticks).sum::<u64>();
        Duration::from_millis(ticks * 1000 / system(SysconfVar::CLK_TCK).unwrap_or(100))
    }

    /// Never less than [`memory`](Self::memory), and costs nothing to work out.
    pub fn resident(&self) -> u64 {
        self.members.values().map(Process::resident).sum()
    }

    /// Bytes in RAM that no file backs. A page that processes share counts once.
    pub fn memory(&self) -> u64 {
        let of = |(&id, process): (&i32, &Process)| {
            let sum = |file, names| sum_of(&read(id, file).ok()??, names);
            // The first is closed to a worker that may not trace the process.
            sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
                .or_else(|| sum("status", ["RssAnon:", "RssShmem:"]))
                .unwrap_or_else(|| process.resident())
        };
        self.members.iter().map(of).sum()
    }

    /// Signals each member once, and says whether any was alive.
    pub fn signal(&self, signal: Option<Signal>) -> bool {
        let (mut targets, own) = (HashSet::new(), getpid().as_raw());
        for (&id, it) in &self.members {
            if !it.is_zombie {
                // A negative id is a group's, which also reaches a child that is just being forked.
                targets.insert(if Some(it.group) == self.leader { -it.group } else { id });
            } else if it.parent == own && Some(id) != self.leader {
                // As a container's first process we inherit orphans.
                let _ = waitpid(Pid::from_raw(id), Some(WaitPidFlag::WNOHANG));
            }
        }
        // It fails for what has just ended.
        targets.iter().for_each(|id| _ = kill(Pid::from_raw(*id), signal));
        !targets.is_empty()
    }
}

impl Process {
    fn parse(stat: &str) -> Option<Self> {
        // The program's name is the second field, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)? as i32,
            group: field(5)? as i32,
            ticks: (14..=17).map(field).sum::<Option<u64>>()?,
            started: field(22)?,
            resident_pages: field(24)?,
            // One whose first thread has ended looks like a zombie while its others go on.
            is_zombie: fields[0] == "Z" && field(20)? <= 1,
        })
    }

    fn resident(&self) -> u64 {
        self.resident_pages * system(SysconfVar::PAGE_SIZE).unwrap_or(4096)
    }
}

/// `None` if the process has ended, or is hidden from us.
fn read(id: i32, file: &str) -> io::Result<Option<String>> {
    let is_absent = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
            || error.raw_os_error() == Some(Errno::ESRCH as i32)
    };
    match fs::read(format!("/proc/{id}/{file}")) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The bytes of lines such as `RssAnon:  1024 kB`.
fn sum_of(text: &str, names: [&str; 2]) -> Option<u64> {
    let bytes = |name| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    names.into_iter().map(bytes).sum()
}

fn system(setting: SysconfVar) -> Option<u64> {
    sysconf(setting).ok()??.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is an id, a parent, a group and a start, and has used a second.
    fn see(tree: &mut Tree, processes: &[(i32, i32, i32, u64)]) -> (Vec<i32>, u64) {
        let ticks = system(SysconfVar::CLK_TCK).unwrap();
        let process = |&(id, parent, group, started): &(i32, i32, i32, u64)| {
            (id, Process { parent, group, ticks, started, resident_pages: 0, is_zombie: false })
        };
        tree.sort_out(processes.iter().map(process).collect(), &HashSet::new());
        let mut ids: Vec<_> = tree.members.keys().copied().collect();
        ids.sort();
        (ids, tree.cpu_time().as_secs())
    }

    #[test]
    fn members_are_followed_out_of_the_group_and_orphans_keep_their_time() {
        let (mut tree, leader) =
            (Tree::new(Some(Pid::from_raw(10)), Mark::new("a", 0, 1)), (10, 5, 10, 0));
        let first = [leader, (11, 10, 11, 0), (12, 11, 11, 0), (13, 1, 10, 0), (14, 5, 14, 0)];
        assert_eq!(see(&mut tree, &first), (vec![10, 11, 12, 13], 4));
        // The kernel would have added 11's second to the leader's.
        assert_eq!(see(&mut tree, &[leader, (12, 1, 11, 0)]), (vec![10, 12], 3));
        assert_eq!(see(&mut tree, &[leader, (12, 1, 12, 99)]), (vec![10], 3));
    }

    #[test]
    fn a_programs_name_cannot_shift_the_fields() {
        let stat = "7 (a) S 1 (b) R 5 6 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 900 4096 77 0\n";
        let process = Process {
            parent: 5,
            group: 6,
            ticks: 10,
            started: 900,
            resident_pages: 77,
            is_zombie: false,
        };
        assert_eq!(Process::parse(stat), Some(process));
    }
}
