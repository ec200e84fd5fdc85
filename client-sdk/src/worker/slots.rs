//! How many handlers may run at once, in all and of one type. The rules are in
//! [`taskbell_core::capacity`].

use std::collections::{BTreeMap, HashMap, HashSet};

use taskbell_core::name::Name;
use taskbell_core::worker::capacity::{
    CapacityTracker, Group, Reservation, SLOW_AFTER, SlotLimits, TypeUsage, WorkerUsage,
};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::HandlerOptions;

#[derive(Clone)]
pub(crate) struct Slots(watch::Sender<Usage>);

pub(crate) struct Usage {
    limits: SlotLimits,
    types: HashMap<Name, OfType>,
    idle_types: usize,
    /// When each slot was taken, by a rising number.
    taken: BTreeMap<u64, Instant>,
    next_number: u64,
    /// Only under a `memory_capacity`.
    ledger: Option<CapacityTracker>,
}

struct OfType {
    running: usize,
    concurrency: Option<usize>,
    group: Group,
    last_taken: Option<Instant>,
    last_ended: Option<Instant>,
}

/// Is free again when dropped. Boxed, or every run's future would be larger.
pub(crate) struct Slot(Box<Taken>);

struct Taken {
    slots: Slots,
    task_type: Name,
    number: u64,
    portion: Option<Reservation>,
    has_run: bool,
}

impl Slots {
    pub fn new<'a>(
        limits: SlotLimits,
        capacity: Option<u64>,
        types: impl Iterator<Item = (&'a Name, HandlerOptions)>,
    ) -> Self {
        let mut groups = HashMap::new();
        let mut of_type = |task_type, HandlerOptions { concurrency, memory, .. }| {
            // Types of one size take turns as one, unless a `concurrency` can stop one alone.
            let next = groups.len();
            let id = *groups.entry((concurrency.and(Some(task_type)), memory)).or_insert(next);
            let group = Group { id, memory };
            OfType { running: 0, concurrency, group, last_taken: None, last_ended: None }
        };
        let types: HashMap<_, _> =
            types.map(|(it, options)| (it.clone(), of_type(it, options))).collect();
        Self(watch::Sender::new(Usage {
            limits,
            idle_types: types.len(),
            types,
            taken: BTreeMap::new(),
            next_number: 0,
            ledger: capacity.map(|memory| CapacityTracker::new(limits.max_runs(), memory)),
        }))
    }

    /// Not to be held across a wait, or while a slot is dropped.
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

    /// Whether or not there is room, as a run that is held already must be counted.
    pub fn take(&self, task_type: &Name) -> Option<Slot> {
        let mut taken = None;
        self.0.send_if_modified(|usage| {
            taken = usage.take(task_type);
            false
        });
        let (number, portion) = taken?;
        let (slots, task_type) = (self.clone(), task_type.clone());
        Some(Slot(Box::new(Taken { slots, task_type, number, portion, has_run: false })))
    }

    /// Tells the ledger which types have runs waiting.
    pub fn set_waiting(&self, waiting: &HashSet<&Name>) {
        self.0.send_modify(|usage| {
            let mut groups = BTreeMap::new();
            for (task_type, of) in &usage.types {
                // One that is out of slots must not keep memory from the others.
                let could_start = of.running == 0 || usage.slots_for(of.usage()) > 0;
                let (_, is_waiting) = groups.entry(of.group.id).or_insert((of.group, false));
                *is_waiting |= could_start && waiting.contains(task_type);
            }
            if let Some(ledger) = &mut usage.ledger {
                groups.into_values().for_each(|(group, it)| ledger.set_waiting(group, it));
            }
        });
    }
}

impl Usage {
    pub fn slots(&self) -> usize {
        self.limits.slots
    }

    pub fn ledger(&self) -> Option<&CapacityTracker> {
        self.ledger.as_ref()
    }

    /// The most runs that any type could start now.
    pub fn free(&self) -> usize {
        let unhindered = TypeUsage { concurrency: Some(usize::MAX), ..TypeUsage::default() };
        self.slots_for(unhindered)
    }

    /// How many runs of the type may start now.
    pub fn room(&self, task_type: &Name) -> usize {
        let Some(of) = self.types.get(task_type) else { return 0 };
        let fitting = self.ledger.as_ref().map_or(usize::MAX, |ledger| ledger.room(of.group));
        self.slots_for(of.usage()).min(fitting)
    }

    pub fn has_room(&self, task_type: &Name) -> bool {
        self.room(task_type) > 0
    }

    /// The most runs of the type that could ever be here at once.
    pub fn most_of(&self, task_type: &Name) -> usize {
        let Some(of) = self.types.get(task_type) else { return 0 };
        let fitting = self.ledger.as_ref().and_then(|ledger| ledger.max_of(of.group));
        [of.concurrency, fitting].into_iter().flatten().fold(self.slots(), usize::min)
    }

    pub fn last_taken(&self, task_type: &Name) -> Option<Instant> {
        self.types.get(task_type)?.last_taken
    }

    /// From when extra runs may start, unless a slot is freed first.
    pub fn stalls_at(&self) -> Option<Instant> {
        Some(*self.taken.values().nth(self.limits.stalled_at()? - 1)? + SLOW_AFTER)
    }

    /// While there are extra runs, the type that has the most slots, and how many.
    pub fn cause_of_extra_runs(&self) -> Option<(&Name, usize)> {
        let types = (self.taken.len() > self.slots()).then_some(&self.types)?;
        types.iter().map(|(task_type, of)| (task_type, of.running)).max_by_key(|(_, runs)| *runs)
    }

    fn slots_for(&self, of: TypeUsage) -> usize {
        let running = self.taken.len();
        let is_stalled =
            running >= self.slots() && self.stalls_at().is_some_and(|at| at <= Instant::now());
        self.limits.room(WorkerUsage { running, idle_types: self.idle_types, is_stalled }, of)
    }

    fn take(&mut self, task_type: &Name) -> Option<(u64, Option<Reservation>)> {
        let (of, now) = (self.types.get_mut(task_type)?, Instant::now());
        self.idle_types -= usize::from(of.running == 0);
        (of.running, of.last_taken) = (of.running + 1, Some(now));
        self.next_number += 1;
        self.taken.insert(self.next_number, now);
        Some((self.next_number, self.ledger.as_mut().and_then(|it| it.take(of.group, 1).pop())))
    }

    fn give_back(&mut self, slot: &Taken) {
        self.taken.remove(&slot.number);
        if let Some((ledger, portion)) = self.ledger.as_mut().zip(slot.portion) {
            ledger.release(portion);
        }
        let Some(of) = self.types.get_mut(&slot.task_type) else { return };
        of.running -= 1;
        self.idle_types += usize::from(of.running == 0);
        if slot.has_run {
            of.last_ended = Some(Instant::now());
        }
    }
}

impl OfType {
    fn usage(&self) -> TypeUsage {
        let is_moving = self.last_ended.is_some_and(|at| at.elapsed() < SLOW_AFTER);
        TypeUsage { running: self.running, concurrency: self.concurrency, is_moving }
    }
}

impl Slot {
    /// For the run that was claimed, whose type an edit may have changed since its message.
    pub fn for_run_of(self, task_type: &Name) -> Self {
        let other = (self.0.task_type != *task_type).then(|| self.0.slots.take(task_type));
        let mut slot = other.flatten().unwrap_or(self);
        slot.0.has_run = true;
        slot
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.slots.0.send_modify(|usage| usage.give_back(self));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_needs_a_slot_its_memory_and_room_under_its_concurrency() {
        let options = HandlerOptions::new();
        let types = [("a", options), ("b", options.memory(30)), ("c", options.concurrency(1))];
        let types = types.map(|(name, options)| (Name::normalize(name), options));
        let listed = types.iter().map(|(name, options)| (name, *options));
        let slots = Slots::new(SlotLimits::strict(8), Some(100), listed);
        let fill = |name: &Name| -> Vec<_> {
            std::iter::from_fn(|| slots.has_room(name).then(|| slots.take(name))?).collect()
        };
        let taken = [2, 1, 0].map(|index| fill(&types[index].0));
        assert_eq!(taken.each_ref().map(Vec::len), [1, 3, 4]);
        assert_eq!(types.each_ref().map(|(name, _)| slots.usage().most_of(name)), [8, 3, 1]);

        let changes = slots.changes();
        drop(taken);
        assert!(changes.has_changed().unwrap());
        assert_eq!(slots.usage().free(), 8);
    }
}
