//! Edits rows by SQL before, during and after their rounds.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::sleep;

use crate::chaos::cluster::{APPS, Cluster};
use crate::chaos::record::Edit;
use crate::chaos::workload::{EDITED, Kind, Row, after};
use crate::sql::column;

const ROWS: usize = 6;
/// Puts a row's new time after any original time, so that the checker can distinguish the two.
const NEW_DELAY: Duration = Duration::from_millis(1100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Pause,
    Reschedule,
    Delete,
    Replace,
}

/// Inserts rows and edits each at a random moment. Returns `None` if all were done before their
/// edits.
pub async fn edit(cluster: &Cluster, change: Change, mut rng: Rng) -> Option<String> {
    let (lease, batch) = (cluster.options.lease, rng.u32(..));
    let rows = (0..ROWS).map(|index| {
        let period = (change == Change::Pause && index == 0).then_some(5);
        let kind = Kind { shards: rng.u32(1..=2), period, ..EDITED };
        let app = APPS[rng.usize(..APPS.len())];
        kind.row(app, format!("edited-{batch}-{index}"), cluster.latest_time(), lease, &mut rng)
    });
    let rows: Vec<_> = rows.collect();
    cluster.insert(&rows).await;

    let life = Duration::from_secs(2) + lease.mul_f64(EDITED.work);
    let edits = rows.into_iter().map(|row| {
        let delay = life.mul_f64(rng.f64());
        async move {
            sleep(delay).await;
            let mut plan = row.plan.clone();
            plan.edit = apply(cluster, change, row).await;
            let applied = plan.edit.is_some();
            cluster.record().tasks.push(plan);
            applied
        }
    });
    let count = join_all(edits).await.into_iter().filter(|applied| *applied).count();
    (count > 0).then(|| format!("{count} of edited-{batch}-*"))
}

async fn apply(cluster: &Cluster, change: Change, mut row: Row) -> Option<Edit> {
    let (app, id) = (row.plan.app, row.plan.id.clone());
    let update = async |set: &str, statuses: &str| {
        let sql = format!("UPDATE Task SET {set} WHERE id = '{id}' AND status IN ({statuses})");
        (cluster.sql(app, &(sql + cluster.dialect().return_if_updated)).await == ["1"])
            .then(Timestamp::now)
    };
    let new_time = after(cluster.latest_time(), NEW_DELAY);
    match change {
        Change::Pause => {
            let from = update("status = 2", "0, 1").await?;
            sleep(cluster.options.lease.mul_f64(1.5)).await;
            let undone = format!("SELECT 1 FROM Task WHERE id = '{id}' AND status IN (0, 1)");
            if !cluster.sql(app, &undone).await.is_empty() {
                cluster.record().undone_pauses.push(format!("{app}/{id} was resumed by nobody"));
            }
            let until = Timestamp::now();
            update("status = 0", "2").await;
            Some(Edit::Paused { from, until })
        }
        Change::Reschedule => {
            update(&format!("nextTriggerTime = '{}'", column(new_time)), "0, 1").await?;
            Some(Edit::Rescheduled { to: new_time })
        }
        Change::Delete | Change::Replace => {
            row.plan.due = new_time;
            let sql = match change {
                Change::Delete => format!("DELETE FROM Task WHERE id = '{id}'"),
                _ => (cluster.dialect().replace)(&id, &Row::into_task([&row])),
            };
            // Count while holding the row lock: earlier effects have committed, and no later one
            // can.
            let count = format!("SELECT COUNT(*) FROM Effect WHERE task = '{id}'");
            let effects = cluster.sql(app, &format!("BEGIN; {sql}; {count}; COMMIT")).await;
            let (at, effects) = (Timestamp::now(), effects[0].parse().unwrap());
            let successor = (change == Change::Replace).then_some(new_time);
            Some(Edit::Removed { at, effects, successor })
        }
    }
}
