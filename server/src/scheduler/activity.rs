//! Whether an app has had work lately. Loops that only watch it slow down while it has none.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// Covers the time from the last sign of a run until its history has been counted.
const LINGERS: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Activity(watch::Sender<Option<Instant>>);

impl Activity {
    pub fn note(&self) {
        self.0.send_replace(Some(Instant::now()));
    }

    /// Waits for `least`, and then until there is activity or `most` has passed.
    pub async fn rest(&self, least: Duration, most: Duration) {
        sleep(least).await;
        let mut noted = self.0.subscribe();
        let is_recent = |at: &Option<Instant>| at.is_some_and(|at| at.elapsed() < least + LINGERS);
        let _ = timeout(most.saturating_sub(least), noted.wait_for(is_recent)).await;
    }
}
