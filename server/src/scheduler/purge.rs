//! Deleting what is past its retention, slowly enough to leave the database to the tasks.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::admin::Purged;
use taskbell_backends::store::{Store, StoreError};
use taskbell_core::admin::stats::Grain;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::app::App;

const BETWEEN_WALKS: Duration = Duration::from_secs(60);
/// For tables that grow slowly.
const BETWEEN_SLOW_WALKS: Duration = Duration::from_secs(3600);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Long enough for a writer that is waiting for SQLite to get its turn.
const MIN_PAUSE: Duration = Duration::from_millis(25);
/// A page is followed by a pause of this many times its length, so a busy database is asked less.
const PAUSE_FACTOR: u32 = 3;
/// Old tasks that must stay are passed again by each walk, which this keeps to 1% of the time.
const REST_FACTOR: u32 = 100;

pub(super) async fn run(app: &App, store: &Store) {
    let retention = app.config.retention;
    let stats = |grain: Grain| {
        walk(app, "purge the statistics", Some(grain.kept()), BETWEEN_SLOW_WALKS, move |kept, _| {
            store.admin().purge_stats(grain, kept)
        })
    };
    tokio::join!(
        stats(Grain::Minute),
        stats(Grain::Quarter),
        walk(app, "purge the audit trail", retention.audit, BETWEEN_SLOW_WALKS, |kept, after| {
            store.admin().purge_audit(kept, after)
        }),
        walk(app, "purge the history", retention.history, BETWEEN_WALKS, |kept, after| {
            store.admin().purge_history(kept, after)
        }),
        walk(
            app,
            "purge the rounds of chains",
            retention.history,
            BETWEEN_SLOW_WALKS,
            |kept, _| { store.admin().purge_rounds(kept) }
        ),
        walk(app, "purge done tasks", retention.done_tasks, BETWEEN_WALKS, |kept, after| {
            store.admin().purge_done_tasks(kept, after)
        }),
    );
}

pub(super) fn pause_after(page: Duration) -> Duration {
    MIN_PAUSE.max(page * PAUSE_FACTOR)
}

/// Goes through the pages again and again, unless rows are kept for ever.
async fn walk<Place: Clone, Page: Future<Output = Result<Purged<Place>, StoreError>>>(
    app: &App,
    job: &'static str,
    kept: Option<Duration>,
    between: Duration,
    page: impl Fn(Duration, Option<Place>) -> Page,
) {
    let Some(kept) = kept else { return };
    let mut backoff = Backoff::new(&app.name, job);
    let (mut place, mut deleted, mut fruitless) = (None, 0, Duration::ZERO);
    loop {
        let began = Instant::now();
        let Ok(purged) = backoff.check(page(kept, place.clone()).await) else {
            sleep(AFTER_FAILURE).await;
            continue;
        };
        let took = began.elapsed();
        place = purged.next;
        deleted += purged.deleted;
        if place.is_none() {
            debug!(app = app.name, deleted, "finished a walk to {job}");
            sleep(between.max(fruitless * REST_FACTOR)).await;
            (deleted, fruitless) = (0, Duration::ZERO);
        } else {
            if purged.deleted == 0 {
                fruitless += took;
            }
            sleep(pause_after(took)).await;
        }
    }
}
