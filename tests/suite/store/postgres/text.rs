//! NUL, which PostgreSQL's text cannot hold, and letter case, which its locales disagree on.

use std::sync::Arc;

use serde_json::{Value, json};
use taskbell::{Context, Error, HandlerOptions, Schedule, Worker};
use taskbell_core::name::Name;

use super::{empty, rig_on};
use crate::services::DEADLINE;
use crate::support::api::each;
use crate::support::faults::one_attempt;
use crate::support::rig::in_seconds;

#[tokio::test]
async fn a_nul_in_an_error_or_a_log_is_replaced() {
    let rig = rig_on(empty().await).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    for ending in ["fail", "give_up", "panic"] {
        // This many lines go to `TaskLog`.
        let steps = json!(["effect", {"log": "l\0g"}, {"lines": [0, 2000]}, {"log": "e\0d"}, {ending: "b\0d"}]);
        rig.add(ending, json!({"do": steps}), one_attempt()).await;
    }
    rig.until("SELECT DISTINCT status FROM Task", &["4"]).await;
    let kept = "SELECT COUNT(*) FROM TaskHistory WHERE error LIKE '%b\u{fffd}d%' AND output LIKE '%e\u{fffd}d%'";
    assert_eq!(rig.sql(kept).await, ["3"]);
    assert!(api.get("tasks/fail/log").await.text.contains("l\u{fffd}g"));
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["0"]);
}

#[tokio::test]
async fn a_nul_in_json_is_kept() {
    let rig = rig_on(empty().await).await;
    let (_server, client) = tokio::join!(rig.server(), rig.client());
    let echo = async |_, cx: Context| {
        let data: Value = serde_json::from_str(cx.data_json())?;
        let stepped: Value = cx.step("echo", |_| async { Ok(data) }).await?;
        cx.checkpoint(&stepped).await?;
        cx.transaction::<sqlx::Postgres>().await?;
        cx.set_result([&stepped, cx.context_map()])
    };
    let worker = Worker::builder(client.clone(), Arc::new(()));
    let worker = worker.handle_raw("job", HandlerOptions::new(), echo).build().unwrap();
    let value = json!({"k\0": "a\0b \\u0000"});
    let draft = client.schedule_raw("job", &value, Schedule::now()).context(&value);
    let id = draft.save().await.unwrap().id;
    tokio::select! {
        result = client.wait_for_result::<Value>(&id, DEADLINE) => assert_eq!(result.unwrap(), json!([value, value])),
        stopped = worker.run_until(std::future::pending()) => panic!("{stopped:?}"),
    }
}

#[tokio::test]
async fn a_nul_in_an_id_or_a_name_reaches_no_other_task() {
    let rig = rig_on(empty().await).await.with_accounts();
    let ((_server, api), client) = tokio::join!(rig.api(), rig.client());
    rig.add("a\u{fffd}", Value::Null, json!({"nextTriggerTime": in_seconds(3600)})).await;
    let (id, draft) = ("a\0", |task_type| client.schedule_raw(task_type, (), Schedule::now()));
    let refusals = [
        draft("job").id(id).save().await.map(drop),
        draft("job").group(id).save().await.map(drop),
        draft("job").mutex(id).save().await.map(drop),
        draft("job").after_tasks([id]).save().await.map(drop),
        draft(id).save().await.map(drop),
        client.pause(id).await.map(drop),
        client.delete(id).await.map(drop),
        client.signal(id, "name", ()).await,
        client.signal("a", id, ()).await,
        client.wait_for_result(id, DEADLINE).await,
        client.operator("tester").run_now(id).await,
    ];
    for (at, refusal) in refusals.iter().enumerate() {
        assert!(matches!(refusal, Err(Error::Invalid(_))), "{at}: {refusal:?}");
    }

    for path in ["", "/why", "/log", "/steps", "/result"] {
        api.get(&format!("tasks/a%00{path}")).await.expect(404);
    }
    api.delete("tasks/a%00").await.expect(404);
    api.get("history?task=a%00").await.expect(400);
    api.delete("calendars/a%00").await.expect(400);
    api.post("tasks", json!({"id": id, "type": "job"})).await.expect(422);
    let bulk = api.post("bulk", json!({"action": "delete", "ids": [id]})).await.expect(200);
    assert!(bulk.to_string().contains("must not hold a NUL"), "{bulk}");
    assert_eq!(each(&api.list("tasks").await, "id"), ["a\u{fffd}"]);
    let traces = "SELECT status FROM Task UNION ALL SELECT 1 FROM TaskSignal UNION ALL SELECT 1 FROM TaskRequest";
    assert_eq!(rig.sql(traces).await, ["0"]);
}

#[tokio::test]
async fn capitals_fold_as_in_rust() {
    let rig = rig_on(empty().await).await;
    let capitals = ('A'..=char::MAX).filter(|letter| letter.to_lowercase().next() != Some(*letter));
    let text = format!("{}ßςé报", String::from_iter(capitals));
    let lowered = rig.sql(&format!("SELECT taskbell_lower('{text}')")).await;
    assert_eq!(lowered, [Name::fold(&text).as_str()]);

    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_TYPES", "οδοσ-iü")]));
    let columns =
        |mutex| json!({"type": "ΟΔΟΣ-İÜ\u{3000}", "mutexId": mutex, "options": {"ordered": true}});
    rig.add("first", json!({"attempts": [[{"fail": "once"}]]}), columns("ẞÄ")).await;
    rig.add("second", json!({}), columns("ßä")).await;
    rig.until_all_done().await;
    let attempts = "SELECT taskId FROM TaskHistory ORDER BY id";
    assert_eq!(rig.sql(attempts).await, ["first", "first", "second"]);
}

#[tokio::test]
async fn an_escaped_nul_in_the_options_hides_none_of_them() {
    let rig = rig_on(empty().await).await;
    let options = json!({"ordered": false, "description": "a\0b"});
    rig.add("a", json!({}), json!({"mutexId": "m", "options": options})).await;
    assert_eq!(rig.sql("SELECT orderKey, searchKey FROM Task").await, ["NULL|m a\u{fffd}b"]);
}
