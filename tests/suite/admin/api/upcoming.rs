//! A chain's graph, and the timeline.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::api::each;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_engine!(
    a_chain_shows_each_tasks_state_for_the_chosen_period,
    the_timeline_has_what_fires_within_a_day
);

async fn a_chain_shows_each_tasks_state_for_the_chosen_period(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let yearly = |hour| json!({"cronString": format!("0 0 {hour} 1 1 ? 2019-2022,2090")});
    rig.add("orders", json!({}), yearly(1)).await;
    rig.add("refunds", json!({}), yearly(2)).await;
    rig.add("report", json!({}), json!({"options": {"after": ["orders", "refunds"]}})).await;
    rig.add("mail", json!({}), json!({"options": {"after": ["report"]}})).await;
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    rig.until("SELECT COUNT(*) FROM TaskLink", &["3"]).await;
    let backfill = async |id: &str, day: &str| {
        api.post(&format!("tasks/{id}/backfill"), json!({"from": day, "until": day}))
            .await
            .expect(204);
    };
    backfill("orders", "2020-01-01").await;
    backfill("refunds", "2020-01-01").await;
    rig.until_task("mail", "0|1").await;
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"give_up": "no"}]}' WHERE id = 'refunds'"#)
        .await;
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"gate": "never"}]}' WHERE id = 'orders'"#).await;
    backfill("refunds", "2021-01-01").await;
    backfill("orders", "2021-01-01").await;

    for (id, day, expected) in [
        ("mail", "2020-06-01", ["succeeded"; 4]),
        ("refunds", "2020-01-01", ["succeeded"; 4]),
        ("report", "2019-01-01", ["unknown"; 4]),
    ] {
        let chain = api.read(&format!("tasks/{id}/chain?period={day}")).await;
        assert_eq!(each(&chain["tasks"], "id"), ["orders", "refunds", "report", "mail"]);
        assert_eq!(each(&chain["tasks"], "state"), expected, "{chain}");
        assert_eq!(chain["tasks"][1]["planned_at"], format!("{}-01-01T02:00:00Z", &day[..4]));
    }
    eventually("the next period has its own states", async || {
        let chain = api.read("tasks/report/chain?period=2021-01-01").await;
        (each(&chain["tasks"], "state")[..2] == ["running", "failed"]).then_some(())
    })
    .await;
    assert_eq!(api.read("tasks/report").await["children"], json!(["mail"]));

    rig.add("new", Value::Null, json!({"cronString": "@yearly"})).await;
    eventually("the period before a task was created is not awaited", async || {
        (api.read("tasks/new/chain").await["tasks"][0]["state"] == "unknown").then_some(())
    })
    .await;
}

async fn the_timeline_has_what_fires_within_a_day(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let in_hours =
        |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).as_second() / 3600 % 24;
    let daily = format!("30 {} * * *", in_hours(5));
    rig.add_many(ids("daily", 3), Value::Null, json!({"cronString": daily})).await;
    rig.add("paused", Value::Null, json!({"cronString": daily, "status": 2})).await;
    rig.add(
        "twice",
        Value::Null,
        json!({"cronString": format!("30 {},{} * * *", in_hours(8), in_hours(12))}),
    )
    .await;
    rig.add_many(
        ids("order", 4),
        Value::Null,
        json!({"type": "timeout", "nextTriggerTime": in_seconds(1800)}),
    )
    .await;
    rig.add(
        "later",
        Value::Null,
        json!({"type": "timeout", "nextTriggerTime": in_seconds(90_000)}),
    )
    .await;
    let (_server, api) = rig.api().await;
    rig.until("SELECT COUNT(*) FROM Task WHERE nextTriggerTime IS NULL AND status = 0", &["0"])
        .await;
    let row = |row: &Value| {
        format!(
            "{} {} {}",
            row["type"].as_str().unwrap(),
            row["tasks"],
            row["times"].as_array().unwrap().len()
        )
    };
    let rows =
        async |path| Vec::from_iter(api.list(path).await.as_array().unwrap().iter().map(row));
    assert_eq!(rows("timeline").await, ["timeout 4 4", "job 3 1", "job 1 2"]);
    assert_eq!(rows("timeline?type=Timeout").await, ["timeout 4 4"]);
    for (task, row) in
        [("daily1", Vec::from_iter(ids("daily", 3))), ("order0", ids("order", 4).collect())]
    {
        assert_eq!(each(&api.list(&format!("timeline?row_of={task}")).await, "task"), row);
    }
    api.get("timeline?row_of=nobody").await.expect(404);
    // Rust lowercases this letter, and some collations do not.
    rig.add("odd", Value::Null, json!({"type": "Ⱥx", "nextTriggerTime": in_seconds(1800)})).await;
    assert_eq!(each(&api.list("timeline?row_of=odd").await, "task"), ["odd"]);
}
