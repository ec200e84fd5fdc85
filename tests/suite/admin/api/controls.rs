//! The API routes for workers, holds, limits, rollouts and calendars.

use reqwest::Method;
use serde_json::{Value, json};

use crate::services::Engine;
use crate::support::api::{Api, escaped};
use crate::support::rig::Rig;

#[tokio::test]
async fn each_control_is_set_shown_cleared_and_audited() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let actions = change_each_control(&api).await;
    let expected: Vec<_> =
        actions.split(' ').map(|action| format!("token:admin|{action}|NULL")).collect();
    assert_eq!(rig.audit().await, expected);
}

/// Calls each route that changes a control, and returns the actions that the audit log should then
/// have.
pub async fn change_each_control(api: &Api) -> &'static str {
    let change = async |method, path: &str, body| api.call(method, path, body).await.expect(204);
    let post = async |path: &str| change(Method::POST, path, Value::Null).await;
    let delete = async |path: &str| change(Method::DELETE, path, Value::Null).await;
    let untouched = api.read("controls").await;
    let worker = &api.list("workers").await[0];
    assert_eq!((&worker["state"], &worker["types"]), (&json!("active"), &json!(["job"])));
    let [id, host] = ["id", "host"].map(|field| worker[field].as_str().unwrap());
    let (by_id, by_host) = (format!("workers/{}", escaped(id)), format!("hosts/{}", escaped(host)));

    post(&format!("{by_id}/drain")).await;
    assert_eq!(api.list("workers").await[0]["state"], "drained");
    post(&format!("{by_host}/drain")).await;
    change(Method::PUT, "hold", Value::Null).await;
    change(Method::PUT, "hold?type=Mail", Value::Null).await;
    change(Method::PUT, "limits/mail", json!({"runs": 2})).await;
    change(Method::PUT, "rollouts", json!({"version": "v2", "type": "job", "percent": 10})).await;
    change(Method::PUT, "rollouts", json!({"version": "v3", "percent": 5})).await;
    change(Method::PUT, "rollouts", json!({"version": "v4", "type": "fax", "percent": 1})).await;
    post("versions/v3/promote").await;
    post("versions/v4/abort").await;
    let calendar = json!({"weekend": [7], "days_off": ["2090-01-02"], "working_days": []});
    change(Method::PUT, "calendars/cn", calendar.clone()).await;
    let in_force = json!({
        "app_is_held": true, "held_types": ["mail"], "limits": {"mail": 2},
        "all_limits": {"mail": {"runs": 2}},
        "drained_workers": [id], "drained_hosts": [host.to_lowercase()],
        "promoted_versions": ["v3"], "aborted_versions": ["v4"],
    });
    let (mut controls, mut calendars) = (api.read("controls").await, api.list("calendars").await);
    controls.as_object_mut().unwrap().remove("revisions").unwrap();
    calendars[0].as_object_mut().unwrap().remove("revision").unwrap();
    assert_eq!(controls, in_force);
    assert_eq!(calendars, json!([{"name": "cn", "calendar": calendar}]));
    assert_eq!(api.list("rollouts").await[0]["rollout"]["percent"], 10);

    post(&format!("{by_id}/enable")).await;
    post(&format!("{by_host}/enable")).await;
    post("versions/v3/reset").await;
    post("versions/v4/reset").await;
    for path in ["hold", "hold?type=mail", "limits/mail", "rollouts?type=job", "calendars/cn"] {
        delete(path).await;
    }
    assert_eq!(api.read("controls").await, untouched);
    assert_eq!([api.list("rollouts").await, api.list("calendars").await], [json!([]), json!([])]);
    "set_worker set_host hold hold set_limit roll_out roll_out roll_out set_verdict set_verdict \
     set_calendar set_worker set_host set_verdict set_verdict release release set_limit \
     end_rollout set_calendar"
}

#[tokio::test]
async fn a_typo_in_the_type_never_applies_an_action_to_the_whole_app() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    for (method, path) in
        [(Method::PUT, "hold"), (Method::DELETE, "hold"), (Method::DELETE, "rollouts")]
    {
        api.call(method.clone(), &format!("{path}?type="), Value::Null).await.expect(422);
        api.call(method.clone(), &format!("{path}?typ=mail"), Value::Null).await.expect(400);
        api.call(method, path, json!({"type": "mail"})).await.expect(400);
    }
    api.put("rollouts", json!({"version": "v2", "percent": 5, "typ": "mail"})).await.expect(400);
    assert_eq!(rig.audit().await, [""; 0]);
}
