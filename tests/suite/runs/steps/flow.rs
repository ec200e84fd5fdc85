//! A worker whose handler makes the calls that its task's data lists.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell::{Context, Once, Outcome, Stop, Task, Worker};
use tokio::sync::Notify;

use crate::services::{Engine, eventually};
use crate::support::rig::Rig;

#[derive(Serialize, Deserialize)]
struct Flow {
    calls: Vec<Call>,
}

impl Task for Flow {
    const TYPE: &'static str = "job";
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    /// Its work makes these calls, and returns the attempt's number.
    Step(String, Vec<Call>),
    Once(String, Vec<Call>),
    /// A step whose value is a text of this length.
    Text(String, usize),
    Delay(String, u64),
    Signal(String, u64),
    /// Inserts a row of `Effect` in the run's transaction.
    Write(String),
    /// Ignores the call's error.
    Try(Box<Call>),
    /// Drops the call once the handler is at a gate.
    Drop(Box<Call>),
    FailIn(Vec<u32>),
    GiveUpInRound(u32),
    Checkpoint,
    /// Waits for `App::gate`.
    Gate,
}

pub struct App {
    engine: Engine,
    /// `task: event`.
    events: Mutex<Vec<String>>,
    pub keys: Mutex<Vec<(String, String)>>,
    pub gate: Notify,
    at_gate: Notify,
}

impl App {
    pub fn events(&self, id: &str) -> Vec<String> {
        let events = self.events.lock().unwrap();
        let prefix = format!("{id}: ");
        events.iter().filter_map(|event| Some(event.strip_prefix(&prefix)?.to_owned())).collect()
    }

    pub async fn until_gate(&self, id: &str) {
        eventually("the handler is at its gate", async || {
            self.events(id).last().filter(|event| *event == "gate").map(drop)
        })
        .await;
    }

    fn run<'a>(&'a self, cx: &'a Context, calls: &'a [Call]) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            for call in calls {
                self.call(cx, call).await?;
            }
            Ok(())
        })
    }

    async fn call(&self, cx: &Context, call: &Call) -> Outcome {
        let note =
            |event: String| self.events.lock().unwrap().push(format!("{}: {event}", cx.task_id()));
        let work = |name: &str, key: String| {
            note(format!("{name} runs"));
            self.keys.lock().unwrap().push((format!("{} {name}", cx.task_id()), key));
        };
        match call {
            Call::Step(name, calls) => {
                let step = cx.step(name, |key| async move {
                    work(name, key);
                    self.run(cx, calls).await.map(|()| cx.attempt())
                });
                note(format!("{name} = {}", step.await?));
            }
            Call::Once(name, calls) => {
                let step = cx.step_once(name, |key| async move {
                    work(name, key);
                    self.run(cx, calls).await.map(|()| cx.attempt())
                });
                note(match step.await? {
                    Once::Done(value) => format!("{name} = {value}"),
                    Once::Unknown => format!("{name} is unknown"),
                });
            }
            Call::Text(name, length) => {
                let text = cx.step(name, async |_| Ok("x".repeat(*length))).await?;
                note(format!("{name} = {} long", text.len()));
            }
            Call::Delay(name, millis) => cx.delay(name, Duration::from_millis(*millis)).await?,
            Call::Signal(name, millis) => {
                let data =
                    cx.wait_for_signal::<Value>(name, Duration::from_millis(*millis)).await?;
                note(data.map_or(format!("{name} timed out"), |data| format!("{name} = {data}")));
            }
            Call::Write(name) => {
                let values = format!("'{name}', {}", cx.attempt());
                let sql = format!("INSERT INTO Effect (task, attempt) VALUES ({values})");
                taskbell_tests::script::write(self.engine, cx, &sql, None).await?;
            }
            Call::Try(call) => _ = self.run(cx, std::slice::from_ref(call)).await,
            Call::Drop(call) => tokio::select! {
                ended = self.run(cx, std::slice::from_ref(call)) => ended?,
                () = self.at_gate.notified() => {}
            },
            Call::FailIn(attempts) if attempts.contains(&cx.attempt()) => {
                return Err(Stop::retry("no"));
            }
            Call::GiveUpInRound(round) if *round == cx.round() => return Err(Stop::give_up("no")),
            Call::FailIn(_) | Call::GiveUpInRound(_) => {}
            Call::Checkpoint => cx.checkpoint(1).await?,
            Call::Gate => {
                let opened = self.gate.notified();
                note("gate".into());
                self.at_gate.notify_waiters();
                opened.await;
            }
        }
        Ok(())
    }
}

/// Runs `test` beside a server and a worker with one slot.
pub async fn with_worker(rig: &Rig, engine: Engine, test: impl AsyncFnOnce(&App)) {
    let (_server, client) = tokio::join!(rig.server(), rig.client());
    let app = Arc::new(App {
        engine,
        events: Mutex::default(),
        keys: Mutex::default(),
        gate: Notify::new(),
        at_gate: Notify::new(),
    });
    let handler =
        |app: Arc<App>, cx: Context, flow: Flow| async move { app.run(&cx, &flow.calls).await };
    let worker = Worker::builder(client, app.clone()).handle(handler).slots(1);
    worker.build().unwrap().run_until(test(&app)).await.unwrap();
}

pub async fn add(rig: &Rig, id: &str, calls: Value) {
    rig.add(id, json!({"calls": calls}), json!({"options": {"backoff": "1ms"}})).await;
}

pub async fn set_calls(rig: &Rig, id: &str, calls: Value) {
    rig.sql(&format!("UPDATE Task SET dataMap = '{}' WHERE id = '{id}'", json!({"calls": calls})))
        .await;
}

pub async fn effects(rig: &Rig) -> Vec<String> {
    rig.sql("SELECT task, attempt FROM Effect ORDER BY task, attempt").await
}
