//! Rounds that are split into shards.

use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, ids};

on_each_engine!(
    shards_go_to_free_workers_and_the_round_ends_after_the_last,
    only_a_failed_shard_is_retried,
    shards_that_end_together_advance_their_round_once,
);

async fn shards_go_to_free_workers_and_the_round_ends_after_the_last(engine: Engine) {
    let rig = Rig::new(engine).await;
    let one_slot = || rig.worker_with(&[("TEST_SLOTS", "1")]);
    let _processes = tokio::join!(rig.server(), one_slot(), one_slot());
    let options = json!({"shards": 4, "shard_params": "0=Beijing, 3=Shanghai"});
    rig.add("a", json!({"shards": [{"do": [{"gate": "go"}]}]}), json!({"options": options})).await;
    rig.until("SELECT shard FROM TaskHistory ORDER BY shard", &["1", "2", "3"]).await;
    rig.until_event(Event::Started, "a", 4).await;
    rig.until_task("a", "1|0").await;
    rig.open_gate("go");
    rig.until_task("a", "3|1").await;

    let mut seen: Vec<_> = rig
        .starts("a")
        .into_iter()
        .map(|start| (start.shard, start.shards, start.parameter))
        .collect();
    seen.sort();
    let city = |name: &str| Some(name.to_owned());
    assert_eq!(
        seen,
        [(0, 4, city("Beijing")), (1, 4, None), (2, 4, None), (3, 4, city("Shanghai"))]
    );
}

async fn only_a_failed_shard_is_retried(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let options = json!({"options": {"shards": 3}});
    rig.add("mends", json!({"shards": [{}, {"attempts": [[{"fail": "no"}]]}]}), options.clone())
        .await;
    rig.add("fails", json!({"shards": [{"do": [{"give_up": "no"}]}]}), options).await;
    rig.until("SELECT id, status, round FROM Task ORDER BY id", &["fails|4|1", "mends|3|1"]).await;
    let attempts = "SELECT COUNT(*) FROM TaskHistory GROUP BY taskId, shard ORDER BY taskId, shard";
    assert_eq!(rig.sql(attempts).await, ["1", "1", "1", "1", "2", "1"]);
}

async fn shards_that_end_together_advance_their_round_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    let odd_slots = || rig.worker_with(&[("TEST_SLOTS", "7")]);
    let _processes = tokio::join!(rig.server(), odd_slots(), odd_slots(), odd_slots());
    // One shard finishes in its handler's transaction, and the other in a batch.
    let script = json!({"shards": [{"do": ["effect"]}]});
    rig.add_many(ids("t", 1000), script, json!({"options": {"shards": 2}})).await;
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT round, COUNT(*) FROM Task GROUP BY round").await, ["1|1000"]);
    assert_eq!(
        rig.sql("SELECT COUNT(*) FROM TaskHistory WHERE outcome = 'succeeded'").await,
        ["2000"]
    );
    assert_eq!(rig.sql("SELECT COUNT(*), COUNT(DISTINCT task) FROM Effect").await, ["1000|1000"]);
}
