//! An attempt's whole log.

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use serde_json::{Value, json};
use taskbell_backends::store::LogWrite;
use taskbell_core::log::Chunk;

use crate::on_each_engine;
use crate::process::Process;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, in_seconds};
use crate::support::shell::Shell;
use crate::support::web;

on_each_engine!(
    a_log_is_whole_live_and_purged,
    past_its_limit_a_log_keeps_its_start_and_its_end,
    a_log_that_was_taken_over_is_not_overwritten_and_is_read_across_a_gap
);

/// The numbers in the lines that end in `line N`, or that are only a number.
fn numbers(log: &str) -> Vec<u32> {
    log.lines().filter_map(|line| line.rsplit("line ").next()?.parse().ok()).collect()
}

async fn a_log_is_whole_live_and_purged(engine: Engine) {
    let mut rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let shell = Shell::at(&api.origin, "viewer");
    rig.add("quiet", json!({"do": [{"lines": [0, 3]}]}), json!({})).await;
    rig.until_task("quiet", "3|1").await;
    assert_eq!(numbers(&shell.ok("task log quiet").await), [0, 1, 2]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskLog").await, ["0"]);

    let first = json!([{"output": "a draft"}, {"lines": [0, 5]}, {"gate": "more"}, {"output": ""}, {"lines": [5, 5000]}, {"gate": "end"}, {"lines": [5000, 40_000]}, {"fail": "no"}]);
    rig.add("loud", json!({"attempts": [first, [{"lines": [7, 8]}]]}), json!({})).await;
    rig.until_started("loud").await;
    let token = crate::support::api::token("viewer");
    let mut follower = Process::start(
        "taskbell",
        &["task", "log", "loud", "--attempt=1", "--follow"],
        &[("TASKBELL_URL", &api.origin), ("TASKBELL_TOKEN", &token)],
    );
    for (shown, gate) in [("line 4\n", "more"), ("line 4999\n", "end")] {
        follower.wait_for_log(shown).await;
        rig.open_gate(gate);
    }
    assert!(follower.exit().await.success());
    let all = Vec::from_iter(0..40_000);
    assert!(numbers(&follower.log()) == all && !follower.log().contains("draft"));
    rig.until_task("loud", "3|1").await;
    assert!(numbers(&shell.ok("task log loud --round 0 --shard 0 --attempt 1").await) == all);
    assert_eq!(numbers(&shell.ok("task log loud").await), [7]);
    shell.exits(3, "task log loud --attempt 3", &[]).await;

    rig.sql("UPDATE Task SET dataMap = '{\"do\": [{\"lines\": [9, 10]}]}' WHERE id = 'quiet'")
        .await;
    api.post("tasks/quiet/run", Value::Null).await.expect(204);
    assert_eq!(numbers(&shell.ok("task log quiet --follow").await), [9]);

    // As if its worker had died before it stored the end.
    rig.sql("DELETE FROM TaskLog WHERE startsAt > 100000").await;
    let cut = shell.ok("task log loud --attempt 1").await;
    assert!(
        cut.contains("line 12\n")
            && cut.contains("the rest was not stored")
            && cut.ends_with("line 39999\n")
    );
    let purged = rig.store().await.admin().purge_logs(Duration::from_secs(3600), None).await;
    assert_eq!(purged.unwrap().deleted, 0);
    rig.sql(&format!("UPDATE TaskLog SET writtenAt = '{}'", in_seconds(-7200))).await;
    rig.top_settings.insert_str(0, "log_retention = '1h'\n");
    let _purging = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskLog", &["0"]).await;
    let end = shell.ok("task log loud --attempt 1").await;
    assert!(
        end.starts_with("…\n") && end.ends_with("line 39999\n") && !end.contains("line 12\n"),
        "{end}"
    );
}

async fn past_its_limit_a_log_keeps_its_start_and_its_end(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) =
        tokio::join!(rig.api(), rig.worker_with(&[("TASKBELL_LOG_LIMIT", "64KiB")]));
    rig.add(
        "flood",
        json!({"do": [{"lines": [0, 1500]}, {"gate": "go"}, {"lines": [1500, 100_000]}]}),
        json!({}),
    )
    .await;
    let is_stored =
        async || api.get("tasks/flood/log").await.text.contains("line 1499\\n").then_some(());
    eventually("a part is stored that will have to go", is_stored).await;
    rig.open_gate("go");
    rig.until_task("flood", "3|1").await;
    let page = api.read("tasks/flood/log").await;
    let text = page["text"].as_str().unwrap();
    let (start, end) = text.split_once(" bytes were left out …\n").unwrap();
    assert!(
        numbers(start).starts_with(&Vec::from_iter(0..900))
            && numbers(end).ends_with(&Vec::from_iter(99_200..100_000))
    );
    assert!(
        text.len() < 80 << 10 && !end.contains("left out") && page["is_complete"] == true,
        "{}",
        text.len()
    );
}

async fn a_log_that_was_taken_over_is_not_overwritten_and_is_read_across_a_gap(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("a", json!({}), json!({})).await;
    rig.until_task("a", "3|1").await;
    let token = rig.history("a", "fencingToken").await[0].parse().unwrap();
    let logs = rig.store().await.logs();
    let writes = [(0, 0, "old\n"), (1, 4, "new\n"), (0, 4, "stale\n"), (1, 9_000_008, "end\n")];
    for (takeovers, start, text) in writes {
        let chunks = vec![Chunk { start, text: text.into() }];
        let write = LogWrite { token, takeovers, chunks, is_last: text == "end\n", middle: 0..0 };
        logs.write(&[write]).await.unwrap();
    }
    let log = Shell::on_database(&rig).ok("task log a").await;
    assert_eq!(log, "old\nnew\n\n… 9000000 bytes were left out …\nend\n");
}

#[tokio::test]
async fn commands_and_http_handlers_keep_their_whole_output() {
    let rig = Rig::new(Engine::Sqlite).await;
    let body = String::from_iter((1..=5000).map(|number| format!("{number}\n")));
    let origin = web::serve(Router::new().route("/", post(async move || body))).await;
    let handlers = format!(
        "[handlers.command]\ncommand = ['sh', '-c', 'seq 5000']\n[handlers.http]\nurl = '{origin}'"
    );
    let _server = rig.server().await;
    let _worker = Process::start(
        "taskbell",
        &["worker", "--app=shop", "--config", &rig.configure(&handlers)],
        &[],
    );
    for id in ["command", "http"] {
        rig.add(id, Value::Null, json!({"type": id})).await;
        rig.until_task(id, "3|1").await;
    }
    for id in ["command", "http"] {
        assert!(
            numbers(&Shell::on_database(&rig).ok(&format!("task log {id}")).await)
                == Vec::from_iter(1..=5000),
            "{id}"
        );
    }
}
