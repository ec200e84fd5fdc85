//! Apps in schemas of one database.

use serde_json::json;
use taskbell::{Client, Schedule, Settings};

use super::{empty, rig_in, rig_on, with_parameter};
use crate::sql::Session;
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

#[tokio::test]
async fn two_apps_stay_apart_even_if_a_handler_changes_its_search_path() {
    let shop = rig_on(empty().await).await;
    let billing = Rig { app: "billing".into(), ..rig_in(&shop.db, "billing,public").await };
    let other_app = billing.app_section();
    let _processes = tokio::join!(shop.server_with(&other_app), shop.worker(), billing.worker());
    tokio::join!(shop.run_transactional_task("a"), billing.run_transactional_task("a"));

    // Each app has an open run of a task with this id.
    billing.add("b", json!({"do": [{"gate": "go"}]}), one_attempt()).await;
    billing.until_started("b").await;
    let steps = json!([{"sql": "SET search_path = billing"}, {"count_to": 1}, "effect"]);
    shop.add("b", json!({"do": steps}), one_attempt()).await;
    shop.until_succeeded("b").await;
    assert_eq!(billing.sql("SELECT COUNT(*) FROM Effect WHERE task = 'b'").await, ["2"]);
    let run = "SELECT state, checkpoint, completedAttempt FROM TaskRun";
    assert_eq!(billing.sql(run).await, ["leased|NULL|NULL"]);
    billing.open_gate("go");
    billing.until_succeeded("b").await;
}

#[tokio::test]
async fn a_schema_without_tables_never_falls_back_to_another_apps() {
    let rig = rig_on(empty().await).await;
    rig.sql("CREATE SCHEMA unmigrated").await;
    for schema in ["absent", "unmigrated"] {
        let url = with_parameter(&rig.db.url, "search_path", &format!("{schema},public"));
        let error = Client::connect(Settings::new(&url)).await.unwrap_err().to_string();
        let cause = format!("starts with {schema}, but finds Taskbell's tables in public");
        assert!(error.contains(&cause), "{error}");
    }
    let default = with_parameter(&rig.db.url, "search_path", "\"$user\",public");
    super::assert_migrates(&default, "already up to date").await;
    Client::connect(Settings::new(&default)).await.unwrap();
}

#[tokio::test]
async fn a_client_writes_to_its_own_schema_on_a_callers_connection() {
    let shop = rig_on(empty().await).await;
    let billing = rig_in(&shop.db, "billing").await;
    shop.add("a", json!({}), json!({})).await;
    let client = billing.client().await;
    let Ok(Session::Postgres(mut connection)) = Session::open(&shop.db).await else {
        panic!("cannot connect")
    };
    for id in ["a", "b"] {
        let draft = client.schedule_raw("job", (), Schedule::now()).id(id);
        draft.save_in(&mut connection).await.unwrap();
    }
    assert!(client.pause_in(&mut connection, "b").await.unwrap());
    assert!(client.delete_in(&mut connection, "a").await.unwrap());
    assert_eq!(billing.sql("SELECT id, status FROM Task").await, ["b|2"]);
    assert_eq!(shop.sql("SELECT id, status FROM Task").await, ["a|0"]);
}
