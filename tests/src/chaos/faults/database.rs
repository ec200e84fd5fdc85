//! Operations on the database. Only those that close its connections are recorded as fault windows,
//! because the others must not cost an attempt.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::chaos::cluster::{APPS, Cluster, Service};
use crate::chaos::record::FaultWindow;

const JUMP_BACK: Duration = Duration::from_secs(3600);
const JUMP_FORWARD: Duration = Duration::from_secs(30);
/// How long a restarted primary's address still leads to it, now that it is read-only.
const STALE_ADDRESS_TIME: Duration = Duration::from_secs(1);

pub async fn switch_over(cluster: &Cluster) -> String {
    let _down = cluster.uptime(Service::Database).write().await;
    let (from, start) = (Timestamp::now(), Instant::now());
    let url = cluster.stack(&["switchover"]).await;
    if cluster.dialect().switchover_restarts {
        sleep(STALE_ADDRESS_TIME).await;
        record_outage(cluster, from);
    }
    let [_, new] = cluster.use_new_primary(url);
    format!("to `{new}`, in {:.1?}", start.elapsed())
}

/// Kills the primary and promotes its replica. The old primary then becomes a copy of the new one.
pub async fn promote_after_crash(cluster: &Cluster) -> String {
    let _down = cluster.uptime(Service::Database).write().await;
    let (from, start) = (Timestamp::now(), Instant::now());
    let [old, new] = cluster.use_new_primary(cluster.stack(&["failover"]).await);
    record_outage(cluster, from);
    let took = start.elapsed();
    cluster.stack(&["start", old]).await;
    format!("to `{new}`, in {took:.1?}")
}

fn record_outage(cluster: &Cluster, from: Timestamp) {
    cluster.record().fault_windows.push(FaultWindow { pid: None, from, until: Timestamp::now() });
}

/// Sets the clock back, and soon forward again so that due tasks do not wait for an hour.
pub async fn jump_clock_back(cluster: &Cluster, mut rng: Rng) -> String {
    let _clock = cluster.clock.lock().await;
    let length = cluster.options.lease.mul_f64(0.5 + rng.f64());
    jump_clock(cluster, '-', JUMP_BACK).await;
    *cluster.setback.lock().unwrap() = JUMP_BACK;
    sleep(length).await;
    jump_clock(cluster, '+', JUMP_BACK).await;
    *cluster.setback.lock().unwrap() = Duration::ZERO;
    format!("and forward again after {length:.1?}")
}

pub async fn jump_clock_forward(cluster: &Cluster) -> String {
    let _clock = cluster.clock.lock().await;
    cluster.record().clock_jumps.push((Timestamp::now(), JUMP_FORWARD));
    jump_clock(cluster, '+', JUMP_FORWARD).await;
    "permanently".into()
}

async fn jump_clock(cluster: &Cluster, sign: char, step: Duration) {
    let _up = cluster.uptime(Service::Database).read().await;
    let from = Timestamp::now();
    cluster.stack(&["step-clock", &format!("{sign}{}", step.as_secs())]).await;
    let (time, mut record) = (from..Timestamp::now(), cluster.record());
    record.clock_advances.extend((sign == '+').then(|| (time.clone(), step)));
    record.clock_changes.push(time);
}

/// Makes an ALTER wait for a transaction that has read `Task`. All later statements on the table
/// then wait for the ALTER.
pub async fn alter(cluster: &Cluster, mut rng: Rng) -> String {
    let app = APPS[rng.usize(..APPS.len())];
    let length = cluster.options.lease.mul_f64(1.0 + rng.f64() / 2.0);
    // Keep the harness's own statements out, since they would wait too.
    let _down = cluster.uptime(Service::Database).write().await;
    let (reader, _) = cluster.session(app, "BEGIN; SELECT id FROM Task LIMIT 1").await;
    let reading = async move {
        sleep(length).await;
        drop(reader);
    };
    let alter = (cluster.dialect().alter)(rng.u32(..));
    tokio::join!(cluster.session(app, &alter), reading);
    format!("{app}, for {length:.1?}")
}
