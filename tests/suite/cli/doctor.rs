//! `taskbell doctor` on a healthy installation, and on each kind of fault.

mod postgres;

use std::net::TcpListener;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use url::Url;

use crate::on_each_engine;
use crate::process::{Process, taskbell, taskbell_with};
use crate::proxy::Proxy;
use crate::services::{Database, Engine, eventually, unique_name, zookeeper_url};
use crate::support::api::token_section;
use crate::support::rig::{Rig, in_seconds};

/// The timeout for a check that must pass, however busy the machine is.
const LONG_TIMEOUT: &str = "60s";
/// The timeout for a check that is expected to time out.
const SHORT_TIMEOUT: &str = "4s";
const LEFT_BEHIND: &str = "SELECT id FROM Task UNION ALL SELECT taskId FROM TaskRun \
    UNION ALL SELECT taskId FROM TaskHistory UNION ALL SELECT mutexId FROM TaskLock";

struct Report(Vec<Value>);

impl Report {
    async fn of(config: &str, timeout: &str, variables: &[(&str, &str)]) -> Self {
        let arguments = ["doctor", "--config", config, "--json", "--timeout", timeout];
        let output = taskbell_with(&arguments, variables).await;
        let reported = format!("{output:?}");
        assert!(!reported.contains("hunter2") && !reported.contains("panicked"), "{reported}");
        let json: Value = serde_json::from_str(&output.stdout).expect(&reported);
        let checks = json["checks"].as_array().unwrap().clone();
        let is_ok = checks.iter().all(|check| check["status"] != "failed");
        assert_eq!((&json["ok"], output.status.code()), (&json!(is_ok), Some((!is_ok).into())));
        Self(checks)
    }

    /// Asserts the result of a check. `subject` is the check's name, prefixed with `app: ` if it
    /// belongs to an app.
    #[track_caller]
    fn has(&self, subject: &str, status: &str, text: &str) {
        let (app, name) =
            subject.split_once(": ").map_or((None, subject), |pair| (Some(pair.0), pair.1));
        let check =
            self.0.iter().find(|check| check["app"].as_str() == app && check["check"] == name);
        let fits = |check: &Value| check["status"] == status && check.to_string().contains(text);
        assert!(
            check.is_some_and(fits),
            "no {status} {subject} with {text:?}: {:#}",
            json!(self.0)
        );
    }
}

on_each_engine!(a_healthy_app_passes_and_nothing_is_left_behind);

async fn a_healthy_app_passes_and_nothing_is_left_behind(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let output =
        taskbell(&["doctor", "-c", &rig.configure(""), "--app", "SHOP", "--timeout", LONG_TIMEOUT])
            .await;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert!(output.stdout.lines().all(|line| line.starts_with("ok ")), "{}", output.stdout);
    let (lines, via) = if engine == Engine::Sqlite { (7, "sweep") } else { (12, "queue") };
    assert_eq!(output.stdout.lines().count(), lines, "{}", output.stdout);
    assert!(output.stdout.contains(&format!("it came by {via}")), "{}", output.stdout);
    assert_eq!(rig.sql(LEFT_BEHIND).await, [""; 0]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskWorker").await, ["1"]);

    let Some(url) = &rig.broker_url else { return };
    let connection = lapin::Connection::connect(url, Default::default()).await.unwrap();
    let queue = format!("{}.shop.taskbell.ping@taskbell-doctor", rig.namespace);
    let passive = lapin::options::QueueDeclareOptions { passive: true, ..Default::default() };
    let channel = connection.create_channel().await.unwrap();
    let found = channel.queue_declare(queue.as_str().into(), passive, Default::default()).await;
    assert!(found.unwrap_err().to_string().contains("NOT_FOUND"));
}

#[tokio::test]
async fn a_service_that_hangs_or_refuses_blocks_no_other_check() {
    let (mut rig, absent) = (Rig::mysql().await, Database::empty(Engine::Sqlite).await);
    let _server = rig.server().await;
    let broker = Proxy::to(rig.broker_url.as_ref().unwrap()).await;
    let (locks, database) = (Proxy::to(&zookeeper_url()).await, Proxy::to(&rig.db.url).await);
    broker.stall();
    database.stall();
    locks.cut();
    let mut refused = Url::parse(&rig.db.url).unwrap();
    refused.set_password(Some("hunter2")).unwrap();
    // Use a new folder, so that the running server keeps its own configuration file.
    let folder = tempfile::tempdir().unwrap();
    rig.folder = folder.path().into();
    rig.broker_url = Some(broker.url.clone());
    rig.lock_url = Some(locks.url.clone());
    let apps = [("hangs", &database.url), ("refuses", &refused.into()), ("absent", &absent.url)];
    let apps = apps.map(|(name, url)| format!("[apps.{name}]\ndatabase_url = '{url}'\n"));

    let report = Report::of(&rig.configure(&apps.concat()), "8s", &[]).await;
    report.has("broker", "failed", "no answer within 8s");
    report.has("locks", "failed", "check lock_url");
    report.has("hangs: database", "failed", "did not answer");
    report.has("refuses: database", "failed", "Access denied");
    report.has("absent: database", "failed", "taskbell migrate");
    report.has("shop: schema", "ok", "UTC");
    report.has("shop: ping", "failed", "its mutex");
    assert_eq!(rig.sql(LEFT_BEHIND).await, [""; 0]);
}

#[tokio::test]
async fn a_ping_with_no_server_is_stuck_and_is_removed_even_after_ctrl_c() {
    let rig = Rig::new(Engine::Sqlite).await;
    let config = rig.configure("");
    let report = Report::of(&config, SHORT_TIMEOUT, &[]).await;
    report.has("shop: workers", "warning", "none is alive");
    report.has("shop: ping", "failed", "no server opened its round");

    let mut doctor = Process::start("taskbell", &["doctor", "-c", &config, "--timeout", "1h"], &[]);
    rig.until("SELECT COUNT(*) FROM Task WHERE type = 'taskbell.ping'", &["1"]).await;
    doctor.signal(Signal::SIGINT);
    assert_eq!(doctor.exit().await.code(), Some(1));
    assert_eq!(rig.sql(LEFT_BEHIND).await, [""; 0]);
}

#[tokio::test]
async fn a_server_in_another_namespace_shows_as_a_ping_by_sweep() {
    let mut rig = Rig::mysql().await;
    rig.lock_url = Some(zookeeper_url());
    let _server = rig.server().await;
    let report =
        Report::of(&rig.configure(""), LONG_TIMEOUT, &[("TASKBELL_NAMESPACE", &unique_name())])
            .await;
    report.has("locks", "ok", "zookeeper");
    report.has("shop: ping", "warning", "came by sweep");
}

#[tokio::test]
async fn problems_with_schemas_clocks_workers_and_holds_are_reported() {
    let mut apps = Vec::new();
    let worker = |id: &str, locks: &str, app: &str| {
        format!(
            "INSERT INTO TaskWorker (id, host, pid, types, slots, running, app, lockKind, \
             namespace, startedAt, heartbeatAt, aliveUntil) VALUES ('{id}', 'h', 1, '[]', 1, 0, \
             {app}, '{locks}', 'same', '{0}', '{0}', '{1}');",
            in_seconds(-3600),
            in_seconds(3600)
        )
    };
    let skew = format!("INSERT INTO TaskSetting VALUES ('simulated_time', '{}')", in_seconds(-600));
    for (app, damage) in [
        ("behind", "UPDATE TaskSetting SET value = '1' WHERE name = 'schema_version'".to_owned()),
        ("dropped", "DROP TABLE TaskLink".into()),
        ("skewed", skew),
        ("split", worker("a", "table", "NULL") + &worker("b", "redis", "NULL")),
        ("queued", worker("a", "table", "'queued'")),
        ("unserved", worker("a", "table", "NULL")),
    ] {
        let mut rig = Rig::new(Engine::Sqlite).await;
        rig.app = app.into();
        rig.namespace = "same".into();
        rig.sql(&damage).await;
        apps.push(rig);
    }
    let unserved = apps.pop().unwrap();
    let _server = unserved.server().await;
    unserved.add("waits", Value::Null, json!({})).await;
    unserved.until("SELECT state FROM TaskRun", &["queued"]).await;
    // Hold the ping type, or the doctor's pings would wait for a server.
    for rig in [&unserved, &apps[2], &apps[4]] {
        rig.operator().await.hold(taskbell::Scope::Type("taskbell.ping")).await.unwrap();
    }

    let mut drained = Rig::new(Engine::Sqlite).await;
    drained.app = "drained".into();
    drained.namespace = "same".into();
    let _worker = drained.worker().await;
    let host = drained.sql("SELECT host FROM TaskWorker").await.concat();
    drained.operator().await.drain_host(&host).await.unwrap();

    let others: String =
        apps[1..].iter().chain([&unserved, &drained]).map(Rig::app_section).collect();
    let report = Report::of(&apps[0].configure(&others), LONG_TIMEOUT, &[]).await;
    report.has("behind: schema", "failed", "run `taskbell migrate`");
    report.has("dropped: schema", "failed", "lacks TaskLink");
    report.has("skewed: clock", "warning", "s behind this machine's");
    report.has("split: workers", "failed", "a mutex does not keep them apart");
    report.has("split: ping", "failed", "its worker cannot start: lock_url");
    report.has("queued: workers", "warning", "broker_url is `none` here");
    report.has("unserved: workers", "warning", "none serves type `job`");
    report.has("unserved: ping", "warning", "on hold");
    report.has("drained: ping", "warning", "this host is drained");
}

#[tokio::test]
async fn a_missing_grant_is_named_and_its_remedy_works() {
    let rig = Rig::mysql().await;
    let (user, mut url) = (unique_name(), Url::parse(&rig.db.url).unwrap());
    url.set_username(&user).unwrap();
    url.set_password(Some("hunter2")).unwrap();
    rig.sql(&format!("CREATE USER {user} IDENTIFIED BY 'hunter2'")).await;
    rig.sql(&format!("GRANT SELECT ON Effect TO {user}")).await;
    let _server = rig.server().await;
    let (config, variables) =
        (rig.configure(""), [("TASKBELL_APPS__SHOP__DATABASE_URL", url.as_str())]);
    let examine = async || Report::of(&config, LONG_TIMEOUT, &variables).await;
    let grant = async |report: &Report, name: &str| {
        let remedy =
            report.0.iter().find(|check| check["check"] == name).unwrap()["remedy"].as_str();
        rig.sql(&remedy.unwrap()[remedy.unwrap().find("GRANT").unwrap()..]).await;
    };

    let report = examine().await;
    report.has("shop: schema", "failed", "check the grants");
    grant(&report, "server grants").await;
    let report = examine().await;
    report.has("shop: server grants", "warning", "GRANT CONNECTION");
    report.has("shop: worker grants", "warning", "GRANT SELECT, INSERT, DELETE ON");
    report.has("shop: ping", "warning", "cannot be a worker");

    let with_gateway =
        [variables[0], ("TASKBELL_APPS__SHOP__GATEWAY_TOKEN", "hunter2-of-16-chars")];
    let report = Report::of(&config, LONG_TIMEOUT, &with_gateway).await;
    report.has("shop: stand-in grants", "failed", ".TaskToken TO");
    grant(&report, "stand-in grants").await;
    rig.sql(&format!("GRANT DELETE ON Task TO {user}")).await;
    let report = Report::of(&config, LONG_TIMEOUT, &with_gateway).await;
    report.has("shop: stand-in grants", "ok", &user);
    report.has("shop: worker grants", "ok", &user);
    report.has("shop: server grants", "ok", &user);
    report.has("shop: ping", "ok", "came by queue");

    rig.configure(&token_section("ci", "role = 'admin'"));
    examine().await.has("shop: server grants", "warning", "GRANT INSERT ON");
    rig.configure("");

    rig.sql(&format!("REVOKE UPDATE ON TaskRun FROM {user}")).await;
    let report = examine().await;
    rig.sql(&format!("DROP USER {user}")).await;
    let statement = format!("\"GRANT UPDATE ON `{}`.TaskRun TO `{user}`@`%`;\"", &url.path()[1..]);
    report.has("shop: server grants", "failed", &statement);
    report.has("shop: worker grants", "failed", &statement);
}

#[tokio::test]
async fn a_redis_that_can_forget_locks_is_a_warning() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let folder = tempfile::tempdir().unwrap();
    let settings =
        format!("--bind 127.0.0.1 --port {port} --maxmemory 64mb --maxmemory-policy allkeys-lru");
    let mut redis = tokio::process::Command::new("redis-server");
    redis.args(settings.split(' ')).current_dir(&folder).stdout(Stdio::null()).kill_on_drop(true);
    let _redis = redis.spawn().unwrap();
    let connect = async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok();
    eventually("Redis listens", connect).await;

    let report = Report::of(
        "",
        LONG_TIMEOUT,
        &[("TASKBELL_LOCK_URL", &format!("redis://127.0.0.1:{port}"))],
    )
    .await;
    report.has("redis persistence", "warning", "appendonly yes");
    report.has("redis eviction", "warning", "allkeys-lru");
    report.has("apps", "failed", "none is configured");
}

/// The TLS test calls this, because it has a private database server that can be made read-only.
pub async fn a_read_only_database_fails(rig: &Rig, authority: &str) {
    let mut url = Url::parse(&rig.db.url).unwrap();
    url.set_username("plain").and(url.set_password(None)).unwrap();
    rig.sql("CREATE USER plain; GRANT ALL ON shop.* TO plain; SET GLOBAL read_only = 1").await;
    let variables =
        [("SSL_CERT_FILE", authority), ("TASKBELL_APPS__SHOP__DATABASE_URL", url.as_str())];
    let report = Report::of(&rig.configure(""), LONG_TIMEOUT, &variables).await;
    report.has("broker", "ok", "RabbitMQ");
    report.has("redis persistence", "ok", "restart");
    report.has("shop: database", "failed", "read-only");
}
