//! Wakes an app's `open_rounds` loop at the earliest time that anyone has asked for.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub(in crate::scheduler) struct WakeTimer(watch::Sender<Option<Instant>>);

impl WakeTimer {
    pub fn wake_in(&self, delay: Duration) {
        self.wake_after(Instant::now(), delay);
    }

    pub fn wake_after(&self, start: Instant, delay: Duration) {
        let Some(at) = start.checked_add(delay) else { return };
        self.0.send_if_modified(|earliest| {
            let is_earlier = earliest.is_none_or(|earliest| at < earliest);
            if is_earlier {
                *earliest = Some(at);
            }
            is_earlier
        });
    }

    /// Call this before querying for due work. The query finds whatever the timer was set for.
    pub fn clear(&self) {
        self.0.send_replace(None);
    }

    pub async fn wait(&self) {
        let mut earliest = self.0.subscribe();
        loop {
            let at = *earliest.borrow_and_update();
            tokio::select! {
                () = sleep_until(at.unwrap_or_else(Instant::now)), if at.is_some() => return,
                _ = earliest.changed() => {}
            }
        }
    }
}
