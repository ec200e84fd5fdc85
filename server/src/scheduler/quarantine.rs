//! Retrying the tasks whose writes have failed, where they can delay no other.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Retrier;
use tokio::time::sleep;

use super::app::App;

pub(super) async fn run(app: &App, mut retrier: Retrier) {
    let mut backoff = Backoff::new(&app.name, "retry the tasks that are set aside");
    loop {
        retrier.wait().await;
        match backoff.check(retrier.retry(|applied| _ = app.announce(applied)).await) {
            // The opener has been leaving them out.
            Ok(true) => app.alarm.ring_in(Duration::ZERO),
            Ok(false) => {}
            Err(pause) => sleep(pause).await,
        }
    }
}
