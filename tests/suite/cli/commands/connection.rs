//! How a command finds its app, and its errors when it cannot.

use serde_json::json;

use crate::proxy::Proxy;
use crate::services::{Engine, eventually};
use crate::support::api::{Api, token};
use crate::support::rig::Rig;
use crate::support::shell::Shell;

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code_and_shows_no_secret() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let absent = format!("sqlite://{}", rig.folder.join("absent.db").display());
    let server = rig.server_with(&format!("[apps.billing]\ndatabase_url = '{absent}'")).await;
    let origin = Api::of(&server).await.origin;
    let down = Proxy::to(&origin).await;
    down.cut();
    rig.add("a", json!({}), json!({"status": 3})).await;
    let with_password = origin.replace("//", "//ann:hunter2@");
    for (account, line, code, words) in [
        ("admin", "task show absent", 3, "No task has the id absent"),
        ("root", "task list --app absent", 3, "No app is named absent"),
        ("nobody", "task list", 4, "does not know this token"),
        ("viewer", "task pause a b", 4, "needs the role operator in the app shop.\nnote: 1 more"),
        ("operator", "task rm a", 4, "needs the role admin"),
        ("root", "task list", 5, "--app: billing, shop"),
        ("admin", "task list --state late", 5, "state: \"late\" is not one of"),
        ("admin", "task add -t job --cron daily", 5, "cron: "),
        ("admin", "task add -t job --data {a:1}", 5, "--data: not JSON"),
        ("admin", "task add -t job --in 10", 5, "--in: \"10\" is not a duration with a unit"),
        ("admin", "task add -t job --at noon", 5, "at: \"noon\" is not a time"),
        ("admin", "task pause a", 5, "has ended"),
        ("admin", &format!("task list --url {with_password}"), 5, "takes no user or password"),
        ("admin", "task list --url mysql://u:hunter2@127.0.0.1/shop", 5, "--url: is not"),
        ("admin", "task list --config a --database-url b", 5, "only one of"),
        ("admin", "task list --config a --token hunter2", 5, "a token is for a server"),
        ("admin", "task list --token-file hunter2", 1, "cannot read the token file"),
        ("admin", "task add a -t job", 6, "exists already"),
        ("stranger", "history", 7, "database cannot be used"),
        ("admin", &format!("workers --database-url {absent}"), 7, "database cannot be used"),
        ("admin", &format!("workers --url {}?token=hunter2", down.url), 7, "http://127.0.0.1:"),
        ("admin", "task pause", 2, "<ID>"),
    ] {
        let output = Shell::at(&origin, account).exits(code, line, &[]).await;
        assert!(output.stderr.contains(words) && output.stdout.is_empty(), "{line}: {output:?}");
        assert!(!output.stderr.contains("hunter2") && !output.stderr.contains(&token("")));
    }
    assert_eq!(rig.audit().await, [""; 0]);
    let help = Shell::at(&with_password, "admin").ok("task list --help").await;
    assert!(
        help.contains("TASKBELL_TOKEN") && !help.contains(&token("")) && !help.contains("hunter2")
    );

    let file = rig.folder.join("token");
    std::fs::write(&file, format!("\u{feff}{}\r\n", token("viewer"))).unwrap();
    let by_file = format!("task why a --token-file {} --url", file.display());
    for url in [&origin["http://".len()..], &format!("{origin}/api/v1/")] {
        Shell::at(&down.url, "nobody").exits(0, &by_file, &[url]).await;
    }
    let no_token = Shell(Vec::new()).exits(4, "workers --url", &[&origin]).await;
    assert!(no_token.stderr.contains("TASKBELL_TOKEN"));
    assert!(Shell(Vec::new()).exits(1, "workers", &[]).await.stderr.contains("--url"));
    let mistyped = Shell(vec![("TASKBELL_DATABASE_URL", "sqlite://mistyped.db".into())]);
    assert!(mistyped.exits(7, "workers", &[]).await.stderr.contains(r#"no file "mistyped.db""#));
}

#[tokio::test]
async fn without_a_server_commands_use_the_database_and_audit_the_local_user() {
    let rig = Rig::new(Engine::Sqlite).await;
    let by_variable = Shell(vec![("TASKBELL_DATABASE_URL", rig.db.url.clone())]);
    let _worker = rig.worker().await;
    let added = by_variable.json("task add a --type job --at 2020-01-01").await;
    assert_eq!(added["why"]["reason"], "starting");
    rig.sql("UPDATE TaskAudit SET at = '2020-01-01 00:00:00.000'").await;
    let why = Shell::beside(&rig).exits(8, "task why a --json", &[]).await;
    assert!(why.stdout.contains(r#""reason":"overdue""#), "{why:?}");
    Shell(Vec::new()).exits(0, "task --database-url", &[&rig.db.url, "rm", "a"]).await;

    let user = std::process::Command::new("id").arg("-un").output().unwrap().stdout;
    let host = rig.sql("SELECT host FROM TaskWorker").await.concat();
    let actor = format!("cli:{}@{host}", String::from_utf8(user).unwrap().trim());
    assert_eq!(rig.audit().await, [format!("{actor}|create|a"), format!("{actor}|delete|a")]);
}

#[tokio::test]
async fn a_change_wakes_the_servers_before_the_command_exits() {
    let rig = Rig::mysql().await;
    let url = rig.broker_url.as_deref().unwrap().into();
    let mut wake_ups = taskbell_backends::broker::open(&url, &rig.namespace).unwrap().wake_ups();
    let shell = Shell::beside(&rig);
    // Retry, since wake-ups that are sent before the listener has connected are lost.
    eventually("a wake-up arrives", async || {
        shell.ok("task add --type job").await;
        wake_ups.try_recv().ok().filter(|wake_up| wake_up.app == "shop")
    })
    .await;
}
