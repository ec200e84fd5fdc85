//! The cost of a run with a real server and worker, with few and with many waiting runs or types.
//!
//! `TASKBELL_TEST_RETRIES` and `TASKBELL_TEST_TYPES` each give two other sizes, as `2000,200000`.

use std::time::{Duration, Instant};

use jiff::tz::Offset;
use serde_json::{Value, json};

use super::{Cost, CostCounter};
use crate::process::Process;
use crate::services::{Database, broker_url, eventually, unique_name};
use crate::sql::sql;
use crate::support::metrics;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, ids};

const NEW_TASKS: usize = 500;
const AT_REST: Duration = Duration::from_secs(3);
/// Much longer than an edit takes, and shorter than a scan of every run in the larger backlog.
const SOON: Duration = Duration::from_secs(8);

pub(super) struct Services {
    _stack: OwnStack,
    mysql: String,
    /// Each case is measured with each of these broker URLs.
    brokers: Vec<Option<String>>,
}

impl Services {
    /// Sizes from `variable` get a private broker, since thousands of queues may slow one down.
    pub fn for_sizes(
        variable: &str,
        default: [usize; 2],
        broker: Option<String>,
    ) -> (Self, Vec<usize>) {
        let Ok(sizes) = std::env::var(variable) else {
            let (_stack, [mysql]) = OwnStack::start(&[], ["mysql"]);
            return (Self { _stack, mysql, brokers: vec![broker] }, default.into());
        };
        let (_stack, [mysql, broker]) = OwnStack::start(&[], ["mysql", "rabbitmq"]);
        let sizes = sizes.split(',').map(|size| size.parse().expect(variable)).collect();
        (Self { _stack, mysql, brokers: vec![None, Some(broker)] }, sizes)
    }

    pub async fn rig(&self, broker_url: &Option<String>) -> Rig {
        let name = unique_name();
        let first = Database::at(format!("{}/shop", self.mysql));
        sql(&first, &format!("CREATE DATABASE {name}")).await;
        let db = Database::at(format!("{}/{name}", self.mysql));
        let rig = Rig::on(db, Offset::UTC).await;
        Rig { broker_url: broker_url.clone(), lock_url: None, lease: "60s", ..rig }
    }
}

/// Returns a derived table `numbers` whose column `n` goes from 0 to `count - 1`.
pub(super) fn numbers(count: usize) -> String {
    let digits =
        (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ");
    let places = 0..(count - 1).ilog10() + 1;
    let sum: Vec<_> = places.clone().map(|at| format!("t{at}.d * {}", 10u32.pow(at))).collect();
    let tables: Vec<_> = places.map(|at| format!("({digits}) AS t{at}")).collect();
    let (sum, tables) = (sum.join(" + "), tables.join(", "));
    format!("(SELECT {sum} AS n FROM {tables} WHERE {sum} < {count}) AS numbers")
}

impl Rig {
    /// Adds tasks and runs in the state that follows one failed attempt.
    async fn add_retries(&self, count: usize, wake_at: &str) {
        let time = "'2020-01-01 00:00:00' + INTERVAL n DIV 500 SECOND";
        self.sql(&format!(
            "INSERT INTO Task (id, type, status, nextTriggerTime, openRound, openRuns) \
               SELECT CONCAT('retry', LPAD(n, 7, '0')), 'job', 1, {time}, UUID(), 1 FROM {}; \
             INSERT INTO TaskRun (taskId, shard, shards, roundId, round, scheduledAt, type, priority, \
                 origin, step, failover, state, line, place, wakeAt, attempt, failures) \
               SELECT id, 0, 1, openRound, 0, nextTriggerTime, type, 2, \
                 'schedule', 'whole', 'move', 'delayed', '', 0, '{wake_at}', 1, 1 FROM Task",
            numbers(count),
        ))
        .await;
    }

    /// Waits until `count` attempts have ended. Each poll reads only one row, so it barely affects
    /// the counters.
    async fn until_attempts(&self, count: usize) {
        let ended = async || -> usize {
            self.sql("SELECT COALESCE(MAX(id), 0) FROM TaskHistory").await[0].parse().unwrap()
        };
        let mut ended_so_far = ended().await;
        while ended_so_far < count {
            ended_so_far =
                eventually(&format!("more than {ended_so_far} attempts end"), async || {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    Some(ended().await).filter(|now| *now > ended_so_far)
                })
                .await;
        }
    }

    async fn busy_worker(&self) -> Process {
        self.worker_with(&[("TEST_SLOTS", "100")]).await
    }
}

/// Prints the cost per unit at each size, and fails if the last size reads more than twice as many
/// rows as the first.
pub(super) fn compare(what: &str, broker: &Option<String>, costs: &[(usize, Cost, usize)]) {
    let broker = if broker.is_some() { "with" } else { "without" };
    let each = |(_, cost, units): &(usize, Cost, usize)| {
        [cost.rows_read, cost.statements].map(|count| count as f64 / *units as f64)
    };
    for cost in costs {
        let ([rows, statements], size) = (each(cost), cost.0);
        println!(
            "{what}, {broker} a broker, at {size}: {rows:.1} rows, {statements:.2} statements"
        );
    }
    let (first, last) = (each(&costs[0]), each(&costs[costs.len() - 1]));
    assert!(last[0] <= 2.0 * first[0], "{what}: {costs:?}");
}

#[tokio::test]
async fn retries_that_wait_cost_nothing_and_hold_up_no_edit() {
    let (services, sizes) = Services::for_sizes("TASKBELL_TEST_RETRIES", [2000, 20_000], None);
    for broker in &services.brokers {
        let (mut runs, mut rests) = (Vec::new(), Vec::new());
        for &size in &sizes {
            let rig = services.rig(broker).await;
            rig.add_retries(size, "2099-01-01").await;
            let (mut counter, _worker) = (CostCounter::new(&rig.db).await, rig.busy_worker().await);
            // A server counts the retries when it starts, and again after one millisecond per
            // retry. Measure just after the first count.
            let server = rig.server().await;
            metrics::until(&server, &[(r#"runs{app="shop",state="delayed"}"#, size as f64)]).await;
            rig.run_barrier_task().await;
            let ((), rest) = counter.cost_of(tokio::time::sleep(AT_REST)).await;
            rests.push((size, rest, AT_REST.as_secs() as usize));
            let running = async {
                rig.add_many(ids("new", NEW_TASKS), Value::Null, json!({})).await;
                rig.until_attempts(NEW_TASKS + 1).await;
                // Wait, so that each measurement includes about as many of the reads that happen
                // every second.
                tokio::time::sleep(AT_REST).await;
            };
            runs.push((size, counter.cost_of(running).await.1, NEW_TASKS));
            edits_apply_soon(&rig, size).await;
        }
        compare("a second beside waiting retries", broker, &rests);
        compare("a run beside waiting retries", broker, &runs);
    }
}

/// Edits the tasks that a scan of all runs would reach last.
async fn edits_apply_soon(rig: &Rig, size: usize) {
    let id = |back: usize| format!("retry{:07}", size - back);
    let times = ["UTC_TIMESTAMP()", "NULL", "'2001-01-01'", "'2090-01-01'"];
    for (back, time) in (1..).zip(times) {
        rig.sql(&format!("UPDATE Task SET nextTriggerTime = {time} WHERE id = '{}'", id(back)))
            .await;
    }
    rig.sql(&format!("REPLACE INTO Task (id, type) VALUES ('{}', 'job')", id(5))).await;
    rig.sql(&format!("UPDATE Task SET status = 4 WHERE id = '{}'", id(6))).await;
    let began = Instant::now();
    rig.until(&format!("SELECT state FROM TaskRun WHERE taskId = '{}'", id(6)), &[]).await;
    let statuses =
        format!("SELECT status FROM Task WHERE id >= '{}' AND id < 's' ORDER BY id", id(5));
    rig.until(&statuses, &["3", "0", "3", "3", "3"]).await;
    println!("edits beside {size} waiting retries took {:.1?}", began.elapsed());
    assert!(began.elapsed() < SOON);
}

#[tokio::test]
async fn retries_that_fall_due_together_keep_to_the_queues_cap() {
    let broker = Some(broker_url());
    let (services, sizes) = Services::for_sizes("TASKBELL_TEST_RETRIES", [1500, 9000], broker);
    for broker in &services.brokers {
        let mut runs = Vec::new();
        for &size in &sizes {
            let rig = services.rig(broker).await;
            rig.add_retries(size, "2020-01-02").await;
            let (mut counter, _worker) = (CostCounter::new(&rig.db).await, rig.busy_worker().await);
            let running = async {
                let _server = rig.server().await;
                rig.until_attempts(size / 4).await;
                let queued = rig.sql("SELECT COUNT(*) FROM TaskRun WHERE state = 'queued'").await;
                rig.until_attempts(size).await;
                queued[0].parse::<usize>().unwrap()
            };
            let (queued, cost) = counter.cost_of(running).await;
            runs.push((size, cost, size));
            assert!(queued <= 1000, "{queued} runs were queued: {runs:?}");
        }
        compare("a retry that falls due", broker, &runs);
    }
}

#[tokio::test]
async fn a_run_costs_the_same_with_many_types() {
    let (services, sizes) = Services::for_sizes("TASKBELL_TEST_TYPES", [10, 500], None);
    let tasks = 2 * sizes[sizes.len() - 1];
    for broker in &services.brokers {
        let mut runs = Vec::new();
        for &size in &sizes {
            let (rig, types) =
                (services.rig(broker).await, Vec::from_iter(ids("t", size)).join(","));
            let (mut counter, _server) = (CostCounter::new(&rig.db).await, rig.server().await);
            let worker = rig.worker_with(&[("TEST_TYPES", &types)]).await;
            let running = async {
                let rows = format!("SELECT n, CONCAT('t', n % {size}) FROM {}", numbers(tasks));
                rig.sql(&format!("INSERT INTO Task (id, type) {rows}")).await;
                rig.until_attempts(tasks).await;
            };
            runs.push((size, counter.cost_of(running).await.1, tasks));
            assert!(!worker.log().contains("cannot be consumed"));
        }
        compare("a run among types", broker, &runs);
        assert!(runs[runs.len() - 1].1.statements <= 3 * runs[0].1.statements, "{runs:?}");
    }
}
