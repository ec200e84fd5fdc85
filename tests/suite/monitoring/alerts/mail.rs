//! Mail to several recipients, some of whom the mail server refuses.

use serde_json::json;

use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::alert_receivers::Smtp;
use crate::support::rig::Rig;

fn channel(smtp: &Smtp, to: &[&str], more: &str) -> String {
    let to: Vec<_> = to.iter().map(|name| format!("{name}@example.com")).collect();
    format!(
        "[alerts.mail]\ntype = 'smtp'\nurl = 'smtp://127.0.0.1:{}'\nstarttls = false\n\
         from = 'bell@example.com'\nto = {to:?}\n{more}",
        smtp.port,
    )
}

async fn send_test(settings: String) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    taskbell(&["alert", "test", "--config", file.path().to_str().unwrap()]).await.stdout
}

#[tokio::test]
async fn the_greeting_has_a_fully_qualified_name() {
    let smtp = Smtp::start(None, false);
    send_test(channel(&smtp, &["ops"], "")).await;
    send_test(channel(&smtp, &["ops"], "ehlo_name = 'Bell.example.org'")).await;
    let lines = smtp.lines();
    let names: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix("EHLO ")).collect();
    let is_generic = names[0].starts_with('[') || names[0].contains("localhost");
    assert!(names[0].contains('.') && !is_generic, "{names:?}");
    assert_eq!(names[1], "bell.example.org");
}

#[tokio::test]
async fn a_refused_recipient_does_not_stop_mail_to_the_others() {
    let smtp = Smtp::start(None, false);
    let to = ["gone", "a", "hangs-up", "b", "closing", "运维", "c", "a"];
    let said = send_test(channel(&smtp, &to, "")).await;
    assert_eq!(smtp.delivered(), ["a", "b", "c"], "{said}");
    for text in ["FAILED, sent to all but gone@example.com", "no such user", "only ASCII"] {
        assert!(said.contains(text), "{said}");
    }

    let said = send_test(channel(&smtp, &["gone"], "")).await;
    assert!(said.contains("FAILED, gone@example.com") && smtp.delivered().len() == 3, "{said}");
}

#[tokio::test]
async fn only_a_recipient_that_was_deferred_is_tried_again() {
    let (rig, smtp) = (Rig::new(Engine::Sqlite).await, Smtp::start(None, false));
    rig.add("broken", json!("{"), json!({})).await;
    let settings = channel(&smtp, &["gone", "greylisted", "ops"], "");
    let servers = (rig.server_with(&settings).await, rig.server_with(&settings).await);
    let has_it = async || Some(smtp.delivered()).filter(|to| to.contains(&"greylisted".into()));
    assert_eq!(eventually("the second try is taken", has_it).await, ["ops", "greylisted"]);
    assert_eq!(smtp.lines().iter().filter(|line| line.starts_with("RCPT TO:<gone")).count(), 1);
    let log = servers.0.log() + &servers.1.log();
    assert!(log.contains("cannot mail an alert to gone@example.com"), "{log}");
}
