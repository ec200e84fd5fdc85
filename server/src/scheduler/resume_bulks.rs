//! The loop that goes on with the bulk actions of a server or a command that has stopped.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{Store, StoreOptions};

use super::app::App;
use crate::admin::bulk_runner;

const BUSY_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_INTERVAL: Duration = Duration::from_secs(15);

/// Looks for them on `store`, and runs them on a connection of their own.
pub(super) async fn run(app: &App, store: &Store) {
    let own = store.with_own_pool(StoreOptions::new(1, app.server.lease));
    let mut backoff = Backoff::new(&app.name, "look for bulk actions");
    let mut resumed = HashSet::new();
    let mut running = FuturesUnordered::new();
    loop {
        let look = async {
            let unfinished =
                backoff.check(store.admin().unfinished_bulks().await).unwrap_or_default();
            let is_stalled = |(id, overdue): &(u64, Duration)| {
                *overdue > bulk_runner::STALLED_AFTER && resumed.insert(*id)
            };
            let stalled = Vec::from_iter(unfinished.iter().copied().filter(is_stalled));
            if stalled.is_empty() {
                let max_wait = if unfinished.is_empty() { IDLE_INTERVAL } else { BUSY_INTERVAL };
                app.status.activity.wait(BUSY_INTERVAL, max_wait).await;
            }
            stalled
        };
        let keep_running = async {
            while running.next().await.is_some() {}
            std::future::pending().await
        };
        let stalled = tokio::select! {
            stalled = look => stalled,
            never = keep_running => never,
        };
        let resume = |(id, _)| {
            bulk_runner::run(&app.name, &own, id, |committed| _ = app.announce(committed))
        };
        running.extend(stalled.into_iter().map(resume));
    }
}
