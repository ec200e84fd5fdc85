//! Whether the app's other workers lock where this one does. If not, they would run one mutex's
//! tasks side by side with those of the apps that share it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::lock::LockStatus;
use taskbell_backends::store::Store;
use taskbell_core::worker::{Registration, WorkerRecord};
use tokio::time::{Instant, sleep};

use super::lock_service::{CHECK_INTERVAL, CONFIRMED_FOR, LockService};
use crate::Error;

/// A worker that uses a lock service sends a heartbeat at least this often, whatever its lease.
pub(super) const MAX_HEARTBEAT: Duration = Duration::from_millis(2500);
/// A peer that has missed this many heartbeats is taken to have died.
const MISSED_HEARTBEATS: u32 = 3;

/// A peer that names another service. It may only have missed that ours has a new id.
struct Dissent {
    since: Instant,
    heartbeat: Timestamp,
    heard: Instant,
    looked: Instant,
}

impl Dissent {
    /// Says whether the peer has confirmed its service later than we did ours.
    fn is_confirmed_by(&mut self, peer: &WorkerRecord, now: Instant) -> bool {
        let was_late = self.looked - self.since >= CONFIRMED_FOR + CHECK_INTERVAL;
        let has_beaten =
            std::mem::replace(&mut self.heartbeat, peer.alive_until) != peer.alive_until;
        self.looked = now;
        if has_beaten {
            self.heard = now;
        }
        has_beaten && was_late
    }
}

/// Gives the id of the service that the peers agree on; none for the table, or while the service
/// cannot be reached. An `Error::Setting` is a refusal. A doubt takes some seconds to settle.
pub(super) async fn check(
    store: &Store,
    ours: &Registration,
    service: &LockService,
) -> Result<Option<String>, Error> {
    let mut dissents = HashMap::new();
    loop {
        let status = service.status();
        let mut is_in_doubt = false;
        let workers = store.workers().list().await?;
        let now = Instant::now();
        for peer in workers.iter().filter(|it| it.is_alive && it.registration.id != ours.id) {
            let Registration { id, lock_kind, namespace, .. } = &peer.registration;
            let theirs = LockStatus::parse(lock_kind);
            for (setting, ours, other) in [
                ("lock_url", &status.kind, &theirs.kind),
                ("namespace", &ours.namespace, namespace),
            ] {
                if ours != other {
                    let uses = format!("`{ours}`, but the live worker {id} uses `{other}`");
                    return Err(refusal(setting, &uses));
                }
            }
            let ids = status.confirmed_id().zip(theirs.confirmed_id());
            let Some((our_id, their_id)) = ids.filter(|(ours, theirs)| ours != theirs) else {
                continue;
            };
            let dissent =
                dissents.entry([id.as_str(), our_id, their_id].map(str::to_owned)).or_insert(
                    Dissent { since: now, heartbeat: peer.alive_until, heard: now, looked: now },
                );
            if dissent.is_confirmed_by(peer, now) {
                let uses = format!(
                    "another {} server, database or root than the live worker {id}",
                    status.kind,
                );
                return Err(refusal("lock_url", &uses));
            }
            is_in_doubt |= now - dissent.heard < MISSED_HEARTBEATS * MAX_HEARTBEAT;
        }
        if !is_in_doubt {
            return Ok(status.confirmed_id().map(str::to_owned));
        }
        sleep(CHECK_INTERVAL / 2).await;
    }
}

fn refusal(setting: &str, uses: &str) -> Error {
    let cause = format!(
        "this worker uses {uses}, so they would not see each other's locks; to switch, stop all \
         the old ones first"
    );
    Error::setting(setting, cause)
}
