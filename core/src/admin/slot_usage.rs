//! Which type's runs hold the slots that a waiting run needs.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::name::Name;
use crate::route::Route;
use crate::rules::snapshot::Snapshot;
use crate::time;

/// Runs seem to hang once they have taken this long, and twice the longest success of their type.
const MIN_HANG: Duration = Duration::from_secs(5);

/// The running runs of one type on one worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotHolder {
    pub worker: String,
    pub task_type: Name,
    pub runs: usize,
    pub last_start: Timestamp,
}

/// The type whose runs hold the most of the slots that a waiting run needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotUsage {
    pub task_type: Name,
    pub runs: usize,
    /// The total slots of the workers that could take the waiting run.
    pub slots: usize,
    pub last_start: Timestamp,
    /// The duration of the type's longest success, if it has one and that has been loaded.
    pub longest_success: Option<Duration>,
}

impl SlotUsage {
    /// `None` if a worker has room for a run on `route`, as far as is known.
    pub fn of(route: &Route, holders: &[SlotHolder], snapshot: &Snapshot) -> Option<Self> {
        let mut types = BTreeMap::new();
        let mut slots = 0;
        for worker in snapshot.serving(route).map(|record| &record.registration) {
            let held = || holders.iter().filter(|holder| holder.worker == worker.id);
            // Up to a quarter may be kept for other types.
            let is_full =
                held().map(|holder| holder.runs).sum::<usize>() >= worker.slots - worker.slots / 4;
            // If the worker has free slots, only the type's own `concurrency` can block the run.
            let mut in_the_way =
                held().filter(|holder| is_full || holder.task_type == route.task_type).peekable();
            in_the_way.peek()?;
            for holder in in_the_way {
                let (runs, last) = types.entry(&holder.task_type).or_insert((0, holder.last_start));
                *runs += holder.runs;
                *last = holder.last_start.max(*last);
            }
            slots += worker.slots;
        }
        let (task_type, (runs, last_start)) = types.into_iter().max_by_key(|(_, usage)| usage.0)?;
        Some(Self { task_type: task_type.clone(), runs, slots, last_start, longest_success: None })
    }

    pub fn seems_hung(&self, now: Timestamp) -> bool {
        let limit = MIN_HANG.max(self.longest_success.unwrap_or_default().saturating_mul(2));
        time::between(self.last_start, now) > limit
    }
}
