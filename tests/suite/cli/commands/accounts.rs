//! `taskbell access`, and how `taskbell check` reports accounts.

use std::process::Stdio;

use argon2::Argon2;
use argon2::password_hash::PasswordVerifier;
use argon2::password_hash::phc::PasswordHash;
use tokio::io::AsyncWriteExt;

use crate::process::binary;
use crate::services::Engine;
use crate::support::api::Api;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

/// Runs `taskbell access user`, and returns its exit code and standard output.
async fn user(name: &str, typed: &str) -> (Option<i32>, String) {
    let mut command = tokio::process::Command::new(binary("taskbell"));
    command.args(["access", "user", name, "--role", "Shop=Admin,viewer"]).env_clear();
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = piped.spawn().unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn the_output_of_access_works_as_configuration() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    let shell = Shell(Vec::new());
    let (_, ann) = user("Ann.Lee@example.com", "\u{feff} open 芝麻 sesame \r\n").await;
    let hash = PasswordHash::new(ann.split('"').nth(3).unwrap()).unwrap();
    assert!(Argon2::default().verify_password(" open 芝麻 sesame ".as_bytes(), &hash).is_ok());
    let made = shell.exits(0, "access token ci --role shop=operator --role shpo=admin", &[]).await;
    let token = made.stderr.lines().last().unwrap();
    assert!(!made.stdout.contains(token));
    assert_ne!(shell.exits(0, "access token ci", &[]).await.stderr, made.stderr);
    rig.top_settings = [shell.ok("access cookie-secret").await, ann, made.stdout].concat();

    let checked = Shell::beside(&rig).exits(0, "check", &[]).await;
    let accounts = "user ann.lee@example.com: admin in shop, viewer in other apps\n\
                    token ci: operator in shop, admin in shpo\n";
    assert!(checked.stdout.contains(accounts), "{checked:?}");
    assert_eq!(checked.stderr, "warning: token ci has a role in shpo, but no app has that name\n");
    let server = rig.server().await;
    let origin = Api::of(&server).await.origin;
    Shell(vec![("TASKBELL_URL", origin), ("TASKBELL_TOKEN", token.into())])
        .ok("task add a -t job")
        .await;
    assert_eq!(rig.audit().await, ["token:ci|create|a"]);
}

#[tokio::test]
async fn a_weak_password_or_an_invalid_name_or_role_is_refused() {
    for typed in ["", "short\n", "two long\nlines of it\n"] {
        assert_eq!(user("ann", typed).await, (Some(5), String::new()));
    }
    for rest in
        ["a:b", "ci --role boss", "ci --role a.b=admin", "ci --role admin,viewer", "ci hunter2"]
    {
        let output = Shell(Vec::new()).exits(5, &format!("access token {rest}"), &[]).await;
        assert!(output.stdout.is_empty() && !output.stderr.contains("hunter2"), "{output:?}");
    }
}
