//! The statements for a handler's transaction, run with no client library to add checks of its own.

mod locks;

use serde_json::{Value, json};

use super::rig;
use crate::process::Process;
use crate::services::{Database, Engine};
use crate::sql::{Session, replace_task};
use crate::store::grants::Account;
use crate::support::gateway_client::GatewayClient;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    a_committed_mark_decides_how_the_run_ended,
    a_mark_fails_once_the_run_is_no_longer_held,
    a_handler_may_delete_its_own_task,
    a_marked_before_round_handler_runs_once_and_the_after_round_one_gets_every_result,
);

on_each_server_engine!(a_mark_is_refused_in_a_copy_of_the_database);

struct Setup {
    rig: Rig,
    _server: Process,
    peer: GatewayClient,
    statements: Value,
    /// The handler's connection.
    session: Session,
}

impl Setup {
    async fn new(engine: Engine, lease: &'static str, reg: Value) -> Self {
        let (rig, transport) = rig(engine).await;
        let rig = Rig { lease, ..rig };
        let server = rig.server().await;
        let (peer, reply) = GatewayClient::working(&server, transport, reg).await;
        let session = Session::open(&rig.db).await.unwrap();
        Self { rig, _server: server, peer, statements: reply["statements"].clone(), session }
    }

    async fn start(&mut self, id: &str, columns: Value) -> Value {
        self.rig.add(id, json!({}), columns).await;
        self.peer.next("run").await
    }

    async fn sql(&mut self, sql: &str) -> Vec<String> {
        self.session.run(sql).await.unwrap()
    }

    /// Runs the named statement, and returns whether it changed a row.
    async fn write(&mut self, name: &str, run: &Value, value: &str) -> bool {
        let changed = match self.statements["engine"].as_str().unwrap() {
            "mysql" => "; SELECT ROW_COUNT()",
            "postgres" => " RETURNING 1",
            _ => "; SELECT changes()",
        };
        let sql = with_values(&self.statements[name], run, value);
        self.sql(&format!("{sql}{changed}")).await == ["1"]
    }

    /// Begins a transaction that a server can find and end.
    async fn begin(&mut self, run: &Value) {
        let begin = with_values(&self.statements["begin"], run, "");
        self.sql(&format!("BEGIN; {begin}")).await;
    }

    /// Writes the mark in a transaction of its own, which `end` ends.
    async fn complete(&mut self, run: &Value, end: &str) -> bool {
        self.sql("BEGIN").await;
        let is_marked = self.write("complete", run, "'7'").await;
        self.sql(end).await;
        is_marked
    }

    async fn check(&mut self, run: &Value) -> Value {
        self.peer.ok("check", json!({"run_id": run["run_id"]})).await
    }

    async fn succeed(&mut self, run: &Value, more: Value) {
        let mut result = json!({"run_id": run["run_id"], "outcome": "succeeded"});
        result.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.peer.ok("result", result).await;
    }
}

fn with_values(statement: &Value, run: &Value, value: &str) -> String {
    let sql = statement["sql"].as_str().unwrap();
    assert!(!sql.contains(['%', ':']), "{sql}");
    statement["params"].as_array().unwrap().iter().fold(sql.to_owned(), |sql, name| {
        let literal = match name.as_str().unwrap() {
            "task_id" => format!("'{}'", run["task_id"].as_str().unwrap()),
            "shard" => run["shard"]["index"].to_string(),
            "fencing_token" => run["fencing_token"].to_string(),
            "commits" => "0".into(),
            "value" => value.to_owned(),
            other => panic!("{other}"),
        };
        sql.replacen('?', &literal, 1)
    })
}

#[tokio::test]
async fn a_mark_makes_no_temporary_table_on_disk() {
    let mut setup = Setup::new(Engine::MySql, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    let on_disk = "SHOW SESSION STATUS LIKE 'Created_tmp_disk_tables'";
    let before = setup.sql(on_disk).await;
    assert!(setup.complete(&run, "COMMIT").await);
    assert_eq!(setup.sql(on_disk).await, before);
}

async fn a_committed_mark_decides_how_the_run_ended(engine: Engine) {
    let mut setup = Setup::new(engine, "10m", json!({})).await;
    let run = setup.start("t", json!({"mutexId": "m"})).await;
    assert!(setup.write("checkpoint", &run, "'5'").await);
    assert!(setup.complete(&run, "ROLLBACK").await);
    setup.succeed(&run, json!({"transaction": "marked"})).await;

    let run = setup.peer.next("run").await;
    assert_eq!(run["checkpoint"], 5);
    assert!(setup.complete(&run, "ROLLBACK").await);
    setup.succeed(&run, json!({"transaction": "committed"})).await;

    let run = setup.peer.next("run").await;
    assert!(setup.complete(&run, "COMMIT").await);
    assert!(!setup.complete(&run, "COMMIT").await);
    assert_eq!(setup.check(&run).await, json!({"state": "completed"}));
    setup.peer.end(&run, "gave_up").await;
    setup.rig.until_task("t", "3|1").await;
    let history = setup.rig.history("t", "outcome, COALESCE(error, result)").await;
    let expected = [
        "failed|the handler completed the run in a transaction that did not commit",
        "lost|the database lost its commit, as in a failover",
        "succeeded|7",
    ];
    assert_eq!(history, expected);
}

async fn a_mark_fails_once_the_run_is_no_longer_held(engine: Engine) {
    let mut setup = Setup::new(engine, "10m", json!({"slots": 8})).await;
    let replace = replace_task(engine, "replaced", "(id, type) VALUES ('replaced', 'other')");
    for (id, edit, state) in [
        ("deleted", "DELETE FROM Task", "cancelled"),
        ("replaced", replace.as_str(), "cancelled"),
        ("moved", "UPDATE TaskRun SET token = token + 1 WHERE taskId = 'moved'", "lost"),
        ("unlocked", "UPDATE TaskRun SET lockOwner = NULL WHERE taskId = 'unlocked'", "held"),
    ] {
        let run = setup.start(id, json!({"mutexId": id})).await;
        // On MySQL, this gives the transaction a snapshot from before the edit.
        if engine != Engine::Sqlite {
            setup.sql("BEGIN; SELECT COUNT(*) FROM Task").await;
        }
        setup.rig.sql(edit).await;
        assert!(!setup.write("complete", &run, "NULL").await, "{id}");
        assert!(!setup.write("checkpoint", &run, "'1'").await, "{id}");
        if engine != Engine::Sqlite {
            setup.sql("ROLLBACK").await;
        }
        assert_eq!(setup.check(&run).await["state"], state, "{id}");
        if state != "held" {
            assert_eq!(setup.peer.next("cancel").await["reason"], state);
            setup.peer.end(&run, "interrupted").await;
        }
    }
    for id in ["deleted", "replaced"] {
        assert_eq!(setup.rig.history(id, "outcome").await, ["cancelled"]);
    }
}

async fn a_handler_may_delete_its_own_task(engine: Engine) {
    let mut setup = Setup::new(engine, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    setup.sql("BEGIN; DELETE FROM Task").await;
    assert!(!setup.write("complete", &run, "NULL").await);
    let reply = setup.check(&run).await;
    assert_eq!(reply["state"], "held");
    setup.statements = reply["statements"].clone();
    assert!(setup.write("complete", &run, "NULL").await);
    setup.sql("COMMIT").await;
    setup.succeed(&run, json!({"transaction": "committed"})).await;
    assert_eq!(setup.rig.history("t", "outcome").await, ["succeeded"]);
}

async fn a_marked_before_round_handler_runs_once_and_the_after_round_one_gets_every_result(
    engine: Engine,
) {
    let types = json!([{"type": "job", "before_round": true, "after_round": true}]);
    let mut setup = Setup::new(engine, "10m", json!({"types": types})).await;
    let before = setup.start("t", json!({"options": {"shards": 20}})).await;
    assert_eq!(before["phase"], "before");
    assert!(setup.complete(&before, "COMMIT").await);
    setup.peer.end(&before, "lost").await;

    let result = |shard: &Value| json!([shard, "x".repeat(16_000)]);
    for _ in 0..20 {
        let run = setup.peer.next("run").await;
        assert_eq!(run["phase"], Value::Null);
        let large =
            json!({"run_id": run["run_id"], "outcome": "succeeded", "result": "x".repeat(17_000)});
        assert!(setup.peer.refused("result", large).await.starts_with("invalid: the result is"));
        setup.succeed(&run, json!({"result": result(&run["shard"]["index"])})).await;
    }
    let after = setup.peer.next("run").await;
    assert_eq!(after["phase"], "after");
    let first = setup.peer.ok("results", json!({"run_id": after["run_id"], "from": 0})).await;
    let rest = json!({"run_id": after["run_id"], "from": first["next"]});
    let second = setup.peer.ok("results", rest).await;
    assert_eq!(second["next"], Value::Null);
    let results =
        [&first, &second].into_iter().flat_map(|page| page["results"].as_array().unwrap());
    let expected = (0..20).map(|shard| {
        json!({"shard": shard, "outcome": "succeeded", "error": null, "result": result(&json!(shard))})
    });
    assert!(results.cloned().eq(expected));
    setup.succeed(&after, json!({})).await;
    let steps = "SELECT step, outcome FROM TaskHistory WHERE step IS NOT NULL ORDER BY id";
    assert_eq!(setup.rig.sql(steps).await, ["before|succeeded", "after|succeeded"]);
}

#[tokio::test]
async fn the_documented_grants_allow_a_mark() {
    let mut setup = Setup::new(Engine::MySql, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    let account = Account::create(&setup.rig.db, &["service"]).await;
    setup.session = Session::open(&Database::at(account.url.clone())).await.unwrap();
    setup.begin(&run).await;
    assert!(setup.complete(&run, "COMMIT").await);
    account.remove(&setup.rig.db).await;
}

async fn a_mark_is_refused_in_a_copy_of_the_database(engine: Engine) {
    let mut setup = Setup::new(engine, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    let copying = if engine == Engine::MySql {
        let original = setup.sql("SELECT DATABASE()").await.concat();
        format!(
            "INSERT INTO Task (id, type, openRound) SELECT id, type, openRound FROM {original}.Task; \
             INSERT INTO TaskRun SELECT * FROM {original}.TaskRun"
        )
    } else {
        let row = setup.sql("SELECT to_json(TaskRun) FROM TaskRun").await.concat();
        format!(
            "INSERT INTO TaskRun SELECT * FROM json_populate_record(NULL::TaskRun, '{row}'); \
             INSERT INTO Task (id, type, openRound) SELECT taskId, type, roundId FROM TaskRun"
        )
    };
    let copy = Rig::new(engine).await;
    setup.session = Session::open(&copy.db).await.unwrap();
    setup.sql(&copying).await;
    assert!(!setup.complete(&run, "COMMIT").await);
    setup.statements = setup.check(&run).await["statements"].clone();
    assert!(!setup.complete(&run, "COMMIT").await);
}
