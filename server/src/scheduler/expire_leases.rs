//! The loop that expires the leases of dead workers, and logs jumps of the database's clock.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Store;
use taskbell_core::duration;
use tracing::warn;

use super::app::App;

const INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run(app: &App, store: &Store) {
    let mut backoff = Backoff::new(&app.name, "expire leases");
    loop {
        let _ = backoff
            .check(store.runs().expire_leases(|committed| _ = app.announce(committed)).await);
        if let Some(jump) = store.runs().take_clock_jump() {
            let direction = if jump.is_positive() { "forward" } else { "back" };
            let by = duration::roughly(jump.unsigned_abs());
            warn!(app = app.name, by, "the database's clock has jumped {direction}");
        }
        app.status.activity.wait(INTERVAL, IDLE_INTERVAL).await;
    }
}
