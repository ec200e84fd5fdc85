//! The checks that differ on PostgreSQL.

use jiff::tz::Offset;
use url::Url;

use super::{LONG_TIMEOUT, Report};
use crate::services::{Database, Engine, eventually, unique_name};
use crate::sql::{Session, sql};
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

impl Report {
    fn remedy(&self, name: &str) -> &str {
        self.0.iter().find(|check| check["check"] == name).unwrap()["remedy"].as_str().unwrap()
    }
}

#[tokio::test]
async fn a_missing_grant_is_named_and_its_remedy_works() {
    let db = Database::empty(Engine::Postgres).await;
    sql(&db, "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC").await;
    let in_schema = Database::at(format!("{}?search_path=%22Jobs%22", db.url));
    let rig = Rig::on(in_schema, Offset::UTC).await;
    let (role, mut url) = (format!("{}-A", unique_name()), Url::parse(&rig.db.url).unwrap());
    url.set_username(&role).and(url.set_password(Some("hunter2"))).unwrap();
    rig.sql(&format!("CREATE USER \"{role}\" PASSWORD 'hunter2'")).await;
    rig.sql("REVOKE ALL ON TaskOrder, TaskCreated FROM PUBLIC").await;
    let _server = rig.server().await;
    let (config, variables) =
        (rig.configure(""), [("TASKBELL_APPS__SHOP__DATABASE_URL", url.as_str())]);
    let examine = async || Report::of(&config, LONG_TIMEOUT, &variables).await;
    let grant = async |report: &Report, name| {
        let remedy = report.remedy(name);
        rig.sql(&remedy[remedy.find("GRANT").unwrap()..]).await;
    };

    let report = examine().await;
    report.has("shop: schema", "failed", "GRANT USAGE ON SCHEMA");
    report.has("shop: schema", "failed", ".TaskCreated TO");
    grant(&report, "schema").await;
    grant(&report, "server grants").await;
    let report = examine().await;
    report.has("shop: schema", "ok", "current");
    report.has("shop: server grants", "warning", "GRANT pg_signal_backend TO");
    report.has("shop: worker grants", "warning", ".TaskToken_id_seq TO");
    grant(&report, "server grants").await;
    examine().await.has("shop: server grants", "ok", &role);

    grant(&report, "worker grants").await;
    rig.sql(&format!("GRANT INSERT, DELETE ON Task TO \"{role}\"")).await;
    let report = examine().await;
    report.has("shop: worker grants", "ok", &role);
    report.has("shop: ping", "ok", "came by queue");

    rig.sql(&format!("REVOKE UPDATE ON TaskAudit FROM \"{role}\"; DROP TABLE TaskLink")).await;
    let report = examine().await;
    rig.sql(&format!("DROP OWNED BY \"{role}\"; DROP USER \"{role}\"")).await;
    report.has("shop: schema", "failed", "lacks TaskLink");
    let statement = format!("GRANT UPDATE (id) ON \"Jobs\".TaskAudit TO \"{role}\";");
    assert!(report.remedy("server grants").ends_with(&statement), "{:?}", report.0);
}

/// Each subtransaction that writes uses up a transaction id.
const MANY_TRANSACTIONS: &str = "CREATE TEMP TABLE numbers (n int); DO $$ BEGIN FOR n IN 1..101000 LOOP \
    BEGIN INSERT INTO numbers VALUES (n); RAISE division_by_zero; \
    EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$";

#[tokio::test]
async fn whatever_keeps_dead_rows_is_named_and_a_standby_fails() {
    let (stack, urls) = OwnStack::start(&[], ["postgres", "standby"]);
    let [primary, standby] = urls.map(Database::at);
    sql(&primary, "SELECT pg_create_physical_replication_slot('reports')").await;
    for (server, setting) in [
        (&standby, "primary_slot_name = reports"),
        (&standby, "hot_standby_feedback = on"),
        (&standby, "wal_receiver_status_interval = 1"),
        (&standby, "wal_retrieve_retry_interval = 100"),
        (&standby, "max_prepared_transactions = 1"),
        (&primary, "max_prepared_transactions = 1"),
        (&primary, "autovacuum = off"),
        (&primary, "track_counts = off"),
    ] {
        sql(server, &format!("ALTER SYSTEM SET {setting}")).await;
    }
    for service in ["standby", "postgres"] {
        stack.run(&["restart", service]).await;
    }
    let rig = Rig { broker_url: None, lock_url: None, ..Rig::on(primary, Offset::UTC).await };
    rig.operator().await.hold(taskbell::Scope::Type("taskbell.ping")).await.unwrap();
    rig.sql(
        "ALTER TABLE TaskRun SET (autovacuum_enabled = off); \
         CREATE USER plain PASSWORD 'hunter2'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO plain",
    )
    .await;

    // An earlier snapshot on the standby could hold up its replay.
    let has_role = "SELECT 1 FROM pg_roles WHERE rolname = 'plain'";
    eventually("the standby has caught up", async || sql(&standby, has_role).await.pop()).await;
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()";
    let (mut reader, mut on_standby) =
        (Session::open(&rig.db).await.unwrap(), Session::open(&standby).await.unwrap());
    on_standby.run(snapshot).await.unwrap();
    let pid = reader.run(snapshot).await.unwrap().concat();
    let has_feedback = "SELECT 1 FROM pg_replication_slots WHERE xmin IS NOT NULL";
    eventually("the standby reports its snapshot", async || rig.sql(has_feedback).await.pop())
        .await;
    rig.sql("SELECT pg_current_xact_id()").await;
    rig.sql("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'left'").await;

    // Only a superuser, or a role with a grant for it, sees all of `pg_stat_activity`.
    let config = rig.configure("");
    let examine = async |url: &str| {
        let url = url.replace("taskbell:taskbell@", "plain:hunter2@");
        Report::of(&config, LONG_TIMEOUT, &[("TASKBELL_APPS__SHOP__DATABASE_URL", &url)]).await
    };
    let settings = "set autovacuum = on; set track_counts = on; \
        ALTER TABLE taskrun RESET (autovacuum_enabled)";
    assert_eq!(examine(&rig.db.url).await.remedy("vacuum"), settings);
    rig.sql(MANY_TRANSACTIONS).await;
    let report = examine(&rig.db.url).await;
    for remedy in [
        &format!("pg_terminate_backend({pid})"),
        "pg_drop_replication_slot('reports')",
        "ROLLBACK PREPARED 'left'",
    ] {
        report.has("shop: vacuum", "warning", remedy);
    }
    assert_eq!(report.remedy("vacuum").matches("pg_terminate_backend").count(), 1);
    examine(&standby.url).await.has("shop: database", "failed", "read-only");
}
