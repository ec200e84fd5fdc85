//! The loop that retries tasks whose writes have failed. It has its own connection, so that they
//! cannot delay other tasks.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Retrier;
use tokio::time::sleep;

use super::app::App;

pub(super) async fn run(app: &App, mut retrier: Retrier) {
    let mut backoff = Backoff::new(&app.name, "retry the quarantined tasks");
    loop {
        retrier.wait().await;
        match backoff.check(retrier.retry(|committed| _ = app.announce(committed)).await) {
            // `open_rounds` skipped these tasks while they were quarantined.
            Ok(true) => app.wake_timer.wake_in(Duration::ZERO),
            Ok(false) => {}
            Err(delay) => sleep(delay).await,
        }
    }
}
