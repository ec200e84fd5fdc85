//! Routing tasks to workers by `canaryVersion`.

use jiff::SignedDuration;
use serde_json::json;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, ids};

on_each_engine!(
    rows_reach_only_the_workers_of_their_version,
    a_row_waits_for_its_canary_and_is_reported,
    with_a_fallback_a_row_eventually_runs_on_a_stable_worker,
    tasks_scheduled_by_a_canary_inherit_its_version,
);

const V2: &[(&str, &str)] = &[("TASKBELL_CANARY", "v2")];

async fn rows_reach_only_the_workers_of_their_version(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.app_settings = "canary_fallback = '0s'".into();
    let ((_server, stable), v2, v3) = tokio::join!(
        rig.server_and_worker(),
        rig.worker_with(V2),
        rig.worker_with(&[("TASKBELL_CANARY", "V3")]),
    );
    let groups = [
        ("a", json!(null), &stable),
        ("b", json!(" "), &stable),
        ("c", json!("V2 "), &v2),
        ("d", json!("v3"), &v3),
    ];
    for (prefix, version, _) in &groups {
        rig.add_many(ids(prefix, 30), json!({}), json!({"canaryVersion": version})).await;
    }
    rig.until_all_done().await;
    for entry in rig.event_log() {
        let (.., worker) = groups.iter().find(|group| entry.task.starts_with(group.0)).unwrap();
        assert_eq!(entry.pid, worker.pid(), "{entry:?}");
    }
    let versions = "SELECT canaryVersion, COUNT(*) FROM TaskHistory GROUP BY canaryVersion \
                    ORDER BY canaryVersion IS NOT NULL, 1";
    assert_eq!(rig.sql(versions).await, ["NULL|60", "v2|30", "v3|30"]);
}

async fn a_row_waits_for_its_canary_and_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (server, _stable) = rig.server_and_worker().await;
    rig.add("a", json!({}), json!({"canaryVersion": "v2"})).await;
    server.wait_for_log("no worker serves type `job` at canary version `v2`").await;
    assert!(rig.starts("a").is_empty());
    let _canary = rig.worker_with(V2).await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "attempt, canaryVersion, note").await, ["1|v2|NULL"]);
}

async fn with_a_fallback_a_row_eventually_runs_on_a_stable_worker(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "canary_fallback = '2s'".into();
    let _processes = rig.server_and_worker().await;
    rig.add("a", json!({"do": [{"child": "child"}]}), json!({"canaryVersion": "v2"})).await;
    rig.until_task("child", "3|1").await;
    rig.until_task("a", "3|1").await;

    let start = rig.until_started("a").await;
    assert!(start.at.duration_since(start.scheduled_at) >= SignedDuration::from_secs(2));
    let expected = "NULL|canary fallback: ran on a stable worker, as no `v2` worker was alive";
    assert_eq!(rig.history("a", "canaryVersion, note").await, [expected]);
    assert_eq!(
        rig.sql("SELECT id, canaryVersion FROM Task ORDER BY id").await,
        ["a|v2", "child|NULL"]
    );
}

async fn tasks_scheduled_by_a_canary_inherit_its_version(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker_with(V2));
    let script = json!({"do": [{"child": "b"}, {"spawned_child": "c"}]});
    rig.add("a", script, json!({"canaryVersion": "v2"})).await;
    rig.until(
        "SELECT taskId, canaryVersion FROM TaskHistory ORDER BY taskId",
        &["a|v2", "b|v2", "c|v2"],
    )
    .await;
}
