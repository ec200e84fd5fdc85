//! Limits how many handlers run at once, in total and for each type. The rules are in
//! [`taskbell_core::worker::capacity`].

mod usage;

use std::collections::{BTreeMap, HashMap, HashSet};

use taskbell_backends::store::Claim;
use taskbell_core::name::Name;
use taskbell_core::worker::capacity::{CapacityTracker, Group, Reservation, SlotLimits};
use taskbell_core::worker::prefetch::RecentEnds;
use tokio::sync::watch;
use tokio::time::Instant;

use self::usage::TypeState;
pub(crate) use self::usage::Usage;
use crate::HandlerOptions;

#[derive(Clone)]
pub(crate) struct Slots(watch::Sender<Usage>);

/// A slot in use, which is freed on drop. It is boxed to keep every run's future small.
pub(crate) struct Slot(Box<Taken>);

struct Taken {
    slots: Slots,
    task_type: Name,
    number: u64,
    reservation: Option<Reservation>,
    /// When its run began, if the claim got one.
    started: Option<Instant>,
    allows_prefetch: bool,
}

impl Slots {
    pub fn new<'a>(
        limits: SlotLimits,
        capacity: Option<u64>,
        types: impl Iterator<Item = (&'a Name, HandlerOptions)>,
    ) -> Self {
        let mut groups = HashMap::new();
        let mut new_state = |task_type, HandlerOptions { concurrency, memory, .. }| {
            // Types that need the same memory share a group. A type with a `concurrency` gets its
            // own, because it can be blocked alone.
            let next = groups.len();
            let id = *groups.entry((concurrency.and(Some(task_type)), memory)).or_insert(next);
            let group = Group { id, memory };
            TypeState {
                running: 0,
                awaiting_start: 0,
                concurrency,
                group,
                last_taken: None,
                last_ended: None,
                recent_ends: RecentEnds::default(),
            }
        };
        let types: HashMap<_, _> =
            types.map(|(name, options)| (name.clone(), new_state(name, options))).collect();
        Self(watch::Sender::new(Usage {
            limits,
            idle_types: types.len(),
            types,
            taken: BTreeMap::new(),
            next_number: 0,
            prefetched: 0,
            tracker: capacity.map(|memory| CapacityTracker::new(limits.max_runs(), memory)),
        }))
    }

    /// Do not hold the result across an await, or while dropping a slot.
    pub fn usage(&self) -> watch::Ref<'_, Usage> {
        self.0.borrow()
    }

    /// Changes whenever there may be more room.
    pub fn changes(&self) -> watch::Receiver<Usage> {
        self.0.subscribe()
    }

    pub fn has_room(&self, task_type: &Name) -> bool {
        self.usage().has_room(task_type)
    }

    /// Takes a slot even if there is no room, because a run that is already leased must be counted.
    /// Returns `None` for a type that has no handler.
    pub fn take(&self, task_type: &Name) -> Option<Slot> {
        self.take_if(task_type, |_| true)
    }

    /// Takes a slot if the type has room.
    pub fn try_take(&self, task_type: &Name) -> Option<Slot> {
        self.take_if(task_type, |usage| usage.has_room(task_type))
    }

    /// Waits for room for a prefetched run.
    pub async fn wait_for(&self, task_type: &Name) -> Slot {
        let mut changes = self.changes();
        loop {
            match self.take_if(task_type, |usage| usage.room_ignoring_prefetched(task_type) > 0) {
                Some(slot) => return slot,
                None => _ = changes.changed().await,
            }
        }
    }

    pub fn add_prefetched(&self, runs: usize) {
        self.0.send_modify(|usage| usage.prefetched += runs);
    }

    pub fn remove_prefetched(&self) {
        self.0.send_modify(|usage| usage.prefetched -= 1);
    }

    /// Counts a claimed run that waits for its start time. It takes room only from its own type.
    pub fn add_awaiting_start(&self, task_type: &Name) {
        self.0.send_modify(|usage| usage.count_awaiting_start(task_type, 1));
    }

    pub fn remove_awaiting_start(&self, task_type: &Name) {
        self.0.send_modify(|usage| usage.count_awaiting_start(task_type, -1));
    }

    fn take_if(&self, task_type: &Name, may_take: impl FnOnce(&Usage) -> bool) -> Option<Slot> {
        let mut taken = None;
        self.0.send_if_modified(|usage| {
            taken = may_take(usage).then(|| usage.take(task_type)).flatten();
            false
        });
        let (number, reservation) = taken?;
        Some(Slot(Box::new(Taken {
            slots: self.clone(),
            task_type: task_type.clone(),
            number,
            reservation,
            started: None,
            allows_prefetch: false,
        })))
    }

    /// Passes the types that have runs waiting to the capacity tracker.
    pub fn set_waiting(&self, waiting: &HashSet<&Name>) {
        self.0.send_modify(|usage| {
            let mut groups = BTreeMap::new();
            for (task_type, state) in &usage.types {
                // A type that is out of slots must not reserve memory that others could use.
                let could_start = state.running == 0 || usage.slots_for(state.usage()) > 0;
                let (_, is_waiting) = groups.entry(state.group.id).or_insert((state.group, false));
                *is_waiting |= could_start && waiting.contains(task_type);
            }
            if let Some(tracker) = &mut usage.tracker {
                for (group, is_waiting) in groups.into_values() {
                    tracker.set_waiting(group, is_waiting);
                }
            }
        });
    }
}

impl Slot {
    /// Assigns the slot to a claimed run. An edit may have changed the run's type since its message
    /// was sent.
    pub fn for_run(self, claim: &Claim) -> Self {
        let task_type = &claim.run.placement.route.task_type;
        let other = (self.0.task_type != *task_type).then(|| self.0.slots.take(task_type));
        let mut slot = other.flatten().unwrap_or(self);
        slot.0.started = Some(Instant::now());
        slot.0.allows_prefetch = claim.may_wait_leased() && claim.early_task.is_none();
        slot
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.slots.0.send_modify(|usage| usage.release(self));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_needs_a_slot_its_memory_and_room_under_its_concurrency() {
        let options = HandlerOptions::new();
        let types = [("a", options), ("b", options.memory(30)), ("c", options.concurrency(1))];
        let types = types.map(|(name, options)| (Name::fold(name), options));
        let listed = types.iter().map(|(name, options)| (name, *options));
        let slots = Slots::new(SlotLimits::strict(8), Some(100), listed);
        let fill = |name: &Name| -> Vec<_> {
            std::iter::from_fn(|| slots.has_room(name).then(|| slots.take(name))?).collect()
        };
        let taken = [2, 1, 0].map(|index| fill(&types[index].0));
        assert_eq!(taken.each_ref().map(Vec::len), [1, 3, 4]);
        assert_eq!(types.each_ref().map(|(name, _)| slots.usage().max_runs_of(name)), [8, 3, 1]);

        let changes = slots.changes();
        drop(taken);
        assert!(changes.has_changed().unwrap());
        assert_eq!(slots.usage().free(), 8);
    }
}
