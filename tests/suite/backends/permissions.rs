//! The RabbitMQ permissions that docs/reference/operations.md gives are enough, and each is needed.

use serde_json::{Value, json};
use taskbell::Schedule;

use crate::process::{Process, taskbell};
use crate::services::eventually;
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

const PAGE: &str = include_str!("../../../docs/reference/operations.md");
const NOTHING: &str = "^$";

/// Returns the documented patterns for configure, write and read.
fn documented() -> [&'static str; 3] {
    let line = PAGE.lines().find(|line| line.starts_with("rabbitmqctl set_permissions"));
    let patterns = line.expect("the page sets permissions").split('\'').skip(1).step_by(2);
    patterns.collect::<Vec<_>>().try_into().unwrap()
}

/// Adds all users with one `rabbitmqctl` call, since each call takes seconds.
async fn add_users(stack: &OwnStack, users: &[(&str, [&str; 3])]) {
    let (mut logins, mut permissions) = (Vec::new(), Vec::new());
    for (name, [configure, write, read]) in users {
        logins.push(json!({"name": name, "password": "hunter2", "tags": ""}));
        permissions.push(
            json!({"user": name, "vhost": "/", "configure": configure, "write": write, "read": read}),
        );
    }
    let file = stack.folder.path().join("users.json");
    std::fs::write(&file, json!({"users": logins, "permissions": permissions}).to_string())
        .unwrap();
    stack.run(&["rabbitmqctl", "import_definitions", file.to_str().unwrap()]).await;
}

/// Returns the line that `taskbell doctor` prints about the broker.
async fn diagnosis(rig: &Rig, url: &str) -> String {
    let config = rig.folder.join("doctor.toml");
    std::fs::write(&config, format!("broker_url = '{url}'")).unwrap();
    let said = taskbell(&["doctor", "--timeout", "60s", "-c", config.to_str().unwrap()]).await;
    let line = said.stdout.lines().find(|line| line.contains(" broker "));
    line.unwrap_or_else(|| panic!("{said:?}")).to_owned()
}

async fn until_logged(processes: &(Process, Process), text: &str) {
    let has_it = async || (processes.0.log() + &processes.1.log()).contains(text).then_some(());
    eventually(&format!("a log has {text:?}"), has_it).await;
}

#[tokio::test]
async fn the_documented_permissions_are_enough_and_a_missing_one_is_named() {
    let (stack, [guest_url]) = OwnStack::start(&[], ["rabbitmq"]);
    let url_of = |user: &str| guest_url.replace("://", &format!("://{user}:hunter2@"));
    let [configure, write, read] = documented();
    let lacking = [
        ("no-configure", [NOTHING, write, read], "configure permission on the queue taskbell."),
        ("no-read", [configure, write, NOTHING], "read permission on the queue taskbell."),
        (
            "no-default",
            [configure, r"^taskbell\.", read],
            "write permission on the exchange amq.default",
        ),
        (
            "no-nudges",
            [configure, r"^amq\.default$", read],
            "write permission on the exchange taskbell.nudges",
        ),
        (
            "no-bind",
            [configure, r"^(amq\.default|taskbell\.nudges)$", read],
            "write permission on the queue taskbell.nudges-",
        ),
    ];
    let users = lacking.iter().map(|(name, patterns, _)| (*name, *patterns));
    add_users(&stack, &users.chain([("least", documented())]).collect::<Vec<_>>()).await;
    let mut rig = Rig { namespace: "taskbell".into(), ..Rig::mysql().await };
    let is_ok = async || diagnosis(&rig, &url_of("least")).await.starts_with("ok").then_some(());
    eventually("the users have been imported", is_ok).await;

    for (user, _, missing) in lacking {
        let line = diagnosis(&rig, &url_of(user)).await;
        assert!(line.starts_with("failed") && line.contains(missing), "{user}: {line}");
        assert!(PAGE.contains(line.split_once(" USER ").unwrap().1), "{line}");
    }

    rig.broker_url = Some(url_of("least"));
    let processes = rig.server_and_worker().await;
    let client = rig.client().await;
    eventually("a sharded round that the SDK saved comes by queue", async || {
        let task = client.schedule_raw("job", (), Schedule::now()).shards(2);
        let id = task.save().await.unwrap().id;
        rig.until_task(&id, "3|1").await;
        rig.history(&id, "via").await.contains(&"queue".into()).then_some(())
    })
    .await;
    let doctor = taskbell(&["doctor", "--timeout", "60s", "-c", &rig.configure("")]).await;
    assert!(doctor.stdout.contains("it came by "), "{doctor:?}");
    let broker_log = std::fs::read_to_string(stack.folder.path().join("rabbitmq/log")).unwrap();
    let is_refusal = |line: &&str| line.contains("refused for user");
    let refusals: Vec<_> = broker_log.lines().filter(is_refusal).collect();
    assert!(!refusals.is_empty() && !refusals.concat().contains("'least'"), "{refusals:#?}");
    drop(processes);

    rig.broker_url = Some(url_of("no-default"));
    let processes = rig.server_and_worker().await;
    rig.add("anyway", Value::Null, json!({})).await;
    rig.until_task("anyway", "3|1").await;
    until_logged(&processes, "'amq.default'").await;
    until_logged(&processes, "lacks a permission").await;
}
