//! The loops that delete rows past their retention. They work in pages, with delays between them,
//! so that tasks keep most of the database's time.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::admin::Purged;
use taskbell_backends::store::{Store, StoreError};
use taskbell_core::admin::stats::Resolution;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::app::App;

/// The time between two passes over a table.
const PASS_INTERVAL: Duration = Duration::from_secs(60);
/// The same, for tables that grow slowly.
const SLOW_PASS_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Long enough for another writer that is waiting for SQLite to get the write lock.
const MIN_PAGE_DELAY: Duration = Duration::from_millis(25);
/// The delay after a page is this many times as long as the page took, which spares a busy
/// database.
const PAGE_DELAY_FACTOR: u32 = 3;
/// Every pass rereads the old tasks that must be kept. This limits those reads to 1% of the time.
const PASS_DELAY_FACTOR: u32 = 100;

pub(super) async fn run(app: &App, store: &Store) {
    let retention = app.config.retention;
    let stats = |resolution: Resolution| {
        keep_purging(
            app,
            "purge the statistics",
            Some(resolution.retention()),
            SLOW_PASS_INTERVAL,
            move |kept, _| store.admin().purge_stats(resolution, kept),
        )
    };
    tokio::join!(
        stats(Resolution::Minute),
        stats(Resolution::Quarter),
        keep_purging(
            app,
            "purge the audit trail",
            retention.audit,
            SLOW_PASS_INTERVAL,
            |kept, after| { store.admin().purge_audit(kept, after) }
        ),
        keep_purging(app, "purge the history", retention.history, PASS_INTERVAL, |kept, after| {
            store.admin().purge_history(kept, after)
        }),
        keep_purging(
            app,
            "purge the rounds of chains",
            retention.history,
            SLOW_PASS_INTERVAL,
            |kept, _| { store.admin().purge_rounds(kept) }
        ),
        keep_purging(app, "purge steps", retention.history, PASS_INTERVAL, |kept, after| {
            store.admin().purge_steps(kept, after)
        }),
        keep_purging(
            app,
            "purge unread signals",
            retention.history,
            PASS_INTERVAL,
            |kept, after| { store.admin().purge_signals(kept, after) }
        ),
        keep_purging(app, "purge the logs", retention.logs, PASS_INTERVAL, |kept, after| store
            .admin()
            .purge_logs(kept, after)),
        keep_purging(
            app,
            "purge bulk actions",
            retention.history,
            SLOW_PASS_INTERVAL,
            |kept, _| store.admin().purge_bulks(kept)
        ),
        keep_purging(
            app,
            "purge done tasks",
            retention.done_tasks,
            PASS_INTERVAL,
            |kept, after| { store.admin().purge_done_tasks(kept, after) }
        ),
    );
}

pub(super) fn delay_after_page(page_time: Duration) -> Duration {
    MIN_PAGE_DELAY.max(page_time * PAGE_DELAY_FACTOR)
}

/// Makes pass after pass over one table. Returns at once if its rows are kept forever.
async fn keep_purging<Cursor: Clone, Page: Future<Output = Result<Purged<Cursor>, StoreError>>>(
    app: &App,
    job: &'static str,
    kept: Option<Duration>,
    interval: Duration,
    page: impl Fn(Duration, Option<Cursor>) -> Page,
) {
    let Some(kept) = kept else { return };
    let mut backoff = Backoff::new(&app.name, job);
    let mut cursor = None;
    let mut deleted = 0;
    // The time that this pass has spent on pages with nothing to delete.
    let mut wasted = Duration::ZERO;
    loop {
        let began = Instant::now();
        let Ok(purged) = backoff.check(page(kept, cursor.clone()).await) else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let took = began.elapsed();
        cursor = purged.next;
        deleted += purged.deleted;
        if cursor.is_none() {
            debug!(app = app.name, deleted, "finished a pass to {job}");
            sleep(interval.max(wasted * PASS_DELAY_FACTOR)).await;
            deleted = 0;
            wasted = Duration::ZERO;
        } else {
            if purged.deleted == 0 {
                wasted += took;
            }
            sleep(delay_after_page(took)).await;
        }
    }
}
