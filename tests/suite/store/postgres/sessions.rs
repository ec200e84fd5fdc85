//! Poolers, roles' defaults, wake-ups, and the caller's own transaction.

use std::time::Duration;

use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use taskbell::{Client, Schedule, Settings};

use super::{assert_migrates, empty, rig_in, rig_on, through_pgbouncer, with_parameter};
use crate::process::taskbell_with;
use crate::services::DEADLINE;
use crate::store::grants::Account;
use crate::support::api::{Api, each, escaped};
use crate::support::faults::one_attempt;
use crate::support::rig::Rig;

const POLL_EVERY_MINUTE: &str = "poll_interval = '1m'";

/// Polls are a minute apart and the deadline is 90 seconds, so consecutive tasks start in time only
/// if wake-ups work.
async fn assert_wake_ups_work(rig: &Rig) {
    let client = rig.client().await;
    let in_turn = async {
        for _ in 0..3 {
            let soon = Schedule::after(Duration::from_millis(50));
            rig.until_started(&client.schedule_raw("job", (), soon).save().await.unwrap().id).await;
        }
    };
    tokio::time::timeout(DEADLINE, in_turn).await.unwrap();
}

#[tokio::test]
async fn notify_wakes_a_server_also_after_its_connections_are_ended() {
    let rig = Rig { top_settings: POLL_EVERY_MINUTE.into(), ..rig_on(empty().await).await };
    let _processes = rig.server_and_worker().await;
    // A server that listens no longer polls for wake-ups.
    let listeners = "FROM pg_stat_activity \
        WHERE datname = current_database() AND query LIKE 'LISTEN%taskbell_servers%'";
    let mut ended = "0".to_owned();
    for _ in 0..2 {
        rig.until(&format!("SELECT COUNT(*) {listeners} AND pid <> {ended}"), &["1"]).await;
        assert_wake_ups_work(&rig).await;
        ended = rig.sql(&format!("SELECT pid {listeners}")).await.concat();
        rig.sql(&format!("SELECT pg_terminate_backend({ended})")).await;
    }
}

#[tokio::test]
async fn everything_works_through_pgbouncer_and_leaves_no_setting_behind() {
    let db = empty().await;
    let pooled = through_pgbouncer(&db);
    let url = with_parameter(&pooled.url, "search_path", "jobs");
    // The test's own sessions set their search path for good, so they must not be pooled.
    assert_migrates(&url, "migrated").await;
    let mut rig = Rig { top_settings: POLL_EVERY_MINUTE.into(), ..rig_in(&db, "jobs").await };
    let direct = std::mem::replace(&mut rig.db.url, url);
    let ((server, _worker), client) = tokio::join!(rig.server_and_worker(), rig.client());
    server.wait_for_log("LISTEN does not work").await;
    assert_wake_ups_work(&rig).await;

    rig.db.url = direct;
    let script = json!({"do": [{"count_to": 2}, "effect", {"child": "child"}]});
    client.schedule_raw("job", script, Schedule::now()).id("a").mutex("m").save().await.unwrap();
    rig.until_succeeded("a").await;
    rig.until_succeeded("child").await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["3"]);
    let changed = "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN \
        ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'transaction_isolation') \
        UNION ALL SELECT name FROM pg_prepared_statements";
    assert_eq!(crate::sql::sql(&pooled, changed).await, [""; 0]);
}

#[tokio::test]
async fn a_roles_defaults_change_nothing_but_the_handlers_own_statements() {
    let mut rig = rig_on(empty().await).await.with_accounts();
    let account = Account::create(&rig.db, &["server", "worker"]).await;
    let name = &account.name;
    rig.sql(&format!("GRANT ALL ON Effect TO {name}")).await;
    for setting in [
        "default_transaction_isolation = serializable",
        "statement_timeout = '47s'",
        "TimeZone = 'Pacific/Chatham'",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = iso_8601",
        "standard_conforming_strings = off",
        "backslash_quote = off",
        "client_encoding = LATIN1",
    ] {
        rig.sql(&format!("ALTER ROLE {name} SET {setting}")).await;
    }
    // This trigger sees the settings of the store's own statements.
    rig.sql(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$; \
         CREATE TRIGGER settings BEFORE INSERT ON TaskHistory WHEN (current_setting('statement_timeout') <> '0' \
         OR current_setting('transaction_isolation') <> 'read committed') EXECUTE FUNCTION refuse()",
    )
    .await;
    let zoned = with_parameter(&account.url, "timezone", "+08:00");
    let own = std::mem::replace(&mut rig.db.url, zoned);
    let (server, worker) = rig.server_and_worker().await;
    rig.db.url = own;

    let settings = "SELECT 1 / (current_setting('transaction_isolation') = 'read committed' \
        AND current_setting('statement_timeout') = '47s' AND extract(timezone_hour FROM now()) = 8)::int";
    rig.add("settings", json!({"do": [{"sql": settings}, "effect"]}), one_attempt()).await;
    rig.until_succeeded("settings").await;

    let (api, id) = (Api::of(&server).await.acting_as("admin"), r"对\'; -- \");
    let data = json!({"do": [{"count_to": 1}, {"output": id}]});
    let task = json!({"id": id, "type": "job", "data": data, "at": "2020-03-04T05:06:07Z"});
    api.post("tasks", task).await.expect(201);
    rig.until_all_done().await;
    let history = "SELECT taskId, output, scheduledAt FROM TaskHistory WHERE taskId <> 'settings'";
    assert_eq!(rig.sql(history).await, [format!("{id}|{id}|2020-03-04 05:06:07.000")]);
    assert_eq!(each(&api.list(&format!("tasks?search={}", escaped(r"对\"))).await, "id"), [id]);
    drop((server, worker));

    rig.sql(&format!("ALTER ROLE {name} SET default_transaction_read_only = on")).await;
    let client = Client::connect(Settings::new(&account.url)).await.unwrap();
    let variables = [("TASKBELL_APPS__SHOP__DATABASE_URL", account.url.as_str())];
    let doctor = ["doctor", "--timeout", "60s", "--config", &rig.configure("")];
    let output = taskbell_with(&doctor, &variables).await;
    assert!(output.stdout.contains("it is read-only"), "{output:?}");
    rig.sql(&format!("ALTER ROLE {name} RESET default_transaction_read_only")).await;
    client.schedule_raw("job", (), Schedule::now()).save().await.unwrap();
    account.remove(&rig.db).await;
}

#[tokio::test]
async fn a_taken_id_aborts_no_transaction_at_any_isolation_level() {
    let rig = rig_on(empty().await).await;
    let (client, mut connection) = tokio::join!(rig.client(), PgConnection::connect(&rig.db.url));
    let draft = |id: &str| client.schedule_raw("job", (), Schedule::now()).id(id);
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let [old, newer, own] = ["old", "newer", "own"].map(|id| format!("{level} {id}"));
        draft(&old).save().await.unwrap();
        let mut tx = connection.as_mut().unwrap().begin().await.unwrap();
        let write = format!(
            "SET TRANSACTION ISOLATION LEVEL {level}; INSERT INTO Effect (task) VALUES ('{level}')"
        );
        tx.execute(AssertSqlSafe(write)).await.unwrap();
        // The transaction's snapshot is older than this row.
        draft(&newer).save().await.unwrap();
        for (id, is_new) in [(&old, false), (&newer, false), (&own, true), (&own, false)] {
            assert_eq!(draft(id).save_in(&mut tx).await.unwrap().created, is_new, "{id}");
        }
        tx.commit().await.unwrap();
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect; SELECT COUNT(*) FROM Task").await, ["3", "9"]);
}
