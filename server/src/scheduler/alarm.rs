//! The soonest time that anyone has asked an app's opener to wake at.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

#[derive(Default)]
pub(crate) struct Alarm(watch::Sender<Option<Instant>>);

impl Alarm {
    pub fn ring_in(&self, delay: Duration) {
        self.ring_after(Instant::now(), delay);
    }

    pub fn ring_after(&self, start: Instant, delay: Duration) {
        let Some(at) = start.checked_add(delay) else { return };
        self.0
            .send_if_modified(|set| set.is_none_or(|set| at < set) && set.replace(at) != Some(at));
    }

    /// Called before looking at the database, which shows whatever the alarm was set for.
    pub fn clear(&self) {
        self.0.send_replace(None);
    }

    pub async fn rung(&self) {
        let mut set = self.0.subscribe();
        loop {
            let at = *set.borrow_and_update();
            tokio::select! {
                () = sleep_until(at.unwrap_or_else(Instant::now)), if at.is_some() => return,
                _ = set.changed() => {}
            }
        }
    }
}
