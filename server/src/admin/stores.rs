//! The desk's connections, apart from the scheduler's so that no search can make a task late.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_backends::store::{Store, StoreError, StoreOptions};

use crate::config::AppConfig;

const CONNECTIONS: usize = 4;
/// An app that nobody looks at costs no connection.
const KEPT_UNUSED: Duration = Duration::from_secs(60);

struct Opened {
    app: AppConfig,
    store: Store,
    used: Instant,
}

#[derive(Clone, Default)]
pub(super) struct Stores(Arc<Mutex<Vec<Opened>>>);

impl Stores {
    pub async fn open(&self, app: &AppConfig, lease: Duration) -> Result<Store, StoreError> {
        if let Some(store) = self.take_up(app) {
            return Ok(store);
        }
        let options = StoreOptions::new(CONNECTIONS, lease);
        let store = Store::open(&app.database_url, app.column_time_zone, options).await?;
        let store = store.reading_replicas();
        let mut all = self.0.lock().unwrap();
        if all.is_empty() {
            tokio::spawn(self.clone().close_unused());
        }
        all.push(Opened { app: app.clone(), store: store.clone(), used: Instant::now() });
        Ok(store)
    }

    fn take_up(&self, app: &AppConfig) -> Option<Store> {
        let mut all = self.0.lock().unwrap();
        let opened = all.iter_mut().find(|opened| opened.app == *app)?;
        opened.used = Instant::now();
        Some(opened.store.clone())
    }

    async fn close_unused(self) {
        loop {
            tokio::time::sleep(KEPT_UNUSED).await;
            let mut all = self.0.lock().unwrap();
            all.retain(|opened| opened.used.elapsed() < KEPT_UNUSED);
            if all.is_empty() {
                return;
            }
        }
    }
}
