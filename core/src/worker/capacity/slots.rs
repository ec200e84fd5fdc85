//! Shares a worker's slots between types, so that a type whose handlers hang blocks no other.
//!
//! A run cannot be preempted, so the other types need a slot that the hung type never got. A worker
//! with a configured number of slots keeps a few of them free for its idle types. A worker with the
//! default number keeps none free, and starts a few extra runs while slow ones fill it.

use std::time::Duration;

/// A run counts as slow from this age. A type counts as making progress for this long after one of
/// its runs ends.
pub const SLOW_AFTER: Duration = Duration::from_secs(1);
/// The most slots that are reserved, or added.
const MAX_SPARE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotLimits {
    pub slots: usize,
    /// How many of `slots` may be kept for idle types.
    reserved: usize,
    /// How many runs may start beyond `slots`.
    extra: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerUsage {
    pub running: usize,
    /// The types with no run.
    pub idle_types: usize,
    /// At least [`SlotLimits::stalled_at`] of its runs are slow.
    pub is_stalled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TypeUsage {
    pub running: usize,
    pub concurrency: Option<usize>,
    pub is_progressing: bool,
}

impl SlotLimits {
    /// Never more than `slots` at once.
    pub fn strict(slots: usize) -> Self {
        Self { slots, reserved: (slots / 4).min(MAX_SPARE), extra: 0 }
    }

    /// For the default number of slots, which may be exceeded while slow runs fill them.
    pub fn flexible(slots: usize) -> Self {
        Self { slots, reserved: 0, extra: MAX_SPARE }
    }

    pub fn max_runs(&self) -> usize {
        self.slots + self.extra
    }

    /// How many slow runs it takes for extra ones to start. `None` if none ever do.
    pub fn stalled_at(&self) -> Option<usize> {
        (self.extra > 0).then_some(self.slots.div_ceil(2))
    }

    /// How many runs of the type may start now.
    pub fn room(&self, worker: WorkerUsage, task_type: TypeUsage) -> usize {
        let room = match self.slots.saturating_sub(worker.running) {
            0 if worker.is_stalled => self.extra_room(worker, task_type),
            free => free.saturating_sub(self.kept_from(worker, task_type)),
        };
        let room =
            if task_type.running == 0 && worker.running < self.slots { room.max(1) } else { room };
        task_type.concurrency.map_or(room, |max| room.min(max.saturating_sub(task_type.running)))
    }

    fn kept_from(&self, worker: WorkerUsage, task_type: TypeUsage) -> usize {
        let idle_others = worker.idle_types.saturating_sub(usize::from(task_type.running == 0));
        // Keep one slot free even from a type that is making progress, because its handlers may all
        // hang at once.
        let max = if task_type.is_progressing { self.reserved.min(1) } else { self.reserved };
        let beyond_concurrency = task_type.concurrency.map(|runs| self.slots.saturating_sub(runs));
        max.min(idle_others).min(beyond_concurrency.unwrap_or(max))
    }

    /// A type may hold up to half as many extra slots as stay free, so each type that hangs leaves
    /// some for the next.
    fn extra_room(&self, worker: WorkerUsage, task_type: TypeUsage) -> usize {
        let free = self.max_runs().saturating_sub(worker.running);
        free.saturating_sub(2 * task_type.running).div_ceil(3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each type gets, if each in turn takes all that it can and hangs.
    fn taken<const N: usize>(limits: SlotLimits, first: TypeUsage) -> [usize; N] {
        let mut worker = WorkerUsage { running: 0, idle_types: N, is_stalled: true };
        std::array::from_fn(|index| {
            let mut task_type = if index == 0 { first } else { TypeUsage::default() };
            while limits.room(worker, task_type) > 0 {
                worker.idle_types -= usize::from(task_type.running == 0);
                worker.running += 1;
                task_type.running += 1;
            }
            task_type.running
        })
    }

    #[test]
    fn by_default_one_type_gets_every_slot_and_the_others_still_get_some() {
        let limits = SlotLimits::flexible(16);
        let new = TypeUsage::default();
        assert_eq!(taken(limits, new), [16, 3, 2, 1, 1, 1, 0]);
        assert_eq!(
            limits.room(WorkerUsage { running: 16, idle_types: 1, is_stalled: false }, new),
            0
        );
    }

    #[test]
    fn a_set_number_is_never_passed_and_some_of_it_is_kept_for_idle_types() {
        let limits = SlotLimits::strict(16);
        let new = TypeUsage::default();
        assert_eq!(taken(limits, new), [16]);
        assert_eq!(taken(limits, new), [15, 1]);
        assert_eq!(taken(limits, new), [12, 1, 1, 1, 1, 0]);
        assert_eq!(taken(limits, TypeUsage { is_progressing: true, ..new }), [15, 1, 0]);
        assert_eq!(taken(SlotLimits::strict(3), new), [3, 0]);
    }

    #[test]
    fn a_concurrency_is_reached_and_not_passed() {
        let at_most = |runs| TypeUsage { concurrency: Some(runs), ..TypeUsage::default() };
        assert_eq!(taken(SlotLimits::strict(8), at_most(8)), [8, 0]);
        assert_eq!(taken(SlotLimits::strict(8), at_most(2)), [2, 6]);
        assert_eq!(taken(SlotLimits::flexible(16), at_most(2)), [2, 14]);
    }
}
