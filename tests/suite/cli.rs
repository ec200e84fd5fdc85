//! The command line. This file tests `taskbell check`, and its modules test the other commands.

mod apply;
mod commands;
mod cron;
pub(crate) mod doctor;
mod imports;
mod incident;
mod limits;

use crate::process::{Process, taskbell, taskbell_with};

#[tokio::test]
async fn check_shows_the_settings_in_force_without_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("taskbell.toml");
    let text = "lease = '20s'\n[apps.Shop]\ndatabase_url = 'mysql://u:hunter2@127.0.0.1/shop'\n\
                [handlers.order.sync]\nurl = 'http://127.0.0.1:9000/hunter2'";
    std::fs::write(&path, text).unwrap();

    let variables = [("TASKBELL_CONFIG", path.to_str().unwrap()), ("TASKBELL_SLOTS", "3")];
    let output = taskbell_with(&["check"], &variables).await;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    for line in [
        "lease: 20s",
        "slots: 3",
        "app shop: mysql, history_retention 30d",
        "type order.sync: POST http://127.0.0.1:9000",
    ] {
        assert!(output.stdout.lines().any(|printed| printed == line), "{line}: {output:?}");
    }
    assert!(!output.stdout.contains("hunter2"));
}

#[tokio::test]
async fn an_error_is_one_line_and_a_failing_exit() {
    let output = taskbell(&["check", "--config", "absent.toml"]).await;
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""));
    assert_eq!(output.stderr.lines().count(), 1);
    assert!(output.stderr.starts_with("error: cannot read the configuration file absent.toml: "));
}

#[tokio::test]
async fn a_blank_config_variable_means_no_file() {
    let mut check = Process::start("taskbell", &["check"], &[("TASKBELL_CONFIG", "")]);
    check.wait_for_log("lease: 10s").await;
    assert!(check.exit().await.success());
}

#[tokio::test]
async fn check_refuses_an_empty_file_and_warns_of_unexpanded_variables() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, code, words) in [
        ("", 1, "configures no app"),
        ("# [apps.shop]\nlease = '20s'", 1, "configures no app"),
        ("handlers.a.command = 'run'", 0, "warning: no app is configured"),
        ("handlers.a.command = ['run', '${DAY}']", 0, "type a: its command or env holds"),
        ("handlers.a = { command = 'run', env = ['A=${B}'] }", 0, "type a: its command or env"),
    ] {
        std::fs::write(&file, text).unwrap();
        let output = taskbell(&["check", "--config", file.path().to_str().unwrap()]).await;
        assert!(output.status.code() == Some(code) && output.stderr.contains(words), "{output:?}");
    }
}
