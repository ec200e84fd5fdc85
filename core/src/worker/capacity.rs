//! Sharing a worker's slots and memory between runs of different sizes.
//!
//! Left to themselves, small runs would take each bit of memory as it came free, and a large one
//! would never fit. So a group that has runs waiting stands in a line, and those behind it may take
//! only what does not keep it out.

mod slot_usage;
mod slots;

pub use self::slot_usage::{SlotHolder, SlotUsage};
pub use self::slots::{SLOW_AFTER, SlotLimits, TypeUsage, WorkerUsage};

/// Types that take turns as one, and the bytes that each of their runs needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: usize,
    pub memory: u64,
}

/// One run's slot and memory.
#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    memory: u64,
    /// How many had joined the line when it was taken.
    joins: u64,
}

#[derive(Debug)]
struct Waiter {
    group: Group,
    /// How many had joined the line before it.
    joins: u64,
    /// Held by the runs that have started since it joined.
    overtaken_by: u64,
}

#[derive(Debug)]
pub struct CapacityTracker {
    slots: usize,
    memory: u64,
    free_slots: usize,
    free_memory: u64,
    line: Vec<Waiter>,
    joins: u64,
}

impl CapacityTracker {
    pub fn new(slots: usize, memory: u64) -> Self {
        Self { slots, memory, free_slots: slots, free_memory: memory, line: Vec::new(), joins: 0 }
    }

    /// Nothing runs and nobody waits.
    pub fn is_idle(&self) -> bool {
        self.free_slots == self.slots && self.line.is_empty()
    }

    /// How many of the group's runs fit in all the memory. `None` if they need none.
    pub fn max_of(&self, group: Group) -> Option<usize> {
        self.memory.checked_div(group.memory).map(|runs| runs.min(self.slots as u64) as usize)
    }

    /// How many runs the group may start now.
    pub fn room(&self, group: Group) -> usize {
        let ahead = || self.line.iter().take_while(|waiter| waiter.group != group);
        let keeps_a_slot = ahead().any(|waiter| waiter.group.memory <= self.free_memory);
        let slots = self.free_slots.saturating_sub(keeps_a_slot.into());
        let memory = ahead().map(|it| self.spare_beside(it)).fold(self.free_memory, u64::min);
        memory.checked_div(group.memory).map_or(slots, |runs| runs.min(slots as u64) as usize)
    }

    /// While older runs keep a waiter out anyway, newer ones may use what it will not need.
    fn spare_beside(&self, waiter: &Waiter) -> u64 {
        let need = waiter.group.memory;
        match self.free_memory + waiter.overtaken_by < need {
            true => self.memory.saturating_sub(need + waiter.overtaken_by),
            false => self.free_memory.saturating_sub(need),
        }
    }

    /// Portions for as many of `most` runs as there is room for. To get any ends the group's turn.
    pub fn take(&mut self, group: Group, most: usize) -> Vec<Reservation> {
        let count = self.room(group).min(most);
        let memory = group.memory * count as u64;
        self.free_slots -= count;
        self.free_memory -= memory;
        self.line.retain(|waiter| count == 0 || waiter.group != group);
        self.line.iter_mut().for_each(|waiter| waiter.overtaken_by += memory);
        vec![Reservation { memory: group.memory, joins: self.joins }; count]
    }

    pub fn release(&mut self, portion: Reservation) {
        self.free_slots += 1;
        self.free_memory += portion.memory;
        for waiter in self.line.iter_mut().filter(|waiter| waiter.joins < portion.joins) {
            waiter.overtaken_by -= portion.memory;
        }
    }

    /// A group that is in line already keeps its place.
    pub fn set_waiting(&mut self, group: Group, has_runs_waiting: bool) {
        if !has_runs_waiting {
            self.line.retain(|waiter| waiter.group != group);
        } else if self.line.iter().all(|waiter| waiter.group != group) {
            self.line.push(Waiter { group, joins: self.joins, overtaken_by: 0 });
            self.joins += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEIGHTLESS: Group = Group { id: 0, memory: 0 };
    const SMALL: Group = Group { id: 1, memory: 10 };
    const MEDIUM: Group = Group { id: 2, memory: 50 };
    const LARGE: Group = Group { id: 3, memory: 70 };

    fn rooms(ledger: &CapacityTracker) -> [usize; 4] {
        [WEIGHTLESS, SMALL, MEDIUM, LARGE].map(|group| ledger.room(group))
    }

    #[test]
    fn a_run_needs_a_slot_and_its_memory() {
        let mut ledger = CapacityTracker::new(5, 100);
        assert_eq!(rooms(&ledger), [5, 5, 2, 1]);
        let large = ledger.take(LARGE, 9);
        assert_eq!((large.len(), rooms(&ledger)), (1, [4, 3, 0, 0]));
        assert!(!ledger.is_idle());
        ledger.release(large[0]);
        assert!(ledger.is_idle() && rooms(&ledger) == [5, 5, 2, 1]);
    }

    #[test]
    fn a_run_that_waits_for_an_older_one_leaves_others_what_it_will_not_need() {
        let mut ledger = CapacityTracker::new(16, 100);
        let older = ledger.take(MEDIUM, 1)[0];
        ledger.set_waiting(LARGE, true);
        let small = ledger.take(SMALL, 9);
        assert_eq!((small.len(), rooms(&ledger)), (3, [12, 0, 0, 0]));
        ledger.release(small[0]);
        assert_eq!(ledger.room(SMALL), 1);
        ledger.release(older);
        assert_eq!(rooms(&ledger), [13, 1, 0, 1]);
    }

    #[test]
    fn what_was_kept_for_a_run_is_free_once_another_worker_has_it() {
        let mut ledger = CapacityTracker::new(16, 100);
        ledger.take(MEDIUM, 1);
        ledger.set_waiting(LARGE, true);
        assert_eq!(ledger.room(SMALL), 3);
        ledger.set_waiting(LARGE, false);
        assert_eq!(ledger.room(SMALL), 5);
    }

    #[test]
    fn endless_backlogs_all_get_turns_beside_a_run_that_never_ends() {
        for slots in [2, 4, 16] {
            let mut ledger = CapacityTracker::new(slots, 100);
            ledger.take(Group { id: 4, memory: 25 }, 1);
            let (mut running, mut turns) = (Vec::new(), [0; 4]);
            for _ in 0..400 {
                // The smallest are the first to see that something is free.
                for group in [SMALL, MEDIUM, LARGE, WEIGHTLESS] {
                    let taken = ledger.take(group, if group == WEIGHTLESS { 1 } else { 9 });
                    turns[group.id] += usize::from(!taken.is_empty());
                    running.extend(taken);
                    ledger.set_waiting(group, true);
                }
                assert!(running.iter().map(|it| it.memory).sum::<u64>() <= 75);
                assert!(running.len() < slots);
                ledger.release(running.remove(0));
            }
            assert!(turns.iter().all(|turns| *turns >= 10), "{slots} slots: {turns:?}");
        }
    }
}
