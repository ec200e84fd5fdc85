//! Shares a worker's slots and memory between runs of different sizes.
//!
//! Without this, small runs would take memory as soon as it was freed, and a large run would
//! starve. So each group that has runs waiting joins a FIFO queue, and the groups behind it may
//! take only what does not delay it.

mod slots;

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
    /// How many groups had joined the queue when it was taken.
    joins: u64,
}

#[derive(Debug)]
struct Waiter {
    group: Group,
    /// How many groups had joined the queue before it.
    joins: u64,
    /// The memory held by the runs that have started since it joined.
    overtaken_by: u64,
}

#[derive(Debug)]
pub struct CapacityTracker {
    slots: usize,
    memory: u64,
    free_slots: usize,
    free_memory: u64,
    queue: Vec<Waiter>,
    joins: u64,
}

impl CapacityTracker {
    pub fn new(slots: usize, memory: u64) -> Self {
        Self { slots, memory, free_slots: slots, free_memory: memory, queue: Vec::new(), joins: 0 }
    }

    /// Nothing runs and nobody waits.
    pub fn is_idle(&self) -> bool {
        self.free_slots == self.slots && self.queue.is_empty()
    }

    /// How many of the group's runs fit in all the memory. `None` if they need none.
    pub fn max_of(&self, group: Group) -> Option<usize> {
        self.memory.checked_div(group.memory).map(|runs| runs.min(self.slots as u64) as usize)
    }

    /// How many runs the group may start now.
    pub fn room(&self, group: Group) -> usize {
        let ahead = || self.queue.iter().take_while(|waiter| waiter.group != group);
        let keeps_a_slot = ahead().any(|waiter| waiter.group.memory <= self.free_memory);
        let slots = self.free_slots.saturating_sub(keeps_a_slot.into());
        let memory =
            ahead().map(|waiter| self.spare_beside(waiter)).fold(self.free_memory, u64::min);
        memory.checked_div(group.memory).map_or(slots, |runs| runs.min(slots as u64) as usize)
    }

    /// The memory that groups behind `waiter` may use. While older runs block the waiter anyway,
    /// newer ones may use the memory that it will not need.
    fn spare_beside(&self, waiter: &Waiter) -> u64 {
        let need = waiter.group.memory;
        match self.free_memory + waiter.overtaken_by < need {
            true => self.memory.saturating_sub(need + waiter.overtaken_by),
            false => self.free_memory.saturating_sub(need),
        }
    }

    /// Reserves capacity for up to `max` runs. If it reserves any, the group leaves the queue.
    pub fn take(&mut self, group: Group, max: usize) -> Vec<Reservation> {
        let count = self.room(group).min(max);
        let memory = group.memory * count as u64;
        self.free_slots -= count;
        self.free_memory -= memory;
        self.queue.retain(|waiter| count == 0 || waiter.group != group);
        self.queue.iter_mut().for_each(|waiter| waiter.overtaken_by += memory);
        vec![Reservation { memory: group.memory, joins: self.joins }; count]
    }

    pub fn release(&mut self, reservation: Reservation) {
        self.free_slots += 1;
        self.free_memory += reservation.memory;
        for waiter in self.queue.iter_mut().filter(|waiter| waiter.joins < reservation.joins) {
            waiter.overtaken_by -= reservation.memory;
        }
    }

    /// Adds the group to the queue, or removes it. A group that is already queued keeps its place.
    pub fn set_waiting(&mut self, group: Group, has_runs_waiting: bool) {
        if !has_runs_waiting {
            self.queue.retain(|waiter| waiter.group != group);
        } else if self.queue.iter().all(|waiter| waiter.group != group) {
            self.queue.push(Waiter { group, joins: self.joins, overtaken_by: 0 });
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

    fn rooms(tracker: &CapacityTracker) -> [usize; 4] {
        [WEIGHTLESS, SMALL, MEDIUM, LARGE].map(|group| tracker.room(group))
    }

    #[test]
    fn a_run_needs_a_slot_and_its_memory() {
        let mut tracker = CapacityTracker::new(5, 100);
        assert_eq!(rooms(&tracker), [5, 5, 2, 1]);
        let large = tracker.take(LARGE, 9);
        assert_eq!((large.len(), rooms(&tracker)), (1, [4, 3, 0, 0]));
        assert!(!tracker.is_idle());
        tracker.release(large[0]);
        assert!(tracker.is_idle() && rooms(&tracker) == [5, 5, 2, 1]);
    }

    #[test]
    fn a_run_that_waits_for_an_older_one_leaves_others_what_it_will_not_need() {
        let mut tracker = CapacityTracker::new(16, 100);
        let older = tracker.take(MEDIUM, 1)[0];
        tracker.set_waiting(LARGE, true);
        let small = tracker.take(SMALL, 9);
        assert_eq!((small.len(), rooms(&tracker)), (3, [12, 0, 0, 0]));
        tracker.release(small[0]);
        assert_eq!(tracker.room(SMALL), 1);
        tracker.release(older);
        assert_eq!(rooms(&tracker), [13, 1, 0, 1]);
    }

    #[test]
    fn what_was_kept_for_a_run_is_free_once_another_worker_has_it() {
        let mut tracker = CapacityTracker::new(16, 100);
        tracker.take(MEDIUM, 1);
        tracker.set_waiting(LARGE, true);
        assert_eq!(tracker.room(SMALL), 3);
        tracker.set_waiting(LARGE, false);
        assert_eq!(tracker.room(SMALL), 5);
    }

    #[test]
    fn endless_backlogs_all_get_turns_beside_a_run_that_never_ends() {
        for slots in [2, 4, 16] {
            let mut tracker = CapacityTracker::new(slots, 100);
            tracker.take(Group { id: 4, memory: 25 }, 1);
            let (mut running, mut turns) = (Vec::new(), [0; 4]);
            for _ in 0..400 {
                // The smallest are the first to see that something is free.
                for group in [SMALL, MEDIUM, LARGE, WEIGHTLESS] {
                    let taken = tracker.take(group, if group == WEIGHTLESS { 1 } else { 9 });
                    turns[group.id] += usize::from(!taken.is_empty());
                    running.extend(taken);
                    tracker.set_waiting(group, true);
                }
                assert!(running.iter().map(|it| it.memory).sum::<u64>() <= 75);
                assert!(running.len() < slots);
                tracker.release(running.remove(0));
            }
            assert!(turns.iter().all(|turns| *turns >= 10), "{slots} slots: {turns:?}");
        }
    }
}
