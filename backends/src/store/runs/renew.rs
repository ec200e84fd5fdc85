//! Extending leases, saving the handlers' progress, and checking whether each lease is still valid.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;
use taskbell_core::run::{Lease, Renewal};
use taskbell_core::time;

use super::RunStore;
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table};
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::{Cells, Json, cells};
use crate::store::Result;
use crate::store::tables::task_run::{RUN_KEY, keys_to_lock};
use crate::store::tables::{TASK_ID, task_run};

/// After a failure to read `Task`, renewals do not read it again for this long.
const TASK_CHECK_RETRY_DELAY: Duration = Duration::from_secs(1);

const LEASE_KEY: &[Column] = &[TASK_ID, Column("shard", Kind::Int), Column("token", Kind::Int)];

const EXPIRIES: Table = Table { name: "TaskRun", key: RUN_KEY, values: &["wakeAt"] };

const PROGRESS: Table = Table {
    name: "TaskRun",
    key: RUN_KEY,
    values: &["output", "logBytes", "progressDone", "progressTotal", "waitingFor"],
};

/// The output and progress that a running handler has reported so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProgressUpdate {
    pub output: Option<String>,
    /// How much of `output` is the log, if a text follows which the handler may still replace.
    pub log_bytes: Option<u64>,
    /// The amount done, and the total.
    pub progress: Option<(u64, u64)>,
    /// What keeps its work from starting or stopping.
    pub waiting_for: Option<String>,
}

/// The state of a lease in the database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseStatus {
    /// False if the run's row was locked, so that the lease could not be extended.
    pub renewed: bool,
    /// Its task was deleted or replaced.
    pub orphaned: bool,
    /// Its round was cancelled.
    pub cancelled: bool,
    /// Its attempt has ended, and the report is stored in the run's row.
    pub has_report: bool,
    /// Its handler's transaction has completed it.
    pub is_completed: bool,
    /// How many marks of the run have committed, if that could be read.
    pub marks: Option<u64>,
}

/// When a renewal last failed to read `Task`.
#[derive(Clone, Default)]
pub(crate) struct FailedTaskCheck(Arc<Mutex<Option<Instant>>>);

impl RunStore {
    /// Extends leases to `length` from now. A lease that is missing from the result is lost. A
    /// progress update is written only if its lease is renewed.
    pub async fn renew(
        &self,
        leases: &[Lease],
        length: Duration,
        updates: &[(Lease, ProgressUpdate)],
    ) -> Result<HashMap<Lease, LeaseStatus>> {
        self.db
            .with_connection(async |db| {
                let until = time::after(db.begin().await?.now, length);
                let locked = lock_leases(db, leases).await?;
                let is_locked = |lease: &Lease| locked.contains_key(&lease.token);
                let renewals = leases.iter().filter(|lease| is_locked(lease));
                let rows = renewals.map(|lease| cells![lease.run.task_id, lease.run.shard, until]);
                db.update_rows(&EXPIRIES, rows.collect()).await?;
                let held = updates.iter().filter(|(lease, _)| is_locked(lease));
                let rows = held.map(|(Lease { run, .. }, update)| {
                    let ProgressUpdate { output, log_bytes, progress, waiting_for } = update;
                    let (done, total) = progress.unzip();
                    cells![run.task_id, run.shard, output, log_bytes, done, total, waiting_for]
                });
                db.update_rows(&PROGRESS, rows.collect()).await?;
                db.commit().await?;

                let mut statuses = match self.check_tasks(db, leases).await? {
                    Some(statuses) => statuses,
                    None => {
                        let held = find_leases(db, leases, Locking::None).await?;
                        let held = leases.iter().filter(|lease| held.contains_key(&lease.token));
                        held.map(|lease| (lease.clone(), LeaseStatus::default())).collect()
                    }
                };
                statuses.retain(|_, status| !status.has_report);
                for (lease, status) in &mut statuses {
                    status.renewed = is_locked(lease);
                }
                Ok(statuses)
            })
            .await
    }

    /// Reads each lease's status. Returns `None` if `Task` cannot be read now, for example while an
    /// ALTER TABLE is waiting.
    async fn check_tasks(
        &self,
        db: &mut Db<'_>,
        leases: &[Lease],
    ) -> Result<Option<HashMap<Lease, LeaseStatus>>> {
        let last_failure = &self.failed_task_check.0;
        if last_failure.lock().unwrap().is_some_and(|at| at.elapsed() < TASK_CHECK_RETRY_DELAY) {
            return Ok(None);
        }
        // The keys are sent as a literal, because preparing a statement would also wait for the
        // table's lock.
        let keys = leases.iter().map(|Lease { run, token }| json!([run.task_id, run.shard, token]));
        let query = db.with_literals(Sql::new(statuses_query(db)).bind(Json(Vec::from_iter(keys))));
        match db.script(db.engine.select_without_waiting(&query)).await {
            Ok(rows) => read_statuses(rows).map(Some),
            Err(error) if error.is_outage() => Err(error),
            Err(_) => {
                *last_failure.lock().unwrap() = Some(Instant::now());
                Ok(None)
            }
        }
    }
}

/// A FROM clause: a batch of leases, and as `r` the runs that are held under them. The join
/// includes the fencing token, so that a locking read does not lock a run that has a newer lease.
pub(crate) fn leased_runs(db: &Db<'_>) -> String {
    task_run::of_batch(db, LEASE_KEY)
}

/// Locks the runs that are held under these leases and have no report yet, skipping rows that are
/// already locked. Returns each lease's last renewal, keyed by its fencing token.
pub(crate) async fn lock_leases<'a>(
    db: &mut Db<'_>,
    leases: impl IntoIterator<Item = &'a Lease>,
) -> Result<HashMap<u64, Renewal>> {
    find_leases(db, leases, Locking::Skip).await
}

async fn find_leases<'a>(
    db: &mut Db<'_>,
    leases: impl IntoIterator<Item = &'a Lease>,
    locking: Locking,
) -> Result<HashMap<u64, Renewal>> {
    let sql = format!(
        "SELECT r.token, {wake_at}, r.marks FROM {} WHERE r.report IS NULL {}",
        leased_runs(db),
        db.engine.locking(locking),
        wake_at = db.engine.select_time("r.wakeAt")
    );
    let keys = keys_to_lock(leases.into_iter().map(lease_row));
    let mut rows = db.select_batch(sql, keys).await?;
    rows.iter_mut()
        .map(|row| Ok((row.int()?, Renewal { until: row.time()?, marks: row.int()? })))
        .collect()
}

/// Reads without locking, so it also sees the leases whose rows a locking read skipped.
pub(crate) async fn statuses(
    db: &mut Db<'_>,
    leases: Vec<&Lease>,
) -> Result<HashMap<Lease, LeaseStatus>> {
    let sql = format!("SELECT {}", statuses_query(db));
    read_statuses(db.select_batch(sql, leases.into_iter().map(lease_row).collect()).await?)
}

/// Returns the query for lease statuses, without its leading SELECT.
fn statuses_query(db: &Db<'_>) -> String {
    format!(
        "r.taskId, r.shard, r.token, t.openRound = r.roundId, t.cancelled, \
         r.report IS NOT NULL, r.completedAttempt IS NOT NULL, r.marks FROM {} {}",
        leased_runs(db),
        task_run::with_tasks(db),
    )
}

pub(crate) fn lease_row(Lease { run, token }: &Lease) -> Cells {
    cells![run.task_id, run.shard, token]
}

fn read_statuses(rows: Vec<Row>) -> Result<HashMap<Lease, LeaseStatus>> {
    let mut statuses = HashMap::new();
    for mut row in rows {
        let lease = Lease { run: row.run_key()?, token: row.int()? };
        let status = LeaseStatus {
            renewed: false,
            orphaned: !row.flag()?,
            cancelled: row.flag()?,
            has_report: row.flag()?,
            is_completed: row.flag()?,
            marks: Some(row.int()?),
        };
        statuses.insert(lease, status);
    }
    Ok(statuses)
}
