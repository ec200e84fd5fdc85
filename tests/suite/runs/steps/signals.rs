//! Each signal reaches its own task, once, whenever it comes.

use serde_json::json;

use super::waits::{HOUR, until_suspended};
use super::{add, with_worker};
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    signals_are_taken_in_order_whether_early_or_late,
    a_signal_that_races_with_the_wait_or_its_timeout_is_taken_or_kept,
    a_signal_never_reaches_a_later_task_with_the_same_id,
    bad_data_fails_the_run_and_is_kept,
);

on_each_server_engine!(a_signal_counts_when_it_commits_and_a_locked_task_delays_no_other);

const NEW_SIGNALS: &str = "SELECT COUNT(*) FROM TaskSignal WHERE isNew";

fn insertion(id: &str, name: &str, data: &str) -> String {
    format!("INSERT INTO TaskSignal (taskId, name, data) VALUES ('{id}', '{name}', '{data}')")
}

async fn signals_are_taken_in_order_whether_early_or_late(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let calls = json!(["gate", {"signal": ["early", HOUR]}, {"signal": ["late", HOUR]}]);
        add(&rig, "t", calls).await;
        app.until_gate("t").await;
        super::set_calls(
            &rig,
            "t",
            json!([{"signal": ["early", HOUR]}, {"signal": ["late", HOUR]}]),
        )
        .await;
        for (name, data) in [("Late", "0"), ("early ", " 1\r\n"), ("early", "2")] {
            rig.sql(&insertion("t", name, data)).await;
        }
        rig.until(NEW_SIGNALS, &["0"]).await;
        app.gate.notify_waiters();
        until_suspended(&rig, "t").await;
        rig.sql("INSERT INTO TaskSignal (taskId, name) VALUES ('t', 'late')").await;
        rig.until_task("t", "3|1").await;
        assert_eq!(app.events("t"), ["gate", "early = 1", "early = 1", "late = {}"]);
        assert_eq!(rig.sql("SELECT data FROM TaskSignal ORDER BY id").await, ["0", "2"]);

        // Shards share the task's signals.
        let calls = json!({"calls": [{"signal": ["go", HOUR]}]});
        rig.add("shards", calls, json!({"options": {"shards": 2}})).await;
        rig.until("SELECT state FROM TaskRun", &["suspended"; 2]).await;
        rig.sql(&insertion("shards", "go", "1")).await;
        rig.until("SELECT state FROM TaskRun", &["suspended"]).await;
        rig.sql(&insertion("shards", "go", "2")).await;
        rig.until_task("shards", "3|1").await;
        assert_eq!(app.events("shards"), ["go = 1", "go = 2"]);
    })
    .await;
}

async fn a_signal_that_races_with_the_wait_or_its_timeout_is_taken_or_kept(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        // The signal comes, and a server checks it, between the wait and the run's suspension.
        let wait = json!({"signal": ["go", HOUR]});
        add(&rig, "between", json!([{"try": wait}, "gate"])).await;
        app.until_gate("between").await;
        super::set_calls(&rig, "between", json!([wait])).await;
        rig.sql(&insertion("between", "go", "1")).await;
        rig.until(NEW_SIGNALS, &["0"]).await;
        app.gate.notify_waiters();
        rig.until_task("between", "3|1").await;

        let client = rig.client().await;
        for n in 0..30 {
            let id = format!("t{n}");
            add(&rig, &id, json!([{"signal": ["go", n]}, {"fail_in": [1, 2]}])).await;
            if n % 2 == 0 {
                rig.until(
                    &format!(
                        "SELECT MIN(name) FROM TaskStep WHERE taskId = '{id}' AND kind = 'signal'"
                    ),
                    &["go"],
                )
                .await;
            }
            client.signal(&id, "go", n).await.unwrap();
        }
        rig.until_all_done().await;
        let unread = rig.sql("SELECT taskId FROM TaskSignal").await;
        for n in 0..30 {
            let id = format!("t{n}");
            let mut events = app.events(&id);
            events.dedup();
            let expected =
                if unread.contains(&id) { "go timed out".into() } else { format!("go = {n}") };
            assert_eq!(events, [expected], "{id}");
        }
    })
    .await;
}

async fn a_signal_never_reaches_a_later_task_with_the_same_id(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let wait = json!([{"signal": ["go", HOUR]}]);
        add(&rig, "t", json!([{"once": ["a", []]}, {"delay": ["nap", HOUR]}])).await;
        until_suspended(&rig, "t").await;
        rig.sql(&insertion("t", "go", "1")).await;
        rig.sql("DELETE FROM Task").await;
        rig.sql(&insertion("t", "go", "2")).await;
        add(&rig, "t", json!([{"once": ["a", []]}, wait[0]])).await;
        rig.until("SELECT COUNT(*) FROM TaskHistory WHERE outcome = 'suspended'", &["2"]).await;
        rig.sql(&insertion("t", "go", "3")).await;
        rig.until_task("t", "3|1").await;
        assert_eq!(app.events("t"), ["a runs", "a = 1", "a runs", "a = 1", "a = 1", "go = 3"]);
    })
    .await;
}

#[tokio::test]
async fn a_signal_finds_its_task_when_the_clock_goes_back_or_the_task_has_no_order() {
    let rig = Rig::mysql().await;
    let at = |year: u32, sql: String| {
        format!("SET timestamp = UNIX_TIMESTAMP('{year}-01-01'); {sql}; SET timestamp = DEFAULT")
    };
    let data = json!({"calls": [{"signal": ["go", HOUR]}]});
    let task = |id: &str| {
        format!("INSERT INTO Task (id, type, dataMap, status) VALUES ('{id}', 'job', '{data}', 2)")
    };
    rig.sql(&at(2030, insertion("clock", "go", "1"))).await;
    rig.sql(&at(2029, task("clock"))).await;
    rig.sql(&at(2028, insertion("clock", "go", "2"))).await;
    // A server with a higher id has inserted these rows. Its clock was ahead for the task.
    let by_other_server = |table: &str, key: &str| {
        format!("UPDATE {table} SET insertOrder = insertOrder + (1 << 56) WHERE {key}")
    };
    rig.sql(&at(2030, task("failover"))).await;
    rig.sql(&by_other_server("Task", "id = 'failover'")).await;
    rig.sql(&task("switched back")).await;
    rig.sql(&insertion("switched back", "go", "2")).await;
    rig.sql(&insertion("reused", "go", "1")).await;
    rig.sql(&by_other_server("TaskSignal", "taskId <> 'clock'")).await;
    with_worker(&rig, Engine::MySql, async |app| {
        rig.until(NEW_SIGNALS, &["0"]).await;
        rig.sql(&task("reused")).await;
        for id in ["failover", "reused"] {
            rig.sql(&insertion(id, "go", "2")).await;
        }
        for (year, data) in [(2020, "1"), (2021, "2")] {
            rig.sql("DELETE FROM Task WHERE id = 'unordered'").await;
            rig.sql(&at(year, task("unordered"))).await;
            rig.sql("UPDATE Task SET insertOrder = NULL WHERE id = 'unordered'").await;
            rig.sql(&insertion("unordered", "go", data)).await;
            rig.until(NEW_SIGNALS, &["0"]).await;
        }
        rig.sql("UPDATE Task SET status = 0").await;
        rig.until_all_done().await;
        for id in ["clock", "failover", "switched back", "reused", "unordered"] {
            assert_eq!(app.events(id), ["go = 2"], "{id}");
        }
    })
    .await;
}

async fn a_signal_counts_when_it_commits_and_a_locked_task_delays_no_other(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        for id in ["slow", "locked", "other"] {
            add(&rig, id, json!([{"signal": ["go", HOUR]}])).await;
            until_suspended(&rig, id).await;
        }
        let lock = "UPDATE Task SET priority = 3 WHERE id = 'locked'";
        let mut user =
            rig.open_transaction(&format!("{}; {lock}", insertion("slow", "go", "1"))).await;
        let many = vec!["('locked', 'go', '2')"; 300].join(", ");
        rig.sql(&format!("INSERT INTO TaskSignal (taskId, name, data) VALUES {many}")).await;
        rig.sql(&insertion("other", "go", "3")).await;
        rig.until_task("other", "3|1").await;
        assert_eq!(app.events("slow"), [""; 0]);
        user.run("COMMIT").await.unwrap();
        rig.until_all_done().await;
        assert_eq!([app.events("slow"), app.events("locked")], [["go = 1"], ["go = 2"]]);
    })
    .await;
}

async fn bad_data_fails_the_run_and_is_kept(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        add(&rig, "t", json!([{"signal": ["go", HOUR]}])).await;
        let client = rig.client().await;
        let refused = client.signal("t", "go", "x".repeat(65_534)).await.unwrap_err();
        assert!(refused.to_string().contains("larger than 65535 bytes"), "{refused}");
        rig.sql(&insertion("t", "go", "{ok: true}")).await;
        rig.until_task("t", "4|1").await;
        let error = rig.history("t", "error").await.pop().unwrap();
        assert!(
            error.starts_with("step `go`: the signal's data") && error.contains("row 1 of"),
            "{error}"
        );
        rig.sql("UPDATE TaskSignal SET data = 'true'; UPDATE Task SET status = 0").await;
        rig.until_task("t", "3|2").await;
        assert_eq!(app.events("t"), ["go = true"]);
    })
    .await;
}
