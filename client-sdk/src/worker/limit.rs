//! Wakes the runs that wait under a type's limit, when there may be room for them.

use std::time::Duration;

use taskbell_backends::store::QueueStore;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::announce::Announcer;

const WAKE_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct LimitWaker(Notify);

impl LimitWaker {
    /// Asks for a wake-up, because a limit may have room.
    pub fn request_wake(&self) {
        self.0.notify_one();
    }

    /// Errors only cause a delay: servers wake these runs every second too.
    pub async fn wake_loop(&self, queues: &QueueStore, announcer: &Announcer) {
        loop {
            self.0.notified().await;
            if let Ok(committed) = queues.wake_limited().await {
                announcer.announce(committed);
            }
            sleep(WAKE_INTERVAL).await;
        }
    }
}
