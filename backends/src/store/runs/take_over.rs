//! Taking over the leases of a remote worker from the server that stood in for it before.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_core::name::Name;
use taskbell_core::run::Lease;
use taskbell_core::time;

use super::claim::{Claim, TakenOver};
use crate::db::Sql;
use crate::db::engine::Locking;
use crate::store::runs::claim;
use crate::store::tables::Reading;
use crate::store::{Result, RunStore, controls, tables};

/// A lease, and how long it lasts unless it is renewed.
#[derive(Clone, Debug)]
pub struct Leased {
    pub lease: Lease,
    pub worker: String,
    pub left: Duration,
    pub mutex: Option<Name>,
    pub lock_owner: Option<String>,
}

impl RunStore {
    /// The leases on shards of the workers whose id starts with `prefix`.
    pub async fn leased_to(&self, prefix: &str) -> Result<Vec<Leased>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let sql = Sql::new(format!(
                    "SELECT taskId, shard, token, worker, CAST(wakeAt AS CHAR), mutexId, lockOwner \
                 FROM {} WHERE state = 'leased' AND report IS NULL AND step IN ('whole', 'shard') \
                 AND SUBSTR(worker, 1, ?) = ?",
                    tables::runs_by_state(db),
                ));
                let mut leased = Vec::new();
                for mut row in
                    db.select(sql.int(prefix.chars().count()).bind(prefix.to_owned())).await?
                {
                    leased.push(Leased {
                        lease: Lease { run: row.run_key()?, token: row.int()? },
                        worker: row.text()?,
                        left: row.time()?.duration_since(now).try_into().unwrap_or_default(),
                        mutex: row.name()?,
                        lock_owner: row.optional_text()?,
                    });
                }
                Ok(leased)
            })
            .await
    }

    /// Renews those that still stand, notes their locks' owners, and gives them as claims.
    pub async fn take_over(&self, leased: &[Leased], length: Duration) -> Result<Vec<Claim>> {
        self.db
            .with_connection(async |db| {
                let snapshot = controls::begin_snapshot(db).await?;
                let mut renewed = HashSet::new();
                for Leased { lease, lock_owner, .. } in leased {
                    // This waits for the row, which the other server may be renewing.
                    let sql = Sql::new(
                        "UPDATE TaskRun SET wakeAt = ?, leaseMillis = ?, lockOwner = ? \
                     WHERE taskId = ? AND shard = ? AND token = ? AND report IS NULL",
                    );
                    let sql =
                        sql.time(time::after(snapshot.at.now, length)).int(length.as_millis());
                    let sql = sql.bind(lock_owner.clone()).bind(lease.run.task_id.clone());
                    let sql = sql.int(lease.run.shard).int(lease.token);
                    renewed.extend((db.write(sql).await? == 1).then_some(&lease.run));
                }
                let ids = renewed.iter().map(|key| key.task_id.as_str()).collect();
                let tasks = tables::tasks(db, ids, Reading::Whole, Locking::None).await?;
                let mut claims = Vec::new();
                for run in tables::runs(db, renewed.into_iter().collect(), Locking::None)
                    .await?
                    .into_values()
                {
                    let task = tasks.get(&run.key.task_id).filter(|task| run.belongs_to(task));
                    let work = task.and_then(|task| task.work().ok());
                    let (Some(mut work), Some(holder)) = (work, &run.holder) else { continue };
                    // An edit does not move a run that has started.
                    work.placement = run.placement.clone();
                    let sql = Sql::new("SELECT output FROM TaskRun WHERE taskId = ? AND shard = ?");
                    let row =
                        db.select(sql.bind(run.key.task_id.clone()).int(run.key.shard)).await?;
                    let output = row.into_iter().next().map(|mut row| row.optional_text());
                    let elapsed = snapshot.at.now.duration_since(holder.started_at);
                    claims.push(Claim {
                        lease: Lease { run: run.key.clone(), token: holder.token },
                        canary: None,
                        checkpoint: None,
                        request: None,
                        parents: Vec::new(),
                        is_limited: snapshot
                            .controls
                            .limit(&run.placement.route.task_type)
                            .is_some(),
                        is_awaited: false,
                        taken_over: Some(TakenOver {
                            elapsed: elapsed.try_into().unwrap_or_default(),
                            output: output.transpose()?.flatten(),
                        }),
                        run,
                        work,
                    });
                }
                claim::brief(db, &mut claims).await?;
                db.commit().await?;
                Ok(claims)
            })
            .await
    }
}
