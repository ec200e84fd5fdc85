//! Reserves memory for large runs on a worker that has a `memory_capacity`. The rules are in
//! [`CapacityTracker`](taskbell_core::worker::capacity::CapacityTracker).

use std::collections::HashSet;
use std::time::Duration;

use taskbell_backends::store::QueueStore;
use taskbell_core::route::Route;
use taskbell_core::time;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::slots::Slots;

/// How often the queues are polled. It is also how long a run is left to other workers before this
/// one reserves memory for it.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Keeps the capacity tracker informed of which types have runs waiting. It polls the database,
/// because the worker does not consume messages of a type that has no room.
pub(super) async fn poll_waiting_types(
    queues: &QueueStore,
    slots: &Slots,
    routes: &HashSet<Route>,
    stop: &CancellationToken,
) {
    let mut pause = POLL_INTERVAL;
    while slots.usage().tracker().is_some()
        && stop.run_until_cancelled(sleep(pause)).await.is_some()
    {
        if slots.usage().tracker().is_some_and(|tracker| tracker.is_idle()) {
            continue;
        }
        // The claim loop logs database outages.
        let Ok(heads) = queues.waiting_queues(Some(routes)).await else { continue };
        pause = POLL_INTERVAL.max(heads.min_poll_interval);
        let queued_by = time::before(heads.now, POLL_INTERVAL);
        let waiting = heads.queues.iter().filter(|queue| queue.was_queued_by(queued_by, heads.now));
        slots.set_waiting(&waiting.map(|queue| &queue.route.task_type).collect());
    }
}
