//! Ids that differ at all are different tasks. Types differ unless only by case and padding.

use serde_json::{Value, json};
use taskbell::{Schedule, Scope};
use taskbell_core::name::Name;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::each;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

const SIMILAR_IDS: [&str; 6] = ["Ab3X", "aB3x", "rene", "rené", "😀", "😁"];

on_each_engine!(
    similar_ids_each_run_once_and_have_their_own_history,
    a_task_runs_after_exactly_the_id_that_it_names,
    a_command_touches_only_the_task_that_it_names,
    an_id_that_ends_in_a_space_is_refused,
    the_database_compares_types_as_rust_does,
    the_database_merges_no_names_that_rust_distinguishes,
);

async fn listed(shell: &Shell, flags: &str) -> Vec<String> {
    let page = shell.json(format!("task list {flags}").trim_end()).await;
    each(&page["items"], "id").into_iter().map(Into::into).collect()
}

async fn similar_ids_each_run_once_and_have_their_own_history(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add_many(SIMILAR_IDS.map(Into::into), json!({}), json!({})).await;
    let _processes = rig.server_and_worker().await;
    rig.until_all_done().await;
    for id in SIMILAR_IDS {
        assert_eq!(rig.history(id, "taskId, outcome").await, [format!("{id}|succeeded")]);
    }
    rig.sql("UPDATE Task SET groupId = id").await;
    assert_eq!(rig.sql("SELECT COUNT(DISTINCT groupId) FROM Task").await, ["6"]);
}

async fn a_task_runs_after_exactly_the_id_that_it_names(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add("load", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.add("LOAD", json!({}), json!({})).await;
    rig.add("Load", json!({}), json!({"options": {"after": "load"}})).await;
    rig.add("sentinel", json!({}), json!({"options": {"after": "LOAD"}})).await;
    let _processes = rig.server_and_worker().await;
    rig.until_task("sentinel", "3|1").await;
    assert_eq!(rig.sql("SELECT status, round FROM Task WHERE id = 'Load'").await, ["0|0"]);
    rig.open_gate("go");
    rig.until_task("Load", "3|1").await;
}

async fn a_command_touches_only_the_task_that_it_names(engine: Engine) {
    let rig = Rig::new(engine).await;
    let shell = Shell::beside(&rig);
    let set = |ids: &[&str]| {
        let tasks = ids.iter().map(|id| format!("[tasks.'{id}']\ntype = 'job'\n"));
        rig.file("tasks.toml", tasks.collect::<String>())
    };
    shell.exits(0, "apply", &[&set(&SIMILAR_IDS)]).await;
    assert_eq!(listed(&shell, "").await, SIMILAR_IDS);
    assert_eq!(listed(&shell, "AB3").await, SIMILAR_IDS[..2]);

    shell.ok("task add AB3X --type other --replace").await;
    shell.ok("task pause Ab3X aB3x").await;
    shell.exits(3, "task rm ab3x", &[]).await;
    shell.ok("task rm 😀").await;
    shell.exits(0, "apply --prune", &[&set(&SIMILAR_IDS[..3])]).await;
    assert_eq!(
        rig.sql("SELECT id, type, status FROM Task ORDER BY id").await,
        ["AB3X|other|0", "Ab3X|job|2", "aB3x|job|2", "rene|job|0"]
    );
}

#[tokio::test]
async fn an_import_distinguishes_a_new_job_from_a_deleted_one_in_another_case() {
    let rig = Rig::new(Engine::Sqlite).await;
    let shell = Shell::beside(&rig);
    let import = async |code, name: &str| {
        let file = rig.file("app.properties", format!("elasticjob.jobs.{name}.elasticJobClass=A"));
        shell.exits(code, "import elasticjob --zone UTC --paused", &[&file]).await;
    };
    import(0, "settleJob").await;
    shell.ok("task rm settleJob").await;
    import(0, "settleJob").await;
    import(0, "SettleJob").await;
    assert_eq!(rig.sql("SELECT id, status FROM Task").await, ["SettleJob|2"]);
}

async fn an_id_that_ends_in_a_space_is_refused(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    rig.add("a", json!({}), json!({"status": 2})).await;
    let client = rig.client().await;
    let draft = || client.schedule_raw("job", Value::Null, Schedule::now());
    for refusal in [
        draft().id("a ").save().await.err(),
        draft().after_tasks(["a "]).save().await.err(),
        client.delete("a ").await.err(),
        client.resume("a ").await.err(),
        rig.operator().await.run_now("a ").await.err(),
    ] {
        assert!(refusal.unwrap().to_string().contains("must not end in a space"));
    }
    let (_server, api) = rig.api().await;
    for answer in
        [api.delete("tasks/a%20").await, api.put("tasks/a%20", json!({"type": "b"})).await]
    {
        assert!(answer.text.contains("must not end in a space"), "{answer:?}");
    }
    for command in ["task rm", "task show", "task add --type b --replace"] {
        Shell::beside(&rig).exits(5, command, &["a "]).await;
    }
    assert_eq!(rig.sql("SELECT id, type, status FROM Task").await, ["a|job|2"]);
}

async fn the_database_compares_types_as_rust_does(engine: Engine) {
    let rig = Rig::new(engine).await;
    for (id, name) in [("1", "resume"), ("2", "résumé"), ("3", "\u{3000}Resume\r\n")] {
        let mut columns = json!({"type": name, "mutexId": name});
        columns["nextTriggerTime"] = format!("2020-01-0{id} 00:00:00").into();
        rig.add(id, json!({}), columns).await;
    }
    for filter in ["--type RESUME", "--mutex RESUME"] {
        assert_eq!(listed(&Shell::beside(&rig), filter).await, ["1", "3"], "{filter}");
    }
    rig.operator().await.hold(Scope::Type("resume")).await.unwrap();
    let _processes =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_TYPES", "resume,résumé")]));
    rig.until("SELECT id FROM Task WHERE status = 3", &["2"]).await;
}

async fn the_database_merges_no_names_that_rust_distinguishes(engine: Engine) {
    let rig = Rig::new(engine).await;
    let letters: Vec<_> = ('\u{a1}'..='\u{1ffff}').filter(|c| c.is_uppercase()).collect();
    let names = letters.chunks(200).map(String::from_iter).chain(["\t a\u{a0}B \u{a0}".into()]);
    for (id, name) in names.enumerate() {
        rig.add(&id.to_string(), json!({}), json!({"type": name})).await;
    }
    for row in rig.sql("SELECT type, typeKey FROM Task").await {
        let (name, key) = row.split_once('|').unwrap();
        assert_eq!(Name::fold(key), Name::fold(name));
    }
}
