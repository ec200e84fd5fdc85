//! Detects that `TaskLock` was restored from a dump or is on another database server. It may then
//! be missing locks that are still held.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use taskbell_core::time;
use tracing::warn;

use crate::db::Db;
use crate::db::sql::Sql;
use crate::lock::DEFAULT_TTL;
use crate::store::Result;

/// For each origin of the table seen so far, the time from which its locks can be trusted. All
/// origins are kept, because connections to a cluster may alternate between its servers.
#[derive(Default)]
pub struct Restores(Mutex<HashMap<String, Instant>>);

impl Restores {
    /// Returns whether every lock holder that may be missing from the table has stopped by now.
    pub async fn is_settled(&self, db: &mut Db<'_>, ttl: Duration) -> Result<bool> {
        let Some(query) = db.engine.table_origin("TaskLock") else { return Ok(true) };
        let Some(mut row) = db.script(query).await?.pop() else { return Ok(true) };
        let (origin, age) = (row.text()?, row.optional_int()?);
        let (known, is_first) = {
            let origins = self.0.lock().unwrap();
            (origins.get(&origin).copied(), origins.is_empty())
        };
        if let Some(trusted_from) = known {
            return Ok(trusted_from <= Instant::now());
        }

        let now = db.moment().await?.now;
        // The age may be rounded up or down to a whole second.
        let created_after = age.map(|age| now - SignedDuration::from_secs(age + 1));
        let sql = format!(
            "SELECT {started_at}, {heartbeat_at}, \
                   {alive_until} FROM TaskWorker",
            started_at = db.engine.select_time("startedAt"),
            heartbeat_at = db.engine.select_time("heartbeatAt"),
            alive_until = db.engine.select_time("aliveUntil")
        );
        let mut longest = ttl.max(DEFAULT_TTL);
        let mut is_newer_than_a_worker = false;
        for mut row in db.select(Sql::new(sql)).await? {
            is_newer_than_a_worker |= Some(row.time()?) < created_after;
            longest = longest.max(time::between(row.time()?, row.time()?));
        }
        let min_age = age.and_then(|age| u64::try_from(age - 1).ok()).unwrap_or(0);
        let wait = match (is_first, is_newer_than_a_worker) {
            (false, _) => longest,
            (true, true) => longest.saturating_sub(Duration::from_secs(min_age)),
            (true, false) => Duration::ZERO,
        };
        if !wait.is_zero() {
            warn!(
                ?wait,
                "TaskLock was restored or is on another server, so tasks with a mutexId wait"
            );
        }
        self.0.lock().unwrap().entry(origin).or_insert(Instant::now() + wait);
        Ok(wait.is_zero())
    }
}
