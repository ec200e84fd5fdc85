//! The operators' commands, through a server and without one.

mod accounts;
mod connection;

use serde_json::{Value, json};

use crate::process::{Output, binary};
use crate::services::{Engine, eventually};
use crate::support::api::each;
use crate::support::rig::Rig;
use crate::support::shell::{Shell, cells};

#[tokio::test]
async fn the_operator_commands_work_through_a_server() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let shell = Shell::at(&api.origin, "admin");
    let add = "task add a/b --type job --zone Asia/Shanghai --cron @yearly --at";
    assert_eq!(shell.exits(0, add, &["2090-06-01 09:00"]).await.stdout, "a/b\n");
    assert_eq!(
        cells(&shell.ok("task list").await),
        [
            "ID TYPE STATE NEXT ROUNDS SCHEDULE",
            "a/b job waiting 2090-12-31T16:00:00Z 0 @yearly (Asia/Shanghai)"
        ]
    );
    let delayed = shell.json("task add --type job --in 1h30m --priority 4").await;
    assert!(delayed["why"]["sentence"].to_string().contains("due in 1h "), "{delayed}");
    let made_up = delayed["id"].as_str().unwrap();

    assert_eq!(shell.ok("task pause a/b a/b").await, "a/b: paused\n");
    let why = shell.exits(8, "task why a/b", &[]).await.stdout;
    let ago = why.strip_prefix("It is paused. token:admin paused it ");
    let ago = ago.and_then(|rest| rest.strip_suffix(" ago.\n"));
    assert!(ago.is_some_and(|ago| taskbell_core::duration::parse(ago).is_ok()), "{why}");
    assert_eq!(each(&shell.json("task list --state paused").await["items"], "id"), ["a/b"]);
    shell.ok("task resume a/b").await;
    assert_eq!(shell.json("task why a/b").await["reason"], "scheduled");

    shell.ok(r#"task run a/b --data {"do":[{"progress":[1,4]},{"gate":"never"}]}"#).await;
    let progress = async || shell.json("task show a/b").await["runs"][0]["progress"].clone();
    eventually("it shows its progress", async || (progress().await["done"] == 1).then_some(()))
        .await;
    let worker = shell.json("workers").await["items"][0].clone();
    let [id, host] = ["id", "host"].map(|field| worker[field].as_str().unwrap());
    let shown = cells(&shell.ok("task show a/b").await);
    assert!(
        shown.contains(&"state running".into())
            && shown.last().unwrap().contains(&format!("{id} 1/4"))
    );
    shell.ok("task cancel a/b").await;
    rig.until_task("a/b", "0|1").await;
    shell.ok("task backfill a/b --from 2020-01-01 --until 2020-06-01").await;
    rig.until_task("a/b", "0|2").await;
    assert_eq!(rig.starts("a/b")[1].scheduled_at.to_string(), "2019-12-31T16:00:00Z");

    shell.ok(r#"task add c --type job --data {"do":[{"give_up":"no_route"}]}"#).await;
    rig.until_task("c", "4|1").await;
    let failures = cells(&shell.ok("history --outcome failures").await);
    assert!(failures.len() == 2 && failures[1].contains(" c 0 0 1 gave_up "), "{failures:?}");
    assert!(failures[1].ends_with("no_route"), "{failures:?}");
    let given = &shell.json("history c").await["items"][0]["data"];
    assert_eq!(given, r#"{"do":[{"give_up":"no_route"}]}"#);
    shell.ok(r#"task add heir --type job --options {"after":["a/b"]}"#).await;
    assert!(cells(&shell.ok("task list heir").await)[1].ends_with(" after a/b"));
    shell.ok("task rm heir").await;
    shell.ok("task add c --type job --replace").await;
    shell.ok("task rerun c").await;
    rig.until_task("c", "3|2").await;
    let history = shell.json("history a/b").await;
    assert_eq!(each(&history["items"], "outcome"), ["succeeded", "cancelled"]);

    for whom in [id.to_owned(), format!("--host {host}")] {
        shell.ok(&format!("workers drain {whom}")).await;
        assert!(cells(&shell.ok("workers").await)[1].starts_with(&format!("{id} {host} drained")));
        shell.ok(&format!("workers enable {whom}")).await;
        assert_eq!(shell.json("workers list").await["items"][0]["state"], "active");
    }

    let removed = shell.exits(3, "task rm --json a/b absent c", &[made_up]).await;
    let results: Value = serde_json::from_str(&removed.stdout).unwrap();
    assert_eq!([0, 1, 2, 3].map(|at| &results["items"][at]["status"]), [204, 404, 204, 204]);
    assert_eq!(results["items"][1]["error"]["code"], "no_such_task");
    assert_eq!(removed.stderr, "error: absent: No task has the id absent.\n");
    assert_eq!(rig.sql("SELECT id FROM Task").await, [""; 0]);
    assert_eq!(rig.sql("SELECT DISTINCT actor FROM TaskAudit").await, ["token:admin"]);
}

#[tokio::test]
async fn a_list_spans_pages_and_can_resume_from_a_cursor() {
    let rig = Rig::new(Engine::Sqlite).await;
    let ids: Vec<_> = (0..1100).map(|number| format!("t{number:04}")).collect();
    rig.add_many(ids.clone(), json!({}), json!({})).await;
    let shell = Shell::beside(&rig);
    let short = shell.exits(0, "task list", &[]).await;
    assert!(short.stdout.lines().count() == 51 && short.stderr.contains("--all"), "{short:?}");
    let first = shell.json("task list --limit 600").await;
    let next = first["next"].as_str().unwrap();
    let rest = shell.json(&format!("task list --all --cursor {next}")).await;
    assert_eq!([each(&first["items"], "id"), each(&rest["items"], "id")].concat(), ids);
    assert_eq!(rest["next"], Value::Null);
}

#[tokio::test]
async fn control_characters_in_a_task_do_not_reach_the_terminal() {
    let rig = Rig::new(Engine::Sqlite).await;
    let text = "a\u{1b}[2J\u{9b}31m\r\u{202e}b";
    let columns = json!({"type": text, "cronString": text, "mutexId": text, "status": 4});
    rig.add(text, json!("{\r\"k\": \"\u{9b}\"}"), columns).await;
    rig.sql(&format!(
        "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, error, endedAt) \
         VALUES ('{text}', 'job', 0, 0, 1, 'failed', '{text}', '2090-01-01 00:00:00.000')"
    ))
    .await;
    let shell = Shell::beside(&rig);
    for (code, line) in [
        (0, "task list"),
        (0, "task show"),
        (8, "task why"),
        (0, "history"),
        (5, "task pause"),
        (6, "task add -t job"),
    ] {
        for more in [&[text][..], &[text, "--json"]] {
            let Output { stdout, stderr, .. } = shell.exits(code, line, more).await;
            let shown = stdout + &stderr;
            let is_plain = shown.chars().all(|c| c == '\n' || (' '..='~').contains(&c));
            assert!(is_plain && shown.contains("[2J"), "{line}: {shown:?}");
        }
    }
    assert_eq!(shell.json("task list").await["items"][0]["id"], text);
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let rig = Rig::new(Engine::Sqlite).await;
    let config = rig.configure("");
    for args in [&["completions", "bash"][..], &["task", "list", "--config", &config]] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = tokio::process::Command::new(binary("taskbell"));
        let child =
            command.args(args).env_clear().stdout(closed).stderr(std::process::Stdio::piped());
        let output = child.spawn().unwrap().wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        assert!(Shell(Vec::new()).ok(&format!("completions {shell}")).await.contains("backfill"));
    }
}
