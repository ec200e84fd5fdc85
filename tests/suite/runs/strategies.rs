//! Assigning shards to workers, and moving them when a worker is gone.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell::WorkerState;
use taskbell_tests::event_log::Event;

use crate::process::Process;
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    strategies_spread_shards_over_the_workers_that_are_alive_at_each_round,
    a_dead_workers_shards_move_or_fail_as_their_task_says,
    the_next_attempt_resumes_from_the_checkpoint,
    shard_settings_take_effect_at_the_next_round,
    a_new_time_does_not_withdraw_a_round_that_has_a_checkpoint,
    a_graceful_stop_moves_only_waiting_shards_when_failover_is_off,
);

on_each_server_engine!(a_worker_that_has_lost_its_run_saves_no_checkpoint);

/// Returns the live workers' pids, in the order of their ids.
async fn pids(rig: &Rig) -> Vec<u32> {
    let workers = rig.operator().await.workers().await.unwrap();
    workers
        .iter()
        .filter(|worker| worker.state != WorkerState::Gone)
        .map(|worker| worker.pid)
        .collect()
}

/// Returns, for each shard of a round, the index of the worker that ran it.
async fn owners(rig: &Rig, id: &str, round: u32) -> Vec<usize> {
    rig.until(&format!("SELECT round > {round} FROM Task WHERE id = '{id}'"), &["1"]).await;
    let (pids, mut starts) = (pids(rig).await, rig.starts(id));
    starts.retain(|start| start.round == round);
    starts.sort_by_key(|start| start.shard);
    starts.iter().map(|start| pids.iter().position(|pid| *pid == start.pid).unwrap()).collect()
}

async fn strategies_spread_shards_over_the_workers_that_are_alive_at_each_round(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, mut leaver, _second, other_type) = tokio::join!(
        rig.server(),
        rig.worker_with(&[("TEST_SLOTS", "2")]),
        rig.worker_with(&[("TEST_SLOTS", "2")]),
        rig.worker_with(&[("TEST_TYPES", "other")]),
    );
    let operator = rig.operator().await;
    let unrelated =
        operator.workers().await.unwrap().into_iter().find(|worker| worker.types == ["other"]);
    rig.add("all", json!({}), json!({"options": {"shards": "broadcast"}})).await;
    rig.until_task("all", "3|1").await;
    let seen: Vec<_> = rig.starts("all").iter().map(|start| (start.shards, start.pid)).collect();
    assert!(
        matches!(seen[..], [(2, a), (2, b)] if a != b && ![a, b].contains(&unrelated.unwrap().pid))
    );
    other_type.signal(Signal::SIGTERM);
    other_type.wait_for_log("worker has stopped").await;

    let big = rig.worker_with(&[("TEST_SLOTS", "4")]).await;
    for (id, strategy, shards, expected) in [
        ("a", "average", 8, vec![0, 0, 1, 1, 2, 2, 0, 1]),
        ("0", "odevity", 2, vec![2, 1]),
        ("2", "round_robin", 2, vec![2, 0]),
    ] {
        rig.add(id, json!({}), json!({"options": {"shards": shards, "strategy": strategy}})).await;
        assert_eq!(owners(&rig, id, 0).await, expected, "{strategy}");
    }
    rig.add("w", json!({}), json!({"options": {"shards": 8, "strategy": "weighted"}})).await;
    rig.until_task("w", "3|1").await;
    assert_eq!(rig.starts("w").iter().filter(|start| start.pid == big.pid()).count(), 4);

    leaver.signal(Signal::SIGTERM);
    leaver.exit().await;
    operator.run_now("a").await.unwrap();
    assert_eq!(owners(&rig, "a", 1).await, [0, 0, 0, 0, 1, 1, 1, 1]);
    let by_queue = rig.sql("SELECT COUNT(*) FROM TaskHistory WHERE via = 'queue'").await;
    assert_eq!(by_queue == ["0"], engine == Engine::Sqlite);
}

async fn a_dead_workers_shards_move_or_fail_as_their_task_says(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "5s";
    let (_server, victim, _survivor): (_, Process, _) =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "2")]), rig.worker());
    // The first two runs fill the worker that will be killed, so its later shards stay queued.
    let gated = json!({"do": [{"gate": "go"}]});
    for (id, options) in [
        ("moves_running", json!({"shards": 2, "strategy": "average"})),
        ("fails_running", json!({"shards": 2, "strategy": "average", "failover": false})),
        ("moves_queued", json!({"shards": 4, "strategy": "average"})),
        ("fails_queued", json!({"shards": 2, "strategy": "average", "failover": false})),
        ("broadcast", json!({"shards": "broadcast"})),
    ] {
        rig.add(id, gated.clone(), json!({"options": options})).await;
        rig.until_event(Event::Started, id, if id.ends_with("running") { 2 } else { 1 }).await;
    }
    victim.signal(Signal::SIGKILL);
    rig.open_gate("go");

    let ends = [
        "broadcast|3|1",
        "fails_queued|4|1",
        "fails_running|4|1",
        "moves_queued|3|1",
        "moves_running|3|1",
    ];
    rig.until("SELECT id, status, round FROM Task ORDER BY id", &ends).await;
    let outcomes = "SELECT taskId, outcome, COUNT(*) FROM TaskHistory WHERE step IS NULL GROUP BY 1, 2 ORDER BY 1, 2";
    let expected = [
        "broadcast|skipped|1",
        "broadcast|succeeded|1",
        "fails_queued|lost|1",
        "fails_queued|succeeded|1",
        "fails_running|lost|1",
        "fails_running|succeeded|1",
        "moves_queued|succeeded|4",
        "moves_running|lost|1",
        "moves_running|succeeded|2",
    ];
    assert_eq!(rig.sql(outcomes).await, expected);
    assert_eq!(
        rig.sql("SELECT COUNT(*) FROM TaskHistory WHERE error LIKE '%failover is off'").await,
        ["2"]
    );
}

async fn the_next_attempt_resumes_from_the_checkpoint(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "4s";
    let (_server, mut worker) = rig.server_and_worker().await;
    let attempts = json!([[{"count_to": 2}, "effect", {"fail": "no"}], [{"count_to": 5}, "effect", "kill_worker"]]);
    rig.add("a", json!({"attempts": attempts, "do": [{"count_to": 6}]}), json!({})).await;
    worker.exit().await;
    let _successor = rig.worker().await;
    rig.until_task("a", "3|1").await;
    let effects = "SELECT attempt, COUNT(*) FROM Effect GROUP BY attempt ORDER BY attempt";
    assert_eq!(rig.sql(effects).await, ["1|2", "2|3", "3|1"]);
}

async fn a_worker_that_has_lost_its_run_saves_no_checkpoint(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"attempts": [[{"count_to": 1}, {"block": "go"}, {"count_to": 9}]]});
    rig.add("a", script, json!({})).await;
    rig.until("SELECT checkpoint FROM TaskRun", &["1"]).await;
    // Simulate a claim by another worker.
    rig.sql("UPDATE TaskRun SET token = token + 1, wakeAt = '2090-01-01'").await;
    rig.open_gate("go");
    rig.until_event(Event::Stopped, "a", 1).await;
    assert_eq!(
        rig.sql("SELECT checkpoint, (SELECT COUNT(*) FROM Effect) FROM TaskRun").await,
        ["1|1"]
    );
}

async fn shard_settings_take_effect_at_the_next_round(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    let operator = rig.operator().await;
    rig.add("a", json!({"do": [{"gate": "go"}]}), json!({"options": {"shards": 2}})).await;
    rig.until_started("a").await;
    rig.sql(r#"UPDATE Task SET options = '{"shards": 3}'"#).await;
    operator.set_shard_enabled("a", 1, false).await.unwrap();
    assert!(operator.set_shard_enabled("a", 3, false).await.is_err());
    rig.open_gate("go");
    rig.until_task("a", "3|1").await;
    operator.run_now("a").await.unwrap();
    rig.until_task("a", "3|2").await;
    let runs = "SELECT round, shard, shards, outcome FROM TaskHistory ORDER BY round, shard";
    let expected = [
        "0|0|2|succeeded",
        "0|1|2|succeeded",
        "1|0|3|succeeded",
        "1|1|3|skipped",
        "1|2|3|succeeded",
    ];
    assert_eq!(rig.sql(runs).await, expected);
    operator.set_shard_enabled("a", 1, true).await.unwrap();
    assert_eq!(rig.sql("SELECT options FROM Task").await, [r#"{"shards":3}"#]);
}

async fn a_new_time_does_not_withdraw_a_round_that_has_a_checkpoint(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"attempts": [[{"count_to": 2}, {"fail": "no"}]], "do": [{"count_to": 3}]});
    rig.add("a", script, json!({"options": {"backoff": "2s"}})).await;
    rig.until("SELECT outcome FROM TaskHistory LIMIT 1", &["failed"]).await;
    rig.sql("UPDATE Task SET nextTriggerTime = '2090-01-01', status = 0").await;
    rig.until_task("a", "0|1").await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["3"]);
}

async fn a_graceful_stop_moves_only_waiting_shards_when_failover_is_off(engine: Engine) {
    let rig = Rig::new(engine).await;
    let brief = [("TEST_GRACE_MS", "0"), ("TEST_SLOTS", "2")];
    let (_server, mut worker) = tokio::join!(rig.server(), rig.worker_with(&brief));
    for (id, options) in [
        ("broadcast", json!({"shards": "broadcast"})),
        ("pinned", json!({"shards": 2, "strategy": "average", "failover": false})),
    ] {
        rig.add(id, json!({"do": [{"gate": "go"}]}), json!({"options": options})).await;
        rig.until_started(id).await;
    }
    worker.signal(Signal::SIGTERM);
    worker.exit().await;
    rig.open_gate("go");
    let _successor = rig.worker().await;
    rig.until("SELECT status FROM Task", &["4"; 2]).await;
    assert_eq!(rig.history("pinned", "shard, outcome").await, ["0|lost", "1|succeeded"]);
}
