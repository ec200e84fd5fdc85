//! Blockers: things that an app can do to block some of its rows or one of its types, such as
//! holding locks.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::chaos::cluster::{APPS, Cluster, READ_COMMITTED, Service};
use crate::chaos::unaffected::BLOCKER_DURATION;
use crate::chaos::workload::{HUNG, Kind, Row, UNAFFECTED};

/// The errors of the trigger that `Dialect::setup` creates: its own, and two mistakes in its SQL. It
/// exists for the whole run, because creating one blocks the table as an ALTER does.
const ERRORS: [&str; 3] = ["45000", "21000", "42000"];

const REPEATABLE_READ: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
const LOCK_GAPS: &str = "UPDATE Task FORCE INDEX (IX_Task_nextTriggerTime) SET status = 2 \
                         WHERE nextTriggerTime >= '2091-01-01'";
/// A cron that moves a task into the locked gap when its first round ends.
const INTO_THE_GAP: &str = "0 0 0 1 1 ? 2095";
/// Marks the tasks that have moved into the gap as done.
pub const FINISH_GAP_TASKS: &str =
    "UPDATE Task SET status = 3 WHERE nextTriggerTime >= '2091-01-01'";

const ROWS: usize = 12;
/// More than the total number of slots of an app's workers.
const HUNG_RUNS: usize = 80;
/// The time to set the blocker up before the first of its rows is due.
const LEAD_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocker {
    RowLocks,
    GapLocks,
    /// The locks that a foreign key to `Task` takes on PostgreSQL.
    KeyLocks,
    FailingTrigger,
    WaitingTrigger,
    HungType,
}

/// Inserts tasks and blocks them for a while. Afterwards they must complete like any other task.
pub async fn block(cluster: &Cluster, blocker: Blocker, mut rng: Rng) -> String {
    let app = APPS[rng.usize(..APPS.len())];
    let prefix = format!("obstructed-{}", rng.u32(..));
    let rows = rows(cluster, blocker, app, &prefix, rng);
    let ids: Vec<_> = rows.iter().map(|row| format!("'{}'", row.plan.id)).collect();
    let among = format!("IN ({})", ids.join(", "));
    if matches!(blocker, Blocker::FailingTrigger | Blocker::WaitingTrigger) {
        let values = ids.iter().enumerate().map(|(index, id)| {
            let fails = blocker == Blocker::FailingTrigger;
            let error = if fails { ERRORS[index % ERRORS.len()] } else { "" };
            format!("({id}, {}, '{error}')", index >= ROWS / 2)
        });
        let values = values.collect::<Vec<_>>().join(", ");
        cluster.sql(app, &format!("INSERT INTO Obstacle VALUES {values}")).await;
    }
    cluster.add(rows).await;

    match blocker {
        Blocker::RowLocks | Blocker::KeyLocks => {
            // After this delay, some of the tasks are running and some are still waiting.
            sleep(LEAD_TIME * 2).await;
            let strength = if blocker == Blocker::RowLocks { "UPDATE" } else { "KEY SHARE" };
            let tasks = cluster.dialect().tasks_by_id;
            let lock = format!("SELECT id FROM {tasks} WHERE id {among} FOR {strength}");
            hold_locks(cluster, app, READ_COMMITTED, &lock).await;
        }
        Blocker::GapLocks => hold_locks(cluster, app, REPEATABLE_READ, LOCK_GAPS).await,
        Blocker::WaitingTrigger => {
            let lock = format!("SELECT task FROM Obstacle WHERE task {among} FOR UPDATE");
            hold_locks(cluster, app, READ_COMMITTED, &lock).await;
        }
        Blocker::FailingTrigger => {
            sleep(BLOCKER_DURATION).await;
            let repair = format!("{READ_COMMITTED}; DELETE FROM Obstacle WHERE task {among}");
            cluster.sql(app, &repair).await;
        }
        Blocker::HungType => {
            sleep(BLOCKER_DURATION).await;
            std::fs::write(cluster.folder().join(&prefix), "").unwrap();
        }
    }
    format!("{app}/{prefix}-*")
}

fn rows(
    cluster: &Cluster,
    blocker: Blocker,
    app: &'static str,
    prefix: &str,
    mut rng: Rng,
) -> Vec<Row> {
    let (kind, count) = match blocker {
        Blocker::HungType => (HUNG[rng.usize(..HUNG.len())], HUNG_RUNS),
        Blocker::RowLocks | Blocker::KeyLocks => (Kind { work: 0.2, ..UNAFFECTED }, ROWS),
        _ => (UNAFFECTED, ROWS),
    };
    let now = cluster.latest_time() + LEAD_TIME;
    let row = |index| {
        // Tasks with an effect finish in their handler's transaction, and the others in a batch.
        let kind = Kind { has_effect: blocker != Blocker::HungType && index % 2 == 0, ..kind };
        let row = kind.row(app, format!("{prefix}-{index}"), now, cluster.options.lease, &mut rng);
        match blocker {
            Blocker::GapLocks => Row { cron: Some(INTO_THE_GAP.into()), ..row },
            Blocker::HungType => Row { script: json!({"do": [{"gate": prefix}]}), ..row },
            _ => row,
        }
    };
    (0..count).map(row).collect()
}

/// Keeps a transaction open for `BLOCKER_DURATION`, then rolls it back. The database may restart or
/// switch over meanwhile.
async fn hold_locks(cluster: &Cluster, app: &str, isolation: &str, statement: &str) {
    let up = cluster.uptime(Service::Database).read().await;
    let _transaction = cluster.session(app, &format!("{isolation}; BEGIN; {statement}")).await;
    drop(up);
    sleep(BLOCKER_DURATION).await;
}
