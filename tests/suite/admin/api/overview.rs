//! The overview is clear only while all is well, and `why` gives the one cause.

use serde_json::{Value, json};

use crate::services::{Engine, eventually};
use crate::sql::{Session, refusing_trigger};
use crate::support::api::{Api, each};
use crate::support::rig::{Rig, ids, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    a_failing_type_is_named_while_it_is_retried,
    a_failed_round_is_named_until_it_is_mended
);

on_each_server_engine!(why_names_who_stopped_a_task_and_tells_a_locked_row_from_a_refused_write);

/// Waits until the overview has these issues, each as its kind and its count.
async fn until_issues(api: &Api, expected: &[&str]) -> Value {
    eventually(&format!("the issues are {expected:?}"), async || {
        let overview = api.read("overview").await;
        let issues = overview["concerns"].as_array()?.iter();
        let found =
            issues.map(|issue| format!("{} {}", issue["kind"].as_str().unwrap(), issue["count"]));
        (Vec::from_iter(found) == expected).then_some(overview)
    })
    .await
}

async fn a_failing_type_is_named_while_it_is_retried(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    for number in 0..12 {
        let error = if number < 9 {
            format!("order o-{number}: the bank timed out")
        } else {
            "no such account".into()
        };
        rig.add(
            &format!("a{number}"),
            json!({"attempts": [[{"fail": error}]]}),
            json!({"options": {"backoff": "1h"}}),
        )
        .await;
    }
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'delayed'", &["12"]).await;
    assert_eq!(until_issues(&api, &["failing 12"]).await["retrying"], 12);
    let detail = api.read("types/JOB").await;
    assert_eq!(
        each(&detail["causes"], "pattern"),
        ["order *: the bank timed out", "no such account"]
    );
    assert_eq!(
        (&detail["causes"][0]["attempts"], &detail["tasks"]["retrying"]),
        (&json!(9), &json!(12))
    );
    assert_eq!(api.read("history?error=order+*:+the+bank+timed+out").await["total"], 9);

    api.post("bulk", json!({"action": "retry", "ids": Vec::from_iter(ids("a", 12))}))
        .await
        .expect(200);
    rig.until_all_done().await;
    until_issues(&api, &[]).await;
    eventually("the type's runs are counted", async || {
        let types = api.list("types").await;
        (types[0]["succeeded"] == 12 && types[0]["failed_attempts"] == 12).then_some(())
    })
    .await;

    api.put("limits/job", json!({"runs": 1})).await.expect(204);
    rig.add_many(ids("b", 5), json!({"do": [{"gate": "never"}]}), json!({})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'", &["1"]).await;
    eventually("runs behind a limit are backlog", async || {
        (api.read("overview").await["blocked"] == 4).then_some(())
    })
    .await;
    assert_eq!(api.read("tasks?state=backlog").await["total"], 4);
    assert_eq!(api.read("tasks?state=executing").await["total"], 1);
}

async fn a_failed_round_is_named_until_it_is_mended(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let failing = json!({"do": [{"give_up": "the ledger is closed"}]});
    rig.add(
        "nightly",
        failing.clone(),
        json!({"cronString": "@yearly", "nextTriggerTime": in_seconds(0)}),
    )
    .await;
    rig.add_many(ids("once", 60), failing, json!({})).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE round = 1", &["61"]).await;
    until_issues(&api, &["failed 61"]).await;
    assert_eq!(api.list("tasks?search=nightly").await[0]["last_round_failed"], true);

    // Nothing that expires with time is left.
    rig.sql("DELETE FROM TaskMemo WHERE name IN ('failures', 'outcomes'); UPDATE Task SET dataMap = '{}'").await;
    let overview = until_issues(&api, &["failed 61"]).await;
    assert!(
        overview["concerns"][0]["sentence"].as_str().unwrap().ends_with("the ledger is closed")
    );
    api.delete("tasks/once0").await.expect(204);
    api.post("bulk-actions", json!({"action": "rerun", "filter": {"state": "failed"}}))
        .await
        .expect(201);
    assert_eq!(until_issues(&api, &["failed 1"]).await["concerns"][0]["tasks"], json!(["nightly"]));
    api.post("tasks/nightly/rerun", Value::Null).await.expect(204);
    until_issues(&api, &[]).await;
}

async fn why_names_who_stopped_a_task_and_tells_a_locked_row_from_a_refused_write(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    rig.add_many(ids("a", 3), json!({}), json!({"nextTriggerTime": "2090-01-01"})).await;
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let says = async |id: &str, words: &str| {
        let poll = async || {
            api.read(&format!("tasks/{id}/why")).await["sentence"]
                .as_str()?
                .contains(words)
                .then_some(())
        };
        eventually(&format!("why {id} says {words}"), poll).await
    };
    api.acting_as("operator").post("tasks/a0/pause", Value::Null).await.expect(204);
    says("a0", "It is paused. token:operator paused it").await;
    api.post("tasks/a0/resume", Value::Null).await.expect(204);
    rig.sql("UPDATE Task SET status = 2 WHERE id = 'a0'").await;
    assert_eq!(api.read("tasks/a0/why").await["sentence"], "It is paused.");
    api.acting_as("root").put("hold?type=job", Value::Null).await.expect(204);
    api.put("hold?type=other", Value::Null).await.expect(204);
    says("a1", "token:root set the hold").await;

    rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{}'", in_seconds(-60))).await;
    rig.sql(&refusing_trigger(engine, "NEW.id = 'a2'")).await;
    let mut user = Session::open(&rig.db).await.unwrap();
    user.run("BEGIN; SELECT id FROM Task WHERE id = 'a1' FOR UPDATE").await.unwrap();
    api.delete("hold?type=job").await.expect(204);
    says("a1", "a transaction holds its row.").await;
    says("a2", "the server fails to queue it").await;
}
