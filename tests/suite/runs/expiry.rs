//! The `expires_after` option.

use serde_json::json;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, in_seconds};

on_each_engine!(a_late_task_fails_without_starting_and_can_be_run_again);

async fn a_late_task_fails_without_starting_and_can_be_run_again(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _server = rig.server().await;
    let overdue = json!({"nextTriggerTime": in_seconds(-120), "options": {"expires_after": "1m"}});
    rig.add("unopened", json!({}), overdue).await;
    rig.add("queued", json!({}), json!({"options": {"expires_after": "500ms"}})).await;
    for id in ["unopened", "queued"] {
        rig.until_task(id, "4|1").await;
        let history = rig.history(id, "outcome, attempt, error").await;
        assert!(history[0].starts_with("skipped|0|expired: not started within"), "{history:?}");
    }

    let _worker = rig.worker().await;
    rig.operator().await.rerun("unopened", 0).await.unwrap();
    rig.sql("UPDATE Task SET status = 0 WHERE id = 'queued'").await;
    for id in ["unopened", "queued"] {
        rig.until_task(id, "3|2").await;
    }
}

#[tokio::test]
async fn a_childs_round_expires_for_its_period_and_the_next_one_is_not_blocked() {
    let rig = Rig::new(Engine::Sqlite).await;
    let _processes = rig.server_and_worker().await;
    let options = json!({"after": "parent", "expires_after": "200ms"});
    rig.add("child", json!({}), json!({"type": "unserved", "options": options})).await;
    rig.add("parent", json!({}), json!({"cronString": "@every 1s"})).await;
    let expired = "SELECT COUNT(DISTINCT scheduledAt) > 1 FROM TaskHistory \
                   WHERE taskId = 'child' AND error LIKE 'expired%'";
    rig.until(expired, &["1"]).await;
}
