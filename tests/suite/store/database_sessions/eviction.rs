//! Killing a frozen worker's transaction behind a database proxy, or on a cluster that refuses
//! named locks.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::sql::Session;
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

#[tokio::test]
async fn a_proxy_with_session_ids_of_its_own_ends_no_other_session() {
    let mut rig = Rig { lease: "4s", ..Rig::mysql().await };
    let proxy = rig.database_proxy().await;
    let mut unrelated = Session::open(&rig.db).await.unwrap();
    let id = unrelated.run("SELECT CONNECTION_ID()").await.unwrap().concat();
    rig.sql("CREATE TABLE Account (id int PRIMARY KEY, session bigint)").await;
    let frozen = rig.worker().await;
    let _server = rig.server_behind(&proxy).await;
    let write = json!({"sql": "INSERT INTO Account VALUES (1, CONNECTION_ID())"});
    let script = json!({"attempts": [[write, {"deaf_gate": "never"}]], "do": [write]});
    rig.add("a", script, one_attempt()).await;
    let dirty = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT";
    rig.until(&format!("{dirty} COUNT(*) FROM Account"), &["1"]).await;
    let kill = format!("KILL {}", rig.sql(&format!("{dirty} session FROM Account")).await.concat());

    // Simulate a proxy with its own session ids, where the handler's id refers to an unrelated
    // session.
    let misread = format!("{:width$}", format!("KILL {id}"), width = kill.len());
    proxy.replace(kill.leak(), misread.leak());
    frozen.signal(Signal::SIGSTOP);
    rig.until("SELECT outcome FROM TaskHistory", &["lost"]).await;
    unrelated.run("SELECT 1").await.unwrap();
    let _successor = rig.worker().await;
    rig.until_task("a", "3|1").await;
}

#[tokio::test]
async fn transactions_work_where_named_locks_are_refused() {
    let rig = Rig::mysql().await;
    // This is the error that Percona XtraDB Cluster returns in strict mode.
    rig.sql(
        "CREATE FUNCTION NO_LOCKS(name text, seconds int) RETURNS int NO SQL BEGIN \
         SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105, MESSAGE_TEXT = 'prohibited'; RETURN 0; END",
    )
    .await;
    let proxy = rig.database_proxy().await;
    proxy.replace("GET_LOCK(", "NO_LOCKS(");
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_behind(&proxy));
    let script = json!({"attempts": [["effect", {"fail": "once"}]], "do": [{"count_to": 2}]});
    rig.add("a", script, json!({})).await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2", "2"]);
    assert_eq!(worker.log().matches("cannot be ended from outside").count(), 1);
}
