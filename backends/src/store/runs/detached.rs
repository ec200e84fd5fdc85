//! Detached attempts, whose work goes on without a worker, as a Kubernetes Job does.
//!
//! No server expires their leases. So the run keeps its attempt, its mutex and its place under the
//! limits until a worker takes it over, under the same fencing token.

use std::time::{Duration, Instant};

use taskbell_core::name::Name;
use taskbell_core::rules::expire::{LeaseRow, Renewals};
use taskbell_core::run::{Lease, Renewal};
use taskbell_core::time;

use super::{RunStore, renew};
use crate::db::Db;
use crate::db::sql::Sql;
use crate::lock::LockGrant;
use crate::store::Result;
use crate::store::tables::task_run;

#[derive(Clone, Debug)]
pub struct Detached {
    pub row: LeaseRow,
    pub worker: String,
    pub task_type: Name,
    pub lock: Option<LockGrant>,
}

/// What the database says about the lease of some attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    Ended,
    /// Nothing is known of its round, which may be another database's.
    Unknown,
}

/// Finds the detached attempts that have no worker. That takes half a lease without a renewal, so
/// that their locks can be taken over before they expire.
#[derive(Debug, Default)]
pub struct Unattended(Renewals);

impl Unattended {
    /// Reads all detached attempts, and returns those that have a worker and those that have none.
    pub async fn check(&mut self, runs: &RunStore) -> Result<(Vec<Detached>, Vec<Detached>)> {
        let gap = self.0.begin_check(Instant::now());
        let all = runs.db.with_connection(async |db| read(db).await).await?;
        let rows = all.iter().map(|it| LeaseRow { length: it.row.length / 2, ..it.row.clone() });
        let unrenewed = self.0.end_check(rows.collect(), gap, Instant::now());
        Ok(all.into_iter().partition(|it| unrenewed.iter().all(|row| row.lease != it.row.lease)))
    }

    /// How often to check, for leases of this length.
    pub fn interval(lease: Duration) -> Duration {
        (lease / 10).min(Duration::from_secs(1))
    }
}

impl RunStore {
    /// Records where the attempt's work is. Returns false if the lease is lost. It also renews the
    /// lease, which stops a server that is about to expire it.
    pub async fn detach(&self, lease: &Lease, location: &str, length: Duration) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let until = time::after(db.moment().await?.now, length);
                let sql = Sql::new("UPDATE TaskRun SET detachedAs = ?, wakeAt = ?");
                Ok(db.write(under(lease, sql.bind(location).bind(until))).await? == 1)
            })
            .await
    }

    /// Lets another worker take the attempt over at once.
    pub async fn leave_detached(&self, lease: &Lease, worker: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new("UPDATE TaskRun SET leaseMillis = 0, wakeAt = ?");
                let sql = under(lease, sql.bind(db.moment().await?.now));
                db.write(sql.then(" AND worker = ?").bind(worker)).await.map(drop)
            })
            .await
    }

    /// Makes `worker` the attempt's worker. Returns false if the lease has changed since it was read.
    pub async fn reassign(&self, read: &Detached, worker: &str, length: Duration) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let until = time::after(db.moment().await?.now, length);
                let sql = Sql::new("UPDATE TaskRun SET worker = ?, wakeAt = ?, leaseMillis = ?");
                let sql = sql.bind(worker).bind(until).bind(length.as_millis());
                let sql = under(&read.row.lease, sql).then(" AND worker = ? AND wakeAt = ?");
                let sql = sql.bind(&read.worker).bind(read.row.renewal.until);
                let owner = read.lock.as_ref().map_or("", |lock| &lock.owner);
                Ok(db.write(sql.then(" AND COALESCE(lockOwner, '') = ?").bind(owner)).await? == 1)
            })
            .await
    }

    /// Records that the attempt's lock has a new owner, unless a later one is recorded or the
    /// attempt has ended. Returns whether it did.
    pub async fn move_lock(&self, lease: &Lease, from: &LockGrant, to: &LockGrant) -> Result<bool> {
        let sql = under(lease, Sql::new("UPDATE TaskRun SET lockOwner = ?").bind(&to.owner));
        let sql = sql.then(" AND lockOwner = ?").bind(&from.owner);
        self.db.with_connection(async |db| Ok(db.write(sql).await? == 1)).await
    }

    /// Each lease comes with the id of its round.
    pub async fn lease_states(&self, leases: &[(&Lease, &str)]) -> Result<Vec<LeaseState>> {
        self.db
            .with_connection(async |db| {
                let held = renew::statuses(db, leases.iter().map(|it| it.0).collect()).await?;
                let mut states = Vec::new();
                for (lease, round_id) in leases {
                    states.push(if held.contains_key(*lease) {
                        LeaseState::Held
                    } else if knows_round(db, &lease.run.task_id, round_id).await? {
                        LeaseState::Ended
                    } else {
                        LeaseState::Unknown
                    });
                }
                Ok(states)
            })
            .await
    }
}

/// Restricts an UPDATE to the run that is held under `lease`.
fn under(lease: &Lease, update: Sql) -> Sql {
    let sql = update.then(" WHERE taskId = ? AND shard = ? AND token = ? AND report IS NULL");
    sql.bind(&lease.run.task_id).bind(lease.run.shard).bind(lease.token)
}

/// The history is read second, because a run moves there when it ends.
async fn knows_round(db: &mut Db<'_>, task_id: &str, round_id: &str) -> Result<bool> {
    let queries = [
        format!("SELECT 1 FROM {} WHERE taskId = ? AND roundId = ? LIMIT 1", task_run::by_task(db)),
        format!(
            "SELECT 1 FROM TaskHistory AS h {} WHERE taskId = ? AND roundId = ? \
             ORDER BY id DESC LIMIT 1",
            db.engine.force_index("IX_TaskHistory_task")
        ),
    ];
    for query in queries {
        if !db.select(Sql::new(query).bind(task_id).bind(round_id)).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn read(db: &mut Db<'_>) -> Result<Vec<Detached>> {
    let sql = Sql::new(format!(
        "SELECT taskId, shard, token, {wake_at}, marks, leaseMillis, worker, type, mutexId, \
         lockOwner FROM {} WHERE state = 'leased' AND detachedAs IS NOT NULL AND report IS NULL",
        task_run::by_state(db),
        wake_at = db.engine.select_time("wakeAt")
    ));
    let mut all = Vec::new();
    for mut row in db.select(sql).await? {
        let lease = Lease { run: row.run_key()?, token: row.int()? };
        let renewal = Renewal { until: row.time()?, marks: row.int()? };
        let length = Duration::from_millis(row.int()?);
        let (worker, task_type) = (row.text()?, row.get()?);
        let lock = row.get::<Option<Name>>()?.zip(row.optional_text()?);
        let lock = lock.map(|(mutex, owner)| LockGrant { mutex, owner });
        all.push(Detached { row: LeaseRow { lease, renewal, length }, worker, task_type, lock });
    }
    Ok(all)
}
