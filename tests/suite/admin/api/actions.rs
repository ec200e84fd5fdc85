//! Actions that are repeated, based on stale data, or larger than the caller intended.

use reqwest::Method;
use serde_json::{Value, json};

use crate::services::Engine;
use crate::support::api::{Api, escaped};
use crate::support::rig::Rig;
use crate::support::shell::Shell;

#[tokio::test]
async fn a_repeated_stale_or_oversized_action_changes_nothing() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let shell = Shell::at(&api.origin, "root");
    let task = json!({"type": "job", "cron": "*/5 * * * * ?", "time_zone": "Asia/Shanghai", "at": "2090-01-01T00:00:00Z"});
    api.put("tasks/a", task).await.expect(201);
    a_second_pause_is_no_change(&rig, &api, &shell).await;
    a_precondition_that_would_be_ignored_is_refused(&api).await;
    a_backfill_shows_its_size(&rig, &api, &shell).await;
    holidays_need_their_year_in_full(&api).await;
    a_stale_revision_of_a_control_is_refused(&api).await;
    a_stale_revision_of_a_task_is_refused(&rig, &api).await;
    a_numeric_weekday_is_explained(&api, &shell).await;
}

async fn a_second_pause_is_no_change(rig: &Rig, api: &Api, shell: &Shell) {
    assert_eq!(shell.ok("task resume a").await, "a: unchanged\n");
    for changed in ["true", "false"] {
        let answer = api.post("tasks/a/pause", Value::Null).await;
        assert_eq!((answer.status, answer.header("taskbell-changed")), (204, changed));
    }
    assert_eq!(shell.ok("task pause a").await, "a: unchanged\n");
    let bulk = api.post("bulk", json!({"action": "pause", "ids": ["a"]})).await.expect(200);
    assert_eq!(bulk["items"], json!([{"id": "a", "status": 204, "changed": false, "error": null}]));
    assert_eq!(rig.audit().await, ["token:admin|create|a", "token:admin|pause|a"]);
}

async fn a_precondition_that_would_be_ignored_is_refused(api: &Api) {
    for path in ["calendars/c?revison=z", "calendars/c?round=1", "calendars/c?type=job"] {
        api.put(path, json!({})).await.expect(400);
    }
    let mut bulk = json!({"action": "resume", "ids": ["a"]});
    for (path, body) in [
        ("tasks/a/resume?revison=z", Value::Null),
        ("tasks/a/resume?id=b", Value::Null),
        ("tasks?revision=z", json!({"type": "job"})),
        ("apply?revision=z", json!({"set": "s", "tasks": []})),
        ("bulk?revision=z", bulk.clone()),
    ] {
        api.post(path, body).await.expect(400);
    }
    bulk["seen"] = json!({"A": {"revision": "z"}});
    assert_eq!(api.post("bulk", bulk).await.expect(422)["field"], "seen");
}

/// The task is paused, so the backfill does not run.
async fn a_backfill_shows_its_size(rig: &Rig, api: &Api, shell: &Shell) {
    let day = api.read("tasks/a/backfill?from=2024-03-01&until=2024-03-01").await;
    let ends = ["2024-02-29T16:00:00Z", "2024-03-01T15:59:55Z"];
    assert_eq!(
        json!([day["rounds"], day["first"], day["last"]]),
        json!([17_280, ends[0], ends[1]])
    );

    let size = "6324480 rounds, from 2023-03-02 00:00:00 +08:00 to 2024-03-01 23:59:55 +08:00.";
    let range = json!({"from": "2023-03-02", "until": "2024-03-01"});
    let refusal = api.post("tasks/a/backfill", range.clone()).await.expect(422);
    assert!(refusal["message"].to_string().contains(size), "{refusal}");
    let bulk = api.post("bulk", json!({"action": "backfill", "ids": ["a"], "range": range})).await;
    assert_eq!(bulk.expect(200)["items"][0]["error"]["field"], "limit");
    let command = "task backfill a --from 2023-03-02 --until 2024-03-01";
    assert!(shell.exits(5, command, &[]).await.stderr.contains(size));
    assert_eq!(shell.exits(0, command, &["--dry-run"]).await.stdout, format!("a: {size}\n"));
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRequest").await, ["0"]);

    assert!(shell.exits(0, command, &["--limit", "6324480"]).await.stderr.contains(size));
    assert_eq!(shell.ok(command).await, "a: unchanged\n");
    assert_eq!(api.read("tasks/a").await["backfill"]["rounds"], 6_324_480);
    let why = shell.exits(8, "task why a", &[]).await.stdout;
    assert!(why.starts_with("It is paused. token:admin paused it "), "{why}");
    assert!(why.ends_with(&format!(" ago. Left to backfill: {size}\n")), "{why}");
    shell.ok("task cancel a").await;
}

async fn holidays_need_their_year_in_full(api: &Api) {
    for day in ["27-01-04", "01/02/27"] {
        let refusal = api.put("calendars/c", json!({"days_off": [day]})).await.expect(400);
        assert!(refusal["message"].to_string().contains(day), "{refusal}");
    }
    api.put("calendars/c", json!({"working_days": ["0027-01-04"]})).await.expect(422);
    let days = json!({"days_off": ["2027/1/4", "2027-01-05T00:00:00", "2027-01-06..2027-01-07"]});
    api.put("calendars/c", days).await.expect(204);
    let stored = [4, 5, 6, 7].map(|day| format!("2027-01-0{day}"));
    assert_eq!(api.list("calendars").await[0]["calendar"]["days_off"], json!(stored));
}

async fn a_stale_revision_of_a_control_is_refused(api: &Api) {
    let send = async |route: &str, revision: &Value, body: &Value, status| {
        let (method, path) = route.split_once(' ').unwrap();
        let path = format!("{path}?revision={}", revision.as_str().unwrap());
        api.call(method.parse::<Method>().unwrap(), &path, body.clone()).await.expect(status);
    };
    let worker =
        format!("POST workers/{}", escaped(api.list("workers").await[0]["id"].as_str().unwrap()));
    let (drain, enable) = (format!("{worker}/drain"), format!("{worker}/enable"));
    let rollout = |percent| json!({"version": "v2", "percent": percent});
    let none = json!("none");
    api.delete("calendars/c").await.expect(204);
    for (set, clear, [first, other], list, pointer) in [
        (
            "PUT calendars/c",
            "DELETE calendars/c",
            [json!({}), json!({"weekend": [1]})],
            "calendars",
            "/items/0/revision",
        ),
        (
            "PUT rollouts",
            "DELETE rollouts",
            [rollout(10), rollout(50)],
            "rollouts",
            "/items/0/revision",
        ),
        (
            "PUT limits/job",
            "DELETE limits/job",
            [json!({"runs": 1}), json!({"runs": 2})],
            "controls",
            "/revisions/limit/job",
        ),
        ("PUT hold", "DELETE hold", Default::default(), "controls", "/revisions/hold/"),
        (&drain, &enable, Default::default(), "workers", "/items/0/revision"),
    ] {
        let current = async || api.read(list).await.pointer(pointer).unwrap().clone();
        send(set, &none, &first, 204).await;
        let old = current().await;
        send(clear, &old, &Value::Null, 204).await;
        send(set, &old, &first, 409).await;
        send(set, &none, &other, 204).await;
        send(clear, &old, &Value::Null, 409).await;
        if first != other {
            send(set, &old, &first, 409).await;
            send(set, &none, &first, 409).await;
        }
        send(clear, &current().await, &Value::Null, 204).await;
    }
}

async fn a_stale_revision_of_a_task_is_refused(rig: &Rig, api: &Api) {
    let listed = api.list("tasks").await[0].take();
    api.put("tasks/a", json!({"type": "job", "data": {"do": [{"give_up": "no"}]}}))
        .await
        .expect(200);
    let old = format!("revision={}", listed["revision"].as_str().unwrap());
    api.delete(&format!("tasks/a?{old}")).await.expect(409);
    api.post(&format!("tasks/a/resume?{old}"), Value::Null).await.expect(409);
    let seen = json!({"a": {"revision": listed["revision"]}});
    let bulk = api.post("bulk", json!({"action": "delete", "ids": ["a"], "seen": seen})).await;
    assert_eq!(bulk.expect(200)["items"][0]["error"]["code"], "edited_meanwhile");

    let revision = api.read("tasks/a").await["revision"].take();
    let resume = format!("tasks/a/resume?revision={}", revision.as_str().unwrap());
    api.post(&resume, Value::Null).await.expect(204);
    rig.until_task("a", "4|1").await;
    api.post("tasks/a/run?round=1", Value::Null).await.expect(204);
    rig.until_task("a", "4|2").await;
    api.post("tasks/a/run?round=1", Value::Null).await.expect(409);

    let later =
        |data: u8| json!({"type": "job", "at": "2090-01-01T00:00:00Z", "data": {"n": data}});
    let as_listed = async |verb: &str| {
        let listed = api.list("tasks?search=later").await[0]["revision"].take();
        format!("tasks/later/{verb}?revision={}", listed.as_str().unwrap())
    };
    api.put("tasks/later", later(1)).await.expect(201);
    let run = as_listed("run").await;
    api.put("tasks/later", later(2)).await.expect(200);
    api.post(&run, Value::Null).await.expect(409);
    api.post(&as_listed("pause").await, Value::Null).await.expect(204);
    let resume = as_listed("resume").await;
    for verb in ["resume", "pause"] {
        api.post(&format!("tasks/later/{verb}"), Value::Null).await.expect(204);
    }
    api.post(&resume, Value::Null).await.expect(409);

    // Running a task early does not edit it, so applying the same definition does not run it again.
    api.post(&as_listed("run").await, Value::Null).await.expect(204);
    rig.until_task("later", "3|1").await;
    let mut task = later(2);
    task["id"] = json!("later");
    let applied = api.post("apply", json!({"set": "l", "tasks": [task]})).await.expect(200);
    assert_eq!(applied["items"][0]["fields"], json!(["set"]));
    assert_eq!(api.put("tasks/later", later(3)).await.expect(200)["state"], "done");
}

async fn a_numeric_weekday_is_explained(api: &Api, shell: &Shell) {
    let cron = "0 0 6 ? * 1";
    let task = json!({"id": "weekly", "type": "job", "cron": cron});
    let applied = api.post("apply", json!({"set": "s", "tasks": [task]})).await.expect(200);
    for note in [
        applied["items"][0]["cron_note"].to_string(),
        api.put("tasks/weekly", task).await.expect(200)["cron_note"].to_string(),
        api.read(&format!("fire-times?cron={}", escaped(cron))).await["cron_note"].to_string(),
        shell.exits(0, "task add --type job --json --cron", &[cron]).await.stderr,
    ] {
        assert!(note.contains("Sunday") && note.contains("Spring"), "{note}");
    }
}
