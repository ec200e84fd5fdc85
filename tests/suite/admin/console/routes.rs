//! Every console route rejects missing, forged and insufficient sessions.

mod prefix;

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use self::Needs::*;
use super::{RARE_CRON, address, console_routes};
use crate::services::Engine;
use crate::support::api::{Api, Reply, escaped};
use crate::support::console_client::{ConsoleClient, SESSION, hidden_field};
use crate::support::rig::{Rig, ids};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Needs {
    Nothing,
    AnySession,
    Viewer,
    Operator,
    Admin,
}

const TASKS: &str = "/apps/{app}/tasks";
const ACT: &str = "/apps/{app}/act";
const BULK: &str = "/apps/{app}/bulk-actions";
const EDIT: &str = "/apps/{app}/tasks/{id}/edit";

const PAGES: [(&str, Needs); 27] = [
    ("/assets/{name}", Nothing),
    ("/preferences", Nothing),
    ("/login", Nothing),
    ("/login/sso", Nothing),
    ("/login/sso/callback", Nothing),
    ("/", AnySession),
    ("/apps/{app}", Viewer),
    (TASKS, Viewer),
    ("/apps/{app}/tasks/{id}", Viewer),
    ("/apps/{app}/tasks/{id}/log", Viewer),
    ("/apps/{app}/tasks/{id}/log.txt", Viewer),
    ("/apps/{app}/tasks/{id}/chain", Viewer),
    ("/apps/{app}/tasks/{id}/steps", Viewer),
    ("/apps/{app}/types", Viewer),
    ("/apps/{app}/types/{id}", Viewer),
    ("/apps/{app}/timeline", Viewer),
    (BULK, Viewer),
    (EDIT, Operator),
    ("/apps/{app}/new-task", Operator),
    ("/apps/{app}/fire-times", Viewer),
    ("/apps/{app}/history", Viewer),
    ("/apps/{app}/workers", Viewer),
    ("/apps/{app}/rollouts", Viewer),
    ("/apps/{app}/calendars", Viewer),
    ("/apps/{app}/reports", Viewer),
    ("/apps/{app}/reports.csv", Viewer),
    ("/apps/{app}/audit", Viewer),
];

/// The forms are ordered so that each succeeds for a user who may send it.
const FORMS: [(&str, Needs, &str); 33] = [
    ("/login", Nothing, "name=root&password=correct+horse+battery"),
    ("/logout", AnySession, ""),
    ("/apps/{app}/new-task", Operator, "id=new&type=job&priority=2"),
    (EDIT, Operator, "type=job&priority=4&cron={cron}&revision={revision}&data={data}"),
    ("/apps/{app}/tasks/{id}/signals", Operator, "signal=bank"),
    (TASKS, Operator, "action=pause&id=secret"),
    (TASKS, Operator, "action=resume&id=secret"),
    (TASKS, Operator, "action=run&id=secret"),
    (TASKS, Operator, "action=backfill&id=secret&from=2020-01-01T00:00&until=2021-01-01T00:00"),
    (TASKS, Operator, "action=cancel&id=secret"),
    (TASKS, Operator, "action=rerun&id=failed"),
    (TASKS, Operator, "action=retry&id=retried"),
    (BULK, Operator, "action=resume&rate=1/h&filter=type%3Dbulk"),
    ("/apps/{app}/bulk-actions/stop", Operator, "id=1"),
    (BULK, Admin, "action=delete&filter=type%3Dbulk"),
    (ACT, Operator, "action=disable_shard&name=failed&number=1"),
    (ACT, Operator, "action=enable_shard&name=failed&number=1"),
    (TASKS, Admin, "action=delete&id=secret"),
    (ACT, Operator, "action=hold&name=job"),
    (ACT, Operator, "action=release&name=job"),
    (ACT, Operator, "action=drain_worker&name={worker}"),
    (ACT, Operator, "action=enable_worker&name={worker}"),
    (ACT, Operator, "action=drain_host&name={host}"),
    (ACT, Operator, "action=enable_host&name={host}"),
    (ACT, Admin, "action=limit&name=job&number=3"),
    (ACT, Admin, "action=limits&name=job&rate=50/s"),
    ("/apps/{app}/rollouts", Admin, "version=v2&percent=10"),
    (ACT, Admin, "action=end_rollout&name="),
    (ACT, Admin, "action=promote&name=v2"),
    (ACT, Admin, "action=abort&name=v2"),
    (ACT, Admin, "action=reset&name=v2"),
    ("/apps/{app}/calendars", Admin, "name=office&weekend=7"),
    (ACT, Admin, "action=remove_calendar&name=office"),
];

struct Step {
    path: String,
    needs: Needs,
    form: Option<String>,
}

impl Step {
    fn all(values: &[(&str, String)]) -> Vec<Self> {
        let task = |route: &str| if route.contains("/log") { "failed" } else { "secret" };
        let step = |route, needs, form| Self { path: address(route, task(route)), needs, form };
        let fill =
            |form: String, (name, value): &(&str, String)| form.replace(name, &escaped(value));
        let forms = FORMS.map(|(route, needs, form)| {
            step(route, needs, Some(values.iter().fold(format!("back=/&{form}"), fill)))
        });
        PAGES.map(|(route, needs)| step(route, needs, None)).into_iter().chain(forms).collect()
    }

    async fn expect(&self, console: &ConsoleClient, who: &str, status: u16) -> Reply {
        let answer = match &self.form {
            Some(form) => console.post(&self.path, form).await,
            None => console.get(&self.path).await,
        };
        let Self { path, form, .. } = self;
        assert_eq!(answer.status, status, "{who} at {path} with {form:?}: {answer:?}");
        answer
    }
}

async fn assert_all_routes_and_actions_are_listed(admin: &ConsoleClient) {
    let pages = PAGES.map(|(route, _)| format!("GET {route}"));
    let listed = pages.into_iter().chain(FORMS.map(|(route, ..)| format!("POST {route}")));
    let routed = console_routes().into_iter().map(|(method, path)| format!("{method} {path}"));
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(routed));

    for route in [TASKS, ACT] {
        // The error for an unknown action lists the known ones. The header asks for it as plain
        // text.
        let request = admin.form(&address(route, ""), "action=unknown");
        let refusal = Reply::to(request.header("taskbell-script", "1")).await.text;
        let known = refusal.split_once("expected one of").unwrap().1;
        let forms = FORMS.iter().filter(|form| form.0 == route);
        let listed = forms.map(|(.., form)| form.split(['=', '&']).nth(1).unwrap());
        let known = known.split('`').skip(1).step_by(2);
        assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(known));
    }
}

/// Returns clients without a valid session. Each has a valid form token, so only the session can
/// cause a rejection.
async fn without_a_session(
    api: &Api,
    viewer: &ConsoleClient,
) -> Vec<(&'static str, ConsoleClient)> {
    const SIGNATURE_END: &str = "%3D";
    let (nobody, real) = (ConsoleClient::signed_out(api).await, &viewer.cookies[SESSION]);
    let with = |session: String| {
        let mut console = viewer.clone();
        console.cookies.insert(SESSION.into(), session);
        console
    };
    let content = &real[real.find("%7B").unwrap()..];
    // All users share one password hash, so only the signature distinguishes this from the admin's
    // cookie.
    let altered = real.replace("%22viewer%22", "%22admin%22");
    assert_ne!(&altered, real);
    vec![
        ("altered", with(altered)),
        ("unsigned", with(content.to_owned())),
        ("forged", with(format!("{}{SIGNATURE_END}{content}", "A".repeat(43)))),
        ("another signed cookie", with(nobody.cookies["taskbell_form"].clone())),
        ("an API token", ConsoleClient { api: api.acting_as("root"), ..nobody.clone() }),
        ("nobody", nobody),
    ]
}

async fn contents(rig: &Rig) -> Vec<Vec<String>> {
    let tasks = "SELECT id, status, round, priority, options FROM Task ORDER BY id";
    let mut contents = vec![rig.sql(tasks).await];
    for table in ["TaskControl", "TaskRequest", "TaskRun", "TaskAudit"] {
        contents.push(rig.sql(&format!("SELECT COUNT(*) FROM {table}")).await);
    }
    contents
}

/// Adds the tasks that [`FORMS`] act on, and returns the data of `secret`. It needs a server and a
/// worker.
async fn add_tasks(rig: &Rig) -> Value {
    let data = json!({"do": [{"gate": "never"}]});
    rig.add("secret", data.clone(), json!({"cronString": RARE_CRON})).await;
    rig.add("pinned", json!({}), json!({"status": 2, "canaryVersion": "v2"})).await;
    rig.add("failed", json!({"do": [{"give_up": "no"}]}), json!({"options": {"shards": 2}})).await;
    rig.add_many(ids("bulk", 2), json!({}), json!({"type": "bulk", "status": 2})).await;
    rig.add("retried", json!({"do": [{"fail": "no"}]}), json!({"options": {"backoff": "1h"}}))
        .await;
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'retried'", &["delayed"]).await;
    rig.until_task("failed", "4|1").await;
    rig.until("SELECT COUNT(*) FROM Task WHERE id = 'secret' AND nextTriggerTime > '2090'", &["1"])
        .await;
    data
}

async fn all_steps(rig: &Rig, admin: &ConsoleClient, data: &Value) -> Vec<Step> {
    let editor = admin.get(&address(EDIT, "secret")).await;
    Step::all(&[
        ("{cron}", RARE_CRON.into()),
        ("{data}", data.to_string()),
        ("{revision}", hidden_field(&editor, "revision").unwrap()),
        ("{worker}", rig.sql("SELECT id FROM TaskWorker").await.concat()),
        ("{host}", rig.sql("SELECT host FROM TaskWorker").await.concat()),
    ])
}

#[tokio::test]
async fn each_route_needs_its_role_and_each_form_its_token() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let data = add_tasks(&rig).await;

    let mut users = Vec::new();
    for (name, has) in
        [("stranger", AnySession), ("viewer", Viewer), ("operator", Operator), ("admin", Admin)]
    {
        users.push((name, has, ConsoleClient::signed_in(&api, name).await));
    }
    let (viewer, admin) = (&users[1].2, &users[3].2);
    assert_all_routes_and_actions_are_listed(admin).await;
    let steps = all_steps(&rig, admin, &data).await;
    let outsiders = without_a_session(&api, viewer).await;
    let other_session = ConsoleClient::signed_in(&api, "admin").await;
    let bad_tokens = [None, Some(String::new()), other_session.form_token]
        .map(|form_token| ConsoleClient { form_token, ..admin.clone() });

    let before = contents(&rig).await;
    for step in &steps {
        for (who, outsider) in outsiders.iter().filter(|_| step.needs > Nothing) {
            if step.form.is_some() {
                step.expect(outsider, who, 401).await;
            } else {
                let answer = step.expect(outsider, who, 303).await;
                assert_eq!(
                    answer.header("location"),
                    format!("/login?back={}", escaped(&step.path))
                );
            }
        }
        for (who, _, user) in users.iter().filter(|(_, has, _)| *has < step.needs) {
            assert!(step.expect(user, who, 403).await.text.contains("This needs the role"));
        }
        for console in bad_tokens.iter().filter(|_| step.form.is_some()) {
            let answer = step.expect(console, "a bad form token", 403).await;
            assert!(answer.text.contains("came from another site"));
        }
    }
    for (method, route) in taskbell_server::web::routes() {
        if method != Method::GET && route.starts_with("/api/v1") {
            let answer = Reply::to(admin.request(method, &address(&route, "secret"))).await;
            assert_eq!(answer.status, 401, "a cookie at {route}");
        }
    }
    assert_eq!(admin.get("tasks/secret").await.status, 200, "a cookie may read through the API");
    assert_eq!(contents(&rig).await, before);

    // The same requests succeed with the lowest role that should be enough.
    let nobody = &outsiders.last().unwrap().1;
    for step in &steps {
        let (who, _, user) = users.iter().find(|(_, has, _)| *has >= step.needs).unwrap();
        let user = if step.needs == Nothing { nobody } else { user };
        let changes = format!("SELECT COUNT(*) FROM TaskAudit WHERE actor = '{who}'");
        let earlier = rig.sql(&changes).await;
        let leads_on =
            step.form.is_some() || step.path == "/preferences" || step.path.contains("/sso");
        step.expect(user, who, if leads_on { 303 } else { 200 }).await;
        let is_change = step.form.is_some() && step.needs > Viewer;
        assert_eq!(rig.sql(&changes).await != earlier, is_change, "{} {:?}", step.path, step.form);
    }
}

#[tokio::test]
async fn with_no_account_every_route_is_closed() {
    let rig = Rig::new(Engine::Sqlite).await;
    let (_server, api) = rig.api().await;
    let nobody = ConsoleClient::signed_out(&api).await;
    for (method, route) in console_routes() {
        let answer = Reply::to(nobody.request(method, &address(&route, "a"))).await;
        assert_eq!(answer.status, 401, "{route}");
        assert!(answer.text.contains("No user or token is configured"), "{route}");
    }
    for probe in ["/healthz", "/metrics"] {
        assert_eq!(nobody.get(probe).await.status, 200);
    }
}
