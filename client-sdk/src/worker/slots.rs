//! Limits how many handlers run at once, in total and for each type. The rules are in
//! [`taskbell_core::worker::capacity`].

use std::collections::{BTreeMap, HashMap, HashSet};

use taskbell_backends::store::Claim;
use taskbell_core::name::Name;
use taskbell_core::worker::capacity::{
    CapacityTracker, Group, Reservation, SLOW_AFTER, SlotLimits, TypeUsage, WorkerUsage,
};
use taskbell_core::worker::prefetch::RecentEnds;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::HandlerOptions;

#[derive(Clone)]
pub(crate) struct Slots(watch::Sender<Usage>);

pub(crate) struct Usage {
    limits: SlotLimits,
    types: HashMap<Name, TypeState>,
    idle_types: usize,
    /// When each slot in use was taken, by sequence number.
    taken: BTreeMap<u64, Instant>,
    next_number: u64,
    /// The claimed runs that wait for a slot. They go before any other.
    prefetched: usize,
    /// Set only if the worker has a `memory_capacity`.
    tracker: Option<CapacityTracker>,
}

struct TypeState {
    running: usize,
    concurrency: Option<usize>,
    group: Group,
    last_taken: Option<Instant>,
    last_ended: Option<Instant>,
    recent_ends: RecentEnds,
}

/// A slot in use, which is freed on drop. It is boxed to keep every run's future small.
pub(crate) struct Slot(Box<Taken>);

struct Taken {
    slots: Slots,
    task_type: Name,
    number: u64,
    reservation: Option<Reservation>,
    has_run: bool,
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
            match self.take_if(task_type, |usage| usage.room_with_prefetched(task_type) > 0) {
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
            has_run: false,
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

impl Usage {
    pub fn slots(&self) -> usize {
        self.limits.slots
    }

    pub fn tracker(&self) -> Option<&CapacityTracker> {
        self.tracker.as_ref()
    }

    /// The most runs that any type could start now.
    pub fn free(&self) -> usize {
        let unlimited = TypeUsage { concurrency: Some(usize::MAX), ..TypeUsage::default() };
        self.slots_for(unlimited).saturating_sub(self.prefetched)
    }

    /// How many runs of the type may start now.
    pub fn room(&self, task_type: &Name) -> usize {
        self.room_with_prefetched(task_type).saturating_sub(self.prefetched)
    }

    /// How many more runs of the type to prefetch. It is none until half of the last ones have
    /// started, so that each claim gets many.
    pub fn prefetch_room(&self, task_type: &Name) -> usize {
        let is_limited = |state: &&TypeState| state.concurrency.is_some() || self.tracker.is_some();
        let Some(state) = self.types.get(task_type).filter(|state| !is_limited(state)) else {
            return 0;
        };
        let wanted = state.recent_ends.prefetch(self.slots(), Instant::now().into_std());
        if self.prefetched > wanted / 2 { 0 } else { wanted - self.prefetched }
    }

    fn room_with_prefetched(&self, task_type: &Name) -> usize {
        let Some(state) = self.types.get(task_type) else { return 0 };
        let fitting = self.tracker.as_ref().map_or(usize::MAX, |tracker| tracker.room(state.group));
        self.slots_for(state.usage()).min(fitting)
    }

    pub fn has_room(&self, task_type: &Name) -> bool {
        self.room(task_type) > 0
    }

    /// The most runs of the type that this worker could ever have at once.
    pub fn max_runs_of(&self, task_type: &Name) -> usize {
        let Some(state) = self.types.get(task_type) else { return 0 };
        let fitting = self.tracker.as_ref().and_then(|tracker| tracker.max_of(state.group));
        [state.concurrency, fitting].into_iter().flatten().fold(self.slots(), usize::min)
    }

    pub fn last_taken(&self, task_type: &Name) -> Option<Instant> {
        self.types.get(task_type)?.last_taken
    }

    /// When the worker counts as stalled and may start extra runs, unless a slot is freed first.
    pub fn stalls_at(&self) -> Option<Instant> {
        Some(*self.taken.values().nth(self.limits.stalled_at()? - 1)? + SLOW_AFTER)
    }

    /// While there are extra runs, returns the type that holds the most slots, and their number.
    pub fn cause_of_extra_runs(&self) -> Option<(&Name, usize)> {
        let types = (self.taken.len() > self.slots()).then_some(&self.types)?;
        types
            .iter()
            .map(|(task_type, state)| (task_type, state.running))
            .max_by_key(|(_, runs)| *runs)
    }

    fn slots_for(&self, state: TypeUsage) -> usize {
        let running = self.taken.len();
        let is_stalled =
            running >= self.slots() && self.stalls_at().is_some_and(|at| at <= Instant::now());
        self.limits.room(WorkerUsage { running, idle_types: self.idle_types, is_stalled }, state)
    }

    fn take(&mut self, task_type: &Name) -> Option<(u64, Option<Reservation>)> {
        let state = self.types.get_mut(task_type)?;
        let now = Instant::now();
        self.idle_types -= usize::from(state.running == 0);
        state.running += 1;
        state.last_taken = Some(now);
        self.next_number += 1;
        self.taken.insert(self.next_number, now);
        let reservation =
            self.tracker.as_mut().and_then(|tracker| tracker.take(state.group, 1).pop());
        Some((self.next_number, reservation))
    }

    fn release(&mut self, slot: &Taken) {
        self.taken.remove(&slot.number);
        if let Some((tracker, reservation)) = self.tracker.as_mut().zip(slot.reservation) {
            tracker.release(reservation);
        }
        let Some(state) = self.types.get_mut(&slot.task_type) else { return };
        state.running -= 1;
        self.idle_types += usize::from(state.running == 0);
        if slot.has_run {
            let now = Instant::now();
            state.last_ended = Some(now);
            match slot.allows_prefetch {
                true => state.recent_ends.add(now.into_std()),
                false => state.recent_ends = RecentEnds::default(),
            }
        }
    }
}

impl TypeState {
    fn usage(&self) -> TypeUsage {
        let is_moving = self.last_ended.is_some_and(|at| at.elapsed() < SLOW_AFTER);
        TypeUsage {
            running: self.running,
            concurrency: self.concurrency,
            is_progressing: is_moving,
        }
    }
}

impl Slot {
    /// Assigns the slot to a claimed run. An edit may have changed the run's type since its message
    /// was sent.
    pub fn for_run(self, claim: &Claim) -> Self {
        let task_type = &claim.run.placement.route.task_type;
        let other = (self.0.task_type != *task_type).then(|| self.0.slots.take(task_type));
        let mut slot = other.flatten().unwrap_or(self);
        slot.0.has_run = true;
        slot.0.allows_prefetch = claim.may_wait() && claim.early_task.is_none();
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
