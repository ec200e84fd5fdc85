//! Resource limits of commands, and the memory capacity of a worker.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use nix::unistd::{Uid, User};
use serde_json::{Value, json};
use taskbell::{HandlerOptions, Worker};

use crate::on_each_engine;
use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::command_worker::worker;
use crate::support::rig::{Rig, ids};

on_each_engine!(
    a_run_that_does_not_fit_is_left_for_another_worker,
    a_large_run_is_not_starved_by_small_ones
);

async fn add(rig: &Rig, task_type: &str) {
    rig.add(task_type, Value::Null, json!({"type": task_type, "options": {"max_attempts": 1}}))
        .await;
}

async fn refusal(rig: &Rig, settings: &str) -> String {
    let config = rig.configure(&format!("[handlers.job]\ncommand = 'true'\n{settings}"));
    let output = taskbell(&["worker", "--config", &config, "--app", &rig.app]).await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    output.stderr
}

#[tokio::test]
async fn a_command_gets_its_limits_folder_and_variables() {
    let rig = Rig::new(Engine::Sqlite).await;
    std::fs::create_dir(rig.folder.join("jobs")).unwrap();
    let handlers = r#"
        [handlers.greedy]
        command = ["sh", "-c", "(head -c 64M /dev/zero; sleep 300) | tail -c 64M"]
        memory = "32M"
        [handlers.busy]
        command = ["sh", "-c", "while :; do :; done"]
        cpu_time = "200ms"
        [handlers.modest]
        command = ["sh", "-c", 'sleep 0.2; basename "$PWD"; env | grep -oE "^(REGION|PATH)="']
        folder = "jobs"
        clean_env = true
        memory = "32M"
        cpu_time = "200ms""#;
    let (_server, _worker) = (rig.server().await, worker(&rig, handlers, &[]).await);
    tokio::join!(add(&rig, "greedy"), add(&rig, "busy"), add(&rig, "modest"));

    for (task, limit) in [("greedy", "memory limit of 32MiB"), ("busy", "cpu_time limit of 200ms")]
    {
        rig.until_task(task, "4|1").await;
        let ended = rig.history(task, "outcome, error").await.concat();
        assert!(ended.starts_with(&format!("failed|sh went over its {limit}")), "{ended}");
    }
    rig.until_task("modest", "3|1").await;
    assert_eq!(rig.history("modest", "output").await, ["jobs\nPATH=\n"]);
}

#[tokio::test]
async fn settings_that_cannot_work_stop_the_worker_at_its_start() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    rig.top_settings = "memory_capacity = '1GiB'".into();
    for (settings, cause) in [
        ("user = 'no-such-user'", r#"handlers.job: user: this machine has no user "no-such-user""#),
        ("folder = 'absent'", "absent: No such file or directory"),
        ("folder = 'ledger'", "ledger is a file"),
        ("memory = '2GiB'", "is more than the memory_capacity of 1GiB"),
    ] {
        let said = refusal(&rig, settings).await;
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskWorker").await, ["0"]);

    let worker = Worker::builder(rig.client().await, Arc::new(())).memory_capacity(1);
    let worker = worker.handle_raw("job", HandlerOptions::new().memory(2), |_, _| async { Ok(()) });
    let said = worker.build().err().unwrap().to_string();
    assert!(said.contains("more than the memory_capacity"), "{said}");
}

#[tokio::test]
async fn a_line_of_a_system_crontab_runs_as_its_user_if_the_worker_is_root() {
    let rig = Rig::new(Engine::Sqlite).await;
    std::fs::set_permissions(&rig.folder, PermissionsExt::from_mode(0o700)).unwrap();
    let said = refusal(&rig, "user = 'nobody'").await;
    if !Uid::effective().is_root() {
        return assert!(said.contains("only root can run a command as nobody"), "{said}");
    }
    assert!(said.contains("nobody cannot enter the folder"), "{said}");

    let line = r#"@yearly nobody [ "$(id)" = "$(id nobody)" ] && echo $USER $REGION"#;
    // With these variables, any program that starts as root writes a file to a folder that the user
    // cannot write to.
    let loader = format!("LD_DEBUG=reloc\nLD_DEBUG_OUTPUT={}/by-root", rig.folder.display());
    let line = format!("{line}\n{loader}\n@yearly nobody true");
    let crontab = rig.file("jobs", format!("CRON_TZ=UTC\nHOME=/\n{line}"));
    let (config, file) = (rig.configure(""), rig.file("handlers.toml", ""));
    let flags = ["--system", "--paused", "--config", &config, "--handlers", &file];
    let imported = taskbell(&[&["import", "crontab", &crontab], &flags[..]].concat()).await;
    assert!(imported.status.success(), "{imported:?}");
    let handlers = std::fs::read_to_string(file).unwrap()
        + "[handlers.home]\ncommand = ['sh', '-c', 'echo $HOME >/dev/stderr']\nuser = 'nobody'\nfolder = '/'\n\
           [handlers.absent]\ncommand = './absent.sh'\nuser = 'nobody'\nfolder = '/'";
    let (_server, _worker) = (rig.server().await, worker(&rig, &handlers, &[]).await);
    for task_type in rig.sql("SELECT type FROM Task").await {
        let id = if task_type.starts_with("true") { "loader" } else { "line" };
        rig.add(id, Value::Null, json!({"type": task_type})).await;
    }
    tokio::join!(add(&rig, "home"), add(&rig, "absent"));

    rig.until("SELECT COUNT(*) FROM TaskHistory", &["4"]).await;
    assert_eq!(rig.history("loader", "outcome").await, ["succeeded"]);
    let mut files = std::fs::read_dir(&rig.folder).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!files.any(|name| name.to_string_lossy().starts_with("by-root")));
    assert_eq!(rig.history("line", "outcome, output").await, ["succeeded|nobody\n"]);
    let home = User::from_name("nobody").unwrap().unwrap().dir;
    assert_eq!(rig.history("home", "output").await, [format!("{}\n", home.display())]);
    let error = rig.history("absent", "error").await.concat();
    assert!(error.contains("as nobody, cannot start ./absent.sh: No such file"), "{error}");
}

async fn a_run_that_does_not_fit_is_left_for_another_worker(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "memory_capacity = '100MiB'".into();
    let handlers = "
        [handlers.job]
        command = ['sh', '-c', 'until [ -e go ]; do sleep 0.1; done']
        memory = '60MiB'
        [handlers.small]
        command = 'true'
        memory = '40MiB'";
    let (_server, _first) = (rig.server().await, worker(&rig, handlers, &[]).await);
    rig.add_many(ids("large", 2), Value::Null, json!({})).await;
    let states = "SELECT state, attempt FROM TaskRun ORDER BY state";
    rig.until(states, &["leased|1", "queued|0"]).await;
    add(&rig, "small").await;
    rig.until_task("small", "3|1").await;
    assert_eq!(rig.sql(states).await, ["leased|1", "queued|0"]);

    let _second = worker(&rig, handlers, &[]).await;
    rig.until(states, &["leased|1", "leased|1"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    let workers = "SELECT COUNT(DISTINCT worker) FROM TaskHistory WHERE type = 'job'";
    assert_eq!(rig.sql(workers).await, ["2"]);
}

async fn a_large_run_is_not_starved_by_small_ones(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "memory_capacity = '100MiB'".into();
    // The small runs end at different times, so the worker is never idle by chance.
    let handlers = "
        [handlers.job]
        command = ['sh', '-c', 'sleep 0.$(shuf -i 100-400 -n 1)']
        memory = '20MiB'
        [handlers.large]
        command = 'true'
        memory = '100MiB'";
    let (_server, _worker) = (rig.server().await, worker(&rig, handlers, &[]).await);
    rig.add_many(ids("small", 400), Value::Null, json!({})).await;
    let done = async || -> u32 {
        rig.sql("SELECT COUNT(*) FROM Task WHERE status = 3").await.concat().parse().unwrap()
    };
    eventually("small runs flow", async || (done().await > 0).then_some(())).await;

    add(&rig, "large").await;
    rig.until_task("large", "3|1").await;
    let by_then = done().await;
    assert!(by_then < 300, "{by_then} small runs came first");
    eventually("small runs go on", async || (done().await > by_then).then_some(())).await;
}
