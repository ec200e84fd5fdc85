//! Polls the lock service, to learn its identity and to detect when it has lost its state.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::{Connectivity, Identity, LockKind, LockStatus, Locks};
use taskbell_backends::store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Settings};

pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// An identity counts as confirmed for this long after the call that returned it was sent.
pub(crate) const CONFIRMED_FOR: Duration = Duration::from_secs(2);
/// A service that hangs delays a worker's start by no more than this.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// The result of the last successful check.
#[derive(Clone)]
struct Seen {
    identity: Option<Identity>,
    /// When the check was sent. `None` until one has succeeded.
    confirmed: Option<Instant>,
}

/// Cheap to clone. Polling continues until the last clone is dropped.
#[derive(Clone)]
pub(crate) struct LockService {
    kind: LockKind,
    seen: watch::Receiver<Seen>,
    _checking: Arc<AbortOnDropHandle<()>>,
}

impl LockService {
    pub async fn watch(
        locks: Arc<dyn Locks>,
        store: &Store,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let kind = LockKind::of(settings.lock_url.as_ref())?;
        let earlier = match kind {
            LockKind::Table => None,
            _ => last_known(store, kind, &settings.namespace).await?,
        };
        let (sender, mut seen) =
            watch::channel(Seen { identity: earlier.clone(), confirmed: None });
        let mut backoff =
            Backoff::new(settings.app_name(), "take locks, so tasks with a mutexId wait");
        let checking = tokio::spawn(async move {
            loop {
                let sent = Instant::now();
                match backoff.check(locks.check_in(earlier.as_ref()).await) {
                    // Table locks need no polling.
                    Ok(None) => return,
                    Ok(identity) => {
                        sender.send_replace(Seen { identity, confirmed: Some(sent) });
                    }
                    // Notify anyway, so that a starting worker stops waiting for the first check.
                    Err(_) => sender.send_modify(|_| {}),
                }
                sleep(CHECK_INTERVAL).await;
            }
        });
        let checking = Arc::new(AbortOnDropHandle::new(checking));
        let _ = timeout(FIRST_CHECK_TIMEOUT, seen.changed()).await;
        Ok(Self { kind, seen, _checking: checking })
    }

    pub fn is_table(&self) -> bool {
        self.kind == LockKind::Table
    }

    pub fn status(&self) -> LockStatus {
        let Seen { identity, confirmed } = self.seen.borrow().clone();
        let is_confirmed =
            self.is_table() || confirmed.is_some_and(|at| at.elapsed() < CONFIRMED_FOR);
        let contact =
            if is_confirmed { Connectivity::Confirmed } else { Connectivity::Unreachable };
        LockStatus { kind: self.kind.as_str().into(), identity, connectivity: contact }
    }
}

/// Returns the identity that the app's most recent worker saw. With it, even a new process can
/// distinguish a service that has lost its state from one that was never used.
async fn last_known(
    store: &Store,
    kind: LockKind,
    namespace: &str,
) -> Result<Option<Identity>, Error> {
    let workers = store.workers().list().await?.into_iter();
    let known =
        workers.filter(|worker| worker.registration.namespace == namespace).filter_map(|worker| {
            let status = LockStatus::parse(&worker.registration.lock_kind);
            let is_like_ours =
                status.kind == kind.as_str() && status.connectivity != Connectivity::Refused;
            Some((worker.alive_until, status.identity.filter(|_| is_like_ours)?))
        });
    Ok(known.max_by_key(|(alive_until, _)| *alive_until).map(|(_, identity)| identity))
}
