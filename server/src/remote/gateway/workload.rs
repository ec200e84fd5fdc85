//! The runs that a session's worker has, and those on their way to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskbell::remote::{Answer, RemoteRun, Runs, WorkerProxy};
use taskbell::{Context, Stop, TraceContext};
use taskbell_core::limits::{JSON_DEPTH, depth_of};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::clock::WorkerClock;
use super::message::{Checkpoint, Code, Fault, Heartbeat, Log, Message, RunResult};
use crate::web::api::dto::Verbatim;

const MESSAGES_AT_ONCE: usize = 100;
/// More than the history keeps, even of empty lines, as each gets its time.
const LINES_AT_ONCE: usize = 200;

pub struct Workload {
    pub stand_in: WorkerProxy,
    /// After this, a message that the worker has not acted on may have been lost: a proxy can lose
    /// the response to a poll, and ask again without a word.
    transit: Duration,
    clock: Mutex<Option<WorkerClock>>,
    outbox: tokio::sync::Mutex<Outbox>,
    cancels: mpsc::UnboundedSender<Message>,
    /// By `run_id`.
    held: Mutex<HashMap<String, Held>>,
}

struct Outbox {
    runs: Runs,
    cancels: mpsc::UnboundedReceiver<Message>,
}

struct Held {
    run: RemoteRun,
    since: Instant,
    _passing_on_cancel: AbortOnDropHandle<()>,
}

#[derive(Serialize)]
struct RunBody<'a> {
    run_id: String,
    #[serde(rename = "type")]
    task_type: &'a str,
    task_id: &'a str,
    round: u32,
    attempt: u32,
    shard: Value,
    scheduled_at: Timestamp,
    parents: &'a [taskbell::Parent],
    origin: &'static str,
    fencing_token: u64,
    /// Raw, so that long numbers keep every digit.
    data: Option<&'a RawValue>,
    context: &'a Value,
    checkpoint: Option<Verbatim>,
    traceparent: Option<&'a str>,
    sent_ms: Option<i64>,
    lease_ms: u128,
}

impl Workload {
    pub fn new(
        stand_in: WorkerProxy,
        runs: Runs,
        adopted: Vec<RemoteRun>,
        lease: Duration,
    ) -> Self {
        let (sender, cancels) = mpsc::unbounded_channel();
        let outbox = Outbox { runs, cancels }.into();
        let (clock, held) = Default::default();
        let workload = Self { stand_in, transit: lease / 2, clock, outbox, cancels: sender, held };
        adopted.into_iter().for_each(|run| workload.hold(run));
        workload
    }

    pub fn set_clock(&self, reading: Option<WorkerClock>) {
        let mut clock = self.clock.lock().unwrap();
        *clock = reading.or(*clock);
    }

    pub async fn messages(&self) -> Vec<Message> {
        let Outbox { runs, cancels } = &mut *self.outbox.lock().await;
        let first = tokio::select! {
            Some(cancel) = cancels.recv() => cancel,
            Some(run) = runs.next() => self.hand_out(run),
        };
        let more = || cancels.try_recv().ok().or_else(|| Some(self.hand_out(runs.try_next()?)));
        std::iter::once(first).chain(std::iter::from_fn(more)).take(MESSAGES_AT_ONCE).collect()
    }

    /// For how many milliseconds each run is sure to be the worker's.
    pub fn terms(&self) -> BTreeMap<String, u64> {
        let term = |held: &Held| self.stand_in.sure_for(&held.run).as_millis() as u64;
        self.held.lock().unwrap().iter().map(|(id, held)| (id.clone(), term(held))).collect()
    }

    pub fn heartbeat(&self, heartbeat: &Heartbeat) -> BTreeMap<String, u64> {
        self.set_clock(heartbeat.clock_ms);
        if heartbeat.stopping == Some(true) {
            self.stand_in.stop_taking();
        }
        if let Some(runs) = &heartbeat.runs {
            let known: HashSet<_> = runs.iter().collect();
            let may_be_there = |held: &Held| held.since.elapsed() < self.transit;
            self.held.lock().unwrap().retain(|id, held| known.contains(id) || may_be_there(held));
        }
        self.terms()
    }

    /// For a worker that has left, and so will start none of the runs that were on their way.
    pub fn hand_back_all_but(&self, unfinished: &[String]) {
        let unfinished: HashSet<_> = unfinished.iter().collect();
        for (_, held) in self.held.lock().unwrap().extract_if(|id, _| !unfinished.contains(id)) {
            drop(held.run.end(Answer::NotStarted));
        }
    }

    pub fn log(&self, Log { run_id, lines, progress }: &Log) -> Result<(), Fault> {
        let cx = self.context(run_id)?;
        last_lines(lines.as_deref().unwrap_or_default()).into_iter().for_each(|line| cx.log(line));
        progress.iter().for_each(|it| cx.progress(it.done, it.total.unwrap_or_default()));
        Ok(())
    }

    pub async fn checkpoint(&self, saved: Checkpoint) -> Result<(), Fault> {
        if depth_of(saved.checkpoint.get()) > JSON_DEPTH {
            return Err(Code::Invalid.because(format!("checkpoint: nests over {JSON_DEPTH} deep")));
        }
        self.context(&saved.run_id)?.checkpoint(saved.checkpoint).await.map_err(|stop| match stop {
            Stop::GiveUp(cause) => Code::Invalid.because(cause),
            Stop::Retry(cause) => Code::Unavailable.because(cause),
            _ => {
                Code::Unavailable.because("the checkpoint was not saved, and the run is cancelled")
            }
        })
    }

    pub async fn finish(&self, result: &RunResult) -> Result<(), Fault> {
        let answer = result.answer()?;
        let held = self.held.lock().unwrap().remove(&result.run_id);
        let run = held.map(|held| held.run).ok_or_else(unknown_run)?;
        run.end(answer).await.then_some(()).ok_or_else(Fault::no_session)
    }

    fn context(&self, run_id: &str) -> Result<Context, Fault> {
        let held = self.held.lock().unwrap();
        held.get(run_id).map(|held| held.run.context().clone()).ok_or_else(unknown_run)
    }

    fn hand_out(&self, run: RemoteRun) -> Message {
        let (cx, shard) = (run.context(), run.context().shard());
        let body = RunBody {
            run_id: run.token().to_string(),
            task_type: cx.task_type(),
            task_id: cx.task_id(),
            round: cx.round(),
            attempt: cx.attempt(),
            shard: json!({"index": shard.index, "count": shard.count, "parameter": cx.shard_parameter()}),
            scheduled_at: cx.scheduled_at(),
            parents: cx.parents(),
            origin: cx.origin().as_str(),
            fencing_token: run.token(),
            data: serde_json::from_str(cx.data_json()).ok(),
            context: cx.context_map(),
            checkpoint: cx.last_checkpoint().ok().flatten(),
            traceparent: cx.trace().map(TraceContext::traceparent),
            sent_ms: self.clock.lock().unwrap().map(WorkerClock::now),
            lease_ms: self.stand_in.sure_for(&run).as_millis(),
        };
        let message = Message::new("run", body);
        self.hold(run);
        message
    }

    fn hold(&self, run: RemoteRun) {
        let (id, cancelled, cancels) =
            (run.token().to_string(), run.cancelled(), self.cancels.clone());
        let (run_id, transit) = (id.clone(), self.transit);
        let passing_on = tokio::spawn(async move {
            let body = json!({"run_id": run_id, "reason": cancelled.await.as_str()});
            while cancels.send(Message::new("cancel", &body)).is_ok() {
                sleep(transit).await;
            }
        });
        let held = Held {
            run,
            since: Instant::now(),
            _passing_on_cancel: AbortOnDropHandle::new(passing_on),
        };
        self.held.lock().unwrap().insert(id, held);
    }
}

/// Stamping each line of a flood would hold up other workers' heartbeats.
fn last_lines(texts: &[String]) -> Vec<&str> {
    let lines = texts.iter().flat_map(|text| text.lines().chain(text.is_empty().then_some("")));
    let mut last: Vec<_> = lines.rev().take(LINES_AT_ONCE).collect();
    last.reverse();
    last
}

fn unknown_run() -> Fault {
    Code::UnknownRun.because("this session does not hold that run")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_flood_is_logged() {
        let texts = ["x\n".repeat(500_000), "a\r\nb".into(), String::new()];
        let lines = last_lines(&texts);
        assert_eq!(lines.len(), LINES_AT_ONCE);
        assert!(lines.ends_with(&["x", "a", "b", ""]));
    }
}
