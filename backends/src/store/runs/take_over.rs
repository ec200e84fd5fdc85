//! Taking over leases: a remote worker's from the server that was its proxy before, and a detached
//! attempt's from its last worker.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::rules::Ending;
use taskbell_core::run::{Lease, Run, RunKey};
use taskbell_core::task::Work;
use taskbell_core::task::options::Options;
use taskbell_core::time;

use super::claim::{Claim, TakenOver};
use super::{RunStore, claim};
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::{snapshot, task, task_run};

/// A lease, and the time left until it expires.
#[derive(Clone, Debug)]
pub struct Leased {
    pub lease: Lease,
    pub worker: String,
    pub left: Duration,
    pub mutex: Option<Name>,
    pub lock_owner: Option<String>,
}

record! {
    struct LeasedRow in "TaskRun" {
        read_only {
            task_id: String = "taskId",
            shard: u32 = "shard",
            token: u64 = "token",
            worker: String = "worker",
            expires_at: Timestamp = "wakeAt",
            mutex: Option<Name> = "mutexId",
            lock_owner: Option<String> = "lockOwner",
        }
    }
}

impl RunStore {
    /// Returns the leases of the workers whose id starts with `prefix`, leaving out before and
    /// after phases.
    pub async fn leased_to(&self, prefix: &str) -> Result<Vec<Leased>> {
        self.leased(prefix, "AND step IN ('whole', 'shard')").await
    }

    /// Like [`leased_to`](Self::leased_to), but with the before-round and after-round handlers.
    pub async fn leased_in_any_phase_to(&self, prefix: &str) -> Result<Vec<Leased>> {
        self.leased(prefix, "").await
    }

    async fn leased(&self, prefix: &str, filter: &str) -> Result<Vec<Leased>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let sql = Sql::new(format!(
                    "SELECT {} FROM {} WHERE state = 'leased' AND report IS NULL \
                     {filter} AND SUBSTR(worker, 1, ?) = ?",
                    LeasedRow::select_list(db, ""),
                    task_run::by_state(db)
                ));
                let mut leased = Vec::new();
                for mut row in db.select(sql.bind(prefix.chars().count()).bind(prefix)).await? {
                    let LeasedRow { task_id, shard, token, worker, expires_at, mutex, lock_owner } =
                        LeasedRow::decode(&mut row)?;
                    leased.push(Leased {
                        lease: Lease { run: RunKey { task_id, shard }, token },
                        worker,
                        left: expires_at.duration_since(now).try_into().unwrap_or_default(),
                        mutex,
                        lock_owner,
                    });
                }
                Ok(leased)
            })
            .await
    }

    /// Renews the leases that are still valid, records their lock owners, and returns them as
    /// claims.
    pub async fn take_over(&self, leased: &[Leased], length: Duration) -> Result<Vec<Claim>> {
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin(db).await?;
                let mut renewed = HashSet::new();
                for Leased { lease, lock_owner, .. } in leased {
                    // This waits for the row, which the other server may be renewing.
                    let sql = Sql::new(
                        "UPDATE TaskRun SET wakeAt = ?, leaseMillis = ?, lockOwner = ? WHERE \
                         taskId = ? AND shard = ? AND token = ? AND report IS NULL",
                    );
                    let sql =
                        sql.bind(time::after(snapshot.at.now, length)).bind(length.as_millis());
                    let sql = sql.bind(lock_owner.clone()).bind(&lease.run.task_id);
                    let sql = sql.bind(lease.run.shard).bind(lease.token);
                    if db.write(sql).await? == 1 {
                        renewed.insert(&lease.run);
                    }
                }
                let ids = renewed.iter().map(|key| key.task_id.as_str()).collect();
                let tasks = task::by_ids(db, ids, Reading::Whole, Locking::None).await?;
                let mut claims = Vec::new();
                for run in task_run::by_keys(db, renewed.into_iter().collect(), Locking::None)
                    .await?
                    .into_values()
                {
                    let task = tasks.get(&run.key.task_id).filter(|task| run.belongs_to(task));
                    let sql =
                        "SELECT output, detachedAs FROM TaskRun WHERE taskId = ? AND shard = ?";
                    let sql = Sql::new(sql).bind(&run.key.task_id).bind(run.key.shard);
                    let Some(mut row) = db.select(sql).await?.pop() else { continue };
                    let (output, detached_as) = (row.optional_text()?, row.optional_text()?);
                    // Detached work needs a worker to see it end, whatever became of its task.
                    let work = (task.and_then(|task| task.work().ok()))
                        .or_else(|| detached_as.is_some().then(|| work_without_task(&run)));
                    let (Some(mut work), Some(holder)) = (work, &run.holder) else { continue };
                    // A run that has started keeps its placement, even if its task was edited.
                    work.placement = run.placement.clone();
                    let is_cancelled = task.is_none_or(|task| task.progress.is_cancelled());
                    let must_end =
                        (is_cancelled && detached_as.is_some()).then_some(Ending::Cancelled);
                    let elapsed = snapshot.at.now.duration_since(holder.started_at);
                    claims.push(Claim {
                        lease: Lease { run: run.key.clone(), token: holder.token },
                        canary: None,
                        checkpoint: None,
                        steps_id: None,
                        request: None,
                        parents: Vec::new(),
                        redacted_keys: snapshot.controls.redacted_keys(),
                        is_near_limit: snapshot.controls.has_limit_for(&run),
                        start_window: None,
                        has_mutex_waiters: false,
                        early_task: None,
                        taken_over: Some(TakenOver {
                            elapsed: elapsed.try_into().unwrap_or_default(),
                            output,
                            detached_as,
                            must_end,
                        }),
                        run,
                        work,
                    });
                }
                claim::load_context(db, &mut claims).await?;
                db.commit().await?;
                Ok(claims)
            })
            .await
    }
}

fn work_without_task(run: &Run) -> Work {
    Work {
        placement: run.placement.clone(),
        data: "{}".into(),
        context: "{}".into(),
        options: Options::default(),
        recurring: false,
    }
}
