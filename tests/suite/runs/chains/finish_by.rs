//! The `finish_by` option, and the `unfinished` issue that it raises.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use taskbell::Scope;
use taskbell_core::admin::issue::{Expectations, Kind};

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, column};

on_each_engine!(a_round_is_unfinished_whatever_the_cause_until_it_succeeds);

impl Rig {
    /// Waits until a newly opened store reports these unfinished tasks, each as
    /// `id:number of rounds`.
    async fn until_unfinished(&self, expected: &str) {
        let expectations = Expectations {
            app: self.app.clone(),
            namespace: self.namespace.clone(),
            has_broker: self.broker_url.is_some(),
            overdue_after: Duration::from_secs(300),
        };
        let mut last = None;
        eventually(&format!("these are unfinished: {expected}"), async || {
            let issues = self.store().await.admin().issues(&expectations).await.unwrap();
            let late = issues.iter().filter(|issue| issue.kind == Kind::Unfinished);
            let mut late: Vec<_> =
                late.map(|issue| format!("{}:{}", issue.tasks.join("+"), issue.count)).collect();
            late.sort();
            let late = late.join(" ");
            if last.replace(late.clone()).is_none_or(|last| last != late) {
                println!("unfinished: {late}");
            }
            (late == expected).then_some(())
        })
        .await;
    }
}

async fn a_round_is_unfinished_whatever_the_cause_until_it_succeeds(engine: Engine) {
    let rig = Rig::new(engine).await;
    let operator = rig.operator().await;
    operator.hold(Scope::Type("held")).await.unwrap();
    // A daily fire time that passed between three and four hours ago.
    let fire_time = Timestamp::now() - SignedDuration::from_hours(3);
    let fire_time = Timestamp::from_second(fire_time.as_second() / 3600 * 3600).unwrap();
    let (cron, an_hour_on) =
        (fire_time.strftime("0 %H * * *").to_string(), fire_time + SignedDuration::from_hours(1));
    let daily = |more: Value, mut options: Value| {
        options.as_object_mut().unwrap().entry("finish_by").or_insert("1h".into());
        let mut row =
            json!({"cronString": cron, "nextTriggerTime": column(fire_time), "options": options});
        row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        row
    };
    let (fails, none) = (json!({"do": [{"give_up": "no"}]}), json!({}));
    let by_the_clock = json!({"finish_by": an_hour_on.strftime("%H:%M").to_string()});
    let once = |more| {
        let mut row = daily(more, json!({}));
        row["cronString"] = Value::Null;
        row
    };
    for (id, script, columns) in [
        ("fine", &none, daily(json!({}), json!({}))),
        ("new", &none, daily(json!({"nextTriggerTime": null}), json!({}))),
        ("early", &fails, daily(json!({}), json!({"finish_by": "9h"}))),
        ("failed", &fails, daily(json!({}), by_the_clock)),
        ("missed", &none, daily(json!({}), json!({"misfire": "skip"}))),
        ("paused", &none, daily(json!({"status": 2}), json!({}))),
        ("held", &none, daily(json!({"type": "held"}), json!({}))),
        ("invalid", &json!("{"), daily(json!({}), json!({}))),
        ("once", &none, once(json!({"type": "unserved"}))),
        ("once-fine", &none, once(json!({}))),
        ("later", &fails, daily(json!({"options": null}), json!({}))),
        ("parent", &none, daily(json!({"status": 2, "options": null}), json!({}))),
        ("middle", &none, json!({"options": {"after": "parent"}})),
        ("child", &none, json!({"options": {"after": "middle", "finish_by": "1h"}})),
    ] {
        rig.add(id, script.clone(), columns).await;
    }
    let _processes = rig.server_and_worker().await;
    rig.until_task("later", "0|1").await;
    rig.until("SELECT COUNT(linkedAt) FROM TaskLink", &["2"]).await;
    // `child` is not reported, since it did not exist during that period.
    rig.until_unfinished("failed:1 held:1 invalid:1 missed:1 once:1 paused:1").await;
    rig.sql(
        r#"UPDATE TaskLink SET linkedAt = '2020-01-01 00:00:00.000';
           UPDATE Task SET options = '{"finish_by": "1h"}' WHERE id = 'later'"#,
    )
    .await;
    rig.until_unfinished("child:1 failed:1 held:1 invalid:1 later:1 missed:1 once:1 paused:1")
        .await;

    // A new schedule's fire times from before the edit do not count as unfinished.
    rig.sql(
        "UPDATE Task SET cronString = '30 * * * *', options = '{\"finish_by\": \"2h\"}' WHERE id = 'fine';
         UPDATE Task SET dataMap = NULL, type = 'job', status = 0
         WHERE id IN ('failed', 'paused', 'held', 'invalid', 'once', 'parent', 'later')",
    )
    .await;
    rig.add("replaced", fails.clone(), daily(json!({}), json!({}))).await;
    rig.until_task("replaced", "0|1").await;
    rig.until_unfinished("failed:1 later:1 missed:1 replaced:1").await;
    rig.sql("DELETE FROM Task WHERE id = 'replaced'").await;
    rig.add("replaced", none, daily(json!({"nextTriggerTime": null}), json!({}))).await;
    operator.rerun("failed", 0).await.unwrap();
    operator.run_now("later").await.unwrap();
    operator.backfill("missed", fire_time, fire_time).await.unwrap();
    rig.until_unfinished("").await;

    // An edit that removes an overdue fire time does not resolve its issue.
    rig.add("edited", json!({}), daily(json!({"status": 2}), json!({}))).await;
    rig.until("SELECT COUNT(scheduleSeen) FROM Task WHERE id = 'edited'", &["1"]).await;
    let later = fire_time.strftime("30 %H * * *");
    rig.sql(&format!("UPDATE Task SET cronString = '{later}' WHERE id = 'edited'")).await;
    rig.until("SELECT outcome FROM TaskHistory WHERE taskId = 'edited'", &["skipped"]).await;
    rig.until_unfinished("edited:1").await;
}
