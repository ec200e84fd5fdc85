//! Durable steps in Rust handlers.

mod flow;
mod signals;
mod waits;

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::json;
use taskbell::{Context, Outcome, Stop, Task, Worker};

use self::flow::{add, effects, set_calls, with_worker};
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    writes_and_values_commit_together_and_only_once,
    a_call_is_never_repeated_and_keys_stay_the_same,
    a_rerun_keeps_the_steps_unless_it_starts_over,
    mistakes_name_the_step_and_lose_nothing,
    a_child_that_is_set_to_wait_again_keeps_its_steps,
    a_dropped_step_commits_none_of_its_writes,
    a_new_step_resets_the_failures_and_the_ladder,
    a_run_that_was_taken_back_stores_nothing,
    an_attempt_starts_again_if_the_database_has_lost_one_of_its_commits,
);

on_each_server_engine!(the_handlers_around_a_round_keep_their_steps_in_a_rerun);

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

async fn an_attempt_starts_again_if_the_database_has_lost_one_of_its_commits(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let first = json!({"step": ["a", [{"write": "a"}]]});
        let cases = [
            ("returns", json!([first, "gate"]), &["a|2"][..]),
            ("completes", json!([first, "gate", {"write": "b"}]), &["a|2", "b|2"]),
            ("step", json!([first, "gate", {"step": ["b", [{"write": "b"}]]}]), &["a|2", "b|2"]),
            ("once", json!([first, {"once": ["b", ["gate", {"write": "b"}]]}]), &["a|2", "b|1"]),
            ("checkpoint", json!([{"write": "a"}, "checkpoint", "gate"]), &["a|2"]),
        ];
        for (id, calls, expected) in cases {
            add(&rig, id, calls.clone()).await;
            app.until_gate(id).await;
            // What a failover to a replica that lags would leave.
            rig.sql("DELETE FROM TaskStep; DELETE FROM Effect").await;
            rig.sql("UPDATE TaskRun SET commits = 0, stepsId = NULL, checkpoint = NULL").await;
            let without_gate = calls.to_string().replace("\"gate\"", "{\"fail_in\": []}");
            set_calls(&rig, id, without_gate.parse().unwrap()).await;
            app.gate.notify_waiters();
            rig.until_task(id, "3|1").await;
            assert_eq!(rig.history(id, "outcome").await, ["lost", "succeeded"], "{id}");
            assert_eq!(effects(&rig).await, expected, "{id}");
        }
    })
    .await;
}

async fn a_child_that_is_set_to_wait_again_keeps_its_steps(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        add(&rig, "parent", json!([])).await;
        let calls = json!([{"once": ["a", []]}, {"once": ["b", [{"give_up_in_round": 0}]]}]);
        rig.add("child", json!({"calls": calls}), json!({"options": {"after": ["parent"]}})).await;
        rig.until_task("child", "4|1").await;
        // Nor is the call repeated if the code has changed.
        set_calls(&rig, "child", json!([{"once": ["a", []]}, {"step": ["b", []]}])).await;
        rig.sql("UPDATE Task SET status = 0 WHERE id = 'child'").await;
        rig.until_task("child", "4|2").await;
        assert_eq!(app.events("child"), ["a runs", "a = 1", "b runs", "a = 1"]);
        assert!(rig.history("child", "error").await[1].ends_with("its outcome is unknown"));
    })
    .await;
}

async fn a_dropped_step_commits_none_of_its_writes(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |_| {
        add(&rig, "no writes", json!([{"drop": {"step": ["a", ["gate"]]}}, {"step": ["b", []]}]))
            .await;
        add(&rig, "writes", json!([{"drop": {"step": ["a", [{"write": "a"}, "gate"]]}}])).await;
        rig.until("SELECT id, status FROM Task ORDER BY id", &["no writes|3", "writes|4"]).await;
        assert!(rig.history("writes", "error").await[0].starts_with("step `a`: had not ended"));
        assert_eq!(effects(&rig).await, [""; 0]);
    })
    .await;
}

async fn the_handlers_around_a_round_keep_their_steps_in_a_rerun(engine: Engine) {
    #[derive(Serialize, Deserialize)]
    struct Job {}
    impl Task for Job {
        const TYPE: &'static str = "job";
    }
    async fn call(calls: Arc<Mutex<Vec<&str>>>, cx: Context, name: &'static str) -> Outcome {
        let work = async |_| {
            calls.lock().unwrap().push(name);
            Ok(())
        };
        cx.step_once("call", work).await.map(drop)
    }
    let (rig, calls) = (Rig::new(engine).await, Arc::<Mutex<_>>::default());
    let (_server, client) = (rig.server().await, rig.client().await);
    let worker = Worker::builder(client.clone(), calls.clone())
        .handle(async |_, cx: Context, _: Job| match cx.round() {
            0 | 1 => Err(Stop::give_up("no")),
            _ => Ok(()),
        })
        .before_round(|calls, cx, _: Job| call(calls, cx, "before"))
        .after_round(|calls, cx, _: Job, _| call(calls, cx, "after"));
    let rounds = async {
        rig.add("t", json!({}), json!({})).await;
        rig.until_task("t", "4|1").await;
        client.operator("tester").rerun("t", 0).await.unwrap();
        rig.until_task("t", "4|2").await;
        rig.sql("UPDATE Task SET status = 0").await;
        rig.until_task("t", "3|3").await;
    };
    worker.build().unwrap().run_until(rounds).await.unwrap();
    assert_eq!(*calls.lock().unwrap(), ["before", "after"]);
}
