//! Edits of a schedule through SQL, the API, `apply`, the console and the SDK, with a real server
//! and worker.

use jiff::Timestamp;
use serde_json::{Value, json};
use taskbell::Schedule;
use taskbell_core::admin::issue::Kind;
use taskbell_tests::event_log::Event;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::{Api, escaped};
use crate::support::console_client::{ConsoleClient, hidden_field};
use crate::support::rig::Rig;
use crate::support::shell::Shell;

on_each_engine!(an_edit_by_sql_is_in_force_at_once, an_edit_by_any_other_means_gives_the_same_runs);

const IN_2090: &str = "0 0 0 1 1 ? 2090";
const IN_2095: &str = "0 0 0 1 1 ? 2095";
const EACH_SECOND: &str = "* * * * * ?";
const USERS_TIME: &str = "2098-03-04 05:06:07.000";
/// With `misfire: all`, any fire time that is wrongly treated as missed shows up as a round.
const TWO_ROUNDS: &str = r#"{"misfire": "all", "max_rounds": 2}"#;

impl Rig {
    pub(super) async fn until_row(&self, id: &str, status_and_time: &str) {
        let columns = "status, nextTriggerTime";
        self.until(&format!("SELECT {columns} FROM Task WHERE id = '{id}'"), &[status_and_time])
            .await;
    }

    pub(super) async fn until_checked(&self) {
        self.until("SELECT id FROM Task WHERE lane BETWEEN 10 AND 19", &[]).await;
    }

    /// Waits for `rounds` rounds, and checks that the last two are for consecutive seconds after
    /// the edit.
    async fn until_it_has_run_since(&self, id: &str, rounds: usize, edit: Timestamp) {
        let starts = self.until_event(Event::Started, id, rounds).await;
        let [first, second] = [rounds - 2, rounds - 1].map(|at| starts[at].scheduled_at);
        assert!(first > edit && first.subsec_nanosecond() == 0, "{id}: {first} after {edit}");
        assert_eq!(second.duration_since(first).as_millis(), 1000, "{id}");
    }
}

async fn an_edit_by_sql_is_in_force_at_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let ids = ["sooner", "later", "zone", "first", "typo", "same_update", "once", "child"];
    let row = json!({"cronString": IN_2090});
    rig.add_many(ids.map(String::from), json!({}), row).await;
    rig.add("inserted", json!({}), json!({"cronString": IN_2090, "nextTriggerTime": USERS_TIME}))
        .await;
    let behind = json!({"cronString": "@daily", "nextTriggerTime": "2024-01-01", "status": 2});
    rig.add("paused", json!({}), behind).await;
    let ended = json!({"cronString": EACH_SECOND, "options": {"until": "2024-01-01"}});
    rig.add("ended", json!({}), ended).await;
    rig.add("one_shot", json!({}), json!({"nextTriggerTime": "2024-01-01"})).await;
    rig.add("running", json!({"do": [{"gate": "go"}]}), json!({"nextTriggerTime": "2024-01-01"}))
        .await;
    rig.until_started("running").await;
    rig.until_task("one_shot", "3|1").await;
    rig.until_checked().await;

    let often = format!("cronString = '{EACH_SECOND}', options = '{TWO_ROUNDS}'");
    let once_more = often.replace(": 2}", ": 3}");
    let edits = [
        ("sooner", often.clone()),
        ("paused", format!("{often}, status = 0")),
        ("ended", often.clone()),
        ("one_shot", once_more.clone()),
        ("running", once_more),
        ("inserted", often.clone()),
        ("same_update", format!("{often}, nextTriggerTime = '{USERS_TIME}'")),
        ("later", format!("cronString = '{IN_2095}'")),
        ("zone", "timeZoneId = 'Asia/Tokyo'".into()),
        ("first", "cronString = '@yearly', firstTriggerTime = '2091-06-01'".into()),
        ("typo", "cronString = '0 0 25 * * ?'".into()),
        ("once", "cronString = NULL".into()),
        ("child", r#"cronString = NULL, options = '{"after": "one_shot"}'"#.into()),
    ];
    let updates = edits.map(|(id, set)| format!("UPDATE Task SET {set} WHERE id = '{id}'"));
    let edited_at = Timestamp::now();
    rig.sql(&updates.join("; ")).await;
    rig.open_gate("go");

    for (id, rounds) in
        [("sooner", 2), ("paused", 2), ("ended", 2), ("one_shot", 3), ("running", 3)]
    {
        rig.until_it_has_run_since(id, rounds, edited_at).await;
    }
    rig.until("SELECT parentId, childId FROM TaskLink", &["one_shot|child"]).await;
    rig.until_checked().await;
    for (id, time) in [
        ("inserted", USERS_TIME),
        ("same_update", USERS_TIME),
        ("later", "2095-01-01 00:00:00.000"),
        ("zone", "2089-12-31 15:00:00.000"),
        ("first", "2092-01-01 00:00:00.000"),
        ("once", "2090-01-01 00:00:00.000"),
    ] {
        rig.until_row(id, &format!("0|{time}")).await;
    }
    assert_eq!(rig.tasks_with_issue(Kind::Invalid).await, ["typo"]);
    rig.sql(&format!("UPDATE Task SET cronString = '{IN_2095}' WHERE id = 'typo'")).await;
    rig.until_row("typo", "0|2095-01-01 00:00:00.000").await;
}

const ROUTES: [&str; 4] = ["api", "apply", "console", "declare"];

/// Sets the cron and `max_rounds` of the task that is named after `route`, by that route.
async fn define(
    rig: &Rig,
    api: &Api,
    console: &ConsoleClient,
    route: &str,
    cron: &str,
    rounds: u32,
) {
    let options = json!({"misfire": "all", "max_rounds": rounds});
    match route {
        "api" => {
            let task = json!({"type": "job", "cron": cron, "options": options});
            api.put("tasks/api", task).await.expect(200);
        }
        "apply" => {
            let text =
                format!("[tasks.apply]\ntype = 'job'\ncron = '{cron}'\noptions = '{options}'");
            let file = rig.folder.join("tasks.toml");
            std::fs::write(&file, text).unwrap();
            Shell::beside(rig).exits(0, "apply", &[file.to_str().unwrap()]).await;
        }
        "console" => {
            let path = "/apps/shop/tasks/console/edit";
            let revision = hidden_field(&console.get(path).await, "revision").unwrap();
            let (cron, options) = (escaped(cron), escaped(&options.to_string()));
            let fields =
                format!("revision={revision}&type=job&priority=2&cron={cron}&options={options}");
            let answer = console.post(path, &fields).await;
            assert!(answer.status < 400, "{}", answer.text);
        }
        _ => {
            let (client, schedule) = (rig.client().await, Schedule::cron(cron, "GMT").unwrap());
            let draft = client.schedule_raw("job", Value::Null, schedule).id(route);
            draft.misfire(taskbell::Misfire::All).max_rounds(rounds).declare().await.unwrap();
        }
    }
}

async fn an_edit_by_any_other_means_gives_the_same_runs(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let (client, console) = (rig.client().await, ConsoleClient::signed_in(&api, "admin").await);
    let define_all = async |cron: &str, rounds| {
        for route in ROUTES {
            define(&rig, &api, &console, route, cron, rounds).await;
        }
    };
    let row = json!({
        "cronString": "@daily", "nextTriggerTime": "2024-01-01", "status": 2, "options": TWO_ROUNDS,
    });
    rig.add_many(ROUTES.into_iter().chain(["sdk"]).map(String::from), json!({}), row).await;

    let edited_at = Timestamp::now();
    define_all(EACH_SECOND, 2).await;
    assert!(client.reschedule("sdk", Schedule::cron(EACH_SECOND, "").unwrap()).await.unwrap());
    rig.sql("UPDATE Task SET status = 0").await;
    for id in ROUTES.into_iter().chain(["sdk"]) {
        rig.until_it_has_run_since(id, 2, edited_at).await;
        rig.until_task(id, "3|2").await;
    }

    // These routes compute the next time themselves. It is not one that the user chose, so an SQL
    // edit of the cron moves it.
    define_all(IN_2090, 9).await;
    let times = "SELECT DISTINCT status, nextTriggerTime FROM Task WHERE id <> 'sdk'";
    assert_eq!(rig.sql(times).await, ["0|2090-01-01 00:00:00.000"]);
    rig.sql(&format!("UPDATE Task SET cronString = '{IN_2095}'")).await;
    rig.until(times, &["0|2095-01-01 00:00:00.000"]).await;

    rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{USERS_TIME}'")).await;
    define_all(IN_2095, 8).await;
    rig.until_checked().await;
    assert_eq!(rig.sql(times).await, [format!("0|{USERS_TIME}")]);
    define_all(IN_2090, 8).await;
    assert_eq!(rig.sql(times).await, ["0|2090-01-01 00:00:00.000"]);
}
