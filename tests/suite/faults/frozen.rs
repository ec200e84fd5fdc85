//! Processes that are frozen for longer than a lease, and then continue.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell_tests::event_log::Event;

use super::{short_leases, with_each_lock};
use crate::on_each_server_engine;
use crate::process::Process;
use crate::proxy::Commit;
use crate::services::Engine;
use crate::support::faults::{RUN_TRANSACTION, one_attempt};

on_each_server_engine!(
    a_worker_that_wakes_after_losing_its_runs_stops_them_and_commits_nothing,
    a_completion_that_arrives_after_another_worker_has_the_lease_is_refused,
    a_mutex_holder_that_wakes_does_not_free_its_successors_lock,
    a_worker_frozen_just_before_its_commit_loses_its_row_locks_and_its_writes,
    a_worker_frozen_just_after_its_commit_has_succeeded,
    a_server_frozen_while_it_opens_a_round_leaves_it_to_another,
);

/// Stops the worker gracefully, so that it has reported all of its results when this returns.
async fn stop_gracefully(mut worker: Process) {
    worker.signal(Signal::SIGTERM);
    assert!(worker.exit().await.success());
}

async fn a_worker_that_wakes_after_losing_its_runs_stops_them_and_commits_nothing(engine: Engine) {
    let rig = short_leases(engine).await;
    rig.sql(
        "CREATE TABLE Account (id int PRIMARY KEY, paid int); INSERT INTO Account VALUES (1, 0)",
    )
    .await;
    let (_server, frozen) = rig.server_and_worker().await;
    let (pay, thaw) =
        (json!({"sql": "UPDATE Account SET paid = paid + 1"}), json!({"deaf_gate": "thaw"}));
    let first_attempts = [
        ("endless", json!([{"deaf_gate": "never"}])),
        ("returns", json!([thaw])),
        ("writes", json!([thaw, "effect"])),
        ("locks", json!([pay, "effect", {"child": "ready"}, thaw])),
    ];
    for (id, first) in &first_attempts {
        let mut again = vec![json!({"gate": "go"}), json!("effect")];
        again.extend((*id == "locks").then(|| pay.clone()));
        rig.add(id, json!({"attempts": [first], "do": again}), one_attempt()).await;
        rig.until_started(id).await;
    }
    rig.until_task("ready", "3|1").await;

    frozen.signal(Signal::SIGSTOP);
    let _successor = rig.worker().await;
    for (id, _) in &first_attempts {
        rig.until_event(Event::Started, id, 2).await;
    }
    // The frozen transaction must have lost its row locks.
    rig.sql("SELECT paid FROM Account FOR UPDATE NOWAIT").await;
    rig.open_gate("thaw");
    frozen.signal(Signal::SIGCONT);
    rig.until_event(Event::Stopped, "endless", 1).await;
    stop_gracefully(frozen).await;
    assert_eq!(rig.sql("SELECT state, attempt FROM TaskRun").await, ["leased|2"; 4]);

    rig.open_gate("go");
    rig.until_all_done().await;
    for (id, _) in first_attempts {
        assert_eq!(rig.history(id, "outcome").await, ["lost", "succeeded"]);
    }
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"; 4]);
    assert_eq!(rig.sql("SELECT paid FROM Account").await, ["1"]);
}

/// The worker's own checks have already passed, so only the database can refuse the completion.
async fn a_completion_that_arrives_after_another_worker_has_the_lease_is_refused(engine: Engine) {
    let rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let (_server, slow) = tokio::join!(rig.server(), rig.worker_behind(&database));
    let script = json!({"attempts": [[{"gate": "end"}]], "do": [{"gate": "go"}]});
    rig.add("a", script, one_attempt()).await;
    rig.until_started("a").await;
    database.cut();
    rig.open_gate("end");
    let _successor = rig.worker().await;
    rig.until_event(Event::Started, "a", 2).await;

    database.restore();
    slow.wait_for_log("can record how runs ended again").await;
    assert_eq!(rig.sql("SELECT state, attempt FROM TaskRun").await, ["leased|2"]);
    rig.open_gate("go");
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "attempt, outcome").await, ["1|lost", "2|succeeded"]);
}

async fn a_mutex_holder_that_wakes_does_not_free_its_successors_lock(engine: Engine) {
    with_each_lock(engine, async |rig| {
        let (_server, frozen) = rig.server_and_worker().await;
        let script = json!({"attempts": [[{"deaf_gate": "never"}]], "do": [{"gate": "go"}]});
        rig.add("holder", script, json!({"mutexId": "m"})).await;
        rig.until_started("holder").await;
        frozen.signal(Signal::SIGSTOP);
        // The waiter gets its own worker, which can learn of the holder only from the lock.
        let _workers = tokio::join!(rig.worker(), rig.worker_with(&[("TEST_TYPES", "other")]));
        rig.until_event(Event::Started, "holder", 2).await;
        frozen.signal(Signal::SIGCONT);
        stop_gracefully(frozen).await;

        rig.add("waiter", json!({}), json!({"type": "other", "mutexId": "m"})).await;
        rig.until_run("waiter", "parked").await;
        assert!(rig.starts("waiter").is_empty());
        rig.open_gate("go");
        rig.until_all_done().await;
        let starts = [rig.starts("holder"), rig.starts("waiter")].concat();
        assert!(starts.is_sorted_by(|earlier, later| earlier.token < later.token), "{starts:?}");
    })
    .await;
}

async fn a_worker_frozen_just_before_its_commit_loses_its_row_locks_and_its_writes(engine: Engine) {
    let rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let (_server, frozen) = tokio::join!(rig.server(), rig.worker_behind(&database));
    let stalled = database.stall_at(Commit::Request, RUN_TRANSACTION);
    rig.add("a", json!({"do": ["effect"]}), one_attempt()).await;
    stalled.await;
    frozen.signal(Signal::SIGSTOP);
    let _successor = rig.worker().await;
    rig.until_task("a", "3|1").await;

    database.restore();
    frozen.signal(Signal::SIGCONT);
    stop_gracefully(frozen).await;
    assert_eq!(rig.history("a", "outcome").await, ["lost", "succeeded"]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"]);
}

async fn a_worker_frozen_just_after_its_commit_has_succeeded(engine: Engine) {
    let rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let (_server, frozen) = tokio::join!(rig.server(), rig.worker_behind(&database));
    let stalled = database.stall_at(Commit::Reply, RUN_TRANSACTION);
    rig.add("a", json!({"do": ["effect"]}), one_attempt()).await;
    stalled.await;
    frozen.signal(Signal::SIGSTOP);
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome").await, ["succeeded"]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"]);
}

async fn a_server_frozen_while_it_opens_a_round_leaves_it_to_another(engine: Engine) {
    let mut rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let (frozen, _worker) = (rig.server_behind(&database).await, rig.worker().await);
    let stalled = database.stall_at(Commit::Request, "order-1");
    rig.add("order-1", json!({}), json!({})).await;
    stalled.await;
    frozen.signal(Signal::SIGSTOP);
    let other = rig.server().await;
    rig.until_task("order-1", "3|1").await;

    drop(other);
    database.restore();
    frozen.signal(Signal::SIGCONT);
    rig.run_barrier_task().await;
    assert_eq!(rig.history("order-1", "outcome").await, ["succeeded"]);
}
