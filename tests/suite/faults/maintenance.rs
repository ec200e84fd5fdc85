//! Routine database operations cost no attempt and repeat no work.

mod clock_jumps;
mod outages;

use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, in_seconds};

on_each_server_engine!(
    handlers_keep_running_while_an_alter_of_task_waits_for_longer_than_their_leases,
);

async fn handlers_keep_running_while_an_alter_of_task_waits_for_longer_than_their_leases(
    engine: Engine,
) {
    let rig = Rig { lease: "4s", ..Rig::new(engine).await };
    let _processes = rig.server_and_worker().await;
    for (id, steps) in [
        ("runs_on", json!([{"gate": "after"}])),
        ("holder", json!([{"gate": "after"}])),
        ("ends", json!([{"gate": "during"}])),
        ("commits", json!(["effect", {"gate": "during"}])),
    ] {
        rig.add(id, json!({"do": steps}), json!({"mutexId": (id == "holder").then_some("m")}))
            .await;
        rig.until_started(id).await;
    }
    let mut user = rig.open_transaction("SELECT COUNT(*) FROM Task").await;
    let waiting = async {
        let altering = engine.pick("SELECT COUNT(*) FROM information_schema.PROCESSLIST \
             WHERE DB = DATABASE() AND INFO LIKE 'ALTER%' AND STATE LIKE '%metadata%'",
            "SELECT COUNT(*) FROM pg_stat_activity \
             WHERE datname = current_database() AND query LIKE 'ALTER%' AND wait_event = 'relation'");
        rig.until(altering, &["1"]).await;
        rig.open_gate("during");
        // Wait for longer than the timeout of any single store operation.
        let renewed =
            format!("SELECT wakeAt > '{}' FROM TaskRun WHERE taskId = 'holder'", in_seconds(16));
        rig.until(&renewed, &["1"]).await;
        user.run("COMMIT").await.unwrap();
    };
    let alter = engine.pick("ALTER TABLE Task COMMENT 'tasks'", "ALTER TABLE Task ADD note text");
    tokio::join!(rig.sql(alter), waiting);

    assert!(rig.events(Event::Stopped, "runs_on").is_empty());
    rig.open_gate("after");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"; 4]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"]);
}
