//! Checks that the app's other workers use the same lock service as this one. Otherwise, tasks
//! could run at the same time as those of other apps that share their mutex.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::lock::LockStatus;
use taskbell_backends::store::WorkerStore;
use taskbell_core::worker::{Registration, WorkerRecord};
use tokio::time::{Instant, sleep};

use super::lock_service::{CHECK_INTERVAL, CONFIRMED_FOR, LockService};
use crate::Error;

/// A worker that uses a lock service sends a heartbeat at least this often, whatever its lease.
pub(super) const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(2500);
/// A peer that has missed this many heartbeats is assumed to be dead.
const MISSED_HEARTBEATS: u32 = 3;

/// A peer that reports another lock service id. It may just not have seen yet that our service has
/// a new id.
struct Mismatch {
    since: Instant,
    heartbeat: Timestamp,
    last_heartbeat_at: Instant,
    last_checked: Instant,
}

impl Mismatch {
    /// Returns whether the mismatch is real: the peer has sent a heartbeat late enough that it must
    /// have confirmed its service after we confirmed ours.
    fn is_confirmed_by(&mut self, peer: &WorkerRecord, now: Instant) -> bool {
        let was_late = self.last_checked - self.since >= CONFIRMED_FOR + CHECK_INTERVAL;
        let has_new_heartbeat =
            std::mem::replace(&mut self.heartbeat, peer.alive_until) != peer.alive_until;
        self.last_checked = now;
        if has_new_heartbeat {
            self.last_heartbeat_at = now;
        }
        has_new_heartbeat && was_late
    }
}

/// Returns the id of the service that the peers agree on, or `None` for table locks and while the
/// service is unreachable.
///
/// Fails with `Error::Setting` if a peer uses another service. Confirming that can take a few
/// seconds.
pub(super) async fn check(
    store: &WorkerStore,
    ours: &Registration,
    service: &LockService,
) -> Result<Option<String>, Error> {
    let mut mismatches = HashMap::new();
    loop {
        let status = service.status();
        let mut is_in_doubt = false;
        let workers = store.list().await?;
        let now = Instant::now();
        for peer in workers.iter().filter(|peer| peer.is_alive && peer.registration.id != ours.id) {
            let Registration { id, lock_kind, namespace, .. } = &peer.registration;
            let theirs = LockStatus::parse(lock_kind);
            for (setting, ours, other) in [
                ("lock_url", &status.kind, &theirs.kind),
                ("namespace", &ours.namespace, namespace),
            ] {
                if ours != other {
                    let uses = format!("`{ours}`, but the live worker {id} uses `{other}`");
                    return Err(mismatch_error(setting, &uses));
                }
            }
            let ids = status.confirmed_id().zip(theirs.confirmed_id());
            let Some((our_id, their_id)) = ids.filter(|(ours, theirs)| ours != theirs) else {
                continue;
            };
            let mismatch = mismatches
                .entry([id.as_str(), our_id, their_id].map(str::to_owned))
                .or_insert(Mismatch {
                    since: now,
                    heartbeat: peer.alive_until,
                    last_heartbeat_at: now,
                    last_checked: now,
                });
            if mismatch.is_confirmed_by(peer, now) {
                let uses = format!(
                    "another {} server, database or root than the live worker {id}",
                    status.kind,
                );
                return Err(mismatch_error("lock_url", &uses));
            }
            is_in_doubt |=
                now - mismatch.last_heartbeat_at < MISSED_HEARTBEATS * MAX_HEARTBEAT_INTERVAL;
        }
        if !is_in_doubt {
            return Ok(status.confirmed_id().map(str::to_owned));
        }
        sleep(CHECK_INTERVAL / 2).await;
    }
}

fn mismatch_error(setting: &str, uses: &str) -> Error {
    let cause = format!(
        "this worker uses {uses}, so they would not see each other's locks; to switch, stop all \
         the old ones first"
    );
    Error::setting(setting, cause)
}
