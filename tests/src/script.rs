//! The test worker's handler. It runs the script in its task's data, such as
//! `{"do": ["effect", {"gate": "go"}]}`.

pub mod refund;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use sqlx::{AssertSqlSafe, MySql, Postgres, Sqlite};
use taskbell::{Client, Context, Outcome, Schedule, Stop, Timestamp};

use self::refund::Refund;
use crate::event_log::{Entry, Event, EventLog};
use crate::services::Engine;

thread_local! {
    static AWAKE_SINCE: Cell<Option<Timestamp>> = const { Cell::new(None) };
}

/// The handlers' runtime must call this whenever one of its threads starts or wakes up.
pub fn note_thread_awake() {
    AWAKE_SINCE.set(Some(Timestamp::now()));
}

/// The state that the test worker's handlers share.
pub struct WorkerState {
    pub app: String,
    pub engine: Engine,
    pub event_log: EventLog,
    /// The folder of the gates. A gate is a file that a handler waits for, and a test opens it by
    /// creating the file.
    pub folder: PathBuf,
    /// A client that the app keeps in its own state, separate from the context's client.
    pub client: Client,
}

/// The steps to run. `do` is the default. `attempts` overrides it for the first attempt, the second
/// and so on, and `shards` overrides the whole script for the first shard, the second and so on.
#[derive(Deserialize)]
struct Script {
    #[serde(default)]
    shards: Vec<Script>,
    #[serde(default)]
    attempts: Vec<Vec<Step>>,
    #[serde(default, rename = "do")]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Sleep(u64),
    /// Blocks the thread until the gate opens.
    Block(String),
    /// Waits until the gate opens. If it is cancelled first, the handler returns `Ok`, as a
    /// careless one would.
    Gate(String),
    /// Waits until the gate opens, and ignores cancellation.
    DeafGate(String),
    /// Adds a row to the table `Effect` in the run's transaction, so that a test can count commits.
    Effect,
    /// Like `Effect`, but MySQL only. It stores the fencing token, which identifies the attempt
    /// within its app.
    FencedEffect,
    Sql(String),
    /// Schedules a task with this id through the state's client.
    Child(String),
    /// Like `Child`, but through the context's client and from another Tokio task.
    SpawnedChild(String),
    Output(String),
    Log(String),
    /// Logs `line N` for each number from the first up to the second.
    Lines(u32, u32),
    Progress(u64, u64),
    /// Counts from the last checkpoint up to this number, with an effect and a checkpoint for each
    /// count.
    CountTo(u32),
    Refund(Refund),
    Snooze(u64),
    Fail(String),
    GiveUp(String),
    Panic(String),
    KillWorker,
}

/// Logs `Event::Stopped` however the handler ends.
struct StopGuard<'a>(&'a WorkerState, &'a Context);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.record(self.1, Event::Stopped);
    }
}

pub async fn run_script(state: Arc<WorkerState>, cx: Context) -> Outcome {
    state.record(&cx, Event::Started);
    let _stop_guard = StopGuard(&state, &cx);
    let script: Script = serde_json::from_str(cx.data_json()).map_err(Stop::give_up)?;
    let script = script.shards.get(cx.shard().index as usize).unwrap_or(&script);
    for step in script.attempts.get(cx.attempt() as usize - 1).unwrap_or(&script.steps) {
        state.run_step(step, &cx).await?;
        if matches!(step, Step::Gate(_)) && cx.is_cancelled() {
            state.record(&cx, Event::SawCancel);
            break;
        }
    }
    Ok(())
}

const GATE_POLL: Duration = Duration::from_millis(10);

impl WorkerState {
    async fn run_step(&self, step: &Step, cx: &Context) -> Outcome {
        let child =
            |client: &Client, id| client.schedule_raw(cx.task_type(), (), Schedule::now()).id(id);
        match step {
            Step::Sleep(millis) => tokio::time::sleep(Duration::from_millis(*millis)).await,
            Step::Block(gate) => {
                while !self.folder.join(gate).exists() {
                    std::thread::sleep(GATE_POLL);
                }
            }
            Step::Gate(gate) => tokio::select! {
                () = self.wait_for_gate(gate) => {}
                () = cx.cancelled() => {}
            },
            Step::DeafGate(gate) => self.wait_for_gate(gate).await,
            Step::Effect => {
                let numbers = [cx.round(), cx.shard().index, cx.attempt()].map(i64::from);
                self.insert_effect(cx, "round, shard, attempt", &numbers).await?;
            }
            Step::FencedEffect => {
                self.insert_effect(cx, "token", &[cx.fencing_token().get() as i64]).await?;
            }
            Step::Sql(sql) => write(self.engine, cx, sql, None).await?,
            Step::Child(id) => {
                child(&self.client, id).save().await?;
            }
            Step::SpawnedChild(id) => {
                let (cx, id) = (cx.clone(), id.clone());
                let saving = async move {
                    cx.client()
                        .schedule_raw(cx.task_type(), (), Schedule::now())
                        .id(id)
                        .save()
                        .await
                };
                tokio::spawn(saving).await??;
            }
            Step::CountTo(last) => {
                for count in cx.last_checkpoint::<u32>()?.unwrap_or(0) + 1..=*last {
                    Box::pin(self.run_step(&Step::Effect, cx)).await?;
                    cx.checkpoint(count).await?;
                }
            }
            Step::Refund(refund) => refund.run(self, cx).await?,
            Step::Output(text) => cx.set_output(text),
            Step::Log(line) => cx.log(line),
            Step::Lines(first, end) => (first.to_owned()..end.to_owned())
                .for_each(|number| cx.log(format_args!("line {number}"))),
            Step::Progress(done, total) => cx.progress(*done, *total),
            Step::Snooze(millis) => return Err(Stop::Snooze(Duration::from_millis(*millis))),
            Step::Fail(cause) => Err(std::io::Error::other(cause.clone()))?,
            Step::GiveUp(cause) => return Err(Stop::give_up(cause)),
            Step::Panic(message) => panic!("{message}"),
            Step::KillWorker => std::process::exit(70),
        }
        Ok(())
    }

    async fn wait_for_gate(&self, gate: &str) {
        while !self.folder.join(gate).exists() {
            tokio::time::sleep(GATE_POLL).await;
        }
    }

    async fn insert_effect(&self, cx: &Context, columns: &str, numbers: &[i64]) -> Outcome {
        let task = if self.engine == Engine::Postgres { "$1" } else { "?" };
        let numbers = Vec::from_iter(numbers.iter().map(i64::to_string)).join(", ");
        let insert = format!("INSERT INTO Effect (task, {columns}) VALUES ({task}, {numbers})");
        write(self.engine, cx, &insert, Some(cx.task_id())).await
    }

    fn record(&self, cx: &Context, event: Event) {
        let entry = Entry {
            event,
            at: Timestamp::now(),
            awake_since: AWAKE_SINCE.get(),
            app: self.app.clone(),
            pid: std::process::id(),
            canary: cx.canary().map(str::to_owned),
            task: cx.task_id().to_owned(),
            task_type: cx.task_type().to_owned(),
            round: cx.round(),
            shard: cx.shard().index,
            shards: cx.shard().count,
            parameter: cx.shard_parameter().map(str::to_owned),
            attempt: cx.attempt(),
            token: cx.fencing_token().get(),
            scheduled_at: cx.scheduled_at(),
            parents: cx
                .parents()
                .iter()
                .map(|parent| (parent.id.clone(), parent.round, parent.scheduled_at))
                .collect(),
            data: cx.data_json().to_owned(),
            context: cx.context_map().clone(),
        };
        self.event_log.write(&entry).expect("the event log can be written");
    }
}

/// Runs a statement in the run's transaction.
pub async fn write(engine: Engine, cx: &Context, sql: &str, parameter: Option<&str>) -> Outcome {
    macro_rules! on {
        ($database:ty) => {{
            let mut tx = cx.transaction::<$database>().await?;
            let sql = AssertSqlSafe(sql.to_owned());
            match parameter {
                // A pooler keeps no prepared statement.
                Some(text) => {
                    sqlx::query(sql).persistent(false).bind(text).execute(&mut *tx).await?
                }
                None => sqlx::Executor::execute(&mut *tx, sql).await?,
            };
        }};
    }
    match engine {
        Engine::MySql => on!(MySql),
        Engine::Postgres => on!(Postgres),
        Engine::Sqlite => on!(Sqlite),
    }
    Ok(())
}
