//! Cancelling, timing out and deleting runs.

use serde_json::{Value, json};

use super::site::{HANDLER, Site};

#[tokio::test]
async fn a_cancelled_run_keeps_its_mutex_until_its_pod_has_stopped() {
    let site = Site::new().await;
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("first", json!({"mutexId": "m"})).await;
    site.rig.add("second", Value::Null, json!({"mutexId": "m"})).await;
    site.rig.operator().await.cancel("first").await.unwrap();
    site.until_shown("why", "first", "its pod has not stopped yet").await;

    // This takes longer than any other cancelled handler gets.
    let slow = site.start("slow", json!({"options": {"timeout": "5s", "max_attempts": 1}})).await;
    site.obey_deletion(&slow).await;
    site.rig.until_task("slow", "4|1").await;
    assert_eq!(site.rig.history("slow", "outcome").await, ["timed_out"]);
    assert!(site.pods_of("second").await.is_empty());

    site.logs.write(&pod, "got SIGTERM\n");
    site.until_shown("log", "first", "got SIGTERM").await;
    site.obey_deletion(&pod).await;
    site.exit(&site.running_pod("second").await, 0).await;
    site.rig.until_task("second", "3|1").await;
    assert_eq!(site.rig.history("first", "outcome, output").await, ["cancelled|got SIGTERM\n"]);
    site.until_clean().await;
}

#[tokio::test]
async fn a_task_that_is_inserted_again_or_rerun_gets_a_new_job_after_the_old_one() {
    let site = Site::new().await;
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let old = site.start("t", json!({})).await;
    site.rig.sql("DELETE FROM Task").await;
    site.rig.add("t", Value::Null, json!({"options": {"max_attempts": 1}})).await;
    site.obey_deletion(&old).await;
    site.exit(&site.running_pod("t").await, 1).await;
    site.rig.until_task("t", "4|1").await;
    site.rig.operator().await.rerun("t", 0).await.unwrap();
    site.exit(&site.running_pod("t").await, 0).await;
    site.rig
        .until("SELECT outcome FROM TaskHistory ORDER BY id", &["cancelled", "failed", "succeeded"])
        .await;
    assert_eq!((site.count("create jobs 201"), site.count("create jobs")), (3, 3));
    site.until_clean().await;
}

#[tokio::test]
async fn runs_that_end_while_no_worker_watches_are_stopped_by_the_next() {
    let site = Site::new().await;
    let (_server, worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let cancelled = site.start("cancelled", json!({})).await;
    let deleted = site.start("deleted", json!({"mutexId": "m"})).await;
    let options = json!({"options": {"timeout": "6s", "max_attempts": 1}});
    let in_time = site.start("in time", options.clone()).await;
    let late = site.start("late", options).await;
    drop(worker);
    site.exit(&in_time, 0).await;
    site.rig.operator().await.cancel("cancelled").await.unwrap();
    site.rig.sql("DELETE FROM Task WHERE id = 'deleted'").await;
    // The cluster itself enforces the timeout.
    site.obey_deletion(&late).await;

    let _worker = site.worker(HANDLER).await;
    site.obey_deletion(&cancelled).await;
    site.obey_deletion(&deleted).await;
    let expected =
        ["cancelled|cancelled", "deleted|cancelled", "in time|succeeded", "late|timed_out"];
    site.rig.until("SELECT taskId, outcome FROM TaskHistory ORDER BY taskId", &expected).await;
    site.until_clean().await;
}

#[tokio::test]
async fn the_job_of_a_run_that_was_deleted_by_hand_is_stopped() {
    let site = Site::new().await;
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({})).await;
    site.rig.sql("DELETE FROM Task; DELETE FROM TaskRun").await;
    site.obey_deletion(&pod).await;
    site.until_clean().await;
}
