//! The loops that add new history rows to the statistics, and to the summary that searches use.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Store;
use tokio::time::{Instant, sleep};

use super::app::App;
use super::purge::delay_after_page;

const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// An idle app is still polled, because another server may open a round that ends before this
/// server sees any activity.
const IDLE_INTERVAL: Duration = Duration::from_secs(15);
/// Searches read the rows that are not summarized yet, so this only has to keep those few.
const SUMMARY_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub(super) struct Rollup<'a> {
    app: &'a App,
    store: &'a Store,
    backoff: Backoff,
}

impl<'a> Rollup<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self { app, store, backoff: Backoff::new(&app.name, "roll up the history") }
    }

    pub async fn run(mut self) {
        loop {
            self.app.status.activity.wait(BUSY_INTERVAL, IDLE_INTERVAL).await;
            self.catch_up().await;
        }
    }

    /// Returns true once all history is counted, and false if a transaction failed.
    pub async fn catch_up(&mut self) -> bool {
        loop {
            let began = Instant::now();
            match self.backoff.check(self.store.admin().roll_up_history().await) {
                Ok(true) => sleep(delay_after_page(began.elapsed())).await,
                Ok(false) => return true,
                Err(_) => {
                    sleep(RETRY_DELAY).await;
                    return false;
                }
            }
        }
    }
}

pub(super) async fn summarize(app: &App, store: &Store) {
    let mut backoff = Backoff::new(&app.name, "summarize the history");
    let [busy, idle] = SUMMARY_INTERVALS;
    loop {
        let began = Instant::now();
        match backoff.check(store.admin().summarize_history().await) {
            Ok(true) => sleep(delay_after_page(began.elapsed())).await,
            Ok(false) | Err(_) => app.status.activity.wait(busy, idle).await,
        }
    }
}
