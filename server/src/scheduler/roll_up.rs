//! The loop that adds new history rows to the statistics.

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
