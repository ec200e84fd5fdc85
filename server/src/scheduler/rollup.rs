//! Keeping the statistics up with the history.

use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Store;
use tokio::time::{Instant, sleep};

use super::app::App;
use super::purge::pause_after;

const WHILE_BUSY: Duration = Duration::from_secs(1);
/// For the rare round that another server opens and that ends before this one sees it.
const WHILE_IDLE: Duration = Duration::from_secs(15);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) struct Fold<'a> {
    app: &'a App,
    store: &'a Store,
    backoff: Backoff,
}

impl<'a> Fold<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self { app, store, backoff: Backoff::new(&app.name, "count the history") }
    }

    pub async fn run(mut self) {
        loop {
            self.app.activity.rest(WHILE_BUSY, WHILE_IDLE).await;
            self.catch_up().await;
        }
    }

    /// Says whether all is counted, or a step failed.
    pub async fn catch_up(&mut self) -> bool {
        loop {
            let began = Instant::now();
            match self.backoff.check(self.store.admin().roll_up_history().await) {
                Ok(true) => sleep(pause_after(began.elapsed())).await,
                Ok(false) => return true,
                Err(_) => {
                    sleep(AFTER_FAILURE).await;
                    return false;
                }
            }
        }
    }
}
