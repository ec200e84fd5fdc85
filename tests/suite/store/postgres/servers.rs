//! Private servers: one that accepts only TLS, and a primary with a standby.

use serde_json::json;
use url::Url;

use super::{assert_migrates, assert_refused, rig_on};
use crate::process::{Process, taskbell_with};
use crate::proxy::Proxy;
use crate::services::Database;
use crate::support::faults::one_attempt;
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

fn as_role(url: &str, role: &str, password: Option<&str>) -> String {
    let mut url = Url::parse(url).unwrap();
    url.set_username(role).and(url.set_password(password)).unwrap();
    url.into()
}

#[tokio::test]
async fn certificates_and_passwords_are_checked_and_no_password_is_logged() {
    let (stack, [server]) = OwnStack::start(&["--tls"], ["postgres"]);
    let folder = format!("{}/tls/", stack.folder.path().display());
    // `@` stands for the certificates' folder.
    let with = |parameters: &str| format!("{server}?{}", parameters.replace('@', &folder));
    let verified = with("sslmode=verify-full&sslrootcert=@ca.pem");
    let mut rig = rig_on(Database::at(verified.clone())).await;

    for accepted in ["", "sslmode=require", "sslmode=verify-ca&sslrootcert=@ca.pem"] {
        assert_migrates(&with(accepted), "already up to date").await;
    }
    for (parameters, cause) in [
        ("sslmode=disable", "no encryption"),
        ("sslmode=verify-full", "UnknownIssuer"),
        ("sslmode=verify-full&sslrootcert=@stranger.pem", "UnknownIssuer"),
        ("sslmode=require&sslrootcert=@stranger.pem", "UnknownIssuer"),
        ("sslmode=verify-ca&sslrootcert=@missing.pem", "check the files"),
    ] {
        assert_refused(&with(parameters), &[], cause).await;
    }
    // The certificate names only the address.
    let by_name = verified.replace("127.0.0.1", "localhost");
    assert_refused(&by_name, &[], "not valid for name").await;
    assert_migrates(&by_name.replace("verify-full", "verify-ca"), "already up to date").await;

    rig.sql(
        "SET password_encryption = 'scram-sha-256'; \
         CREATE USER hashed SUPERUSER PASSWORD 'hunter2/é@'; CREATE USER \"taskbell-client\" SUPERUSER",
    )
    .await;
    let certified = |parameters| as_role(&with(parameters), "taskbell-client", None);
    assert_migrates(&certified("sslcert=@client.pem&sslkey=@client.key"), "already").await;
    assert_refused(&certified(""), &[], "requires a valid client certificate").await;

    rig.db.url = as_role(&verified, "hashed", Some("hunter2/é@"));
    passwords_stay_out_of_logs(&rig, &as_role(&verified, "hashed", Some("hunter2"))).await;
}

async fn passwords_stay_out_of_logs(rig: &Rig, wrong: &str) {
    let config = rig.configure(&format!("[apps.wrong]\ndatabase_url = '{wrong}'"));
    let everything = [("TASKBELL_LOG", "trace")];
    let server = Process::start("taskbell", &["server", "--config", &config], &everything);
    let worker = rig.worker().await;
    rig.run_transactional_task("a").await;
    server.wait_for_log("password authentication failed").await;
    let mut logs = server.log() + &worker.log();
    for command in [&["check"][..], &["migrate"], &["doctor", "--app", "wrong"]] {
        let output = taskbell_with(&[command, &["--config", &config]].concat(), &everything).await;
        logs += &format!("{output:?}");
    }
    assert_eq!(logs.lines().find(|line| line.contains("hunter2")), None);
}

#[tokio::test]
async fn a_switchover_spends_no_attempt_and_a_standby_is_only_read() {
    let (stack, [primary, _]) = OwnStack::start(&[], ["postgres", "standby"]);
    let address = Proxy::to(&primary).await;
    let mut rig = rig_on(Database::at(address.url.clone())).await.with_accounts();
    // Use a long lease, so that no expiry hides a pool that is still on the old primary.
    rig.lease = "10m";
    let ((_server, api), _worker, client) = tokio::join!(rig.api(), rig.worker(), rig.client());
    let gate = json!({"gate": "switched"});
    rig.add("open", json!({"do": ["effect", {"child": "wrote"}, gate]}), one_attempt()).await;
    rig.add("not begun", json!({"do": [gate, "effect"]}), one_attempt()).await;
    rig.until_task("wrote", "3|1").await;
    rig.until_started("not begun").await;

    // The address still leads to the old primary, which is now a standby.
    let promoted = stack.run(&["switchover"]).await;
    api.read("tasks/open").await;
    api.post("tasks/open/pause", json!(null)).await.expect(503);
    assert_refused(&super::with_parameter(&primary, "search_path", "new"), &[], "read-only").await;

    address.redirect(&promoted);
    rig.open_gate("switched");
    client.schedule_raw("job", (), taskbell::Schedule::now()).id("saved").save().await.unwrap();
    api.post("tasks", json!({"type": "job"})).await.expect(201);
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 3", &["5"]).await;
    let effects = "SELECT task, attempt FROM Effect ORDER BY task";
    assert_eq!(rig.sql(effects).await, ["not begun|1", "open|2"]);
}
