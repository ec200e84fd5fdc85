//! Workers that reconnect, stop responding or miss a message.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::rig;
use crate::on_each_server_engine;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually, redis_url, zookeeper_url};
use crate::support::gateway_client::{GatewayClient, Transport, refusal, reg};
use crate::support::rig::Rig;
use crate::support::shell::Shell;

on_each_server_engine!(
    a_reconnecting_worker_keeps_its_lock_in_the_table,
    a_takeover_does_not_wait_for_a_log_that_is_locked,
    a_takeover_does_not_wait_for_a_log_that_fails_to_be_read,
    a_server_that_cannot_take_over_a_step_records_nothing_for_it,
    a_server_that_loses_the_database_disconnects_its_workers_in_time,
);

async fn a_worker_keeps_its_run_and_mutex_across_servers(engine: Engine, lock_url: Option<String>) {
    let rig = Rig { lock_url, ..rig(engine).await.0 };
    let (first, second) = (rig.server().await, rig.server().await);
    let (mut peer, _) = GatewayClient::working(&first, Transport::Socket, json!({})).await;
    rig.add("held", json!({}), json!({"mutexId": "m"})).await;
    let run = peer.next("run").await;
    let id = run["run_id"].as_str().unwrap();
    peer.ok("log", json!({"run_id": id, "lines": ["before"]})).await;
    rig.until("SELECT taskId FROM TaskRun WHERE output LIKE '%before%'", &["held"]).await;
    rig.add("waiter", json!({}), json!({"mutexId": "m"})).await;
    let waiter = "SELECT state FROM TaskRun WHERE taskId = 'waiter'";
    rig.until(waiter, &["parked"]).await;

    let stranger = json!({"instance": "another one", "runs": [id]});
    let (mut stranger, reply) = GatewayClient::working(&second, Transport::Socket, stranger).await;
    assert_eq!(reply["runs"], json!({}));
    stranger.ok("bye", Value::Null).await;

    // Reconnect to the same server, then to the other while the first still holds the run, then
    // back, and to the other again.
    let mut sessions = Vec::new();
    for (step, server) in [&first, &second, &first, &second].into_iter().enumerate() {
        if step == 3 {
            first.signal(Signal::SIGKILL);
        }
        let listed = json!({"runs": [id, "1", "junk"]});
        let (peer, reply) = GatewayClient::working(server, Transport::Polling, listed).await;
        assert_eq!(reply["runs"].as_object().unwrap().keys().collect::<Vec<_>>(), [id]);
        sessions.push(peer);
    }
    assert_eq!(peer.next("error").await["code"], "no_session");
    let expiry = "SELECT wakeAt FROM TaskRun WHERE taskId = 'held'";
    let taken_over = rig.sql(expiry).await;
    eventually("the lease is renewed", async || (rig.sql(expiry).await > taken_over).then_some(()))
        .await;
    rig.until(waiter, &["parked"]).await;

    let mut peer = sessions.pop().unwrap();
    peer.ok("log", json!({"run_id": id, "lines": ["after"]})).await;
    peer.end(&run, "succeeded").await;
    let columns = "attempt, outcome, fencingToken, output LIKE '%before%after%'";
    assert_eq!(rig.history("held", columns).await, [format!("1|succeeded|{id}|1")]);
    assert_eq!(peer.next("run").await["task_id"], "waiter");
}

#[tokio::test]
async fn a_reconnecting_worker_keeps_its_lock_in_redis() {
    a_worker_keeps_its_run_and_mutex_across_servers(Engine::MySql, Some(redis_url())).await;
}

#[tokio::test]
async fn a_reconnecting_worker_keeps_its_lock_in_zookeeper() {
    a_worker_keeps_its_run_and_mutex_across_servers(Engine::MySql, Some(zookeeper_url())).await;
}

async fn a_reconnecting_worker_keeps_its_lock_in_the_table(engine: Engine) {
    a_worker_keeps_its_run_and_mutex_across_servers(engine, None).await;
}

/// `fault` makes `TaskLog` unreadable until `repair`. Meanwhile each of `kills` ends a read of it.
async fn a_run_and_its_log_outlast_a_takeover(
    engine: Engine,
    [fault, repair]: [&str; 2],
    kills: &[&str],
    warning: Option<&str>,
) {
    let (rig, transport) = rig(engine).await;
    let (first, second) = tokio::join!(rig.server(), rig.server());
    let (mut peer, _) = GatewayClient::working(&first, transport, json!({})).await;
    rig.add("t", json!({}), json!({})).await;
    let run = peer.next("run").await;
    let lines = Vec::from_iter((0..2000).map(|number| format!("line {number}")));
    peer.ok("log", json!({"run_id": run["run_id"], "lines": lines[..1000]})).await;
    rig.until("SELECT COUNT(*) FROM TaskLog WHERE content LIKE '%line 999%'", &["1"]).await;
    rig.until("SELECT taskId FROM TaskRun WHERE output LIKE '%line 999%'", &["t"]).await;
    drop(first);

    let mut user = rig.open_transaction(fault).await;
    let listed = json!({"runs": [run["run_id"]]});
    let (mut peer, _) = GatewayClient::working(&second, transport, listed).await;
    peer.ok("log", json!({"run_id": run["run_id"], "lines": lines[1000..]})).await;
    let mut killed = Vec::new();
    for kill in kills {
        let readers = engine.pick(
            "SELECT id FROM information_schema.PROCESSLIST \
             WHERE db = DATABASE() AND info LIKE 'SELECT endsAt%'",
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() \
             AND wait_event = 'relation' AND query LIKE '%SELECT endsAt%'",
        );
        let kill_next = async || {
            let reader = rig.sql(readers).await.into_iter().find(|id| !killed.contains(id))?;
            // A read that has timed out may be gone by now.
            user.run(&kill.replace("ID", &reader)).await.ok().map(|_| reader)
        };
        let reader = eventually("it reads the log's end", kill_next).await;
        killed.push(reader);
    }
    if let Some(warning) = warning {
        second.wait_for_log(warning).await;
    }
    user.run(repair).await.unwrap();

    rig.until("SELECT COUNT(*) FROM TaskLog WHERE content LIKE '%line 1999%'", &["1"]).await;
    peer.end(&run, "succeeded").await;
    let log = Shell::on_database(&rig).ok("task log t").await;
    let without_times = log.lines().map(|line| line.split_once(' ').unwrap_or_default().1);
    assert!(without_times.eq(&lines), "{log}");
}

async fn a_takeover_does_not_wait_for_a_log_that_is_locked(engine: Engine) {
    let lock =
        engine.pick(["LOCK TABLES TaskLog WRITE", "UNLOCK TABLES"], ["LOCK TaskLog", "COMMIT"]);
    let kills = engine.pick(
        ["KILL CONNECTION ID", "KILL QUERY ID"],
        ["SELECT pg_terminate_backend(ID)", "SELECT pg_cancel_backend(ID)"],
    );
    a_run_and_its_log_outlast_a_takeover(engine, lock, &kills, None).await;
}

async fn a_takeover_does_not_wait_for_a_log_that_fails_to_be_read(engine: Engine) {
    let rename =
        ["ALTER TABLE TaskLog RENAME TO Moved; COMMIT", "ALTER TABLE Moved RENAME TO TaskLog"];
    a_run_and_its_log_outlast_a_takeover(engine, rename, &[], Some("cannot store logs")).await;
}

async fn a_server_that_cannot_take_over_a_step_records_nothing_for_it(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let (first, second) = tokio::join!(rig.server(), rig.server());
    let types = json!([{"type": "job", "after_round": true}]);
    let (mut peer, _) = GatewayClient::working(&first, transport, json!({"types": types})).await;
    rig.add("t", json!({}), json!({})).await;
    let shard = peer.next("run").await;
    peer.end(&shard, "succeeded").await;
    let after = peer.next("run").await;

    // Without the shard's result, the step cannot be resumed.
    rig.sql("DELETE FROM TaskHistory").await;
    let listed = json!({"types": types, "runs": [after["run_id"]]});
    let (_, reply) = GatewayClient::working(&second, transport, listed).await;
    assert_eq!(reply["runs"], json!({}));
    peer.end(&after, "succeeded").await;
    assert_eq!(rig.history("t", "step, outcome").await, ["after|succeeded"]);
}

#[tokio::test]
async fn a_run_that_was_never_sent_is_handed_back_when_the_token_changes() {
    let (mut rig, transport) = rig(Engine::Sqlite).await;
    let server = rig.server().await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    rig.add("sent", json!({}), json!({})).await;
    peer.next("run").await;
    rig.add("unsent", json!({}), json!({})).await;
    let states = "SELECT taskId, state FROM TaskRun ORDER BY taskId";
    rig.until(states, &["sent|leased", "unsent|leased"]).await;

    rig.app_settings = "gateway_token = 'quite-another-token'".into();
    rig.configure("");
    rig.until(states, &["sent|leased", "unsent|queued"]).await;
    assert!(rig.sql("SELECT outcome FROM TaskHistory").await.is_empty());
    assert!(peer.refused("heartbeat", json!({})).await.starts_with("no_session"));
}

#[tokio::test]
async fn runs_that_a_heartbeat_does_not_list_are_lost() {
    let (rig, transport) = rig(Engine::MySql).await;
    let rig = Rig { lease: "6s", ..rig };
    let server = rig.server().await;
    rig.add_many(["kept".into(), "missed".into()], json!({}), json!({})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["2"]).await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    let runs = [peer.next("run").await, peer.next("run").await];
    let kept =
        runs.iter().find(|run| run["task_id"] == "kept").unwrap()["run_id"].as_str().unwrap();

    eventually("the gateway drops the unlisted run", async || {
        let reply = peer.ok("heartbeat", json!({"runs": [kept]})).await;
        reply["runs"].as_object().unwrap().keys().eq([kept]).then_some(())
    })
    .await;
    server.wait_for_log("the worker timed out").await;
    let history = "SELECT taskId, outcome FROM TaskHistory ORDER BY id";
    rig.until(history, &["missed|lost", "kept|lost"]).await;
    let (_, reply) = GatewayClient::working(&server, transport, json!({"runs": [kept]})).await;
    assert_eq!(reply["runs"], json!({}));
}

async fn a_server_that_loses_the_database_disconnects_its_workers_in_time(engine: Engine) {
    let rig = Rig { lease: "6s", ..rig(engine).await.0 };
    let (second, proxy) = tokio::join!(rig.server(), Proxy::to(&rig.db.url));
    let path = rig.folder.join("proxied.toml");
    let settings = std::fs::read_to_string(rig.configure("")).unwrap();
    std::fs::write(&path, settings.replace(&rig.db.url, &proxy.url)).unwrap();
    let first = Process::start("taskbell", &["server", "--config", path.to_str().unwrap()], &[]);
    rig.add("slow", json!({}), json!({"mutexId": "m", "options": {"timeout": "1ms"}})).await;
    let (mut peer, _) = GatewayClient::working(&first, Transport::Polling, json!({})).await;
    let run = peer.next("run").await;
    let listed = json!({"runs": [run["run_id"]]});

    // The server repeats a cancel, in case the first was lost.
    let mut heartbeater = GatewayClient::to(&first, Transport::Polling).await;
    heartbeater.session = peer.session.clone();
    let beating = eventually("the session ends", async || {
        (heartbeater.ask("heartbeat", listed.clone()).await["msg_type"] == "error").then_some(())
    });
    let listening = async {
        assert_eq!(peer.next("cancel").await, peer.next("cancel").await);
        proxy.stall();
        loop {
            let mut messages = peer.receive().await.unwrap().into_iter();
            if let Some(error) = messages.find(|message| message["msg_type"] == "error") {
                return refusal(&error);
            }
        }
    };
    assert!(tokio::join!(beating, listening).1.starts_with("no_session"));
    first.wait_for_log("has ended: the server cannot reach the app's database").await;
    let (_, reply) = GatewayClient::working(&second, Transport::Socket, listed).await;
    assert!(reply["runs"].get(run["run_id"].as_str().unwrap()).is_some(), "{reply}");
}

#[tokio::test]
async fn a_worker_outlives_a_change_of_the_servers_lock_service() {
    let (mut rig, transport) = rig(Engine::Sqlite).await;
    let old = rig.server().await;
    rig.lock_url = Some(redis_url());
    let new = rig.server().await;
    old.wait_for_log("lock_url was changed, which takes effect at the next start").await;
    let (mut peer, _) = GatewayClient::working(&old, transport, json!({})).await;

    let mut again = GatewayClient::connected(&new, transport).await;
    assert!(again.refused("reg", reg(json!({}))).await.starts_with("unavailable: lock_url: "));
    peer.ok("bye", json!({})).await;
    again.ok("reg", reg(json!({}))).await;
}
