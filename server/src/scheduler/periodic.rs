//! Runs a pass of background work at a fixed interval, and logs its errors.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::StoreError;

use super::app::App;

pub(super) trait Periodic {
    /// What a pass does, worded to follow "cannot" in the log.
    const JOB: &str;
    const INTERVAL: Duration;
    /// The interval while the app has no work.
    const IDLE_INTERVAL: Duration;

    fn run_once(&mut self) -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// Runs until it is dropped.
pub(super) async fn run<P: Periodic>(app: &App, mut periodic: P) {
    let mut backoff = Backoff::new(&app.name, P::JOB);
    loop {
        let _ = backoff.check(periodic.run_once().await);
        app.status.activity.wait(P::INTERVAL, P::IDLE_INTERVAL).await;
    }
}
