//! Mutexes in the app's own database, for when there is no lock service.

mod restores;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::time;
use uuid::Uuid;

use self::restores::Restores;
use crate::db::batch::{Column, Kind, Table};
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::db::{Database, Db};
use crate::lock::expiry::{Entry, Expiry, Sample};
use crate::lock::{Identity, Inspection, LockError, LockGrant, Locks};
use crate::store::{Result, Store, StoreError};

const EXPIRIES: Table = Table {
    name: "TaskLock",
    key: &[Column("mutexId", Kind::Short), Column("owner", Kind::Short)],
    values: &["expiresAt"],
};

/// Locks that are rows of `TaskLock`.
pub struct TableLocks {
    db: Database,
    ttl: Duration,
    expiry: Expiry,
    restores: Restores,
    renewals: AtomicU64,
}

enum LockState {
    Absent,
    LockGrant,
    Expired { owner: String, expires: Timestamp },
}

impl TableLocks {
    pub fn new(store: Store, ttl: Duration) -> Self {
        Self {
            db: store.database().clone(),
            ttl,
            expiry: Expiry::default(),
            restores: Restores::default(),
            renewals: AtomicU64::new(0),
        }
    }

    /// Creates a new owner id. It ends in the lock's TTL, so that others know how long to wait for
    /// a renewal.
    fn acquisition(&self, mutex: &Name) -> LockGrant {
        LockGrant {
            mutex: mutex.clone(),
            owner: format!("{}.{}", Uuid::now_v7(), self.ttl.as_millis()),
        }
    }

    async fn now(&self, db: &mut Db<'_>) -> Result<Timestamp> {
        let sent = Instant::now();
        let now = db.moment().await?.now;
        self.expiry.record_sample(Sample::new(now.as_millisecond(), sent));
        Ok(now)
    }

    async fn find(&self, db: &mut Db<'_>, mutex: &Name) -> Result<LockState> {
        let sql = Sql::new(format!(
            "SELECT {}, owner, {expires_at} FROM TaskLock WHERE mutexId = ?",
            db.engine.select_now(),
            expires_at = db.engine.select_time("expiresAt")
        ));
        let sent = Instant::now();
        let Some(mut row) = db.select(sql.bind(mutex)).await?.pop() else {
            return Ok(LockState::Absent);
        };
        let sample = Sample::new(row.time()?.as_millisecond(), sent);
        let (owner, expires) = (row.text()?, row.time()?);
        let millis = owner.rsplit_once('.').and_then(|(_, millis)| millis.parse().ok());
        let entry = Entry {
            version: format!("{owner} {expires}"),
            expires: expires.as_millisecond(),
            ttl: millis.map_or(self.ttl, Duration::from_millis),
        };
        let has_expired = self.expiry.has_expired(mutex, &entry, sample);
        Ok(if has_expired { LockState::Expired { owner, expires } } else { LockState::LockGrant })
    }

    async fn take(&self, db: &mut Db<'_>, held: &LockGrant) -> Result<bool> {
        let until = time::after(self.now(db).await?, self.ttl);
        let ours = |sql| Sql::new(sql).bind(&held.owner).bind(until).bind(&held.mutex);
        if db
            .insert_if_absent(ours(
                "INSERT INTO TaskLock (owner, expiresAt, mutexId) VALUES (?, ?, ?)",
            ))
            .await?
        {
            return Ok(true);
        }
        let LockState::Expired { owner, expires } = self.find(db, &held.mutex).await? else {
            return Ok(false);
        };
        let replace = "UPDATE TaskLock SET owner = ?, expiresAt = ? \
                       WHERE mutexId = ? AND owner = ? AND expiresAt = ?";
        Ok(db.write(ours(replace).bind(owner).bind(expires)).await? == 1)
    }
}

fn deletion(held: &LockGrant) -> Sql {
    let sql = Sql::new("DELETE FROM TaskLock WHERE mutexId = ? AND owner = ?");
    sql.bind(&held.mutex).bind(&held.owner)
}

impl From<StoreError> for LockError {
    fn from(error: StoreError) -> Self {
        Self(format!("none is configured, and the fallback table failed: {error}"))
    }
}

#[async_trait]
impl Locks for TableLocks {
    async fn check_in(&self, _: Option<&Identity>) -> Result<Option<Identity>, LockError> {
        let check = self.db.with_connection(async |db| {
            self.now(db).await?;
            self.restores.is_settled(db, self.ttl).await
        });
        Ok(check.await.map(|_| None)?)
    }

    async fn inspect(&self) -> Result<Option<Inspection>, LockError> {
        Ok(None)
    }

    async fn try_lock(&self, mutex: &Name) -> Result<Option<LockGrant>, LockError> {
        let held = self.acquisition(mutex);
        let taken = self.db.with_connection(async |db| {
            let taken = self.take(db, &held).await?;
            // Check after taking the lock, because the table may be replaced at any time until
            // then.
            if taken && !self.restores.is_settled(db, self.ttl).await? {
                return db.write(deletion(&held)).await.map(|_| false);
            }
            Ok(taken)
        });
        match taken.await {
            // Contenders can deadlock when a holder deletes its row.
            Err(error) if error.class() == ErrorClass::Deadlock => Ok(None),
            taken => Ok(taken?.then_some(held)),
        }
    }

    async fn take_over(&self, before: &LockGrant) -> Result<Option<LockGrant>, LockError> {
        let held = self.acquisition(&before.mutex);
        let updated = self.db.with_connection(async |db| {
            let until = time::after(self.now(db).await?, self.ttl);
            let sql =
                "UPDATE TaskLock SET owner = ?, expiresAt = ? WHERE mutexId = ? AND owner = ?";
            let sql = Sql::new(sql).bind(&held.owner).bind(until);
            db.write(sql.bind(&held.mutex).bind(&before.owner)).await
        });
        Ok((updated.await? == 1).then_some(held))
    }

    async fn is_free(&self, mutex: &Name) -> Result<bool, LockError> {
        let is_free = self.db.with_connection(async |db| {
            let is_held = matches!(self.find(db, mutex).await?, LockState::LockGrant);
            Ok(!is_held && self.restores.is_settled(db, self.ttl).await?)
        });
        Ok(is_free.await?)
    }

    async fn renew(&self, held: &[LockGrant]) -> Result<Vec<bool>, LockError> {
        // Vary the expiry, so that others see each renewal even if the database's clock has
        // stopped.
        let extra = Duration::from_millis(1 + self.renewals.fetch_add(1, Ordering::Relaxed) % 50);
        let owners = self.db.with_connection(async |db| {
            let until = time::after(self.now(db).await?, self.ttl + extra);
            let rows = held.iter().map(|lock| cells![lock.mutex, lock.owner, until]);
            db.update_rows(&EXPIRIES, rows.collect()).await?;
            let keys = held.iter().map(|lock| cells![lock.mutex, lock.owner]).collect();
            let batch = db.engine.batch(EXPIRIES.key);
            let join = db.engine.ordered_join();
            let primary = db.engine.force_index("PRIMARY");
            let on = EXPIRIES.key_matches();
            let sql = format!("SELECT t.owner FROM {batch} {join} TaskLock AS t {primary} ON {on}");
            db.select_batch(sql, keys).await?.iter_mut().map(|row| row.text()).collect()
        });
        let owners: HashSet<String> = owners.await?;
        Ok(held.iter().map(|lock| owners.contains(&lock.owner)).collect())
    }

    async fn release(&self, held: &LockGrant) -> Result<(), LockError> {
        Ok(self.db.with_connection(async |db| db.write(deletion(held)).await.map(drop)).await?)
    }

    fn validity(&self) -> Duration {
        self.ttl
    }
}
