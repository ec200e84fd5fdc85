//! Enforces each receiver's rate limit across all apps, channels and servers.
//!
//! Servers share only the apps' databases, so the limits are stored in the first working one, by
//! app name. Each server also keeps them in memory, in case no database works.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::store::Store;
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::rate_limit::RateLimit;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
/// However many databases hang, they delay a message no longer than two would.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(4);
const SKIP_FAILED_FOR: Duration = Duration::from_secs(30);
const CONFLICT_DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct RateLimiter {
    databases: Mutex<BTreeMap<String, Database>>,
    local: Mutex<HashMap<String, RateLimit>>,
}

struct Database {
    store: Weak<Store>,
    failed_at: Option<Instant>,
}

impl RateLimiter {
    pub fn add_database(&self, app: &str, store: &Arc<Store>) {
        let database = Database { store: Arc::downgrade(store), failed_at: None };
        self.databases.lock().unwrap().insert(app.to_owned(), database);
    }

    /// Takes permission to send to `receiver`, or returns how long to wait.
    pub async fn acquire(&self, receiver: &str, interval: Duration) -> Result<(), Duration> {
        self.update_local(receiver, |limit, now| limit.acquire(Duration::ZERO, now))?;
        let shared =
            self.update_stored(receiver, move |limit, now| limit.acquire(interval, now)).await;
        let permit = shared.unwrap_or(Ok(()));
        self.update_local(receiver, |limit, now| {
            limit.pause_for(permit.err().unwrap_or(interval), now)
        });
        permit
    }

    pub async fn pause(&self, receiver: &str, pause: Duration) {
        self.update_local(receiver, |limit, now| limit.pause_for(pause, now));
        self.update_stored(receiver, move |limit, now| limit.pause_for(pause, now)).await;
    }

    fn update_local<T>(
        &self,
        receiver: &str,
        change: impl FnOnce(&mut RateLimit, Timestamp) -> T,
    ) -> T {
        change(self.local.lock().unwrap().entry(receiver.to_owned()).or_default(), Timestamp::now())
    }

    /// Applies `change` to the stored limit. Returns `None` if no database responds in time.
    async fn update_stored<T>(
        &self,
        receiver: &str,
        change: impl Fn(&mut RateLimit, Timestamp) -> T + Copy,
    ) -> Option<T> {
        let began = Instant::now();
        while began.elapsed() < TOTAL_TIMEOUT {
            let (app, store) = self.first_database()?;
            let updating = async {
                loop {
                    match store.admin().update_rate_limit(receiver, change).await {
                        Ok(None) => sleep(CONFLICT_DELAY).await,
                        done => return done.ok().flatten(),
                    }
                }
            };
            if let Ok(Some(answer)) = timeout(DATABASE_TIMEOUT, updating).await {
                return Some(answer);
            }
            debug!(app, "cannot keep the alerts' rate limits in this app's database");
            let mut databases = self.databases.lock().unwrap();
            databases.entry(app).and_modify(|database| database.failed_at = Some(Instant::now()));
        }
        None
    }

    fn first_database(&self) -> Option<(String, Arc<Store>)> {
        let databases = self.databases.lock().unwrap();
        let mut usable = (databases.iter()).filter(|(_, database)| {
            database.failed_at.is_none_or(|at| at.elapsed() > SKIP_FAILED_FOR)
        });
        usable.find_map(|(app, database)| Some((app.clone(), database.store.upgrade()?)))
    }
}
