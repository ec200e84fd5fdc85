//! Measures the delay of unaffected tasks: those that fall due while a fault blocks other rows or
//! types. Their rows have the type `bystander`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::check::MAX_UNAFFECTED_DELAY;
use super::cluster::{APPS, Cluster};
use super::dialect::Dialect;
use super::record::UnaffectedTask;
use super::stalls;
use super::workload::{Kind, UNAFFECTED, after};

pub const SETUP: &str = "CREATE TABLE Poll (count int PRIMARY KEY); INSERT INTO Poll VALUES (0)";

/// How long a blocker lasts. It is well above `MAX_UNAFFECTED_DELAY`, so a task that waits for the
/// blocker breaks the rule.
pub const BLOCKER_DURATION: Duration = Duration::from_secs(10);
/// A longer delay than this suggests that the machine is overloaded.
const ON_TIME_DELAY: Duration = MAX_UNAFFECTED_DELAY.checked_div(2).unwrap();
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// If a poll takes longer than this, the excess counts as a stall of the machine.
const MAX_POLL_TIME: Duration = Duration::from_millis(100);
/// How long to wait for Taskbell to catch up before measuring, and for the last task to be done.
const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLE_DURATION: Duration = Duration::from_secs(1);
/// With more due tasks than this in an app, the measurement would show the backlog instead of the
/// blocker.
const MAX_BACKLOG: usize = 1000;

/// Lets Taskbell catch up after earlier faults, then runs `blockers` and records the delays of
/// unaffected tasks meanwhile.
pub async fn watch<T>(cluster: &Cluster, blockers: impl Future<Output = T>, mut rng: Rng) -> T {
    wait_for_backlog(cluster).await;
    let is_on_time =
        |task: &UnaffectedTask| task.recorded.is_some_and(|at| at <= task.due + ON_TIME_DELAY);
    let (start, mut sampling) = (Instant::now(), rng.fork());
    while !observe(cluster, SAMPLE_DURATION, &mut sampling).await.iter().all(is_on_time)
        && start.elapsed() < TIMEOUT
    {}

    let (unaffected, done) = tokio::join!(observe(cluster, BLOCKER_DURATION, &mut rng), blockers);
    cluster.is_workload_paused.store(false, Ordering::Relaxed);
    cluster.record().unaffected.extend(unaffected);
    done
}

/// Pauses the workload until the backlog is small. Gives up if the backlog stops shrinking.
async fn wait_for_backlog(cluster: &Cluster) {
    let Dialect { tasks_in_lanes, now, .. } = cluster.dialect();
    let due = format!(
        "SELECT COUNT(*) FROM {tasks_in_lanes} AND status < 2 AND nextTriggerTime <= {now}"
    );
    let (mut smallest, mut shrank) = (usize::MAX, Instant::now());
    while shrank.elapsed() < TIMEOUT {
        let counts = join_all(APPS.map(|app| cluster.sql(app, &due))).await;
        let backlog = counts.iter().map(|rows| rows[0].parse().unwrap()).fold(0, usize::max);
        if backlog <= MAX_BACKLOG {
            break;
        }
        if backlog < smallest {
            smallest = backlog;
            shrank = Instant::now();
        }
        cluster.is_workload_paused.store(true, Ordering::Relaxed);
        sleep(SAMPLE_DURATION).await;
    }
    cluster.is_workload_paused.store(false, Ordering::Relaxed);
}

/// Inserts tasks that fall due at a fixed interval, and polls until their rows are done.
async fn observe(cluster: &Cluster, length: Duration, rng: &mut Rng) -> Vec<UnaffectedTask> {
    let (prefix, now) = (format!("bystander-{}", rng.u32(..)), Timestamp::now());
    let ahead = cluster.record().clock_reached(now).duration_since(now);
    let (mut rows, mut unaffected) = (Vec::new(), Vec::new());
    let gap = Duration::from_secs(1) / (cluster.options.rate / 20).clamp(4, 25);
    for index in 1..=length.div_duration_f64(gap) as u32 {
        for app in APPS {
            let (id, due) = (format!("{prefix}-{index}"), after(now, gap * index));
            let kind = Kind { has_effect: index % 4 == 0, ..UNAFFECTED };
            let mut row = kind.row(app, id.clone(), now, cluster.options.lease, rng);
            row.plan.due = due + ahead;
            rows.push(row);
            unaffected.push(UnaffectedTask { app, id, due, recorded: None });
        }
    }
    stalls::record_during(cluster, MAX_POLL_TIME, cluster.add(rows)).await;

    // The poll also writes, so anything that delays all commits delays it too and counts as a
    // stall.
    let poll = format!(
        "UPDATE Poll SET count = count + 1; SELECT id FROM Task WHERE id LIKE '{prefix}-%' AND status = 3"
    );
    while unaffected.iter().any(|task| task.recorded.is_none())
        && time::between(now, Timestamp::now()) < length + TIMEOUT
    {
        let polling = async {
            sleep(POLL_INTERVAL).await;
            join_all(APPS.map(|app| cluster.sql(app, &poll))).await
        };
        let done = stalls::record_during(cluster, POLL_INTERVAL + MAX_POLL_TIME, polling).await;
        let at = Timestamp::now();
        for (app, ids) in APPS.into_iter().zip(done) {
            for unaffected_task in
                unaffected.iter_mut().filter(|task| task.app == app && ids.contains(&task.id))
            {
                unaffected_task.recorded.get_or_insert(at);
            }
        }
        // Reduce the load when a task is late. This hides no bug: a task that waits for a blocker
        // stays late.
        if unaffected
            .iter()
            .any(|task| task.recorded.is_none() && task.due + ON_TIME_DELAY < Timestamp::now())
        {
            cluster.is_workload_paused.store(true, Ordering::Relaxed);
        }
    }
    unaffected
}
