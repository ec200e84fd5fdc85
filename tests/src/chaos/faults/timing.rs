//! Decides when each fault happens.
//!
//! While faults overlap, no task can be required to be on time. So a run is divided into periods.
//! Each period starts with blockers only, while the delay of unaffected tasks is measured, and
//! continues with any mix of faults.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Action, Fault, act};
use crate::chaos::cluster::Cluster;
use crate::chaos::node::Role::Gateway;
use crate::chaos::unaffected;

const PERIOD: Duration = Duration::from_secs(90);
/// The minimum share of a period for its mix of faults, even if the run is behind schedule.
const MIN_MIX: f64 = 0.6;

/// Injects the faults, and returns the names of those that took place.
pub async fn inject_over_time(
    cluster: &Cluster,
    chosen: &[&Fault],
    mut rng: Rng,
) -> Vec<&'static str> {
    let (start, duration) = (Instant::now(), cluster.options.duration);
    let periods = (duration.div_duration_f64(PERIOD) as usize).max(1);
    let (period, mut names) = (duration / periods as u32, Vec::new());
    for number in 0..periods {
        let faults =
            &chosen[chosen.len() * number / periods..chosen.len() * (number + 1) / periods];
        let (alone, mix) = divide(faults);
        if !alone.is_empty() {
            if number > 0 {
                // Wait for the leases and locks of workers that the last period killed to expire.
                sleep(cluster.options.lease).await;
            }
            let blockers = spread(cluster, alone, Duration::ZERO, rng.fork());
            names.extend(unaffected::watch(cluster, blockers, rng.fork()).await);
        }
        let left = (period * (number as u32 + 1)).saturating_sub(start.elapsed());
        names.extend(spread(cluster, mix, left.max(period.mul_f64(MIN_MIX)), rng.fork()).await);
    }
    names
}

/// Splits the faults into the first blocker of each kind, and all the others.
fn divide<'a>(faults: &[&'a Fault]) -> (Vec<&'a Fault>, Vec<&'a Fault>) {
    let mut seen = Vec::new();
    faults.iter().partition(|(name, _, action)| {
        let is_first = !seen.contains(name);
        seen.push(*name);
        is_first && matches!(action, Action::Block(_))
    })
}

/// Starts the faults evenly over `time`, and waits until all have ended.
async fn spread(
    cluster: &Cluster,
    faults: Vec<&Fault>,
    time: Duration,
    mut rng: Rng,
) -> Vec<&'static str> {
    let count = faults.len() as f64;
    let faults = faults.into_iter().enumerate().map(|(index, (name, _, action))| {
        let mut rng = rng.fork();
        let injecting = async move {
            sleep(time.mul_f64((index as f64 + rng.f64()) / count)).await;
            let target = act(cluster, *action, rng).await;
            if target.is_none() && matches!(action, Action::Interrupt(..)) {
                cluster.record().missed_faults.push(name);
            }
            let target_text = target.as_deref().unwrap_or("skipped");
            println!("{:.3} {name}: {target_text}", Timestamp::now());
            target.map(|_| *name)
        };
        (matches!(action, Action::Interrupt(..) | Action::LoseReply(Gateway(_), _)), injecting)
    });
    let (interrupts, others): (Vec<_>, Vec<_>) =
        faults.partition(|(is_interrupt, _)| *is_interrupt);
    let has_interrupts = !interrupts.is_empty();
    // The faults that interrupt Java and Python queue for their workers, so they end last. New load
    // would slow the workers' restarts, and the backlog would grow meanwhile.
    let pause_workload = |is_paused| {
        if has_interrupts {
            cluster.is_workload_paused.store(is_paused, Ordering::Relaxed);
        }
    };
    let others = async {
        let faults = join_all(others.into_iter().map(|(_, injecting)| injecting));
        let (names, ()) = tokio::join!(faults, sleep(time));
        pause_workload(true);
        names
    };
    let interrupts = join_all(interrupts.into_iter().map(|(_, injecting)| injecting));
    let (others, interrupts) = tokio::join!(others, interrupts);
    pause_workload(false);
    others.into_iter().chain(interrupts).flatten().collect()
}
