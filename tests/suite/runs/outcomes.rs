//! What happens after a handler succeeds, fails, snoozes, panics or times out.

use jiff::SignedDuration;
use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::services::Engine;
use crate::sql::sleep;
use crate::support::rig::{Rig, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    failures_are_retried_with_a_doubling_backoff,
    a_run_fails_when_its_attempts_are_used_up,
    a_snooze_costs_no_attempt_and_giving_up_ends_the_run,
    a_panic_fails_only_its_attempt,
    a_nul_in_an_error_or_in_output_harms_nothing,
    a_timeout_cancels_the_handler_and_then_drops_it,
    a_handlers_writes_commit_with_its_completion_or_not_at_all,
);

on_each_server_engine!(a_timeout_ends_a_query_that_the_handler_left_running);

async fn failures_are_retried_with_a_doubling_backoff(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script =
        json!({"attempts": [[{"output": "so far"}, {"fail": "first"}], [{"fail": "null"}]]});
    rig.add("a", script, json!({"options": {"backoff": "400ms"}})).await;
    rig.until_task("a", "3|1").await;

    let expected = ["1|failed|first|so far|1", "2|failed|null|NULL|1", "3|succeeded|NULL|NULL|0"];
    assert_eq!(
        rig.history("a", "attempt, outcome, error, output, retryAt IS NOT NULL").await,
        expected
    );
    for (pair, min) in rig.starts("a").windows(2).zip([400, 800]) {
        assert!(pair[1].at.duration_since(pair[0].at) >= SignedDuration::from_millis(min));
        assert!(pair[1].token > pair[0].token && pair[1].scheduled_at == pair[0].scheduled_at);
    }
}

async fn a_run_fails_when_its_attempts_are_used_up(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"do": [{"fail": "no"}]});
    rig.add("default", script.clone(), json!({"options": {"backoff": "0s"}})).await;
    rig.add("two", script.clone(), json!({"options": {"max_attempts": 2}})).await;
    rig.add(
        "cron",
        script,
        json!({"cronString": "0 0 0 1 1 ? 2099", "nextTriggerTime": in_seconds(0)}),
    )
    .await;
    rig.until(
        "SELECT id, status, round FROM Task ORDER BY id",
        &["cron|0|1", "default|4|1", "two|4|1"],
    )
    .await;
    assert_eq!(["default", "two", "cron"].map(|id| rig.starts(id).len()), [10, 2, 3]);
}

async fn a_snooze_costs_no_attempt_and_giving_up_ends_the_run(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"attempts": [[{"snooze": 300}], [{"snooze": 0}]]});
    rig.add("snooze", script, json!({"options": {"max_attempts": 1}})).await;
    rig.add("quit", json!({"do": [{"give_up": "tenant is gone"}]}), json!({})).await;
    rig.until("SELECT id, status FROM Task ORDER BY id", &["quit|4", "snooze|3"]).await;

    assert_eq!(rig.history("snooze", "outcome").await, ["snoozed", "snoozed", "succeeded"]);
    let starts = rig.starts("snooze");
    assert!(starts[1].at.duration_since(starts[0].at) >= SignedDuration::from_millis(300));
    assert_eq!(rig.history("quit", "outcome, error").await, ["gave_up|tenant is gone"]);
}

async fn a_panic_fails_only_its_attempt(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("bystander", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("bystander").await;
    rig.add("a", json!({"attempts": [[{"panic": "oh no"}]]}), json!({})).await;
    rig.until_task("a", "3|1").await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(
        rig.history("a", "outcome, error").await,
        ["failed|panicked: oh no", "succeeded|NULL"]
    );
    assert_eq!(rig.history("bystander", "outcome").await, ["succeeded"]);
}

async fn a_nul_in_an_error_or_in_output_harms_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let first = json!(["effect", {"log": "a\0b"}, {"fail": "c\0d"}]);
    rig.add("a", json!({"attempts": [first], "do": ["effect", {"output": "e\0f"}]}), json!({}))
        .await;
    rig.until_task("a", "3|1").await;
    let stored = if engine == Engine::Postgres { '\u{fffd}' } else { '\0' };
    let history = rig.history("a", "outcome, error, output").await;
    assert!(history[0].starts_with(&format!("failed|c{stored}d|")), "{history:?}");
    assert_eq!(history[1..], [format!("succeeded|NULL|e{stored}f")]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2"]);
}

async fn a_timeout_cancels_the_handler_and_then_drops_it(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let script = json!({"attempts": [[{"gate": "never"}], [{"deaf_gate": "never"}]]});
    rig.add("a", script, json!({"options": {"timeout": "300ms", "max_attempts": 2}})).await;
    rig.until_task("a", "4|1").await;
    assert_eq!(rig.history("a", "outcome, error").await, ["timed_out|timed out after 300ms"; 2]);
    let events: Vec<_> = rig.event_log().iter().map(|entry| entry.event).collect();
    use Event::{SawCancel, Started, Stopped};
    assert_eq!(events, [Started, SawCancel, Stopped, Started, Stopped]);
}

async fn a_handlers_writes_commit_with_its_completion_or_not_at_all(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, mut worker) = rig.server_and_worker().await;
    let attempts = json!([
        ["effect", {"fail": "no"}],
        ["effect", {"panic": "no"}],
        ["effect", {"snooze": 0}],
        ["effect", {"sql": "ROLLBACK"}],
        ["effect", "kill_worker"],
    ]);
    rig.add("a", json!({"attempts": attempts, "do": ["effect", "effect"]}), json!({})).await;
    worker.exit().await;
    let _successor = rig.worker().await;
    rig.until_task("a", "3|1").await;
    let outcomes = ["failed", "failed", "snoozed", "failed", "lost", "succeeded"];
    assert_eq!(rig.history("a", "outcome").await, outcomes);
    assert_eq!(rig.sql("SELECT task, attempt FROM Effect").await, ["a|6", "a|6"]);
}

#[tokio::test]
async fn a_handler_that_turns_autocommit_on_does_not_complete_its_run() {
    let rig = Rig::mysql().await;
    let _processes = rig.server_and_worker().await;
    let first = json!(["effect", {"sql": "ROLLBACK"}, {"sql": "SET autocommit = 1"}]);
    rig.add("a", json!({"attempts": [first], "do": ["effect"]}), json!({})).await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome").await, ["failed", "succeeded"]);
    assert_eq!(rig.sql("SELECT task, attempt FROM Effect").await, ["a|2"]);
}

async fn a_timeout_ends_a_query_that_the_handler_left_running(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.sql(
        "CREATE TABLE Account (id int PRIMARY KEY, balance int); INSERT INTO Account VALUES (1, 0)",
    )
    .await;
    let pay = json!({"sql": "UPDATE Account SET balance = balance + 1"});
    let endless = format!("SELECT {}", sleep(engine, 600.0));
    let script = json!({"attempts": [[pay, {"sql": endless}]], "do": [pay]});
    rig.add("a", script, json!({"options": {"timeout": "2s"}})).await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome").await, ["timed_out", "succeeded"]);
    assert_eq!(rig.sql("SELECT balance FROM Account").await, ["1"]);
}
