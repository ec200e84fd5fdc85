//! Durable steps in Rust handlers. A task's data lists the calls that its handler makes.

mod signals;
mod waits;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell::{Context, Once, Outcome, Stop, Task, Worker, sqlx};
use tokio::sync::Notify;

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::Rig;

on_each_engine!(
    writes_and_values_commit_together_and_only_once,
    a_call_is_never_repeated_and_keys_stay_the_same,
    a_rerun_keeps_the_steps_unless_it_starts_over,
    mistakes_name_the_step_and_lose_nothing,
    a_new_step_resets_the_failures_and_the_ladder,
    a_run_that_was_taken_back_stores_nothing,
);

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
    FailIn(Vec<u32>),
    GiveUpInRound(u32),
    Checkpoint,
    /// Waits for `App::gate`.
    Gate,
}

struct App {
    engine: Engine,
    /// `task: event`.
    events: Mutex<Vec<String>>,
    keys: Mutex<Vec<(String, String)>>,
    gate: Notify,
}

impl App {
    fn events(&self, id: &str) -> Vec<String> {
        let events = self.events.lock().unwrap();
        let prefix = format!("{id}: ");
        events.iter().filter_map(|event| Some(event.strip_prefix(&prefix)?.to_owned())).collect()
    }

    async fn until_gate(&self, id: &str) {
        eventually("the handler is at its gate", async || {
            self.events(id).last().filter(|event| *event == "gate").map(drop)
        })
        .await;
    }

    fn run<'a>(
        &'a self,
        cx: &'a Context,
        calls: &'a [Call],
    ) -> futures_util::future::BoxFuture<'a, Outcome> {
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
                let sql = "INSERT INTO Effect (task, attempt) VALUES (?, ?)";
                if self.engine == Engine::Sqlite {
                    let mut tx = cx.transaction::<sqlx::Sqlite>().await?;
                    sqlx::query(sql).bind(name).bind(cx.attempt()).execute(&mut *tx).await?;
                } else {
                    let mut tx = cx.transaction::<sqlx::MySql>().await?;
                    sqlx::query(sql).bind(name).bind(cx.attempt()).execute(&mut *tx).await?;
                }
            }
            Call::Try(call) => _ = self.run(cx, std::slice::from_ref(call)).await,
            Call::FailIn(attempts) if attempts.contains(&cx.attempt()) => {
                return Err(Stop::retry("no"));
            }
            Call::GiveUpInRound(round) if *round == cx.round() => return Err(Stop::give_up("no")),
            Call::FailIn(_) | Call::GiveUpInRound(_) => {}
            Call::Checkpoint => cx.checkpoint(1).await?,
            Call::Gate => {
                let opened = self.gate.notified();
                note("gate".into());
                opened.await;
            }
        }
        Ok(())
    }
}

/// Runs `test` beside a server and a worker with one slot.
async fn with_worker(rig: &Rig, engine: Engine, test: impl AsyncFnOnce(&App)) {
    let (_server, client) = tokio::join!(rig.server(), rig.client());
    let app = Arc::new(App {
        engine,
        events: Mutex::default(),
        keys: Mutex::default(),
        gate: Notify::new(),
    });
    let handler =
        |app: Arc<App>, cx: Context, flow: Flow| async move { app.run(&cx, &flow.calls).await };
    let worker = Worker::builder(client, app.clone()).handle(handler).slots(1);
    worker.build().unwrap().run_until(test(&app)).await.unwrap();
}

async fn add(rig: &Rig, id: &str, calls: Value) {
    rig.add(id, json!({"calls": calls}), json!({"options": {"backoff": "1ms"}})).await;
}

async fn set_calls(rig: &Rig, id: &str, calls: Value) {
    rig.sql(&format!("UPDATE Task SET dataMap = '{}' WHERE id = '{id}'", json!({"calls": calls})))
        .await;
}

async fn effects(rig: &Rig) -> Vec<String> {
    rig.sql("SELECT task, attempt FROM Effect ORDER BY task, attempt").await
}

async fn writes_and_values_commit_together_and_only_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let calls = json!([
            {"write": "before a"},
            {"try": {"step": ["ignored", [{"write": "ignored"}, {"fail_in": [1, 2, 3, 4]}]]}},
            {"step": ["a", [{"write": "a"}]]},
            {"step": ["b 它", [{"write": "b"}, {"fail_in": [1]}]]},
            {"write": "before delay"},
            {"delay": ["delay", 300]},
            {"write": "last"},
            {"fail_in": [3]},
        ]);
        add(&rig, "t", calls).await;
        rig.until_task("t", "3|1").await;
        assert_eq!(effects(&rig).await, ["a|1", "b|2", "before a|1", "before delay|2", "last|4"]);
        let mut events = app.events("t");
        events.retain(|event| event != "ignored runs");
        assert_eq!(
            events.join(", "),
            "a runs, a = 1, b 它 runs, a = 1, b 它 runs, b 它 = 2, a = 1, b 它 = 2, a = 1, b 它 = 2"
        );
    })
    .await;
}

async fn a_call_is_never_repeated_and_keys_stay_the_same(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let calls = json!([
            {"once": ["paid", []]},
            {"once": ["bank", [{"write": "bank"}, {"fail_in": [1]}]]},
            {"step": ["ask", [{"fail_in": [2]}]]},
        ]);
        let time = json!({"options": {"backoff": "1ms"}, "nextTriggerTime": "2020-01-01 00:00:00"});
        rig.add("t", json!({"calls": calls}), time).await;
        rig.until_task("t", "3|1").await;
        assert_eq!(
            app.events("t").join(", "),
            "paid runs, paid = 1, bank runs, paid = 1, bank is unknown, ask runs, \
             paid = 1, bank is unknown, ask runs, ask = 3"
        );
        assert_eq!(effects(&rig).await, [""; 0]);
        let keys = Vec::from_iter(app.keys.lock().unwrap().iter().map(|(_, key)| key.clone()));
        assert_eq!(keys[2..], ["926d173a1a01caab1a5032a91b621aa5"; 2]);
        assert!(keys[0] != keys[1] && keys[1] != keys[2]);
    })
    .await;
}

async fn a_rerun_keeps_the_steps_unless_it_starts_over(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let ids = ["rerun", "status", "over"];
        for id in ids {
            add(
                &rig,
                id,
                json!([{"once": ["a", []]}, {"give_up_in_round": 0}, {"step": ["b", []]}]),
            )
            .await;
        }
        add(&rig, "ended", json!([{"once": ["a", []]}, {"signal": ["go", 3_600_000]}])).await;
        rig.until("SELECT state FROM TaskRun WHERE taskId = 'ended'", &["suspended"]).await;
        rig.sql("UPDATE Task SET status = 4 WHERE id = 'ended'").await;
        let all = "SELECT DISTINCT status, round FROM Task";
        rig.until(all, &["4|1"]).await;

        let operator = rig.operator().await;
        operator.rerun("rerun", 0).await.unwrap();
        operator.rerun_from_start("over", 0).await.unwrap();
        rig.client().await.signal("ended", "go", ()).await.unwrap();
        rig.sql("UPDATE Task SET status = 0 WHERE id IN ('status', 'ended')").await;
        rig.until(all, &["3|2"]).await;
        let calls = |id| app.events(id).iter().filter(|event| *event == "a runs").count();
        assert_eq!(["rerun", "status", "ended", "over"].map(calls), [1, 1, 1, 2]);
    })
    .await;
}

async fn mistakes_name_the_step_and_lose_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let first = json!({"step": ["first", []]});
        let mistakes = [
            ("twice", json!({"delay": ["first", 0]}), "step `first`: this name was used twice"),
            (
                "large",
                json!({"text": ["big", 65_534]}),
                "step `big`: its value is larger than 65535",
            ),
            (
                "nested",
                json!({"step": ["a", [{"step": ["b", []]}]]}),
                "step `b`: began inside or beside `a`",
            ),
            (
                "saved",
                json!({"step": ["a", [{"write": "a"}, "checkpoint"]]}),
                "step `a`: had not ended",
            ),
            ("padded", json!({"signal": ["bank ", 0]}), "step `bank `: a name cannot"),
        ];
        for (id, mistake, message) in mistakes {
            add(&rig, id, json!([first, mistake])).await;
            rig.until_task(id, "4|1").await;
            let history = rig.history(id, "outcome, error").await;
            assert!(history[0].starts_with(&format!("gave_up|{message}")), "{history:?}");
        }
        assert_eq!(effects(&rig).await, [""; 0]);

        let changes = [
            (json!({"text": ["first", 1]}), "step `first`: its stored value does not fit"),
            (
                json!({"delay": ["first", 1]}),
                "step `first`: was stored as a step, but is now a delay",
            ),
        ];
        for (round, (call, message)) in (2..).zip(changes) {
            set_calls(&rig, "large", json!([call])).await;
            rig.sql("UPDATE Task SET status = 0 WHERE id = 'large'").await;
            rig.until_task("large", &format!("4|{round}")).await;
            let error = rig.history("large", "error").await.pop().unwrap();
            assert!(error.starts_with(message), "{error}");
        }
        set_calls(&rig, "large", json!([first, {"text": ["big", 65_533]}])).await;
        rig.sql("UPDATE Task SET status = 0 WHERE id = 'large'").await;
        rig.until_task("large", "3|4").await;
        assert_eq!(
            app.events("large"),
            ["first runs", "first = 1", "first = 1", "big = 65533 long"]
        );
    })
    .await;
}

async fn a_new_step_resets_the_failures_and_the_ladder(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |_| {
        let calls = json!([
            {"step": ["a", [{"fail_in": [1]}]]},
            {"step": ["b", [{"fail_in": [2]}]]},
            {"step": ["c", [{"fail_in": [3, 4]}]]},
        ]);
        let options = json!({"options": {"backoff": ["1ms", "1h"], "max_attempts": 2}});
        rig.add("t", json!({"calls": calls}), options).await;
        rig.until_task("t", "4|1").await;
        assert_eq!(rig.history("t", "outcome").await, ["failed"; 4]);
    })
    .await;
}

async fn a_run_that_was_taken_back_stores_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let cases = [
            ("written", json!([{"step": ["a", ["gate", {"write": "a"}]]}])),
            ("unwritten", json!([{"step": ["a", ["gate"]]}])),
            ("once", json!(["gate", {"once": ["a", []]}])),
            ("signal", json!(["gate", {"signal": ["a", 0]}])),
        ];
        for (id, calls) in cases {
            add(&rig, id, calls).await;
            app.until_gate(id).await;
            rig.client().await.signal(id, "a", ()).await.unwrap();
            // Another attempt has the run now.
            rig.sql(&format!("UPDATE TaskRun SET token = token + 1000000000, leaseMillis = 3600000 WHERE taskId = '{id}'")).await;
            app.gate.notify_waiters();
            add(&rig, &format!("after {id}"), json!([])).await;
            rig.until_task(&format!("after {id}"), "3|1").await;
        }
        assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskStep").await, ["0"]);
        assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskSignal").await, ["4"]);
        assert_eq!(effects(&rig).await, [""; 0]);
        assert_eq!(app.events("once"), ["gate"]);
    })
    .await;
}
