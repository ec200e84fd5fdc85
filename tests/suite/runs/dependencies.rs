//! The `after` option.

use serde_json::json;
use taskbell::Schedule;

use crate::on_each_engine;
use crate::services::Engine;
use crate::sql::date_of;
use crate::support::rig::{Rig, ids};

on_each_engine!(
    a_task_runs_once_when_all_its_parents_have_succeeded,
    a_transaction_links_only_a_few_tasks_to_their_parents,
    parents_that_end_together_trigger_their_child_once,
    parents_with_a_delay_trigger_a_round_each_time_that_all_have_run,
    a_cycle_is_refused_and_a_missing_parent_is_reported,
    a_waiting_task_follows_edits_to_its_row,
    an_edit_of_after_is_found_by_the_poll,
);

fn after(parents: &[&str]) -> serde_json::Value {
    json!({"options": {"after": parents}})
}

async fn a_task_runs_once_when_all_its_parents_have_succeeded(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add("early", json!({}), json!({})).await;
    rig.until_task("early", "3|1").await;
    rig.add("last", json!({}), json!({"options": {"after": "join"}})).await;
    rig.add("join", json!({}), after(&["early", "fails"])).await;
    rig.add("fails", json!({"do": [{"give_up": "no"}]}), json!({})).await;
    rig.until_task("fails", "4|1").await;
    rig.run_barrier_task().await;
    let skipped = r#"skipped|it runs after "fails", whose round failed"#;
    rig.until("SELECT outcome, note FROM TaskHistory WHERE taskId = 'join'", &[skipped]).await;
    assert!(rig.starts("join").is_empty());

    rig.sql("UPDATE Task SET dataMap = NULL").await;
    operator.rerun("fails", 0).await.unwrap();
    rig.until_task("last", "3|1").await;
    rig.until_task("join", "3|1").await;
    rig.sql("DELETE FROM Task").await;
    rig.until("SELECT COUNT(*) FROM TaskLink", &["0"]).await;
}

/// Linking a task takes several statements. One transaction for all tasks would hold SQLite's write
/// lock for too long for lease renewals, and on a busy machine would always time out.
async fn a_transaction_links_only_a_few_tasks_to_their_parents(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add_many(ids("c", 100), json!({}), json!({"options": {"after": ["parent"]}})).await;
    let store = rig.store().await;
    let group = store.runs().due_work().await.unwrap().due.remove(0);
    let linked = store.runs().open_rounds(&[(group, 1000)]).await.unwrap().rows;
    assert!((1..=25).contains(&linked), "{linked}");
}

async fn parents_that_end_together_trigger_their_child_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker());
    let _second_server = rig.server().await;
    let rows = (0..100).map(|n| {
        format!(r#"('c{n}', 'job', '{{"after": ["a{n}", "b{n}"]}}'), ('a{n}', 'job', NULL)"#)
    });
    let insert = format!(
        "INSERT INTO Task (id, type, options) VALUES {}",
        rows.collect::<Vec<_>>().join(", ")
    );
    rig.add_many(ids("b", 100), json!({"do": ["effect"]}), json!({})).await;
    rig.sql(&insert).await;
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT round, COUNT(*) FROM Task GROUP BY 1").await, ["1|300"]);
    rig.until("SELECT COUNT(*) FROM TaskLink WHERE fresh = 1 OR state = 'met'", &["0"]).await;

    let order: Vec<_> = rig.event_log().into_iter().map(|entry| entry.task).collect();
    assert_eq!(order.len(), 600);
    for n in 0..100 {
        let start = order.iter().position(|id| *id == format!("c{n}"));
        let end = |parent| order.iter().rposition(|id| *id == format!("{parent}{n}"));
        assert!(end("a").max(end("b")) < start);
    }
}

async fn parents_with_a_delay_trigger_a_round_each_time_that_all_have_run(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let columns = json!({"cronString": "@delay 1h", "nextTriggerTime": "2098-01-01"});
    rig.add_many(["a".into(), "b".into()], json!({}), columns).await;
    let child = rig.client().await.schedule_raw("job", (), Schedule::now()).id("child");
    child.after_tasks(["a", "b"]).declare().await.unwrap();
    rig.until("SELECT COUNT(*) FROM TaskLink", &["2"]).await;

    for (parent, rounds, child) in
        [("a", 1, "0|0"), ("a", 2, "0|0"), ("b", 1, "0|1"), ("b", 2, "0|1"), ("a", 3, "0|2")]
    {
        operator.run_now(parent).await.unwrap();
        rig.until_task(parent, &format!("0|{rounds}")).await;
        rig.until("SELECT COUNT(*) FROM TaskLink WHERE fresh = 1", &["0"]).await;
        rig.until_task("child", child).await;
    }

    // A paused task remembers which parents have run, and runs once when it is resumed.
    rig.sql("UPDATE Task SET status = 2 WHERE id = 'child'").await;
    for (parent, state) in [("a", "0|4"), ("b", "0|3"), ("a", "0|5"), ("b", "0|4")] {
        operator.run_now(parent).await.unwrap();
        rig.until_task(parent, state).await;
    }
    rig.until("SELECT round FROM Task ORDER BY id", &["5", "4", "2"]).await;
    rig.sql("UPDATE Task SET status = 0 WHERE id = 'child'").await;
    rig.until_task("child", "0|3").await;
}

async fn a_cycle_is_refused_and_a_missing_parent_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    for (id, parent) in [("a", "b"), ("b", "c"), ("c", "a"), ("self", "self"), ("waits", "tpyo")] {
        rig.add(id, json!({}), after(&[parent])).await;
    }
    let server = rig.server().await;
    rig.until("SELECT status FROM Task ORDER BY id", &["5", "5", "5", "5", "0"]).await;
    assert_eq!(
        rig.history("a", "error").await,
        ["options: after: this is a cycle: a after b after c after a"]
    );
    server.wait_for_log(r#"task "waits" runs after "tpyo", which is missing or invalid"#).await;

    let closing = rig.client().await.schedule_raw("job", (), Schedule::now()).id("tpyo");
    let error = closing.after_tasks(["waits"]).save().await.unwrap_err();
    assert_eq!(error.to_string(), "options: after: this is a cycle: tpyo after waits after tpyo");
}

async fn a_waiting_task_follows_edits_to_its_row(engine: Engine) {
    let rig = Rig::new(engine).await;
    let operator = rig.operator().await;
    operator.hold(taskbell::Scope::Type("held")).await.unwrap();
    rig.add_many(["a".into(), "b".into()], json!({}), json!({"cronString": "0 0 0 1 1 ? 2098"}))
        .await;
    rig.add(
        "unrun",
        json!({}),
        json!({"cronString": "@daily", "options": {"until": "2020-01-01"}}),
    )
    .await;
    rig.add_many(["postponed", "bounded", "moved"].map(String::from), json!({}), after(&["a"]))
        .await;
    rig.add("held", json!({}), json!({"type": "held", "options": {"after": "a"}})).await;
    let _processes = rig.server_and_worker().await;
    rig.until_task("unrun", "3|0").await;
    rig.add("orphan", json!({}), after(&["unrun"])).await;
    rig.until("SELECT COUNT(*) FROM TaskLink", &["5"]).await;

    rig.sql(
        r#"UPDATE Task SET nextTriggerTime = '2090-01-01' WHERE id = 'postponed';
           UPDATE Task SET firstTriggerTime = '2090-01-01' WHERE id = 'bounded';
           UPDATE Task SET options = '{"after": "b"}' WHERE id = 'moved'"#,
    )
    .await;
    rig.until("SELECT parentId FROM TaskLink WHERE childId = 'moved'", &["b"]).await;
    operator.run_now("a").await.unwrap();
    rig.until("SELECT childId FROM TaskLink ORDER BY 1", &["held", "moved", "orphan"]).await;
    let later = "SELECT nextTriggerTime FROM Task WHERE id IN ('postponed', 'bounded')";
    rig.until(later, &["2090-01-01 00:00:00.000"; 2]).await;
    operator.release(taskbell::Scope::Type("held")).await.unwrap();
    rig.until_task("held", "1|0").await;
    assert!(rig.event_log().iter().all(|entry| entry.task == "a"));
}

/// The test runs only the operations of a poll, and not the slower scan of all links.
async fn an_edit_of_after_is_found_by_the_poll(engine: Engine) {
    let rig = Rig::new(engine).await;
    let store = rig.store().await;
    let poll = async || {
        for _ in 0..3 {
            let groups =
                store.runs().due_work().await.unwrap().due.into_iter().map(|group| (group, 10));
            _ = store.runs().open_rounds(&groups.collect::<Vec<_>>()).await.unwrap();
        }
    };
    rig.add_many(["moved", "timed", "freed"].map(String::from), json!({}), after(&["a"])).await;
    poll().await;
    rig.sql(
        r#"UPDATE Task SET options = '{"after": "b"}' WHERE id = 'moved';
           UPDATE Task SET options = NULL, cronString = '0 0 0 1 1 ? 2098' WHERE id = 'timed';
           UPDATE Task SET options = NULL WHERE id = 'freed'"#,
    )
    .await;
    poll().await;
    assert_eq!(rig.sql("SELECT parentId FROM TaskLink WHERE childId = 'moved'").await, ["b"]);
    let time =
        &format!("SELECT {} FROM Task WHERE id = 'timed'", date_of(engine, "nextTriggerTime"));
    assert_eq!(rig.sql(time).await, ["2098-01-01"]);
    assert_eq!(rig.sql("SELECT taskId FROM TaskRun").await, ["freed"]);
}
