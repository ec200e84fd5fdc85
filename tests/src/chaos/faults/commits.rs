//! Kills or freezes a Java or Python worker at an exact point of its handlers' commits.
//!
//! The fault inserts tasks that pause at the point if they run in the chosen process. It sends the
//! signal once each of the language's handlers has paused, and the database confirms the state of
//! their transactions. If another fault spoils that, it tries again with new tasks.
//!
//! Some refunds pause at the same point of their first step. The signal does not wait for them.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select_all;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::chaos::cluster::{Cluster, READ_COMMITTED, Service};
use crate::chaos::dialect::Dialect;
use crate::chaos::gateway::Language;
use crate::chaos::node::{NodeGuard, Role};
use crate::chaos::record::Freeze;
use crate::chaos::refunds;
use crate::chaos::workload::{Kind, PAUSED, Row, after};
use crate::services::DEADLINE;

/// The tasks for each handler in one try. The language's other worker takes some of them.
const TASKS: usize = 6;
const REFUNDS: usize = 1;
/// How long the first paused attempt waits for the others, in lease lengths. After its mark, its
/// lease cannot be renewed.
const PAUSE_IN_LEASES: f64 = 0.6;
/// How long the successor of a paused attempt works, in lease lengths. A frozen attempt wakes
/// meanwhile, when only the fencing token tells the two apart.
const SUCCESSOR_WORK: f64 = 0.4;
/// How long a freeze waits for successors. The other worker may be down too.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const READ_UNCOMMITTED: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED";

/// A point in the transaction that completes a run. The effect is written before all of them.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    BeforeMark,
    BeforeCommit,
    AfterCommit,
}

/// The tasks of one try. Dropping it lets their paused attempts continue.
struct Batch<'a> {
    cluster: &'a Cluster,
    language: Language,
    prefix: String,
    /// An attempt pauses while this folder exists, unless it is cancelled. Meanwhile it has a file
    /// in it that is named after its fencing token.
    folder: PathBuf,
}

/// `signal` is SIGKILL or SIGSTOP. Returns `None` if the handlers never reached the point.
pub async fn interrupt(
    cluster: &Cluster,
    language: Language,
    point: Point,
    signal: Signal,
    mut rng: Rng,
) -> Option<String> {
    let mut workers = cluster.nodes(Role::Gateway(language));
    rng.shuffle(&mut workers);
    // Take whichever is free first, so that these faults do not all queue for one worker.
    let mut guard = select_all(workers.iter().map(|node| Box::pin(node.lock(cluster)))).await.0;
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline && !guard.has_exited() {
        let pid = guard.process().pid();
        let batch = Batch::insert(cluster, language, point, pid, &mut rng).await;
        let Some(tokens) = batch.signal_at(point, &guard, signal, deadline).await else { continue };
        let target = format!("{} (pid {pid}), in {}-*", guard.node.name, batch.prefix);
        // An attempt may have been cancelled between the check and the signal.
        let has_hit = tokens.iter().all(|token| batch.is_paused(*token));
        let length = if signal == Signal::SIGKILL {
            guard.wait_for_exit().await;
            drop(batch);
            let killed = Instant::now();
            guard.start().await;
            killed.elapsed()
        } else {
            batch.stay_frozen(&guard, &tokens, point).await
        };
        if has_hit {
            return Some(format!("{target}, back after {length:.1?}"));
        }
    }
    None
}

impl<'a> Batch<'a> {
    async fn insert(
        cluster: &'a Cluster,
        language: Language,
        point: Point,
        pid: u32,
        rng: &mut Rng,
    ) -> Self {
        let prefix = format!("paused-{}", rng.u32(..));
        let folder = cluster.folder().join(&prefix);
        fs::create_dir(&folder).unwrap();
        let (now, lease) = (cluster.database_time(), cluster.options.lease);
        let mut rows: Vec<Row> = Vec::new();
        for index in 0..REFUNDS + TASKS {
            for handler in language.handlers() {
                let is_refund = index < REFUNDS;
                let checkpoints = u32::from(handler.can_checkpoint && !is_refund && index % 3 == 1);
                let kind = Kind { handler: Some(handler), checkpoints, ..PAUSED };
                let start = if is_refund { "refund-" } else { "" };
                let id = format!("{start}{prefix}-{}", rows.len());
                let mut row = kind.row(language.app(), id.clone(), now, lease, rng);
                row.plan.due = after(now, Duration::ZERO);
                // A shared mutex would keep the workload's tasks waiting throughout these faults.
                row.plan.mutex = (index % 3 == 2).then_some(id);
                row.script["pause"] = json!({"point": point, "pid": pid, "folder": folder});
                if is_refund {
                    refunds::add_to(&mut row, refunds::quick_plan(rng));
                }
                row.script["retrySleep"] = json!(lease.mul_f64(SUCCESSOR_WORK).as_millis());
                rows.push(row);
            }
        }
        cluster.add(rows).await;
        Self { cluster, language, prefix, folder }
    }

    /// Sends the signal once an attempt of each handler is at the point. Returns the fencing tokens
    /// of the attempts there, or `None` if this try has failed. It waits for tasks that have yet to
    /// run, because more tries would only add to a backlog.
    async fn signal_at(
        &self,
        point: Point,
        guard: &NodeGuard<'_>,
        signal: Signal,
        mut deadline: Instant,
    ) -> Option<Vec<u64>> {
        let handlers = self.language.handlers();
        let max_pause = self.cluster.options.lease.mul_f64(PAUSE_IN_LEASES);
        while Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            if fs::read_dir(&self.folder).unwrap().next().is_none() {
                if self.has_ended().await {
                    break;
                }
                continue;
            }
            deadline = deadline.min(Instant::now() + max_pause);
            // The database must not restart between the check and the signal.
            let _up = self.cluster.uptime(Service::Database).read().await;
            let paused = self.paused_at(point).await;
            if handlers.iter().all(|handler| paused.values().any(|of| of == handler.task_type)) {
                guard.process().signal(signal);
                return Some(paused.into_keys().collect());
            }
        }
        None
    }

    /// Returns the type of each paused attempt, by its fencing token, that holds its run and whose
    /// transaction is in the state that `point` implies.
    async fn paused_at(&self, point: Point) -> HashMap<u64, String> {
        let mut written = self.with_effect(true, point != Point::BeforeMark).await;
        written.retain(|token, _| self.is_paused(*token));
        let committed = self.with_effect(false, point != Point::BeforeMark).await;
        written.retain(|token, _| committed.contains_key(token) == (point == Point::AfterCommit));
        written
    }

    /// Ignores the tasks with a mutex, which wait while the lock service recovers.
    async fn has_ended(&self) -> bool {
        let sql = format!(
            "SELECT id FROM Task WHERE id LIKE '{}-%' AND status < 3 AND mutexId IS NULL",
            self.prefix
        );
        self.cluster.sql(self.language.app(), &sql).await.is_empty()
    }

    fn is_paused(&self, token: u64) -> bool {
        self.folder.join(token.to_string()).exists()
    }

    async fn with_effect(&self, is_dirty_read: bool, is_marked: bool) -> HashMap<u64, String> {
        let Dialect { json_array, uncommitted_effect, uncommitted_mark, .. } =
            *self.cluster.dialect();
        let (isolation, effect, mark) = match is_dirty_read {
            true => (READ_UNCOMMITTED, uncommitted_effect, uncommitted_mark),
            false => (READ_COMMITTED, "FALSE", "FALSE"),
        };
        let sql = format!(
            "{isolation}; SELECT {json_array}(r.token, r.type) FROM TaskRun AS r \
             WHERE r.taskId LIKE '{0}-%' AND r.state = 'leased' AND ({effect} OR r.token IN \
               (SELECT token FROM Effect WHERE task LIKE '{0}-%' AND checkpoint IS NULL)) \
             AND (r.completedAttempt IS NOT NULL OR {mark}) = {is_marked}",
            self.prefix
        );
        let (connection, rows) = self.cluster.session(self.language.app(), &sql).await;
        connection.close().await.unwrap();
        rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// Keeps the worker frozen until the runs of these attempts have been taken from it, which its
    /// open transactions must not prevent. Returns the length of the freeze.
    async fn stay_frozen(self, guard: &NodeGuard<'_>, tokens: &[u64], point: Point) -> Duration {
        let (cluster, pid) = (self.cluster, guard.process().pid());
        let (from, start) = (Timestamp::now(), Instant::now());
        let is_free = |leases: &[u64]| !leases.iter().any(|token| tokens.contains(token));
        if !self.wait_for_leases(DEADLINE, is_free).await {
            let (app, prefix) = (self.language.app(), &self.prefix);
            cluster
                .record()
                .held_runs
                .push(format!("{app}/{prefix}-* stayed with frozen pid {pid}"));
        } else if point != Point::AfterCommit {
            let last = tokens.iter().max();
            let have_successors = |leases: &[u64]| {
                leases.iter().filter(|token| Some(*token) > last).count() >= tokens.len()
            };
            self.wait_for_leases(SUCCESSOR_TIMEOUT, have_successors).await;
        }
        drop(self);
        guard.process().signal(Signal::SIGCONT);
        cluster.record().freezes.push(Freeze { pid, from, until: Timestamp::now() });
        start.elapsed()
    }

    /// Polls the fencing tokens of the batch's leased runs. Returns false if it times out.
    async fn wait_for_leases(&self, timeout: Duration, are_ready: impl Fn(&[u64]) -> bool) -> bool {
        let sql = format!(
            "SELECT token FROM TaskRun WHERE taskId LIKE '{}-%' AND state = 'leased'",
            self.prefix
        );
        let start = Instant::now();
        while start.elapsed() < timeout {
            sleep(POLL_INTERVAL).await;
            let tokens = self.cluster.sql(self.language.app(), &sql).await;
            if are_ready(&Vec::from_iter(tokens.iter().map(|token| token.parse().unwrap()))) {
                return true;
            }
        }
        false
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        // A rename, because an attempt may be creating its file.
        fs::rename(&self.folder, self.folder.with_extension("over")).unwrap();
    }
}
