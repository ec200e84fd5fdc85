//! MySQL, RabbitMQ and Redis that accept only TLS. This is a single test because they are slow to
//! start.

use jiff::tz::Offset;
use serde_json::json;
use url::Url;

use crate::process::{Process, taskbell};
use crate::services::{Database, eventually, unique_name};
use crate::sql::sql;
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

struct Stack {
    mysql: String,
    broker: String,
    redis: String,
    services: OwnStack,
}

impl Stack {
    fn start() -> Self {
        let (services, [mysql, broker, redis]) =
            OwnStack::start(&["--tls"], ["mysql", "rabbitmq", "redis"]);
        Self { mysql, broker, redis, services }
    }

    fn file(&self, name: &str) -> String {
        self.services.folder.path().join("tls").join(name).to_str().unwrap().to_owned()
    }

    /// In `parameters`, `@` stands for the certificates' folder.
    fn database(&self, parameters: &str) -> String {
        format!("{}/shop?{}", self.mysql, parameters.replace('@', &self.file("")))
    }
}

#[tokio::test]
async fn certificates_are_verified_and_untrusted_ones_refused() {
    let stack = Stack::start();
    let db = Database::at(stack.database("ssl-mode=verify_identity&ssl-ca=@ca.pem"));
    let mut rig = Rig::on(db, Offset::UTC).await;
    rig.broker_url = Some(stack.broker.clone());
    rig.lock_url = Some(stack.redis.clone());

    each_ssl_mode_checks_what_it_says(&stack).await;
    an_account_may_require_a_client_certificate(&stack, &rig).await;
    an_untrusted_service_is_named_and_not_used(&stack, &rig).await;
    tasks_run_over_tls(&stack, &rig).await;
    crate::cli::doctor::a_read_only_database_fails(&rig, &stack.file("ca.pem")).await;
}

/// Connects with `taskbell migrate`, and returns its error message if it fails.
async fn refusal(url: &str) -> Option<String> {
    let output = taskbell(&["migrate", "--database-url", url]).await;
    (!output.status.success()).then_some(output.stderr)
}

async fn each_ssl_mode_checks_what_it_says(stack: &Stack) {
    let other_host = "ssl-ca=@ca.pem&tls-sni-servername=other.test";
    for accepted in ["", "ssl-mode=required", &format!("ssl-mode=verify_ca&{other_host}")] {
        assert_eq!(refusal(&stack.database(accepted)).await, None, "{accepted}");
    }
    for (parameters, cause) in [
        ("ssl-mode=disabled", "cannot connect"),
        ("ssl-mode=verify_identity", "UnknownIssuer; ssl-ca must name"),
        ("ssl-mode=verify_ca&ssl-ca=@stranger.pem", "UnknownIssuer; ssl-ca must name"),
        (&format!("ssl-mode=verify_identity&{other_host}"), "not valid for name \"other.test\""),
        ("ssl-mode=verify_ca&ssl-ca=@missing.pem", "check the files"),
        ("ssl-ca=@stranger.pem", "ssl-ca needs ssl-mode"),
    ] {
        let error = refusal(&stack.database(parameters)).await.expect(parameters);
        assert!(error.contains("database_url: ") && error.contains(cause), "{parameters}: {error}");
    }
}

async fn an_account_may_require_a_client_certificate(stack: &Stack, rig: &Rig) {
    sql(&rig.db, "CREATE USER certified REQUIRE X509; GRANT ALL ON shop.* TO certified").await;
    let login = |parameters| {
        let mut url = Url::parse(&stack.database(parameters)).unwrap();
        url.set_username("certified").and(url.set_password(None)).unwrap();
        String::from(url)
    };
    assert_eq!(refusal(&login("ssl-cert=@client.pem&ssl-key=@client.key")).await, None);
    assert!(refusal(&login("")).await.unwrap().contains("Access denied"));
}

fn server_and_worker(rig: &Rig, more_apps: &str, authority: &str) -> (Process, Process) {
    let trust = [("SSL_CERT_FILE", authority)];
    let server =
        Process::start("taskbell", &["server", "--config", &rig.configure(more_apps)], &trust);
    (server, rig.start("test-worker", &trust))
}

async fn an_untrusted_service_is_named_and_not_used(stack: &Stack, rig: &Rig) {
    let untrusted = stack.database("ssl-mode=verify_identity");
    let untrusted = format!("[apps.doubted]\ndatabase_url = '{untrusted}'");
    let (server, worker) = server_and_worker(rig, &untrusted, &stack.file("stranger.pem"));
    rig.add("locked", json!({}), json!({"mutexId": "m"})).await;
    for (process, setting, remedy) in [
        (&server, "database_url: ", "ssl-ca"),
        (&server, "broker_url: ", "SSL_CERT_FILE"),
        (&worker, "broker_url: ", "SSL_CERT_FILE"),
        (&worker, "lock_url: ", "SSL_CERT_FILE"),
    ] {
        let says_so =
            |line: &str| [setting, "UnknownIssuer", remedy].iter().all(|part| line.contains(part));
        let what = format!("{setting}is refused");
        eventually(&what, async || process.log().lines().any(says_so).then_some(())).await;
    }
    rig.run_barrier_task().await;
    assert_eq!(rig.sql("SELECT DISTINCT via FROM TaskHistory").await, ["sweep"]);
    assert!(rig.starts("locked").is_empty());
}

async fn tasks_run_over_tls(stack: &Stack, rig: &Rig) {
    let _processes = server_and_worker(rig, "", &stack.file("ca.pem"));
    eventually("a run with a mutex comes by queue", async || {
        let id = unique_name();
        rig.add(&id, json!({"do": ["effect"]}), json!({"mutexId": "other"})).await;
        rig.until_task(&id, "3|1").await;
        (rig.history(&id, "via").await == ["queue"]).then_some(())
    })
    .await;
}
