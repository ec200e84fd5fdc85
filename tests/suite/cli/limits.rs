//! Setting limits and groups, by each way that an operator has.

use serde_json::{Value, json};
use taskbell::{Limit, Schedule};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::console_client::ConsoleClient;
use crate::support::rig::Rig;
use crate::support::shell::{Shell, cells};

on_each_engine!(a_change_keeps_the_limits_that_it_leaves_out);

async fn a_change_keeps_the_limits_that_it_leaves_out(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (shell, operator) = (Shell::beside(&rig), rig.operator().await);
    let limits = async || cells(&shell.ok("limit").await).split_off(1);
    shell.ok("limit set job --rate 50/s --runs-per-group 5").await;
    shell.ok("limit job 20").await;
    assert_eq!(limits().await, ["job 20 50/s 5 -"]);
    operator.set_limit("job", None).await.unwrap();
    shell.ok("limit set job --rate none --rate-per-group 600/min").await;
    assert_eq!(limits().await, ["job - - 5 600/m"]);
    let audit = rig.sql("SELECT detail FROM TaskAudit ORDER BY id DESC LIMIT 1").await;
    assert!(audit[0].contains(r#""runs_per_group":5"#), "{audit:?}");

    operator.set_limits("job", Limit::runs(3)).await.unwrap();
    assert_eq!(limits().await, ["job 3 - - -"]);
    shell.ok("limit set job --runs none").await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskControl").await, ["0"]);
}

#[tokio::test]
async fn limits_and_groups_survive_export_and_apply() {
    let (from, to) = tokio::join!(Rig::new(Engine::Sqlite), Rig::new(Engine::Sqlite));
    let (source, target) = (Shell::beside(&from), Shell::beside(&to));
    source.ok("limit set order.sync --rate 5/10s --runs-per-group 5").await;
    source.ok("limit mail 2").await;
    source.ok("task add a -t job --in 1h --group Acme").await;
    let draft = from.client().await.schedule_raw("job", (), Schedule::now());
    draft.id("b").group("acme").save().await.unwrap();
    target.ok("limit set mail --rate 1/s").await;

    let file = to.file("tasks.toml", source.ok("export").await);
    target.exits(0, "apply", &[&file]).await;
    assert_eq!(cells(&target.ok("limit").await)[1..], ["mail 2 - - -", "order.sync - 5/10s 5 -"]);
    let listed = cells(&target.ok("task list --group Acme").await);
    assert!(listed.len() == 2 && listed[1].ends_with("once Acme"), "{listed:?}");
    target.ok("task pause --group acme --yes").await;
    assert_eq!(to.sql("SELECT id, groupId FROM Task WHERE status = 2").await, ["b|acme"]);
}

#[tokio::test]
async fn the_api_and_the_console_set_limits_and_name_a_bad_value() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    for (body, field) in [
        (json!({"rate": "50"}), "rate"),
        (json!({"rate_per_group": "1/2d"}), "rate_per_group"),
        (json!({"runs_per_group": 0}), "runs_per_group"),
    ] {
        assert_eq!(api.put("limits/job", body).await.expect(422)["field"], field);
    }
    api.put("limits/job", json!({})).await.expect(400);
    api.put("limits/job", json!({"runs": 2, "rate": "50/s"})).await.expect(204);

    let console = ConsoleClient::signed_in(&api, "admin").await;
    assert!(console.get("/apps/shop/types/job").await.text.contains(r#"name="rate" value="50/s""#));
    let submit = async |fields: &str| -> Value {
        console.post("/apps/shop/act", &format!("name=job&back=/&{fields}")).await;
        api.read("controls").await["all_limits"]["job"].take()
    };
    assert_eq!(submit("action=limit&number=3").await, json!({"runs": 3, "rate": "50/s"}));
    let all = "action=limits&number=&rate=&runs_per_group=5&rate_per_group=1/s";
    assert_eq!(submit(all).await, json!({"runs_per_group": 5, "rate_per_group": "1/s"}));

    api.post("tasks", json!({"id": "a", "type": "job", "group": "acme"})).await.expect(201);
    assert!(console.get("/apps/shop/tasks/a").await.text.contains("/tasks?group=acme"));
    let editor = console.get("/apps/shop/tasks/a/edit").await.text;
    assert!(editor.contains(r#"name="group" value="acme""#));
}

#[tokio::test]
async fn a_new_group_changes_a_declaration() {
    let rig = Rig::new(Engine::Sqlite).await;
    let client = rig.client().await;
    for group in ["a", "b"] {
        let daily = Schedule::cron("@daily", "UTC").unwrap();
        client.schedule_raw("job", (), daily).group(group).declare().await.unwrap();
        assert_eq!(rig.sql("SELECT groupId FROM Task").await, [group]);
    }
}
