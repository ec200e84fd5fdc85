//! What an operator sees of steps, and does with signals, in the API and on the command line.

mod console;
mod results;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use taskbell::{Context, HandlerOptions, Outcome, Stop, Worker};
use taskbell_core::admin::issue::Expectations;

use crate::on_each_engine;
use crate::process::Process;
use crate::services::Engine;
use crate::support::api::{Api, each};
use crate::support::metrics;
use crate::support::rig::Rig;
use crate::support::shell::{Shell, cells};

const HOUR: Duration = Duration::from_secs(3600);
const MARKUP: &str = "<i>\u{1b}[2J</i>";

on_each_engine!(
    a_suspended_run_shows_its_steps_and_takes_a_signal,
    steps_come_in_pages_and_never_from_a_deleted_task,
);

/// Stores `filler` steps, and then one of each kind. The signal `bank` decides how it ends.
async fn refund(cx: Context) -> Outcome {
    let data: Value = serde_json::from_str(cx.data_json())?;
    for number in 0..data["filler"].as_u64().unwrap_or(0) {
        cx.step(&format!("filler {number}"), async |_| Ok(number)).await?;
    }
    if data["sleeps"] == true {
        cx.delay("nap", HOUR).await?;
    }
    cx.step("<b>", async |_| Ok(MARKUP.to_owned())).await?;
    cx.step("long", async |_| Ok("长".repeat(20_000))).await?;
    let _ = cx.step_once::<(), _>("call", async |_| Err(Stop::retry("no answer"))).await;
    cx.wait_for_signal::<()>("early", Duration::ZERO).await?;
    match cx.wait_for_signal::<Value>("bank", HOUR).await? {
        Some(answer) if answer["ok"] == true => cx.set_result(answer),
        _ => Err(Stop::give_up("declined")),
    }
}

async fn with_refunds(engine: Engine, test: impl AsyncFnOnce(&Rig, &Api, &Process)) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((server, api), client) = tokio::join!(rig.api(), rig.client());
    let worker = Worker::builder(client, Arc::new(()));
    let worker = worker.handle_raw("job", HandlerOptions::new(), |_, cx| refund(cx));
    worker.build().unwrap().run_until(test(&rig, &api, &server)).await.unwrap();
}

async fn until_suspended(rig: &Rig, runs: usize) {
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'suspended'", &[&runs.to_string()]).await;
}

async fn a_suspended_run_shows_its_steps_and_takes_a_signal(engine: Engine) {
    with_refunds(engine, async |rig, api, server| {
        rig.add("t", json!({}), json!({"nextTriggerTime": "2020-01-01 00:00:00"})).await;
        rig.add("sleeper", json!({"sleeps": true}), json!({})).await;
        until_suspended(rig, 2).await;

        // They are counted, but not as overdue, retrying or failed.
        let overview = api.read("overview").await;
        let counts = ["suspended", "retrying", "waiting", "queued", "due"].map(|it| &overview[it]);
        assert_eq!(counts, [2, 0, 0, 0, 0]);
        assert_eq!(overview["concerns"], json!([]));
        let strictest = Expectations {
            app: rig.app.clone(),
            namespace: rig.namespace.clone(),
            has_broker: rig.broker_url.is_some(),
            overdue_after: Duration::ZERO,
        };
        assert_eq!(rig.store().await.admin().issues(&strictest).await.unwrap(), []);
        assert_eq!(each(&api.list("tasks?state=suspended").await, "id"), ["sleeper", "t"]);
        for state in ["retrying", "backlog", "executing", "last_failed"] {
            assert_eq!(api.list(&format!("tasks?state={state}")).await, json!([]), "{state}");
        }
        assert_eq!(api.read("types/job").await["tasks"]["suspended"], 2);
        metrics::until(server, &[(r#"runs{app="shop",state="suspended"}"#, 2.0)]).await;

        for (id, cause) in [("t", "until the signal `bank`"), ("sleeper", "for the delay `nap`")] {
            for action in ["retry", "run"] {
                let refusal = api.post(&format!("tasks/{id}/{action}"), Value::Null).await;
                assert!(refusal.expect(422).to_string().contains(cause), "{refusal:?}");
            }
        }

        let task = api.read("tasks/t").await;
        assert_eq!(task["why"]["reason"], "signal");
        let suspension = &task["runs"][0]["suspension"];
        assert_eq!(suspension["signals"], json!(["bank"]));
        let other = json!({"name": "other", "data": {"card": "4111"}});
        api.post("tasks/nobody/signals", other.clone()).await.expect(404);
        api.post("tasks/t/signals", json!({"name": " bank"})).await.expect(422);
        api.post("tasks/t/signals", json!({"name": "a", "data": "x".repeat(70_000)}))
            .await
            .expect(422);
        api.post("tasks/t/signals", other).await.expect(204);
        assert_eq!(rig.audit().await, ["token:admin|signal|t"]);
        let detail = rig.sql("SELECT detail FROM TaskAudit").await.concat();
        assert!(detail.contains("other") && !detail.contains("4111"), "{detail}");

        let view = api.read("tasks/t/steps").await;
        let steps = &view["runs"][0]["steps"];
        assert_eq!(each(steps, "name"), ["<b>", "long", "call", "early", "bank"]);
        assert_eq!(each(steps, "state"), ["done", "done", "started", "timed_out", "waiting"]);
        assert_eq!((&steps[0]["value"], &steps[0]["attempt"]), (&json!(MARKUP), &json!(1)));
        assert_eq!(steps[1]["excerpt"], format!("\"{}", "长".repeat(199)));
        assert_eq!(steps[4]["until"], suspension["until"]);
        assert_eq!(view["signals"][0]["data"], json!({"card": "4111"}));
        let whole = api.read("tasks/t/steps?name=long").await;
        assert_eq!(whole["runs"][0]["steps"][0]["value"], "长".repeat(20_000));

        let shell = Shell::at(&api.origin, "operator");
        let shown = cells(&shell.ok("task show t").await).join("\n");
        for part in ["call once started, no value 1", "bank signal waiting until", "4111"] {
            assert!(shown.contains(part) && !shown.contains('\u{1b}'), "{shown}");
        }
        assert!(shell.ok("task steps t long").await.contains(&"长".repeat(20_000)));
        shell.exits(3, "task signal nobody bank", &[]).await;
        shell.exits(5, "task signal t bank --data {", &[]).await;
        assert_eq!(
            shell.ok(r#"task signal t bank --data {"ok":true}"#).await,
            "t: signal bank sent\n"
        );
        rig.until_task("t", "3|1").await;
        let ended = &api.read("tasks/t/steps").await["runs"][0];
        assert_eq!(ended["is_open"], false);
        let bank = &ended["steps"][4];
        assert_eq!((&bank["value"], &bank["attempt"]), (&json!({"ok": true}), &json!(2)));
    })
    .await;
}

async fn steps_come_in_pages_and_never_from_a_deleted_task(engine: Engine) {
    with_refunds(engine, async |rig, api, _| {
        rig.add("t", json!({"filler": 100}), json!({})).await;
        rig.add("wide", json!({"sleeps": true}), json!({"options": {"shards": 11}})).await;
        until_suspended(rig, 12).await;
        let last = &api.read("tasks/t/steps").await["runs"][0];
        assert_eq!([&last["from"], &last["total"], &last["steps"][0]["value"]], [5, 105, 5]);
        let first = &api.read("tasks/t/steps?from=0").await["runs"][0];
        assert_eq!(each(&first["steps"], "name").last(), Some(&"filler 99"));
        let wide = api.read("tasks/wide/steps").await;
        assert_eq!(wide["runs"].as_array().unwrap().len(), 10);
        assert_eq!(wide["has_more_runs"], true);
        assert_eq!(api.read("tasks/wide/steps?shard=10").await["runs"][0]["shard"], 10);

        api.post("tasks/t/signals", json!({"name": "unread"})).await.expect(204);
        api.post("tasks/t/signals", json!({"name": "bank"})).await.expect(204);
        rig.until_task("t", "4|1").await;
        assert_eq!(api.read("tasks/t/steps?round=0&shard=0").await["runs"][0]["total"], 105);
        for id in ["t", "wide"] {
            rig.sql(&format!("DELETE FROM Task WHERE id = '{id}'")).await;
            let path = format!("tasks/{id}");
            api.put(&path, json!({"type": "job", "at": "2090-01-01T00:00:00Z"})).await.expect(201);
            let view = api.read(&format!("{path}/steps")).await;
            assert_eq!((&view["runs"], &view["signals"]), (&json!([]), &json!([])));
        }
    })
    .await;
}
