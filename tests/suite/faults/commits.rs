//! A COMMIT or its reply is lost, so the sender cannot know whether it took effect.

use serde_json::json;

use crate::on_each_server_engine;
use crate::proxy::Commit;
use crate::services::Engine;
use crate::support::faults::{RUN_TRANSACTION, one_attempt};
use crate::support::rig::Rig;

on_each_server_engine!(
    a_transaction_whose_reply_is_lost_has_committed_once,
    a_transaction_whose_commit_is_lost_runs_again_at_no_cost,
    a_completion_is_recorded_once_whichever_half_of_its_commit_is_lost,
    a_confirmed_commit_that_a_failover_loses_runs_again,
    a_claim_whose_reply_is_lost_is_taken_back_at_no_cost,
    a_round_is_opened_once_whichever_half_of_its_commit_is_lost,
);

/// The first text on the connection that only a completion sends.
const COMPLETION: &str = "succeeded";

/// Returns the outcomes of the task's attempts, and the attempts whose effects were committed.
async fn lose_a_workers_commit(
    engine: Engine,
    half: Commit,
    marker: &'static str,
    steps: &[&str],
) -> [String; 2] {
    let rig = Rig::new(engine).await;
    let database = rig.database_proxy().await;
    let _processes = tokio::join!(rig.server(), rig.worker_behind(&database));
    let stalled = database.stall_at(half, marker);
    rig.add("order-1", json!({"do": steps}), one_attempt()).await;
    stalled.await;
    database.cut();
    database.restore();

    rig.until_task("order-1", "3|1").await;
    // Results are recorded in order, so after this the worker has nothing more to record for the
    // first task.
    rig.run_barrier_task().await;
    rig.until_task("order-1", "3|1").await;
    let outcomes = rig.history("order-1", "outcome").await;
    [outcomes, rig.sql("SELECT attempt FROM Effect").await].map(|rows| rows.join(", "))
}

async fn a_transaction_whose_reply_is_lost_has_committed_once(engine: Engine) {
    let seen = lose_a_workers_commit(engine, Commit::Reply, RUN_TRANSACTION, &["effect"]).await;
    assert_eq!(seen, ["succeeded", "1"]);
}

async fn a_transaction_whose_commit_is_lost_runs_again_at_no_cost(engine: Engine) {
    let seen = lose_a_workers_commit(engine, Commit::Request, RUN_TRANSACTION, &["effect"]).await;
    assert_eq!(seen, ["lost, succeeded", "2"]);
}

async fn a_completion_is_recorded_once_whichever_half_of_its_commit_is_lost(engine: Engine) {
    for half in [Commit::Request, Commit::Reply] {
        assert_eq!(
            lose_a_workers_commit(engine, half, COMPLETION, &["effect"]).await,
            ["succeeded", "1"]
        );
        assert_eq!(lose_a_workers_commit(engine, half, COMPLETION, &[]).await, ["succeeded", ""]);
    }
}

async fn a_confirmed_commit_that_a_failover_loses_runs_again(engine: Engine) {
    let rig = Rig::new(engine).await;
    let database = rig.database_proxy().await;
    let _processes = tokio::join!(rig.server(), rig.worker_behind(&database));
    let stalled = database.stall_at(Commit::Reply, RUN_TRANSACTION);
    rig.add("order-1", json!({"do": ["effect"]}), one_attempt()).await;
    stalled.await;
    rig.until("SELECT attempt FROM Effect", &["1"]).await;
    rig.sql("DELETE FROM Effect; UPDATE TaskRun SET completedAttempt = NULL").await;
    database.restore();

    rig.until_task("order-1", "3|1").await;
    let expected = ["lost|the database lost its commit, as in a failover", "succeeded|"];
    assert_eq!(rig.history("order-1", "outcome, COALESCE(error, '')").await, expected);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"]);
}

async fn a_claim_whose_reply_is_lost_is_taken_back_at_no_cost(engine: Engine) {
    let seen = lose_a_workers_commit(engine, Commit::Reply, "order-1", &["effect"]).await;
    assert_eq!(seen, ["lost, succeeded", "2"]);
}

async fn a_round_is_opened_once_whichever_half_of_its_commit_is_lost(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    let database = rig.database_proxy().await;
    let _processes = (rig.server_behind(&database).await, rig.worker().await);
    for (half, id) in [(Commit::Request, "order-1"), (Commit::Reply, "order-2")] {
        let stalled = database.stall_at(half, id);
        rig.add(id, json!({}), one_attempt()).await;
        stalled.await;
        database.cut();
        database.restore();
        rig.until_task(id, "3|1").await;
        rig.run_barrier_task().await;
        assert_eq!(rig.starts(id).len(), 1);
    }
}
