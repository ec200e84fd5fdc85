//! A handler's output and progress, while it runs and afterwards.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use taskbell::testing::Simulation;
use taskbell::{Context, HandlerOptions, Schedule, Stop, Worker};
use taskbell_tests::event_log::Event;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::command_worker;
use crate::support::rig::{Rig, ids};

/// `SUBSTR` removes the timestamp from the first line of output.
const LIVE: &str = "SELECT attempt, SUBSTR(output, 26), progressDone, progressTotal FROM TaskRun \
                    WHERE state = 'leased'";
const KEPT: &str = "outcome, SUBSTR(output, 26)";

on_each_engine!(each_attempt_shows_its_own_lines_and_progress);

async fn each_attempt_shows_its_own_lines_and_progress(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let first = json!([
        {"log": "it's 订单 🔔"}, {"progress": [1, 4]}, {"gate": "a"},
        {"progress": [3, 4]}, {"gate": "b"}, {"panic": "oh"},
    ]);
    let second = json!([{"gate": "c"}, {"log": "at last"}, "effect"]);
    let columns = json!({"options": {"backoff": "10ms"}});
    rig.add("long", json!({"attempts": [first, second]}), columns).await;

    rig.until(LIVE, &["1|it's 订单 🔔\n|1|4"]).await;
    rig.open_gate("a");
    rig.until(LIVE, &["1|it's 订单 🔔\n|3|4"]).await;
    rig.open_gate("b");
    rig.until(LIVE, &["2|NULL|NULL|NULL"]).await;
    rig.open_gate("c");
    rig.until_task("long", "3|1").await;
    assert_eq!(rig.history("long", KEPT).await, ["failed|it's 订单 🔔\n", "succeeded|at last\n"]);
}

#[tokio::test]
async fn a_frozen_workers_lines_reach_the_history_and_not_its_successors_row() {
    let mut rig = Rig::mysql().await;
    rig.lease = "3s";
    let (_server, frozen) = rig.server_and_worker().await;
    let first = json!([{"log": "old"}, {"deaf_gate": "woken"}, {"log": "late"}, {"sleep": 60_000}]);
    rig.add(
        "long",
        json!({"attempts": [first], "do": [{"log": "new"}, {"gate": "end"}]}),
        json!({}),
    )
    .await;
    rig.until(LIVE, &["1|old\n|NULL|NULL"]).await;
    frozen.signal(Signal::SIGSTOP);
    let _successor = rig.worker().await;
    rig.until(LIVE, &["2|new\n|NULL|NULL"]).await;
    assert_eq!(rig.history("long", KEPT).await, ["lost|old\n"]);

    rig.open_gate("woken");
    frozen.signal(Signal::SIGCONT);
    rig.until_event(Event::Stopped, "long", 1).await;
    assert_eq!(rig.sql(LIVE).await, ["2|new\n|NULL|NULL"]);
}

#[tokio::test]
async fn output_too_large_for_one_renewal_is_saved_over_several() {
    let rig = Rig::mysql().await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "40")]));
    let script = json!({"do": [{"output": "🔔".repeat(4096)}, {"gate": "end"}]});
    rig.add_many(ids("loud", 40), script, json!({})).await;
    let shown = "SELECT COUNT(*) FROM TaskRun WHERE attempt = 1 AND CHAR_LENGTH(output) = 4096";
    rig.until(shown, &["40"]).await;
}

#[tokio::test]
async fn a_commands_output_shows_while_it_runs() {
    let rig = Rig::new(Engine::Sqlite).await;
    let handlers = "[handlers.job]
        command = ['sh', '-c', 'echo one; until [ -e go ]; do sleep 0.1; done; echo two']";
    let (_server, _worker) =
        (rig.server().await, command_worker::worker_with(&rig, handlers, &[], &[]).await);
    rig.add("script", Value::Null, json!({})).await;
    rig.until("SELECT output FROM TaskRun", &["one\n"]).await;
    rig.open_gate("go");
    rig.until("SELECT output FROM TaskHistory", &["one\ntwo\n"]).await;
}

#[tokio::test]
async fn the_test_kit_gives_each_attempts_lines_and_progress() {
    let import = async |_, cx: Context| {
        cx.log(format_args!("try {}", cx.attempt()));
        cx.progress(cx.attempt().into(), 2);
        if cx.attempt() == 1 { Err(Stop::Snooze(Duration::from_secs(60))) } else { Ok(()) }
    };
    let mut sim = Simulation::starting_at("2030-01-01T00:00:00Z".parse().unwrap()).await.unwrap();
    let worker = Worker::builder(sim.client(), Arc::new(()));
    let worker = worker.handle_raw("import", HandlerOptions::new(), import);
    sim.start(worker.build().unwrap()).await.unwrap();
    sim.client().schedule_raw("import", (), Schedule::now()).save().await.unwrap();

    let attempts = sim.advance(Duration::from_secs(60)).await.unwrap();
    let said: Vec<_> =
        attempts.iter().map(|attempt| (attempt.lines.concat(), attempt.progress)).collect();
    assert_eq!(said, [("try 1".into(), Some((1, 2))), ("try 2".into(), Some((2, 2)))]);
    assert!(attempts[1].output.as_ref().unwrap().starts_with("2030-01-01T00:01:"), "{attempts:?}");
}
