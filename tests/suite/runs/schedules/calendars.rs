//! Edits of a calendar that tasks use, with a real server and worker.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde_json::json;
use taskbell::Calendar;
use taskbell_core::admin::issue::{Expectations, Kind};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::each;
use crate::support::console_client::ConsoleClient;
use crate::support::rig::Rig;
use crate::support::shell::Shell;

on_each_engine!(tasks_follow_their_calendar, a_task_has_one_next_time_everywhere);

impl Rig {
    pub(super) async fn tasks_with_issue(&self, kind: Kind) -> Vec<String> {
        let (app, namespace) = (self.app.clone(), self.namespace.clone());
        let expected = Expectations {
            app,
            namespace,
            has_broker: false,
            overdue_after: Duration::from_secs(300),
        };
        let issues = self.store().await.admin().issues(&expected).await.unwrap();
        issues
            .into_iter()
            .filter(|issue| issue.kind == kind)
            .flat_map(|issue| issue.tasks)
            .collect()
    }
}

/// Returns a calendar with three days off from `first`, so that a test may cross midnight.
fn days_off(first: Date) -> Calendar {
    Calendar::new().weekend([]).days_off(first.series(1.day()).take(3))
}

async fn tasks_follow_their_calendar(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    for name in ["work", "unused"] {
        operator.set_calendar(name, Some(days_off(today))).await.unwrap();
    }
    let options = json!({"calendar": "work", "max_rounds": 1});
    rig.add("often", json!({}), json!({"cronString": "* * * * * ?", "options": options})).await;
    rig.add("far", json!({}), json!({"cronString": "0 0 0 1 1 ? 2090", "options": options})).await;
    rig.until("SELECT DISTINCT outcome FROM TaskHistory", &["skipped"]).await;
    assert_eq!(rig.tasks_with_issue(Kind::CalendarEnding).await, ["often", "far"]);

    operator.set_calendar("work", Some(days_off(today + 2.months()))).await.unwrap();
    rig.until_task("often", "3|1").await;
    assert_eq!(rig.tasks_with_issue(Kind::CalendarEnding).await, [""; 0]);

    operator.set_calendar("work", None).await.unwrap();
    rig.until_task("far", "5|0").await;
    operator.set_calendar("work", Some(days_off(today))).await.unwrap();
    rig.until_row("far", "0|2090-01-01 00:00:00.000").await;
}

async fn a_task_has_one_next_time_everywhere(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let holidays = days_off(jiff::civil::date(2090, 1, 1));
    rig.operator().await.set_calendar("work", Some(holidays)).await.unwrap();
    let (_server, api) = rig.api().await;
    let (console, shell) = (ConsoleClient::signed_in(&api, "viewer").await, Shell::beside(&rig));
    let (cron, options) = ("0 0 9 * 1 ? 2024,2090", json!({"calendar": "work"}));
    rig.add("holiday", json!({}), json!({"cronString": cron, "options": options})).await;
    let behind = json!({
        "cronString": cron, "options": options, "nextTriggerTime": "2024-01-05 09:00:00", "status": 2,
    });
    rig.add("paused", json!({}), behind).await;
    rig.until_checked().await;

    let next = "2090-01-04T09:00:00Z";
    for id in ["holiday", "paused"] {
        assert_eq!(api.read(&format!("tasks/{id}")).await["next_time"], next);
        let shown = shell.ok(&format!("task show {id}")).await;
        assert!(shown.contains(next), "{shown}");
        let page = console.get(&format!("/apps/shop/tasks/{id}")).await.text;
        assert_eq!(
            page.split_once("datetime=\"2090").map(|parts| &parts.1[..16]),
            Some(&next[4..])
        );
    }
    assert_eq!(each(&api.read("tasks").await["items"], "next_time"), [next; 2]);
    assert_eq!(shell.ok("task list").await.matches(next).count(), 2);
    let list = console.get("/apps/shop/tasks").await.text;
    assert_eq!(list.matches(&format!("datetime=\"{next}")).count(), 2);
}
