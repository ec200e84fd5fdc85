//! Each receiver's rate limit, for all apps, channels and servers.
//!
//! Servers share nothing but the apps' databases, so they keep the limits in that of the first app,
//! by name, that answers. Each keeps them in memory too, for when none does.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::store::Store;
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::state::RateLimit;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
/// So that many databases which hang together hold up a message no longer than two do.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(4);
const SKIP_FAILED_FOR: Duration = Duration::from_secs(30);
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct RateLimits {
    databases: Mutex<BTreeMap<String, Database>>,
    local: Mutex<HashMap<String, RateLimit>>,
}

struct Database {
    store: Weak<Store>,
    failed_at: Option<Instant>,
}

impl RateLimits {
    pub fn add_database(&self, app: &str, store: &Arc<Store>) {
        let database = Database { store: Arc::downgrade(store), failed_at: None };
        self.databases.lock().unwrap().insert(app.to_owned(), database);
    }

    /// Takes the receiver's next turn, or says how long until it.
    pub async fn acquire(&self, receiver: &str, interval: Duration) -> Result<(), Duration> {
        self.locally(receiver, |limit, now| limit.acquire(Duration::ZERO, now))?;
        let shared = self.shared(receiver, move |limit, now| limit.acquire(interval, now)).await;
        let turn = shared.unwrap_or(Ok(()));
        self.locally(receiver, |limit, now| limit.pause_for(turn.err().unwrap_or(interval), now));
        turn
    }

    pub async fn pause(&self, receiver: &str, pause: Duration) {
        self.locally(receiver, |limit, now| limit.pause_for(pause, now));
        self.shared(receiver, move |limit, now| limit.pause_for(pause, now)).await;
    }

    fn locally<T>(&self, receiver: &str, change: impl FnOnce(&mut RateLimit, Timestamp) -> T) -> T {
        change(self.local.lock().unwrap().entry(receiver.to_owned()).or_default(), Timestamp::now())
    }

    /// None if no database answers in time.
    async fn shared<T>(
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
                        Ok(None) => sleep(CONFLICT_PAUSE).await,
                        done => return done.ok().flatten(),
                    }
                }
            };
            if let Ok(Some(answer)) = timeout(DATABASE_TIMEOUT, updating).await {
                return Some(answer);
            }
            debug!(app, "cannot keep the alerts' rate limits in this app's database");
            let mut databases = self.databases.lock().unwrap();
            databases.entry(app).and_modify(|it| it.failed_at = Some(Instant::now()));
        }
        None
    }

    fn first_database(&self) -> Option<(String, Arc<Store>)> {
        let databases = self.databases.lock().unwrap();
        let mut usable = (databases.iter())
            .filter(|(_, it)| it.failed_at.is_none_or(|at| at.elapsed() > SKIP_FAILED_FOR));
        usable.find_map(|(app, it)| Some((app.clone(), it.store.upgrade()?)))
    }
}
