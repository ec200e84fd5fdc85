//! The harness's default mode: runs the workload under faults, checks the result and prints a
//! report.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::check::{CheckResult, Effect, Observations, check};
use super::cluster::{APPS, Cluster, READ_COMMITTED};
use super::gateway::HANDLERS;
use super::record::Record;
use super::{faults, flow, refunds, workload};
use crate::event_log::Event;
use crate::sql::column;

/// If nothing changes for this many lease lengths, the remaining tasks count as stuck.
const TIMEOUT_IN_LEASES: u32 = 10;
/// Selects the recurring tasks. It lists their id prefixes to avoid a table scan.
const RECURRING: &str = "cronString IS NOT NULL \
    AND (id LIKE 'cron%' OR id LIKE 'edited-%' OR id LIKE 'obstructed-%')";
const VIOLATIONS_SHOWN_PER_RULE: usize = 8;

/// Returns true if no rule was broken.
pub async fn run(cluster: &Cluster) -> bool {
    let options = &cluster.options;
    println!(
        "Seed {}, with {}, {}, {} locks and a lease of {:?}",
        options.seed,
        options.database.name(),
        options.broker,
        options.locks,
        options.lease
    );
    let (mut rng, is_over, start) =
        (Rng::with_seed(options.seed), Cell::new(false), Instant::now());
    let began = Timestamp::now();
    let feeding = workload::feed(cluster, rng.fork(), || is_over.get());
    let injecting = async {
        let faults = faults::inject(cluster, rng).await;
        is_over.set(true);
        faults
    };
    let has_settled = Cell::new(false);
    let running = async {
        let ((), faults) = tokio::join!(feeding, injecting);
        let (end, faults_took) = (cluster.latest_time(), start.elapsed());
        let last_fault = Timestamp::now();
        settle(cluster, end).await;
        has_settled.set(true);
        (faults, end, faults_took, last_fault)
    };
    let signalling = refunds::send_signals(cluster, || has_settled.get());
    let ((faults, end, faults_took, last_fault), ()) = tokio::join!(running, signalling);
    println!(
        "\nFaults for {faults_took:.0?}, then {:.0?} to settle",
        start.elapsed() - faults_took
    );
    cluster.kill_all().await;

    let observed = gather(cluster, end).await;
    let result = check(&observed);
    report_delays(&observed, began);
    report_failovers(&observed.record);
    report(&faults, last_fault, &observed, &result);
    result.violations.is_empty()
}

/// Waits until nothing is left to run, or there is no more progress.
async fn settle(cluster: &Cluster, end: Timestamp) {
    // Turn each recurring task that has caught up into a one-shot task, so that all tasks end as
    // done.
    let sql = format!(
        "{READ_COMMITTED}; {}; \
         UPDATE Task SET cronString = NULL WHERE {RECURRING} AND nextTriggerTime > '{}'; \
         SELECT COUNT(*) FROM TaskRun; SELECT COUNT(*) FROM {} AND status < 3; \
         SELECT COALESCE(SUM(round), 0) FROM Task WHERE {RECURRING}",
        faults::FINISH_GAP_TASKS,
        column(end),
        cluster.dialect().tasks_in_lanes
    );
    let (mut before, mut moved) = (Vec::new(), Instant::now());
    while moved.elapsed() < cluster.options.lease * TIMEOUT_IN_LEASES {
        let mut counts = Vec::new();
        for app in APPS {
            flow::delete_tasks_behind_failures(cluster, app).await;
            counts.extend(cluster.sql(app, &sql).await);
        }
        if counts.iter().all(|count| count == "0") {
            return;
        }
        if counts != before {
            before = counts;
            moved = Instant::now();
        }
        sleep(Duration::from_secs(2)).await;
    }
}

async fn gather(cluster: &Cluster, end: Timestamp) -> Observations {
    let left = "SELECT CONCAT(id, ' has status ', status) FROM Task WHERE status NOT IN (3, 4); \
                SELECT CONCAT(taskId, ' has a run that is ', state) FROM TaskRun";
    let json_array = cluster.dialect().json_array;
    let written = format!("SELECT {json_array}(token, checkpoint) FROM Effect");
    let failures = format!(
        "SELECT {json_array}(id, COALESCE((SELECT error FROM TaskHistory WHERE taskId = t.id \
         ORDER BY id DESC LIMIT 1), '')) FROM Task AS t WHERE status = 4"
    );
    let twice = "SELECT CONCAT(taskId, ' shard ', shard, ' succeeded twice') FROM TaskHistory \
                 WHERE outcome = 'succeeded' GROUP BY taskId, roundId, shard HAVING COUNT(*) > 1; \
                 SELECT CONCAT(id, ' had ', round, ' rounds') FROM Task \
                 WHERE type <> 'edited' AND id NOT LIKE 'cron%' AND round > 1";
    let (mut effects, mut failed, mut leftovers) = (Vec::new(), HashMap::new(), Vec::new());
    for app in APPS {
        for row in cluster.sql(app, &written).await {
            let (token, checkpoint) = serde_json::from_str(&row).unwrap();
            effects.push(Effect { app: app.to_owned(), token, checkpoint });
        }
        for row in cluster.sql(app, &failures).await {
            let (id, error) = serde_json::from_str(&row).unwrap();
            failed.insert((app.to_owned(), id), error);
        }
        let completed_twice = cluster.sql(app, twice).await;
        cluster
            .record()
            .completed_twice
            .extend(completed_twice.iter().map(|row| format!("{app}/{row}")));
        leftovers.extend(cluster.sql(app, left).await.iter().map(|row| format!("{app}/{row}")));
    }
    let record = std::mem::take(&mut *cluster.record());
    Observations {
        record,
        event_log: cluster.event_log(),
        effects,
        gateway_types: HANDLERS.map(|handler| handler.task_type).to_vec(),
        refunds: refunds::gather(cluster).await,
        failed,
        leftovers,
        end,
        lease: cluster.options.lease,
    }
}

/// Prints the delays of first attempts. No rule limits them, but they show which kinds of task
/// recover slowly.
fn report_delays(Observations { event_log, record, .. }: &Observations, began: Timestamp) {
    let mut delays: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let firsts =
        event_log.iter().filter(|entry| entry.event == Event::Started && entry.attempt == 1);
    // Skip tasks that were inserted while the clock was set back, which would seem an hour late.
    for entry in firsts.filter(|entry| entry.scheduled_at >= began) {
        let delay = time::between(entry.scheduled_at, record.clock_reached(entry.at));
        delays.entry(&entry.task_type).or_default().push(delay);
    }
    println!("\n  median  longest  delay of a first attempt");
    for (kind, mut delays) in delays {
        delays.sort();
        let [median, longest] =
            [delays.len() / 2, delays.len() - 1].map(|at| delays[at].as_secs_f64());
        println!("{median:>7.2}s {longest:>7.2}s  {kind}");
    }
    println!();
}

fn report_failovers(record: &Record) {
    for (title, failovers) in [
        ("until runs came through the broker again", &record.broker_failovers),
        ("until locks were granted again", &record.lock_failovers),
    ] {
        if !failovers.is_empty() {
            println!("{:>8}  {title}", "time");
            failovers
                .iter()
                .for_each(|it| println!("{:>7.1}s  {}", it.took.as_secs_f64(), it.event));
            println!();
        }
    }
}

fn report(faults: &[&str], last_fault: Timestamp, observed: &Observations, result: &CheckResult) {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    faults.iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts.iter().for_each(|(name, count)| println!("{count:>8}  {name}"));
    let tasks = &observed.record.tasks;
    println!("\n{:>8}  faults", faults.len());
    println!("{:>8}  tasks", tasks.len());
    println!("{:>8}  of them edited", tasks.iter().filter(|task| task.edit.is_some()).count());
    println!("{:>8}  rounds expected", result.rounds_expected);
    println!("{:>8}  of them completed", result.rounds_run);
    println!("{:>8}  runs failed after faults met five attempts in a row", result.given_up.len());
    println!("{:>8}  attempts", result.attempts);
    let early = observed
        .event_log
        .iter()
        .filter(|entry| entry.event == Event::Started && entry.at < last_fault);
    println!("{:>8}  of them begun before the last fault ended", early.count());
    println!("{:>8}  of them frozen beside a successor, and not committed", result.woken.len());
    println!("{:>8}  transactional effects", observed.effects.len());
    for (task_type, count) in &result.gateway_completions {
        println!("{count:>8}  runs completed by {task_type}");
    }
    for (what, count) in &result.refund_counts {
        println!("{count:>8}  {what}");
    }
    for (limit, most) in &result.limit_peaks {
        println!("{most:>8}  at most for {limit}");
    }
    let unaffected = &observed.record.unaffected;
    let delays = unaffected.iter().filter_map(|task| Some(time::between(task.due, task.recorded?)));
    let slowest = delays.max().unwrap_or_default();
    let without_stalls = result.unaffected_delays.iter().max().copied().unwrap_or_default();
    println!(
        "{:>8}  unaffected tasks, the slowest recorded after {slowest:.1?}, or {without_stalls:.1?} without stalls",
        unaffected.len()
    );
    println!("{:>8}  violations", result.violations.len());
    for same_rule in result.violations.chunk_by(|a, b| a.0 == b.0) {
        println!("\n{:?} was broken {} times:", same_rule[0].0, same_rule.len());
        // The violations are sorted, so the first few would all be of one app.
        let step = same_rule.len().div_ceil(VIOLATIONS_SHOWN_PER_RULE);
        same_rule.iter().step_by(step).for_each(|(_, how)| println!("  {how}"));
    }
}
