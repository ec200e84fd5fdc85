//! The values under an app's `redact` keys reach no history, alert or viewer.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use taskbell::{Context, HandlerOptions, Outcome, Stop, Worker};

use crate::on_each_engine;
use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::alert_receivers::Webhooks;
use crate::support::api::Api;
use crate::support::command_worker;
use crate::support::console_client::ConsoleClient;
use crate::support::rig::Rig;

const CARD: &str = "6222021234567890";
const PASSWORD: &str = "hunter2";
const SETTING: &str = "redact = ['card', 'password']";

on_each_engine!(values_are_not_stored_in_the_history_nor_shown_to_viewers);

fn data() -> Value {
    json!({"order": 7, "card": {"number": CARD}, "login": {"Password": PASSWORD}})
}

#[track_caller]
fn assert_hidden(what: &str, text: &str) {
    assert!(!text.contains(&CARD[..8]) && !text.contains(PASSWORD), "{what}: {text}");
}

/// Repeats its data in every way that a handler can. The task `failed` gives up, and `waiting` waits.
async fn careless(cx: Context) -> Outcome {
    let data: Value = serde_json::from_str(cx.data_json())?;
    let number = data["card"]["number"].as_str().unwrap().to_owned();
    cx.log(format!("{data}\n{}paying with {number}", "a long log\n".repeat(500)));
    cx.step("reserve", async |_| Ok(json!({"padding": "x".repeat(170), "no": number}))).await?;
    match cx.task_id() {
        "failed" => Err(Stop::give_up(format!("card {number} was declined"))),
        "waiting" => cx.delay("later", Duration::from_secs(3600)).await,
        _ => cx.set_result(json!({"paid": number})),
    }
}

async fn with_worker(rig: &Rig, test: impl Future<Output = ()>) {
    let worker = Worker::builder(rig.client().await, Arc::new(()));
    let worker = worker.handle_raw("job", HandlerOptions::new(), |_, cx| careless(cx));
    worker.build().unwrap().run_until(test).await.unwrap();
}

async fn stored_records(rig: &Rig) -> String {
    let query = "SELECT data, error, note, output FROM TaskHistory; SELECT content FROM TaskLog; \
        SELECT detail FROM TaskAudit; SELECT value FROM TaskMemo; SELECT output FROM TaskRun";
    rig.sql(query).await.concat()
}

/// Everything that the API and the console show of the app and of these tasks.
async fn assert_viewer_sees_none(api: &Api, ids: &[&str]) {
    let viewer = api.acting_as("viewer");
    let console = ConsoleClient::signed_in(api, "viewer").await;
    let mut shown = 0;
    for (method, route) in taskbell_server::web::routes() {
        for id in ids.iter().filter(|_| method == "GET" && route.contains("{app}")) {
            let path = route.replace("{app}", "shop").replace("{id}", id).replace("{name}", "job");
            let path = path.replace("{type}", "job");
            let reply = match path.starts_with("/api/") {
                true => viewer.get(&path).await,
                false => console.get(&path).await,
            };
            assert_hidden(&path, &reply.text);
            shown += usize::from(reply.text.contains("***"));
        }
    }
    assert!(shown >= 8 * ids.len(), "only {shown} replies had a hidden value");
}

async fn values_are_not_stored_in_the_history_nor_shown_to_viewers(engine: Engine) {
    let mut rig = Rig::new(engine).await.with_accounts();
    rig.app_settings = SETTING.into();
    let hooks = Webhooks::start().await;
    let server = rig.server_with(&hooks.channel("all", "webhook", "kinds = ['failed']")).await;
    let api = Api::of(&server).await.acting_as("admin");
    let task =
        |id| json!({"id": id, "type": "job", "data": data(), "context": {"password": PASSWORD}});
    with_worker(&rig, async {
        for id in ["done", "failed", "waiting"] {
            api.post("tasks", task(id)).await.expect(201);
        }
        rig.add("invalid", data(), json!({"cronString": "never"})).await;
        rig.until("SELECT COUNT(DISTINCT taskId) FROM TaskHistory", &["4"]).await;
    })
    .await;
    let signal = json!({"name": "bank", "data": {"password": PASSWORD}});
    api.post("tasks/waiting/signals", signal).await.expect(204);
    api.post("tasks/done/run", json!({"data": {"card": CARD}})).await.expect(204);
    api.put("tasks/gone", json!({"type": "job", "data": {"card": CARD}})).await.expect(201);
    api.put("tasks/gone", json!({"type": "job", "data": data()})).await.expect(200);
    api.delete("tasks/gone").await.expect(204);

    hooks.until_alerts("all", 1).await;
    let alert = hooks.posts("all")[0].body.to_string();
    assert!(alert.contains("card *** was declined"), "{alert}");
    assert_hidden("the alert", &alert);
    assert_hidden("the server's log", &server.log());
    let stored = stored_records(&rig).await;
    assert!(stored.contains("paying with ***") && stored.contains(r#""order":7"#), "{stored}");
    assert_hidden("the tables", &stored);
    assert_viewer_sees_none(&api, &["done", "failed", "waiting", "invalid"]).await;
    assert_eq!(api.acting_as("viewer").get("export").await.status, 403);

    let operator = api.acting_as("operator");
    assert_eq!(operator.read("tasks/failed").await["definition"]["data"], data());
    assert!(operator.get("export").await.text.contains(CARD));
    assert_hidden("the history", &operator.get("history").await.text);
}

#[tokio::test]
async fn keys_named_later_hide_the_earlier_history_and_reach_running_workers() {
    let mut rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let doctor = async |config: &str| {
        taskbell(&["doctor", "--timeout", "1s", "--config", config]).await.stdout
    };
    let other = rig.file("other.toml", format!("{SETTING}\n{}", rig.app_section()));
    assert!(doctor(&other).await.contains("workers do not hide card, password"));
    rig.app_settings = SETTING.into();
    with_worker(&rig, async {
        api.post("tasks", json!({"id": "failed", "type": "job", "data": data()})).await.expect(201);
        rig.until_task("failed", "4|1").await;
        assert!(stored_records(&rig).await.contains(CARD));

        rig.configure("");
        rig.until("SELECT kind FROM TaskControl", &["redact"]).await;
        assert!(doctor(&other).await.contains("workers hide card, password"));
        rig.add("done", data(), json!({})).await;
        rig.until_task("done", "3|1").await;
    })
    .await;
    assert_hidden("the new row", &rig.history("done", "data, output").await.concat());
    assert_viewer_sees_none(&api, &["failed", "done"]).await;
    assert_eq!(api.acting_as("operator").read("tasks/done/result").await["result"]["paid"], CARD);
    for (account, found) in [("viewer", 0), ("operator", 1)] {
        let guess = api.acting_as(account).read("history?error=card+6222").await;
        assert_eq!(guess["items"].as_array().unwrap().len(), found, "{guess}");
    }
    api.put("tasks/done", json!({"type": "job"})).await.expect(200);
    for path in ["history?task=done", "tasks/done/result", "tasks/done/steps"] {
        assert_hidden(path, &api.acting_as("viewer").get(path).await.text);
    }

    rig.app_settings.clear();
    rig.configure("");
    rig.until("SELECT kind FROM TaskControl", &[]).await;
}

#[tokio::test]
async fn a_command_gets_the_values_and_its_output_is_kept_without_them() {
    let mut rig = Rig::new(Engine::Sqlite).await.with_accounts();
    rig.app_settings = SETTING.into();
    let (_server, api) = rig.api().await;
    let script = r#"echo "$1" | tee got; printf 62220; until [ -e gate ]; do sleep 0.05; done
        printf '21234567890 is blocked'; exit 1"#;
    let handler =
        format!("[handlers.job]\nmax_attempts = 1\ncommand = ['sh', '-c', '''{script}''', 'sh']");
    let _worker = command_worker::worker(&rig, &handler, &[]).await;
    rig.add("t", data(), json!({})).await;
    let log = async || api.get("tasks/t/log").await.text;
    eventually("the log has begun", async || log().await.contains("order").then_some(())).await;
    rig.open_gate("gate");
    rig.until_task("t", "4|1").await;
    assert!(std::fs::read_to_string(rig.folder.join("got")).unwrap().contains(CARD));
    assert_hidden("the tables", &stored_records(&rig).await);
    for text in rig.sql("SELECT error FROM TaskHistory; SELECT output FROM TaskHistory").await {
        assert!(text.ends_with("*** is blocked") && !text.contains("62220"), "{text}");
    }
}

#[tokio::test]
async fn a_rerun_still_knows_that_its_work_was_done_manually() {
    let mut rig = Rig::new(Engine::Sqlite).await.with_accounts();
    rig.app_settings = SETTING.into();
    let (_server, api) = rig.api().await;
    let handler = "[handlers.job]\nmax_attempts = 1\ncommand = ['sh', '-c', 'test -e mended']";
    let _worker = command_worker::worker(&rig, handler, &[]).await;
    rig.add("t", data(), json!({})).await;
    rig.until_task("t", "4|1").await;
    rig.open_gate("mended");
    api.post("tasks/t/run", Value::Null).await.expect(204);
    rig.until_task("t", "3|2").await;
    let refused = api.post("tasks/t/rerun", json!({"round": 0})).await;
    assert!(refused.text.contains("round 1 had the same data, apart from hidden"), "{refused:?}");
}
