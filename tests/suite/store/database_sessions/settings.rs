//! Global settings that a DBA may have chosen: handlers get them, and Taskbell works despite them.

use serde_json::json;
use sqlx::{Connection, Executor, MySqlConnection};
use taskbell::Schedule;

use super::rig_at;
use crate::services::eventually;
use crate::sql::Session;
use crate::support::faults::one_attempt;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, ids};

const GLOBALS: &str = "SET GLOBAL sql_safe_updates = 1, GLOBAL autocommit = 0, \
    GLOBAL sql_select_limit = 1, GLOBAL max_join_size = 1, GLOBAL wait_timeout = 1, \
    GLOBAL completion_type = 'RELEASE', GLOBAL sql_auto_is_null = 1, \
    GLOBAL auto_increment_increment = 7, GLOBAL init_connect = 'SET NAMES latin1', \
    GLOBAL sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ONLY_FULL_GROUP_BY,TRADITIONAL' \
    /*M! , GLOBAL max_statement_time = 0.5 */ /*!80000 , GLOBAL max_execution_time = 500 */";

#[tokio::test]
async fn tasks_run_whatever_the_global_settings_and_handlers_keep_them() {
    let (_stack, [url]) = OwnStack::start(&[], ["mysql"]);
    let mut rig = rig_at(&url).await.with_accounts();
    rig.sql("CREATE TABLE Seen (what text CHARACTER SET utf8mb4)").await;
    rig.sql("CREATE USER plain; GRANT ALL ON shop.* TO plain").await;
    let seen = "INSERT INTO Seen VALUES (CONCAT_WS(' ', @@sql_mode = @@global.sql_mode, \
                @@sql_safe_updates + 0, @@sql_select_limit, '中'))";
    let idles = json!({"do": [{"sql": seen}, {"sleep": 2200}, {"count_to": 1}, {"sql": seen}]});
    rig.add("idles", idles, one_attempt()).await;
    let shards = json!({"options": {"shards": 3}, "mutexId": "m"});
    rig.add_many(ids("it's \\ \"", 3), json!({"do": ["effect"]}), shards).await;
    rig.add_many(ids("plain", 5), json!({}), one_attempt()).await;
    rig.add("retried", json!({"attempts": [[{"fail": "once"}]]}), json!({})).await;
    rig.add("child", json!({}), json!({"options": {"after": ["retried"]}})).await;
    rig.add("slow", json!({}), one_attempt()).await;
    // The trigger makes one statement run for longer than the global statement timeout.
    rig.sql(
        "CREATE TRIGGER slow BEFORE UPDATE ON Task FOR EACH ROW \
         SET @slept = IF(NEW.id = 'slow' AND NEW.status = 3, SLEEP(0.6), 0)",
    )
    .await;
    // This session keeps the settings that it started with.
    let mut session = Session::open(&rig.db).await.unwrap();
    session.run(GLOBALS).await.unwrap();

    rig.db.url = format!("mysql://plain@{}", rig.db.url.split_once('@').unwrap().1);
    let ((server, api), worker) = tokio::join!(rig.api(), rig.worker());
    let client = rig.client().await;
    client.schedule_raw("job", (), Schedule::now()).id("saved").save().await.unwrap();
    eventually("all tasks are done", async || {
        let left = session.run("SELECT id FROM Task WHERE status < 3").await.unwrap();
        left.is_empty().then_some(())
    })
    .await;
    // By now the global `wait_timeout` would have closed the client's idle connection.
    assert!(client.delete("saved").await.unwrap());

    let odd = "SELECT taskId, error FROM TaskHistory WHERE outcome <> 'succeeded'";
    assert_eq!(session.run(odd).await.unwrap(), ["retried|once"]);
    assert_eq!(session.run("SELECT what FROM Seen").await.unwrap(), ["1 1 1 中"; 2]);
    assert_eq!(session.run("SELECT COUNT(*) FROM Effect").await.unwrap(), ["10"]);
    assert_eq!(api.list("tasks").await.as_array().unwrap().len(), 12);
    for log in [server.log(), worker.log()] {
        assert!(!log.contains("will keep trying"), "{log}");
    }
}

#[tokio::test]
async fn a_handler_has_the_servers_sql_mode_whatever_the_last_one_set() {
    let rig = Rig::mysql().await;
    rig.sql("CREATE TABLE Seen (what text)").await;
    let _processes = rig.server_and_worker().await;
    let query = "INSERT INTO Seen VALUES (CONCAT_WS(' ', @@sql_mode = @@global.sql_mode, \
                (1 || 0), @@time_zone, @@foreign_key_checks + 0))";
    rig.handle_sql("first", query).await;
    let change_settings = "SET sql_mode = 'ANSI', time_zone = '+03:00', foreign_key_checks = 0";
    rig.handle_sql("meddles", change_settings).await;
    rig.handle_sql("next", query).await;
    assert_eq!(rig.sql("SELECT what FROM Seen").await, ["1 1 +00:00 1"; 2]);
}

#[tokio::test]
async fn a_transaction_inside_a_handlers_own_commits_nothing_by_itself() {
    let rig = Rig::mysql().await;
    let store = rig.store().await;
    // The second time, the connection is one that has been used.
    for token in [1, 2] {
        let mut run = store.runs().begin_run(token).await.unwrap();
        let mut inner = run.connection::<MySqlConnection>().unwrap().begin().await.unwrap();
        inner.execute("INSERT INTO Effect (task) VALUES ('inner')").await.unwrap();
        inner.commit().await.unwrap();
        run.rollback().await;
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["0"]);
}
