//! Overviews and reports, from the console and the API.

use serde_json::{Value, json};
use url::Url;

use crate::on_each_engine;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};
use crate::support::api::{Api, each};
use crate::support::console_client::ConsoleClient;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_engine!(the_statistics_match_the_runs);

/// Sums fields over all rows, since the runs may end in different minutes or days.
fn sums<const N: usize>(rows: &Value, fields: [&str; N]) -> [u64; N] {
    fields
        .map(|field| rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).sum())
}

async fn the_statistics_match_the_runs(engine: Engine) {
    const COUNTS: [&str; 3] = ["succeeded", "failed", "failed_attempts"];
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    rig.add_many(ids("good", 5), json!({"do": [{"sleep": 30}]}), json!({})).await;
    rig.add("flaky", json!({"attempts": [[{"fail": "once"}], [{"sleep": 30}]]}), json!({})).await;
    let twice = json!({"options": {"max_attempts": 2}});
    rig.add_many(ids("bad", 2), json!({"do": [{"fail": "no"}]}), twice).await;
    rig.add("busy", json!({"do": [{"gate": "never"}]}), json!({})).await;
    rig.add_many(ids("orphan", 3), json!({}), json!({"type": "unserved"})).await;

    for span in ["1h", "24h", "7d"] {
        eventually("all runs are counted", async || {
            let overview = api.get(&format!("overview?span={span}")).await;
            let it = (overview.status != 503).then(|| overview.expect(200))?;
            let backlog = ["running", "queued", "due", "waiting"].map(|part| &it[part]);
            // The `concerns` field is read before the series, so it may lag behind.
            let failed =
                it["concerns"].as_array()?.iter().find(|issue| issue["kind"] == "failed")?;
            let is_named = failed["type"] == "job" && failed["count"] == 2;
            let is_counted = sums(&it["series"], COUNTS) == [6, 2, 5] && backlog == [1, 3, 0, 0];
            (is_named && is_counted).then_some(())
        })
        .await;
    }
    let report = api.list("report").await;
    assert_eq!((sums(&report, COUNTS), sums(&report, ["runs"])), ([6, 2, 5], [8]));
    assert!(each(&report, "type").iter().all(|name| *name == "job"));
    for row in report.as_array().unwrap().iter().filter(|row| row["succeeded"] != 0) {
        let number = |field: &str| row[field].as_f64().unwrap();
        assert_eq!(number("success_rate"), number("succeeded") / number("runs"));
        assert!(30.0 <= number("mean_ms") && number("mean_ms") <= number("max_ms"), "{row}");
    }
    assert_eq!(api.list("report?from=2020-01-01&until=2020-01-31").await, json!([]));
    assert_eq!(api.get("report?from=2020-02-01&until=2020-01-31").await.status, 422);
    a_formula_stays_text_in_csv(&rig, &api).await;
}

async fn a_formula_stays_text_in_csv(rig: &Rig, api: &Api) {
    let cells = [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@a1", "'@a1"),
        ("a,\"=1", "\"a,\"\"=1\""),
    ];
    let at = in_seconds(0);
    for (task_type, _) in cells {
        rig.sql(&format!(
            "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, origin, \
             scheduledAt, startedAt, endedAt) \
             VALUES ('a', '{task_type}', 0, 0, 1, 'succeeded', 'schedule', '{at}', '{at}', '{at}')"
        ))
        .await;
    }
    let is_counted = async || (sums(&api.list("report").await, ["runs"]) == [13]).then_some(());
    eventually("the report has them", is_counted).await;
    let viewer = ConsoleClient::signed_in(api, "viewer").await;
    for csv in [api.get("report.csv").await, viewer.get("/apps/shop/reports.csv").await] {
        assert!(csv.header("content-type").starts_with("text/csv"), "{csv:?}");
        for (_, cell) in cells {
            assert!(csv.text.contains(&format!("\n{},{cell},1,1,0,", &at[..10])), "{}", csv.text);
        }
        assert!(csv.text.lines().skip(1).all(|line| line.ends_with(",UTC")), "{}", csv.text);
    }
    let earlier = in_seconds(-2 * 86_400);
    rig.sql(&format!(
        "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, startedAt, endedAt) \
         VALUES ('a', 'earlier', 0, 0, 1, 'succeeded', '{earlier}', '{earlier}')"
    ))
    .await;
    let download = async || {
        Some(viewer.get("/apps/shop/reports.csv").await.text).filter(|csv| csv.contains("earlier"))
    };
    let csv = eventually("the report has an earlier day", download).await;
    let days = Vec::from_iter(csv.lines().skip(1).map(|line| &line[..10]));
    assert!(days.first() > days.last(), "{csv}");
    assert_eq!(viewer.get("/apps/shop/reports?from=&until=").await.status, 200);
}

#[tokio::test]
async fn the_overview_shows_the_callers_apps_even_when_one_hangs() {
    let shop = Rig::mysql().await.with_accounts();
    let billing = shop.neighbour("billing").await;
    let mut url = Url::parse(&billing.db.url).unwrap();
    url.set_query(Some("ssl-mode=disabled"));
    let database = Proxy::to(url.as_str()).await;
    for rig in [&shop, &billing] {
        rig.add(&format!("broken-in-{}", rig.app), json!({}), json!({"cronString": "never"})).await;
    }
    let section = format!("[apps.billing]\ndatabase_url = '{}'", database.url);
    let server = shop.server_with(&section).await;
    let api = Api::of(&server).await;
    let overview_with = async |user: &ConsoleClient, parts: &[&str]| {
        let has_all = |page: &String| parts.iter().all(|part| page.contains(part));
        let poll = async || Some(user.get("/").await.text).filter(has_all);
        eventually(&format!("the overview shows {parts:?}"), poll).await
    };
    for (user, own, other) in [("viewer", "shop", "billing"), ("stranger", "billing", "shop")] {
        let user = ConsoleClient::signed_in(&api, user).await;
        assert!(!overview_with(&user, &[&format!("broken-in-{own}")]).await.contains(other));
    }

    let root = ConsoleClient::signed_in(&api, "root").await;
    overview_with(&root, &["broken-in-shop", "broken-in-billing"]).await;
    database.stall();
    let page = overview_with(&root, &["broken-in-shop", "Unreachable"]).await;
    assert!(!page.contains("broken-in-billing"));
    database.restore();
    overview_with(&root, &["broken-in-shop", "broken-in-billing"]).await;
}
