//! The runs that a session's worker has, and those that are waiting to be sent to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskbell::remote::{ClaimedRuns, RemoteOutcome, RemoteRun, RemoteSteps, WorkerProxy};
use taskbell::{Context, TraceContext};
use taskbell_backends::store::MarkState;
use taskbell_core::limits::{JSON_DEPTH, depth_of};
use taskbell_core::run::Phase;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::clock::WorkerClock;
use super::error::{ErrorCode, GatewayError};
use super::message::{Check, Checkpoint, Heartbeat, Log, Message, PageRequest, RunResult, to_body};
use super::results;
use crate::web::api::dto::RawJson;

const MAX_MESSAGE_BATCH: usize = 100;

pub struct SessionRuns {
    pub proxy: WorkerProxy,
    /// A message that the worker has not acted on after this long may be lost: an HTTP proxy can
    /// drop the response to a poll and silently retry the request.
    transit_timeout: Duration,
    clock: Mutex<Option<WorkerClock>>,
    outbox: tokio::sync::Mutex<Outbox>,
    cancels: mpsc::UnboundedSender<Message>,
    /// By `run_id`.
    held: Mutex<HashMap<String, HeldRun>>,
}

struct Outbox {
    runs: ClaimedRuns,
    cancels: mpsc::UnboundedReceiver<Message>,
}

struct HeldRun {
    run: RemoteRun,
    since: Instant,
    _cancel_sender: AbortOnDropHandle<()>,
}

#[derive(Serialize)]
struct RunBody<'a> {
    run_id: String,
    #[serde(rename = "type")]
    task_type: &'a str,
    task_id: &'a str,
    group: Option<&'a str>,
    round: u32,
    attempt: u32,
    shard: Value,
    scheduled_at: Timestamp,
    parents: &'a [taskbell::Parent],
    origin: &'static str,
    phase: Option<&'static str>,
    fencing_token: u64,
    /// Raw, so that long numbers keep every digit.
    data: Option<&'a RawValue>,
    context: &'a Value,
    checkpoint: Option<RawJson>,
    has_steps: bool,
    traceparent: Option<&'a str>,
    sent_ms: Option<i64>,
    lease_ms: u128,
}

impl SessionRuns {
    pub fn new(
        proxy: WorkerProxy,
        runs: ClaimedRuns,
        taken_over: Vec<RemoteRun>,
        lease: Duration,
    ) -> Self {
        let (sender, cancels) = mpsc::unbounded_channel();
        let outbox = Outbox { runs, cancels }.into();
        let session_runs = Self {
            proxy,
            transit_timeout: lease / 2,
            clock: Mutex::default(),
            outbox,
            cancels: sender,
            held: Mutex::default(),
        };
        for run in taken_over {
            session_runs.hold(run);
        }
        session_runs
    }

    pub fn set_clock(&self, reading: Option<WorkerClock>) {
        let mut clock = self.clock.lock().unwrap();
        *clock = reading.or(*clock);
    }

    pub async fn messages(&self) -> Vec<Message> {
        let Outbox { runs, cancels } = &mut *self.outbox.lock().await;
        let first = tokio::select! {
            Some(cancel) = cancels.recv() => cancel,
            Some(run) = runs.next() => self.run_message(run),
        };
        let more = || cancels.try_recv().ok().or_else(|| Some(self.run_message(runs.try_next()?)));
        std::iter::once(first).chain(std::iter::from_fn(more)).take(MAX_MESSAGE_BATCH).collect()
    }

    /// How many milliseconds each run is certain to stay leased to the worker, by `run_id`.
    pub fn leases_left(&self) -> BTreeMap<String, u64> {
        let millis_left = |held: &HeldRun| self.proxy.time_left(&held.run).as_millis() as u64;
        self.held.lock().unwrap().iter().map(|(id, held)| (id.clone(), millis_left(held))).collect()
    }

    pub fn heartbeat(&self, heartbeat: &Heartbeat) -> BTreeMap<String, u64> {
        self.set_clock(heartbeat.clock_ms);
        if heartbeat.stopping == Some(true) {
            self.proxy.stop_claiming();
        }
        if let Some(runs) = &heartbeat.runs {
            let known: HashSet<_> = runs.iter().collect();
            let may_be_in_transit = |held: &HeldRun| held.since.elapsed() < self.transit_timeout;
            self.held
                .lock()
                .unwrap()
                .retain(|id, held| known.contains(id) || may_be_in_transit(held));
        }
        self.leases_left()
    }

    /// Requeues every run except `unfinished`. The worker has left, so it will not start the runs
    /// that were in transit.
    pub fn requeue_all_except(&self, unfinished: &[String]) {
        let unfinished: HashSet<_> = unfinished.iter().collect();
        for (_, held) in self.held.lock().unwrap().extract_if(|id, _| !unfinished.contains(id)) {
            drop(held.run.end(RemoteOutcome::NotStarted));
        }
    }

    pub fn log(&self, Log { run_id, lines, progress }: &Log) -> Result<(), GatewayError> {
        let cx = self.context(run_id)?;
        if let Some(lines) = lines.as_ref().filter(|lines| !lines.is_empty()) {
            // One call formats the time once, however many lines there are.
            cx.log(String::from_iter(
                lines.iter().flat_map(|line| [line.strip_suffix('\n').unwrap_or(line), "\n"]),
            ));
        }
        if let Some(progress) = progress {
            cx.progress(progress.done, progress.total.unwrap_or_default());
        }
        Ok(())
    }

    pub async fn checkpoint(&self, saved: Checkpoint) -> Result<(), GatewayError> {
        check_depth("checkpoint", &saved.checkpoint)?;
        Ok(self.context(&saved.run_id)?.checkpoint(saved.checkpoint).await?)
    }

    pub fn steps(&self, run_id: &str) -> Result<RemoteSteps, GatewayError> {
        self.context(run_id).map(RemoteSteps)
    }

    pub fn results(
        &self,
        PageRequest { run_id, from }: &PageRequest,
    ) -> Result<RawJson, GatewayError> {
        self.with_run(run_id, |run| to_body(results::page(run.shard_results(), from.unwrap_or(0))))
    }

    pub async fn mark_state(&self, check: &Check) -> Result<MarkState, GatewayError> {
        Ok(self.with_run(&check.run_id, |run| run.mark_state(check.commits))?.await?)
    }

    pub async fn finish(&self, result: &RunResult) -> Result<(), GatewayError> {
        let outcome = result.outcome()?;
        if let Some(value) = &result.result {
            check_depth("result", value)?;
            self.context(&result.run_id)?.set_result(value)?;
        }
        let held = self.held.lock().unwrap().remove(&result.run_id);
        let run = held.map(|held| held.run).ok_or_else(unknown_run)?;
        if let Some(marked) = result.marked() {
            run.set_marked(marked);
        }
        run.set_commits(result.commits.unwrap_or(0));
        run.end(outcome).await.then_some(()).ok_or_else(GatewayError::no_session)
    }

    fn context(&self, run_id: &str) -> Result<Context, GatewayError> {
        self.with_run(run_id, |run| run.context().clone())
    }

    fn with_run<T>(
        &self,
        run_id: &str,
        read: impl FnOnce(&RemoteRun) -> T,
    ) -> Result<T, GatewayError> {
        self.held.lock().unwrap().get(run_id).map(|held| read(&held.run)).ok_or_else(unknown_run)
    }

    fn run_message(&self, run: RemoteRun) -> Message {
        let cx = run.context();
        let shard = cx.shard();
        let body = RunBody {
            run_id: run.token().to_string(),
            task_type: cx.task_type(),
            task_id: cx.task_id(),
            group: cx.group(),
            round: cx.round(),
            attempt: cx.attempt(),
            shard: json!({
                "index": shard.index,
                "count": shard.count,
                "parameter": cx.shard_parameter(),
            }),
            scheduled_at: cx.scheduled_at(),
            parents: cx.parents(),
            origin: cx.origin().as_str(),
            phase: Some(run.phase()).filter(|phase| !phase.is_shard()).map(Phase::as_str),
            fencing_token: run.token(),
            data: serde_json::from_str(cx.data_json()).ok(),
            context: cx.context_map(),
            checkpoint: cx.last_checkpoint().ok().flatten(),
            has_steps: RemoteSteps(cx.clone()).has_stored(),
            traceparent: cx.trace().map(TraceContext::traceparent),
            sent_ms: self.clock.lock().unwrap().map(WorkerClock::now),
            lease_ms: self.proxy.time_left(&run).as_millis(),
        };
        let message = Message::new("run", body);
        self.hold(run);
        message
    }

    /// Tracks a run. If it is cancelled, `cancel` is sent repeatedly until the run ends.
    fn hold(&self, run: RemoteRun) {
        let id = run.token().to_string();
        let run_id = id.clone();
        let cancelled = run.cancelled();
        let cancels = self.cancels.clone();
        let transit_timeout = self.transit_timeout;
        let sending_cancel = tokio::spawn(async move {
            let body = json!({"run_id": run_id, "reason": cancelled.await.as_str()});
            while cancels.send(Message::new("cancel", &body)).is_ok() {
                sleep(transit_timeout).await;
            }
        });
        let held = HeldRun {
            run,
            since: Instant::now(),
            _cancel_sender: AbortOnDropHandle::new(sending_cancel),
        };
        self.held.lock().unwrap().insert(id, held);
    }
}

fn check_depth(field: &str, json: &RawValue) -> Result<(), GatewayError> {
    if depth_of(json.get()) > JSON_DEPTH {
        return Err(ErrorCode::Invalid.because(format!("{field}: nests over {JSON_DEPTH} deep")));
    }
    Ok(())
}

fn unknown_run() -> GatewayError {
    ErrorCode::UnknownRun.because("this session does not hold that run")
}
