//! A handler's transaction and a round's phases when a process freezes or dies, and the wake-up
//! after a commit.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::programs::Language::{self, Java, Python};
use super::programs::{rig_with_zone, url_of};
use crate::process::Process;
use crate::services::Engine;
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

/// Defines one test for Java and one for Python from each `async fn name(language: Language)`.
macro_rules! in_each_language {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn java() {
                super::$case(super::Java).await;
            }

            #[tokio::test]
            async fn python() {
                super::$case(super::Python).await;
            }
        }
    )+};
}

in_each_language!(
    a_frozen_transaction_does_not_hold_up_its_successor,
    a_frozen_postgres_transaction_does_not_hold_up_its_successor,
    a_mark_that_is_left_open_does_not_block_the_next_attempt,
    a_worker_killed_after_its_commit_has_succeeded,
    another_server_takes_over_the_phases_of_a_round,
    a_commit_wakes_the_servers,
);

async fn short_leases(engine: Engine) -> Rig {
    Rig { lease: "4s", ..rig_with_zone(engine).await }
}

async fn connected(language: Language, rig: &Rig, urls: &str) -> Process {
    let worker = language.scripted(rig, urls, &[]);
    worker.wait_for_log("connected to").await;
    worker
}

async fn until_at_gate(worker: &Process, gate: &str, id: &str) {
    worker.wait_for_log(&format!("at the gate {gate} {id}/0 attempt 1")).await;
}

async fn a_frozen_transaction_does_not_hold_up_its_successor(language: Language) {
    freeze_transactions(language, Engine::MySql).await;
}

async fn a_frozen_postgres_transaction_does_not_hold_up_its_successor(language: Language) {
    freeze_transactions(language, Engine::Postgres).await;
}

async fn freeze_transactions(language: Language, engine: Engine) {
    let rig = short_leases(engine).await;
    rig.sql("CREATE TABLE Account (id varchar(20) PRIMARY KEY, paid int)").await;
    let server = rig.server().await;
    let url = url_of(&server, "ws").await;
    let mut frozen = connected(language, &rig, &url).await;

    let pay = |id| json!({"sql": format!("UPDATE Account SET paid = paid + 1 WHERE id = '{id}'")});
    let thaw = json!({"attempt": 1, "gate": "thaw"});
    let checkpoint = json!({"attempt": 1, "mark_checkpoint": "frozen"});
    let scripts = [
        ("unmarked", json!([{"transaction": [pay("unmarked"), "effect", thaw]}])),
        ("own", json!(["join", pay("own"), "effect", thaw, "complete", "commit"])),
        ("completed", json!([pay("completed"), "effect", "complete", thaw, "commit"])),
        ("saved", json!([pay("saved"), "effect", checkpoint, thaw, "complete", "commit"])),
    ];
    // A marked run's lease is not renewed, so the marks come together, just before the freeze.
    for (id, steps) in &scripts {
        rig.sql(&format!("INSERT INTO Account VALUES ('{id}', 0)")).await;
        let steps = [&[json!({"gate": "start"})], &steps.as_array().unwrap()[..]].concat();
        rig.add(id, json!({"do": steps}), one_attempt()).await;
    }
    for (id, _) in &scripts {
        until_at_gate(&frozen, "start", id).await;
    }
    rig.open_gate("start");
    for (id, _) in &scripts {
        until_at_gate(&frozen, "thaw", id).await;
    }
    frozen.signal(Signal::SIGSTOP);

    let _successor = language.scripted(&rig, &url, &[]);
    rig.until_all_done().await;

    rig.open_gate("thaw");
    frozen.signal(Signal::SIGCONT);
    for (id, _) in &scripts {
        frozen.wait_for_log(&format!("ended {id}/0 attempt 1")).await;
    }
    frozen.signal(Signal::SIGTERM);
    frozen.exit().await;
    for (id, _) in scripts {
        let history = rig.history(id, "outcome, checkpoint").await;
        assert_eq!(history, ["lost|NULL", "succeeded|NULL"], "{id}");
    }
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"; 4]);
    assert_eq!(rig.sql("SELECT paid FROM Account").await, ["1"; 4]);
}

/// The handler forgets to commit, on a connection that stays open.
async fn a_mark_that_is_left_open_does_not_block_the_next_attempt(language: Language) {
    let rig = short_leases(Engine::MySql).await;
    let server = rig.server().await;
    let _worker = connected(language, &rig, &url_of(&server, "ws").await).await;
    let forgotten = |verb: &str| json!({verb: null, "attempt": 1, "via": "kept"});
    let retry = json!({"attempt": 2, "transaction": ["effect"]});
    let steps = json!([forgotten("effect"), forgotten("complete"), retry]);
    rig.add("a", json!({"do": steps}), json!({})).await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"]);
}

async fn a_worker_killed_after_its_commit_has_succeeded(language: Language) {
    let rig = short_leases(Engine::MySql).await;
    let server = rig.server().await;
    let url = url_of(&server, "http").await;
    let victim = connected(language, &rig, &url).await;
    let steps = json!([{"transaction": ["effect", {"set_result": 12}]}, {"gate": "never"}]);
    rig.add("a", json!({"do": steps, "after": [report_results()]}), stepped()).await;
    until_at_gate(&victim, "never", "a").await;

    victim.signal(Signal::SIGKILL);
    let successor = language.scripted(&rig, &url, &[]);
    rig.until_task("a", "3|1").await;
    assert_each_step_ran_once(&rig, "a").await;
    assert_reported_result(&successor, "a", 12);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"]);
}

async fn another_server_takes_over_the_phases_of_a_round(language: Language) {
    let rig = rig_with_zone(Engine::MySql).await;
    let (first, second) = tokio::join!(rig.server(), rig.server());
    let (first_url, second_url) = (url_of(&first, "ws").await, url_of(&second, "ws").await);
    let worker = connected(language, &rig, &format!("{first_url},{second_url}")).await;
    for step in ["before", "after"] {
        let mut script = json!({"do": [{"set_result": 12}], "before": [], "after": []});
        script[step] = json!([{"transaction": ["effect", {"gate": "go"}]}]);
        script["after"].as_array_mut().unwrap().push(report_results());
        rig.add(step, script, stepped()).await;
        until_at_gate(&worker, "go", step).await;
    }

    first.signal(Signal::SIGKILL);
    worker.wait_for_log(&format!("connected to {second_url}")).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    for id in ["before", "after"] {
        assert_each_step_ran_once(&rig, id).await;
        assert_reported_result(&worker, id, 12);
    }
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"; 2]);
}

/// Each task schedules or edits the next. With a poll a minute, they finish in time only if every
/// commit wakes the server.
async fn a_commit_wakes_the_servers(language: Language) {
    let mut rig = rig_with_zone(Engine::MySql).await;
    rig.top_settings = "poll_interval = '1m'".into();
    // The pause lets the server act on the previous task's start, and the gate keeps it from
    // acting on that task's end, so that nothing else makes it poll.
    let then = |step| json!({"do": [{"sleep": 0.5}, step, "commit_and_wake", {"gate": "end"}]});
    let task = |id, data| json!({"id": id, "type": "job", "data": data, "after": 0.1});
    let second = then(json!({"schedule_many": [task("many", then(json!({"resume": "paused"})))]}));
    rig.add("first", then(json!({"schedule": task("one", second)})), json!({})).await;
    let reschedule = json!({"reschedule": {"id": "distant", "after": 0}});
    rig.add("paused", then(reschedule), json!({"status": 2})).await;
    rig.add("distant", json!({}), json!({"nextTriggerTime": "2040-01-01 00:00:00"})).await;

    let started = Instant::now();
    let server = rig.server().await;
    let worker = connected(language, &rig, &url_of(&server, "ws").await).await;
    worker.wait_for_log("started distant/0").await;
    assert!(started.elapsed() < Duration::from_secs(55), "{:?}", started.elapsed());
}

fn stepped() -> Value {
    json!({"type": "stepped", "options": {"max_attempts": 1}})
}

fn report_results() -> Value {
    json!({"results": null, "report": 0})
}

/// Checks what `report_results` reported for a task with one shard.
fn assert_reported_result(worker: &Process, id: &str, result: u32) {
    let log = worker.log();
    let line = log.split_once(&format!("report {id} 0 ")).unwrap().1.lines().next().unwrap();
    let shard = json!({"shard": 0, "outcome": "succeeded", "error": null, "result": result});
    assert_eq!(serde_json::from_str::<Value>(line).unwrap(), json!({"returns": [shard]}));
}

async fn assert_each_step_ran_once(rig: &Rig, id: &str) {
    let once = ["before|1|succeeded", "NULL|1|succeeded", "after|1|succeeded"];
    assert_eq!(rig.history(id, "step, attempt, outcome").await, once);
}
