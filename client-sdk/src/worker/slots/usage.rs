//! Which of a worker's slots are in use, and how much room that leaves for each type.

use std::collections::{BTreeMap, HashMap};

use taskbell_core::name::Name;
use taskbell_core::worker::capacity::{
    CapacityTracker, Group, Reservation, SLOW_AFTER, SlotLimits, TypeUsage, WorkerUsage,
};
use taskbell_core::worker::prefetch::RecentEnds;
use tokio::time::Instant;

use super::Taken;

pub(crate) struct Usage {
    pub(super) limits: SlotLimits,
    pub(super) types: HashMap<Name, TypeState>,
    pub(super) idle_types: usize,
    /// When each slot in use was taken, by sequence number.
    pub(super) taken: BTreeMap<u64, Instant>,
    pub(super) next_number: u64,
    /// The claimed runs that wait for a slot. They go before any other.
    pub(super) prefetched: usize,
    /// Set only if the worker has a `memory_capacity`.
    pub(super) tracker: Option<CapacityTracker>,
}

pub(super) struct TypeState {
    pub(super) running: usize,
    /// Its claimed runs that wait for their start times, without slots.
    pub(super) awaiting_start: usize,
    pub(super) concurrency: Option<usize>,
    pub(super) group: Group,
    pub(super) last_taken: Option<Instant>,
    pub(super) last_ended: Option<Instant>,
    pub(super) recent_ends: RecentEnds,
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
        let awaiting_start = self.types.get(task_type).map_or(0, |state| state.awaiting_start);
        self.room_ignoring_prefetched(task_type).saturating_sub(self.prefetched + awaiting_start)
    }

    /// How many more runs of the type to prefetch. It is none until half of the last ones have
    /// started, so that each claim gets many.
    pub fn prefetch_room(&self, task_type: &Name) -> usize {
        let is_limited = |state: &&TypeState| state.concurrency.is_some() || self.tracker.is_some();
        let Some(state) = self.types.get(task_type).filter(|state| !is_limited(state)) else {
            return 0;
        };
        let wanted = state.recent_ends.prefetch(self.slots(), Instant::now().into_std());
        let ahead = self.prefetched + state.awaiting_start.saturating_sub(self.slots());
        if ahead > wanted / 2 { 0 } else { wanted - ahead }
    }

    pub(super) fn count_awaiting_start(&mut self, task_type: &Name, change: isize) {
        if let Some(state) = self.types.get_mut(task_type) {
            state.awaiting_start = state.awaiting_start.saturating_add_signed(change);
        }
    }

    pub(super) fn room_ignoring_prefetched(&self, task_type: &Name) -> usize {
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

    pub(super) fn slots_for(&self, state: TypeUsage) -> usize {
        let running = self.taken.len();
        let is_stalled =
            running >= self.slots() && self.stalls_at().is_some_and(|at| at <= Instant::now());
        self.limits.room(WorkerUsage { running, idle_types: self.idle_types, is_stalled }, state)
    }

    pub(super) fn take(&mut self, task_type: &Name) -> Option<(u64, Option<Reservation>)> {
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

    pub(super) fn release(&mut self, slot: &Taken) {
        self.taken.remove(&slot.number);
        if let Some((tracker, reservation)) = self.tracker.as_mut().zip(slot.reservation) {
            tracker.release(reservation);
        }
        let Some(state) = self.types.get_mut(&slot.task_type) else { return };
        state.running -= 1;
        self.idle_types += usize::from(state.running == 0);
        if let Some(started) = slot.started {
            let now = Instant::now();
            state.last_ended = Some(now);
            match slot.allows_prefetch {
                true => state.recent_ends.add(started.into_std(), now.into_std()),
                false => state.recent_ends = RecentEnds::default(),
            }
        }
    }
}

impl TypeState {
    pub(super) fn usage(&self) -> TypeUsage {
        let is_moving = self.last_ended.is_some_and(|at| at.elapsed() < SLOW_AFTER);
        TypeUsage {
            running: self.running,
            concurrency: self.concurrency,
            is_progressing: is_moving,
        }
    }
}
