//! Tracks whether an app has had work recently, so that polling loops can slow down while it is
//! idle.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// How long activity counts as recent. It covers the time from the last sign of a run until its
/// history has been rolled up.
const RECENT_FOR: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Activity(watch::Sender<Option<Instant>>);

impl Activity {
    pub fn record(&self) {
        self.0.send_replace(Some(Instant::now()));
    }

    /// Sleeps for `min`, and then until there is recent activity or `max` has passed in total.
    pub async fn wait(&self, min: Duration, max: Duration) {
        sleep(min).await;
        let mut last_activity = self.0.subscribe();
        let is_recent = |at: &Option<Instant>| at.is_some_and(|at| at.elapsed() < min + RECENT_FOR);
        let _ = timeout(max.saturating_sub(min), last_activity.wait_for(is_recent)).await;
    }
}
