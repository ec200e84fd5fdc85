//! The admin service's database connections. They are separate from the scheduler's, so that a slow
//! search cannot make a task late.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use taskbell_backends::store::{Store, StoreError, StoreOptions};

use crate::config::AppConfig;

const MAX_CONNECTIONS_PER_APP: usize = 4;
/// A store that goes unused for this long is closed, so that an app that nobody views holds no
/// connections.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

struct OpenStore {
    app: AppConfig,
    store: Store,
    last_used: Instant,
}

#[derive(Clone, Default)]
pub(super) struct Stores(Arc<Mutex<Vec<OpenStore>>>);

impl Stores {
    pub async fn open(&self, app: &AppConfig, lease: Duration) -> Result<Store, StoreError> {
        if let Some(store) = self.reuse(app) {
            return Ok(store);
        }
        let options = StoreOptions::new(MAX_CONNECTIONS_PER_APP, lease);
        let store = Store::open(&app.database_url, app.column_time_zone, options).await?;
        let store = store.reading_replicas();
        let mut stores = self.0.lock().unwrap();
        if stores.is_empty() {
            tokio::spawn(self.clone().close_idle());
        }
        stores.push(OpenStore {
            app: app.clone(),
            store: store.clone(),
            last_used: Instant::now(),
        });
        Ok(store)
    }

    /// Waits briefly for the wake-ups that are being sent through the databases.
    pub async fn flush(&self) {
        let notifiers =
            Vec::from_iter(self.0.lock().unwrap().iter().map(|open| open.store.notifier()));
        for notifier in notifiers {
            notifier.flush().await;
        }
    }

    pub fn reuse(&self, app: &AppConfig) -> Option<Store> {
        let mut stores = self.0.lock().unwrap();
        let open = stores.iter_mut().find(|open| open.app == *app)?;
        open.last_used = Instant::now();
        Some(open.store.clone())
    }

    /// Runs for as long as any store is open.
    async fn close_idle(self) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let mut stores = self.0.lock().unwrap();
            stores.retain(|open| open.last_used.elapsed() < IDLE_TIMEOUT);
            if stores.is_empty() {
                return;
            }
        }
    }
}
