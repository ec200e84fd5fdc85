//! How jobs end, and what their history shows.

use nix::sys::signal::Signal;
use serde_json::json;

use super::executor::{Library, reports, until_reports};
use super::recorder::Recorder;
use super::{LIVE_WORKERS, TOKEN, admin_url, rig, until_history, until_output, waits_for};
use crate::services::Engine;
use crate::support::rig::in_seconds;
use crate::support::shell::Shell;

on_each_executor!(
    a_sharded_round_completes_once_though_an_executor_is_killed + pyxxl,
    each_ending_on_an_executor_is_recorded_with_its_log + pyxxl,
);

async fn a_sharded_round_completes_once_though_an_executor_is_killed(library: Library) {
    let mut rig = rig(Engine::MySql, "4s").await;
    rig.app_settings += "slots = 2";
    let server = rig.server().await;
    let (victim, survivor) =
        (library.start(&rig, &server).await, library.start(&rig, &server).await);
    let columns = json!({"cronString": "0 0 3 1 1 ?", "nextTriggerTime": in_seconds(0),
        "options": {"shards": 4}});
    rig.add("nightly", waits_for("gate"), columns).await;
    for executor in [&victim, &survivor] {
        until_reports(&executor.process, "started gate", 2).await;
    }

    victim.process.signal(Signal::SIGKILL);
    rig.until(LIVE_WORKERS, &["1"]).await;
    rig.open_gate("gate");
    rig.until_task("nightly", "0|1").await;
    let successes = "SELECT round, shard FROM TaskHistory WHERE outcome = 'succeeded' ORDER BY 2";
    assert_eq!(rig.sql(successes).await, ["0|0", "0|1", "0|2", "0|3"]);
    let others = "SELECT outcome, LEFT(error, 34) FROM TaskHistory WHERE outcome <> 'succeeded'";
    assert_eq!(rig.sql(others).await, ["lost|the executor has stopped answering"; 2]);
    for shard in 0..4 {
        assert_eq!(survivor.process.log().matches(&format!("> ended gate {shard}/4")).count(), 1);
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

async fn each_ending_on_an_executor_is_recorded_with_its_log(library: Library) {
    let rig = rig(Engine::Sqlite, "10s").await;
    let server = rig.server().await;
    let mut executor = library.start(&rig, &server).await;
    let once = json!({"options": {"max_attempts": 1}});
    rig.add("done", waits_for("北京 'gate'"), json!({"options": {"shards": "broadcast"}})).await;
    rig.add("failed", json!({"handler": "fail"}), once.clone()).await;
    rig.add("unknown", json!({"handler": "nothing"}), once).await;
    rig.add("misfit", json!({}), json!({})).await;
    rig.add("deleted", waits_for("deleted"), json!({})).await;

    until_output(&rig, "done", "%started 北京 ''gate'' 0/1%").await;
    rig.open_gate("北京 'gate'");
    // Only now, because an executor's first job may take longer than this timeout to start.
    let options = json!({"options": {"timeout": "1s", "max_attempts": 1}});
    rig.add("slow", waits_for("slow"), options).await;
    until_reports(&executor.process, "started deleted", 1).await;
    rig.sql("DELETE FROM Task WHERE id = 'deleted'").await;
    let (trace, no_handler) = match library {
        Library::Pyxxl => ("Traceback", "handler nothing not found"),
        _ => ("at xxljob.Jobs.fail", "job handler [nothing] not found"),
    };
    let refusal = format!("the executor refused the job: {no_handler}");
    for (id, outcome, column, parts) in [
        ("done", "succeeded", "output", &["started 北京", "ended 北京", "\n{\"rows\":3}\n"][..]),
        ("failed", "failed", "output", &["line 1099\n", trace]),
        ("failed", "failed", "error", &["银行 is closed"]),
        ("unknown", "failed", "error", &[&refusal]),
        ("misfit", "gave_up", "error", &["missing field `handler`"]),
        ("deleted", "cancelled", "output", &["killed deleted"]),
        ("slow", "timed_out", "output", &["killed slow"]),
    ] {
        until_history(&rig, id, "outcome", &[outcome]).await;
        let text = rig.history(id, column).await.concat();
        parts.iter().for_each(|part| assert_eq!(text.matches(part).count(), 1, "{part}: {text}"));
    }
    let log = Shell::on_database(&rig).ok("task log failed").await;
    assert!(log.contains("line 12\n") && log.contains("line 1099\n"), "{log}");
    let error = rig.history("failed", "error").await.concat();
    assert!(error.lines().next().unwrap().ends_with("银行 is closed"), "{error}");

    executor.process.signal(Signal::SIGTERM);
    executor.process.exit().await;
    rig.until("SELECT COUNT(*) FROM TaskExecutor", &["0"]).await;
    assert_eq!(rig.sql(LIVE_WORKERS).await, ["0"]);
    assert!(!server.log().contains(&*TOKEN));
}

/// Java executors after 3.3 rename `run` and `logDateTim`, and require the app name in a header.
#[tokio::test]
async fn an_executor_without_run_gets_its_jobs_at_trigger() {
    let (rig, recorder) = (rig(Engine::Sqlite, "10s").await, Recorder::start().await);
    recorder.faults().renames_run = true;
    let server = rig.server().await;
    let executor = recorder.spawn(Library::NewJava, &rig, &admin_url(&server).await);
    rig.open_gate("open");
    for id in ["first", "second"] {
        rig.add(id, waits_for("open"), json!({})).await;
        until_history(&rig, id, "outcome", &["succeeded"]).await;
    }
    assert_eq!(reports(&executor, "started open"), 2);
    let jobs = recorder.calls(&["run", "trigger"]);
    let paths: Vec<_> = jobs.iter().map(|call| call.path.as_str()).collect();
    assert_eq!(paths, ["run", "trigger", "trigger"]);
    assert_eq!(recorder.calls(&["log"])[0].body["logDateTime"], jobs[1].body["logDateTime"]);
    let calls = recorder.calls(&["beat", "idleBeat", "trigger", "log"]);
    assert!(calls.iter().all(|call| call.headers["xxl-job-appname"] == "Job"));
}
