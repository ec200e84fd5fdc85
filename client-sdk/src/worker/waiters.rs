//! Wakes the runs that wait for a limit or for an earlier ordered task, when they may start.

use std::sync::Mutex;
use std::time::Duration;

use taskbell_backends::store::{Committed, RunStore};
use taskbell_core::name::Name;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::announce::Announcer;

const WAKE_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct WaiterWaker {
    pending: Mutex<Pending>,
    requested: Notify,
}

#[derive(Default)]
struct Pending {
    limited: bool,
    ordered: Vec<Name>,
}

impl WaiterWaker {
    /// Asks the servers to queue limited runs, because a limit may have room.
    pub fn wake_limited(&self) {
        self.pending.lock().unwrap().limited = true;
        self.requested.notify_one();
    }

    /// Queues the first ordered task of the mutex, if that is waiting.
    pub fn wake_ordered(&self, mutex: Name) {
        self.pending.lock().unwrap().ordered.push(mutex);
        self.requested.notify_one();
    }

    /// Errors only cause a delay: servers check these runs every second too.
    pub async fn wake_loop(&self, runs: &RunStore, announcer: &Announcer) {
        loop {
            self.requested.notified().await;
            let Pending { limited, ordered } = std::mem::take(&mut *self.pending.lock().unwrap());
            if limited {
                announcer.announce(Committed::wake_up());
            }
            if !ordered.is_empty()
                && let Ok(committed) = runs.wake_ordered(&ordered).await
            {
                announcer.announce(committed);
            }
            sleep(WAKE_INTERVAL).await;
        }
    }
}
