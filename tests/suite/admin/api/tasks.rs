//! The API routes that create, edit and control tasks.

use reqwest::Method;
use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::{Api, Reply, each, escaped};
use crate::support::rig::Rig;

on_each_engine!(
    a_task_is_created_read_and_edited,
    each_operation_takes_effect_and_is_audited_with_its_actor,
    any_id_can_be_addressed,
);

const NEW_YEAR: &str = "0 0 0 1 1 ?";

async fn a_task_is_created_read_and_edited(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let (_server, api) = rig.api().await;
    let empty =
        json!({"items": [], "next": null, "previous": null, "total": 0, "is_total_exact": true});
    assert_eq!(api.read("history").await, empty);
    let whole = json!({
        "type": "job", "cron": NEW_YEAR, "time_zone": "Asia/Shanghai", "at": "2090-06-01T00:00:00Z",
        "data": {"to": "'; DROP TABLE Task; --"}, "context": {"tenant": 7}, "mutex": "books",
        "options": {"description": "对账"}, "canary": "v2", "priority": 4, "group": "Acme",
    });
    let created = api.put("tasks/a", whole.clone()).await;
    assert_eq!(created.header("location"), "/api/v1/apps/shop/tasks/a");
    let task = created.expect(201);
    assert_eq!((&task["definition"], &task["next_time"]), (&whole, &json!("2090-12-31T16:00:00Z")));
    let listed = &api.read("tasks").await["items"][0];
    assert_eq!((&listed["description"], &listed["state"]), (&json!("对账"), &json!("waiting")));
    api.post("tasks", json!({"id": "a", "type": "other"})).await.expect(409);
    assert_eq!(api.put("tasks/a", whole.clone()).await.expect(200)["revision"], task["revision"]);

    api.post("tasks/a/pause", Value::Null).await.expect(204);
    let as_read = format!("tasks/a?revision={}", task["revision"].as_str().unwrap());
    let mut edited = whole.clone();
    edited["time_zone"] = "UTC".into();
    let task = api.put(&as_read, edited.clone()).await.expect(200);
    assert_eq!([&task["state"], &task["next_time"]], ["paused", "2091-01-01T00:00:00Z"]);
    api.put(&as_read, whole.clone()).await.expect(409);
    api.put("tasks/a?revison=1", whole.clone()).await.expect(400);
    api.put("tasks/absent?revision=1", whole).await.expect(404);
    assert_eq!(api.read("tasks/a").await["definition"], edited);

    let audit = api.read("audit?task=a&limit=2").await;
    assert_eq!(each(&audit["items"], "action"), ["edit", "pause"]);
    let change = json!({"changes": {"time_zone": {"from": "asia/shanghai", "to": "utc"}}});
    assert_eq!(audit["items"][0]["detail"], change);
    let rest = api.read(&format!("audit?cursor={}", audit["next"].as_str().unwrap())).await;
    assert_eq!((each(&rest["items"], "action"), &rest["next"]), (vec!["create"], &Value::Null));

    rig.add("broken", json!("{"), json!({})).await;
    rig.until_task("broken", "5|0").await;
    api.post("tasks/broken/resume", Value::Null).await.expect(422);
    let fixed = api.put("tasks/broken", json!({"type": "job"})).await.expect(200);
    assert_eq!(fixed["why"]["reason"], "no_worker");
}

async fn each_operation_takes_effect_and_is_audited_with_its_actor(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, admin), _worker) = tokio::join!(rig.api(), rig.worker());
    let expected = apply_each_task_action(&rig, &admin).await;
    assert_eq!(rig.audit().await, expected);
}

/// Calls each route that changes a task, and returns the entries that the audit log should then
/// have.
pub async fn apply_each_task_action(rig: &Rig, admin: &Api) -> Vec<String> {
    let api = admin.acting_as("operator");
    let action = async |verb, body| api.post(&format!("tasks/a/{verb}"), body).await.expect(204);
    let fails = json!({"do": [{"give_up": "no route"}]});
    let task = json!({"id": "a", "type": "job", "cron": NEW_YEAR, "data": fails});
    api.post("tasks", task).await.expect(201);
    action("run", Value::Null).await;
    rig.until_task("a", "0|1").await;
    api.put("tasks/a", json!({"type": "job", "cron": NEW_YEAR})).await.expect(200);
    let range = json!({"from": "2020-01-01T00:00:00Z", "until": "2021-01-01T00:00:00Z"});
    action("backfill", range).await;
    rig.until_task("a", "0|3").await;
    action("run", json!({"data": {"do": [{"gate": "never"}]}})).await;
    rig.until("SELECT state FROM TaskRun", &["leased"]).await;
    action("cancel", Value::Null).await;
    rig.until_task("a", "0|4").await;
    action("pause", Value::Null).await;
    rig.until_task("a", "2|4").await;
    action("resume", Value::Null).await;
    rig.until_task("a", "0|4").await;
    action("shards", json!({"shard": 0, "enabled": false})).await;
    let options = &api.read("tasks/a").await["definition"]["options"];
    assert_eq!(*options, json!({"disabled_shards": [0]}));
    let history = api.read("history?task=a").await;
    let outcomes = ["cancelled", "succeeded", "succeeded", "gave_up"];
    assert_eq!(each(&history["items"], "outcome"), outcomes);
    assert_eq!(history["items"][2]["scheduled_at"], "2020-01-01T00:00:00Z");

    rig.add("b", fails, json!({})).await;
    rig.until_task("b", "4|1").await;
    rig.sql("UPDATE Task SET dataMap = NULL WHERE id = 'b'").await;
    api.post("tasks/b/rerun", json!({"round": 0})).await.expect(204);
    rig.until_task("b", "3|2").await;

    let bulk = api.post("bulk", json!({"action": "pause", "ids": ["b", "x", "a", "a"]})).await;
    let results = &bulk.expect(200)["items"];
    assert_eq!([0, 1, 2].map(|at| &results[at]["status"]), [422, 404, 204]);
    assert_eq!([0, 1].map(|at| &results[at]["error"]["code"]), ["invalid", "no_such_task"]);
    admin.delete("tasks/a").await.expect(204);
    admin.post("bulk", json!({"action": "delete", "ids": ["b"]})).await.expect(200);
    let set = |tasks| json!({"set": "s", "tasks": tasks, "prune": true});
    admin
        .post("apply", set(json!([{"id": "c", "type": "job", "cron": NEW_YEAR}])))
        .await
        .expect(200);
    admin.post("apply", set(json!([]))).await.expect(200);
    assert_eq!(api.read("tasks").await["items"], json!([]));

    let by = |actor, entries: &'static str| {
        entries.split(' ').map(move |entry| format!("token:{actor}|{entry}"))
    };
    let operators = "create|a run_now|a edit|a backfill|a run_now|a cancel|a pause|a resume|a \
                     set_shard|a rerun|b pause|a";
    by("operator", operators).chain(by("admin", "delete|a delete|b create|c delete|c")).collect()
}

async fn any_id_can_be_addressed(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let (_server, api) = rig.api().await;
    let longest = "账".repeat(256);
    for id in ["a/b", "../why", ".", "..", "-", "100%2F", "a b+c?d#e", "a\\'\r\nb", "🔔", &longest]
    {
        let created = api.post("tasks", json!({"id": id, "type": "job", "cron": NEW_YEAR})).await;
        assert_eq!(created.expect(201)["id"], id);
        let path = created.header("location");
        assert_eq!(api.put(path, json!({"type": "job"})).await.expect(200)["id"], id);
        assert_eq!(
            each(&api.read(&format!("audit?task={}", escaped(id))).await["items"], "task"),
            [id; 2]
        );
        api.delete(&format!("{}{}", path, if id == longest { "x" } else { "%00" }))
            .await
            .expect(404);
        api.delete(path).await.expect(204);
    }
    assert_eq!(rig.sql("SELECT id FROM Task").await, [""; 0]);
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_field_and_changes_nothing() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    for (field, value) in [
        ("id", json!(" ")),
        ("id", json!("x".repeat(257))),
        ("type", json!("")),
        ("cron", json!("daily")),
        ("cron", json!("0 0 0 30 2 ?")),
        ("time_zone", json!("Mars")),
        ("priority", json!(5)),
        ("mutex", json!("a\nb")),
        ("canary", json!("v".repeat(21))),
        ("data", json!("x".repeat(70_000))),
        ("options", json!({"retries": 3})),
        ("options", json!({"after": ["a"]})),
    ] {
        let mut task = json!({"id": "a", "type": "job"});
        task[field] = value;
        assert_eq!(api.post("tasks", task).await.expect(422)["field"], field);
    }
    let send = async |body: String| Reply::to(api.request(Method::POST, "tasks").body(body)).await;
    for (body, named) in [
        (r#"{"type": "job", "corn": ""}"#, "corn"),
        (r#"{"type": "job", "at": "noon"}"#, "at"),
        (r#"{"type": "job"} {}"#, "trailing"),
        ("", "type"),
    ] {
        let problem = send(body.into()).await.expect(400);
        assert!(problem["message"].as_str().unwrap().contains(named), "{problem}");
    }
    let deep =
        format!(r#"{{"type": "job", "data": {}{}}}"#, "[".repeat(30_000), "]".repeat(30_000));
    assert_eq!(send(deep).await.expect(422)["field"], "data");
    let ids = vec!["a"; 1001];
    api.post("bulk", json!({"action": "pause", "ids": ids})).await.expect(422);
    for query in ["limit=0", "limit=501", "state=late"] {
        api.get(&format!("tasks?{query}")).await.expect(422);
    }
    for list in ["tasks", "history", "audit"] {
        assert_eq!(api.get(&format!("{list}?cursor=a")).await.expect(422)["field"], "cursor");
    }
    api.get("tasks?stat=failed").await.expect(400);
    for (path, code) in [("nothing", "no_such_route"), ("tasks/absent", "no_such_task")] {
        assert_eq!(api.get(path).await.expect(404)["code"], code);
    }
    let wrong_method = api.get("tasks/a/pause").await;
    assert_eq!(wrong_method.expect(405)["code"], "wrong_method");
    assert_eq!(wrong_method.header("allow"), "POST");

    let padded = |bytes: usize| format!("{}{}", r#"{"type":"job"}"#, " ".repeat(bytes - 14));
    send(padded((1 << 20) + 1)).await.expect(413);
    assert_eq!(rig.sql("SELECT id FROM Task UNION SELECT actor FROM TaskAudit").await, [""; 0]);
    send(padded(1 << 20)).await.expect(201);
}

#[tokio::test]
async fn data_and_a_trace_reach_the_row_as_they_were_sent() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let (data, trace) = (r#"{"n":123456789012345678901234}"#, format!("00-{:032}-{:016}-01", 1, 1));
    let request = api.request(Method::POST, "tasks").header("traceparent", &trace);
    let created =
        Reply::to(request.body(format!("\u{feff}{{\"type\":\"job\",\"data\":{data}}}"))).await;
    assert!(created.text.contains(data), "{created:?}");
    let row = format!(r#"{data}|{{"traceparent":"{trace}"}}"#);
    assert_eq!(rig.sql("SELECT dataMap, contextMap FROM Task").await, [row]);

    let other = data.replace("1234}", "1235}");
    let run = format!("tasks/{}/run", created.expect(201)["id"].as_str().unwrap());
    Reply::to(api.request(Method::POST, &run).body(format!(r#"{{"data":{other}}}"#)))
        .await
        .expect(204);
    assert!(
        rig.sql("SELECT request FROM TaskRequest")
            .await
            .concat()
            .contains("123456789012345678901235")
    );

    rig.add("twice", json!({}), json!({"status": 3})).await;
    let results = api.post("bulk", json!({"action": "run", "ids": ["twice", "twice"]})).await;
    assert_eq!(results.expect(200)["items"].as_array().unwrap().len(), 1);

    let times = api.read("fire-times?cron=@yearly&time_zone=GMT%2B8&at=2090-06-01").await;
    assert_eq!(
        [0, 4].map(|at| &times["items"][at]["at"]),
        ["2090-12-31T16:00:00Z", "2094-12-31T16:00:00Z"]
    );
}
