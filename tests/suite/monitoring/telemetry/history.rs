//! The metrics that servers derive from the history for every kind of worker.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::on_each_engine;
use crate::remote::xxl_job::executor::Library;
use crate::services::{Engine, eventually};
use crate::support::command_worker;
use crate::support::gateway_client::{GatewayClient, TOKEN, Transport};
use crate::support::metrics::{Scrape, scrape, until};
use crate::support::rig::{Rig, in_seconds};

on_each_engine!(a_type_among_thousands_is_named_and_its_totals_outlive_the_history);

const LOST: &str = r#"history_lost_attempts_total{app="shop"}"#;

fn series(name: &str, task_type: &str) -> String {
    format!(r#"history_{name}{{app="shop",type="{task_type}"}}"#)
}

fn age(scraped: &Scrape, name: &str, task_type: &str) -> f64 {
    let series = series(&format!("last_{name}_timestamp_seconds"), task_type);
    Timestamp::now().as_second() as f64 - scraped[&series]
}

#[tokio::test]
async fn every_server_has_the_same_totals_for_all_kinds_of_worker() {
    let mut rig = crate::remote::xxl_job::rig(Engine::MySql, "10m").await;
    rig.app_settings.insert_str(0, &format!("gateway_token = '{TOKEN}'\n"));
    let _sdk = rig.worker_with(&[("TEST_TYPES", "sdk")]).await;
    let handlers = "[handlers.command]\ncommand = ['false']\nmax_attempts = 2\nbackoff = '1ms'";
    let _command = command_worker::worker_with(&rig, handlers, &[], &[]).await;
    let (first, second) = (rig.server().await, rig.server().await);
    let types = json!({"types": [{"type": "gateway"}]});
    let (mut peer, _) = GatewayClient::working(&first, Transport::Socket, types).await;
    let _executor = Library::NewJava.start(&rig, &second).await;
    let kinds = ["sdk", "command", "gateway", "job"];
    let failed = kinds.map(|kind| series("failed_runs_total", kind));
    let before = until(&first, &[(&failed[0], 0.0), (&failed[1], 0.0)]).await;
    assert!(!before.keys().any(|series| series.contains("timestamp")), "{before:?}");

    let once = |kind| json!({"type": kind, "options": {"max_attempts": 1}});
    rig.add("good", Value::Null, once("sdk")).await;
    rig.add("bad", json!({"do": [{"give_up": "bug"}]}), once("sdk")).await;
    rig.add("command", Value::Null, json!({"type": "command"})).await;
    rig.add("gateway", Value::Null, once("gateway")).await;
    rig.add("xxl", json!({"handler": "fail"}), once("job")).await;
    let run = peer.next("run").await;
    peer.ok("result", json!({"run_id": run["run_id"], "outcome": "failed", "error": "no"})).await;

    let mut expected: Vec<_> = failed.into_iter().map(|series| (series, 1.0)).collect();
    expected.extend([
        (series("succeeded_runs_total", "sdk"), 1.0),
        (series("succeeded_runs_total", "gateway"), 0.0),
        (series("failed_attempts_total", "command"), 2.0),
        (series("attempt_duration_seconds_count", "sdk"), 2.0),
        (series("attempt_duration_seconds_count", "job"), 1.0),
        (series("attempt_duration_seconds_bucket", "gateway").replace('{', r#"{le="900.0","#), 1.0),
    ]);
    let expected: Vec<_> =
        expected.iter().map(|(series, value)| (series.as_str(), *value)).collect();
    for server in [&first, &second] {
        let scraped = until(server, &expected).await;
        assert!(kinds.iter().all(|kind| (0.0..600.0).contains(&age(&scraped, "failure", kind))));
        assert!((0.0..600.0).contains(&age(&scraped, "success", "sdk")));
    }
}

async fn a_type_among_thousands_is_named_and_its_totals_outlive_the_history(engine: Engine) {
    let rig = Rig::new(engine).await;
    let add_history = async |outcome: &str, types: std::ops::Range<u32>| {
        let (start, end) = (in_seconds(-3), in_seconds(-1));
        let row =
            |index| format!("('t', 'type-{index}', 0, 0, 1, '{outcome}', '{start}', '{end}')");
        let columns = "taskId, type, round, shard, attempt, outcome, startedAt, endedAt";
        let rows = types.map(row).collect::<Vec<_>>().join(", ");
        rig.sql(&format!("INSERT INTO TaskHistory ({columns}) VALUES {rows}")).await;
    };
    add_history("succeeded", 1000..3000).await;
    add_history("invalid", 3000..3100).await;
    add_history("lost", 2999..3000).await;
    let succeeded = series("succeeded_runs_total", "type-2999");
    let server = rig.server().await;
    let scraped = until(&server, &[(&succeeded, 1.0), (LOST, 1.0)]).await;
    assert!(age(&scraped, "failure", "type-2999") < 600.0);
    assert!(scraped[&series("attempt_duration_seconds_sum", "type-2999")] >= 1.0);
    assert!(scraped.len() < 2000 * 8, "{} series", scraped.len());
    drop(server);

    add_history("succeeded", 2999..3000).await;
    rig.sql("DELETE FROM TaskHistory WHERE type <> 'type-2999'").await;
    let server = rig.server().await;
    let first_read = async || scrape(&server).await.get(LOST).copied();
    assert_eq!(eventually("the totals are read", first_read).await, 1.0);
    until(&server, &[(&succeeded, 2.0), (&series("succeeded_runs_total", "type-1000"), 1.0)]).await;
}
