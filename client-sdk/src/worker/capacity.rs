//! Keeping room for large runs, on a worker that has a `memory_capacity`. The rules are the
//! [`CapacityTracker`](taskbell_core::capacity::Ledger)'s.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_backends::store::Store;
use taskbell_core::run::route::Route;
use taskbell_core::time;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::slots::Slots;

/// Also how long a run is left to other workers before this one makes room for it.
const LINE_INTERVAL: Duration = Duration::from_millis(250);

/// Tells the ledger which types have runs waiting. A type without room is not consumed, so only
/// the database knows.
pub(super) async fn keep_line(
    store: &Store,
    slots: &Slots,
    routes: &HashSet<Route>,
    stop: &CancellationToken,
) {
    let mut pause = LINE_INTERVAL;
    while slots.usage().ledger().is_some() && stop.run_until_cancelled(sleep(pause)).await.is_some()
    {
        if slots.usage().ledger().is_some_and(|ledger| ledger.is_idle()) {
            continue;
        }
        // The intake reports a database that is down.
        let Ok(heads) = store.queues().queue_heads(Some(routes)).await else { continue };
        pause = LINE_INTERVAL.max(heads.rest);
        let queued_by = time::before(heads.now, LINE_INTERVAL);
        let waiting = heads.queues.iter().filter(|it| it.was_queued_by(queued_by, heads.now));
        slots.set_waiting(&waiting.map(|it| &it.route.task_type).collect());
    }
}
