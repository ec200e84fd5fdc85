//! `taskbell apply`.

use crate::on_each_engine;
use crate::process::Output;
use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shell::{Shell, cells};

on_each_engine!(
    apply_makes_the_tasks_match_the_file,
    a_file_with_any_error_changes_nothing,
    tasks_that_have_run_are_not_run_again_by_the_same_file,
);

const FILE: &str = r#"
[tasks.report.nightly]
type = "report"
cron = "0 0 3 * * ?"
time_zone = "Asia/Shanghai"
data = { regions = ["north", "南"], since = 2030-01-31, rate = 0.1 }
options = '{"max_attempts": 5}'

[tasks.launch]
type = "job"
at = 2090-01-31 09:00:00.0004
time_zone = "GMT+8"
"#;

impl Rig {
    async fn apply(&self, code: i32, (name, text): (&str, &str), flags: &[&str]) -> Output {
        let path = self.folder.join(name);
        std::fs::write(&path, text).unwrap();
        Shell::beside(self).exits(code, "apply", &[&[path.to_str().unwrap()], flags].concat()).await
    }

    /// Applies a file and returns the output line for each task.
    async fn applied(&self, text: &str, flags: &[&str]) -> Vec<String> {
        let mut lines = cells(&self.apply(0, ("tasks.toml", text), flags).await.stdout);
        lines.pop();
        lines
    }

    async fn tasks_and_audit(&self) -> [Vec<String>; 2] {
        let columns = "id, type, status, cronString, dataMap, options, declaration";
        let tasks = format!("SELECT {columns}, nextTriggerTime FROM Task ORDER BY id");
        [self.sql(&tasks).await, self.audit().await]
    }
}

async fn apply_makes_the_tasks_match_the_file(engine: Engine) {
    let rig = Rig::new(engine).await;
    let dry = rig.apply(0, ("tasks.toml", FILE), &["--dry-run"]).await.stdout;
    assert!(dry.ends_with("nothing was changed: 2 created, 0 updated, 0 unchanged, 0 deleted\n"));
    assert_eq!(rig.tasks_and_audit().await, [[""; 0]; 2]);
    assert_eq!(rig.applied(FILE, &[]).await, ["created launch", "created report.nightly"]);
    let data = r#"{"rate":0.1,"regions":["north","南"],"since":"2030-01-31"}"#;
    assert_eq!(rig.sql("SELECT dataMap FROM Task WHERE type = 'report'").await, [data]);
    let time = "SELECT nextTriggerTime FROM Task WHERE id = 'launch'";
    assert_eq!(rig.sql(time).await, ["2090-01-31 01:00:00.001"]);

    rig.sql("UPDATE Task SET status = 2; INSERT INTO Task (id, type) VALUES ('by-hand', 'job')")
        .await;
    rig.apply(0, ("other.toml", "[tasks.other]\ntype = 'job'"), &["--prune"]).await;
    let before = rig.tasks_and_audit().await;
    let again = rig.applied(FILE, &["--prune"]).await;
    assert_eq!(again, ["unchanged launch", "unchanged report.nightly"]);
    let edited = FILE.split("[tasks.launch]").next().unwrap().replace('3', "1");
    let changes = ["deleted launch", "updated report.nightly cron, data"];
    assert_eq!(rig.applied(&edited, &["--prune", "--dry-run"]).await, changes);
    assert_eq!(rig.tasks_and_audit().await, before);

    assert_eq!(rig.applied(&edited, &[]).await, changes[1..]);
    let renamed = format!("app = 'Shop'\nset = 'Tasks'\n{edited}");
    let pruned = rig.apply(0, ("renamed.toml", &renamed), &["--prune", "--json"]).await.stdout;
    let expected = r#"{"items":[{"id":"launch","change":"deleted","fields":[]},{"id":"report.nightly","change":"unchanged","fields":[]}],"controls":[]}"#;
    assert_eq!(pruned.trim(), expected);
    let left = rig.sql("SELECT id, status FROM Task ORDER BY id").await;
    assert_eq!(left, ["by-hand|0", "other|0", "report.nightly|2"]);

    assert_eq!(rig.applied("[tasks.by-hand]\ntype = 'job'", &[]).await, ["updated by-hand set"]);
    assert_eq!(
        rig.sql("SELECT action FROM TaskAudit WHERE taskId = 'by-hand'").await,
        ["join_set"]
    );
    let deleted = rig.sql("SELECT detail FROM TaskAudit WHERE action = 'delete'").await.concat();
    assert!(deleted.contains("2090-01-31T01:00:00.001Z"), "{deleted}");
}

async fn a_file_with_any_error_changes_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.applied(FILE, &[]).await;
    let before = rig.tasks_and_audit().await;
    let faults = [
        ("corn = '@daily'", r#"task "z": corn: unknown key"#),
        ("cron = '61 * * * *'", r#""z": cron: "#),
        ("priority = 9", r#""z": priority: "#),
        ("options = { retries = 3 }", r#""z": options: retries"#),
        ("cron = '@daily'\noptions.calendar = 'cn'", r#""z": options: calendar"#),
        ("options.after = ['y']\n[tasks.y]\ntype = 'job'\noptions.after = ['z']", "a cycle"),
        ("[tasks.'z ']\ntype = 'job'", "must not end in a space"),
    ];
    for (lines, words) in faults {
        let text = format!("[tasks.a]\ntype = 'job'\n[tasks.z]\ntype = 'job'\n{lines}");
        for flags in [&["--prune"][..], &["--dry-run"]] {
            let output = rig.apply(5, ("tasks.toml", &text), flags).await;
            assert!(output.stderr.contains(words), "{words}: {output:?}");
        }
    }
    rig.apply(5, ("tasks.toml", ""), &["--prune"]).await;
    rig.apply(5, ("tasks.toml", "app = 'billing'\n[tasks]"), &["--prune", "--app", "shop"]).await;
    rig.apply(3, ("tasks.toml", "app = 'billing'\n[tasks]"), &["--prune"]).await;
    assert_eq!(rig.tasks_and_audit().await, before);
}

async fn tasks_that_have_run_are_not_run_again_by_the_same_file(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let file = "[tasks]\n\
        now = { type = 'job' }\n\
        past = { type = 'job', at = 2020-01-01 }\n\
        child = { type = 'job', at = 2020-01-01, options.after = ['past'] }\n\
        grandchild = { type = 'job', options.after = ['child'] }\n\
        ticks = { type = 'job', cron = '@every 1s', options.max_rounds = 1 }";
    rig.applied(file, &[]).await;
    rig.until_all_done().await;
    let before = rig.tasks_and_audit().await;
    let again = rig.applied(file, &[]).await;
    assert!(again.iter().all(|line| line.starts_with("unchanged")), "{again:?}");
    assert_eq!(rig.tasks_and_audit().await, before);
}

#[tokio::test]
async fn one_apply_can_reverse_a_dependency() {
    let rig = Rig::new(Engine::Sqlite).await;
    let file = |first, then| {
        format!(
            "tasks.{first}.type = 'job'\ntasks.{then} = {{ type = 'job', options.after = ['{first}'] }}"
        )
    };
    rig.applied(&file("a", "b"), &[]).await;
    assert_eq!(rig.applied(&file("b", "a"), &[]).await, ["updated a options", "updated b options"]);
}

#[tokio::test]
async fn apply_works_through_a_server_where_only_an_admin_may_prune() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let path = rig.folder.join("tasks.toml");
    std::fs::write(&path, FILE).unwrap();
    let (shell, path) = (Shell::at(&api.origin, "operator"), [path.to_str().unwrap()]);
    shell.exits(4, "apply --prune", &path).await;
    shell.exits(0, "apply --prune --dry-run", &path).await;
    shell.exits(0, "apply", &path).await;
    let created = ["token:operator|create|launch", "token:operator|create|report.nightly"];
    assert_eq!(rig.audit().await, created);
}

#[tokio::test]
async fn apply_explains_a_numeric_weekday() {
    let rig = Rig::new(Engine::Sqlite).await;
    let file = "tasks.weekly = { type = 'job', cron = '0 0 6 ? * 1' }";
    let said = rig.apply(0, ("tasks.toml", file), &[]).await.stderr;
    assert!(said.contains(r#"task "weekly": The weekday 1 means Sunday"#), "{said}");
}
