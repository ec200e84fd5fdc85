//! Which issues the health check reports, and which states it accepts.

use std::time::Duration;

use serde_json::json;
use taskbell::Scope;
use taskbell_backends::store::Store;
use taskbell_core::admin::issue::{Backlog, Expectations, Health, Kind};

use super::{ago, history};
use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids, in_seconds};

on_each_engine!(with_no_server_due_tasks_are_overdue_unless_held, each_kind_of_issue_is_reported);

async fn health(rig: &Rig, store: &Store) -> Health {
    let expected = Expectations {
        app: rig.app.clone(),
        namespace: rig.namespace.clone(),
        has_broker: rig.broker_url.is_some(),
        overdue_after: Duration::from_secs(300),
    };
    store.admin().health(&expected).await.unwrap()
}

async fn with_no_server_due_tasks_are_overdue_unless_held(engine: Engine) {
    let rig = Rig::new(engine).await;
    let store = rig.store().await;
    assert_eq!(health(&rig, &store).await.issues, []);
    let late = in_seconds(-400);
    rig.add_many(ids("late", 7), json!({}), json!({"nextTriggerTime": late})).await;
    rig.add("due", json!({}), json!({"nextTriggerTime": in_seconds(-5)})).await;
    rig.add("untimed", json!({}), json!({})).await;
    rig.add("later", json!({}), json!({"nextTriggerTime": in_seconds(500)})).await;
    rig.add("paused", json!({}), json!({"nextTriggerTime": late, "status": 2})).await;
    rig.add("held", json!({}), json!({"nextTriggerTime": late, "type": "held"})).await;
    rig.operator().await.hold(Scope::Type("held")).await.unwrap();

    let Health { backlog, issues, .. } = health(&rig, &store).await;
    assert_eq!(backlog, Backlog { due: 10, ..Backlog::default() });
    let [overdue, held] = &issues[..] else { panic!("{issues:#?}") };
    assert_eq!(held.sentence.to_string(), "type `held` is on hold");
    assert_eq!(overdue.sentence.to_string(), "7 tasks of type `job` are overdue by more than 5m");
    assert!(overdue.tasks.len() == 5 && overdue.tasks.iter().all(|id| id.starts_with("late")));
}

async fn each_kind_of_issue_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.sql(&history("job", "succeeded", 3, ago(7200))).await;
    let _processes = rig.server_and_worker().await;
    rig.add("slow", json!({"do": [{"gate": "never"}]}), json!({})).await;
    rig.add("failed", json!({"do": [{"fail": "no"}]}), json!({"options": {"max_attempts": 1}}))
        .await;
    rig.add("invalid", json!("{"), json!({})).await;
    rig.add("odd", json!({}), json!({"status": 9})).await;
    rig.add("orphan", json!({}), json!({"options": {"after": ["nobody"]}})).await;
    rig.add("alone", json!({}), json!({"type": "new", "nextTriggerTime": in_seconds(-400)})).await;
    rig.until_started("slow").await;
    let started = in_seconds(-90);
    rig.sql(&format!("UPDATE TaskRun SET startedAt = '{started}' WHERE taskId = 'slow'")).await;

    let store = rig.store().await;
    let is_whole =
        async || Some(health(&rig, &store).await).filter(|health| health.issues.len() >= 7);
    let Health { backlog, issues, .. } = eventually("all issues are found", is_whole).await;
    assert_eq!(backlog, Backlog { queued: 1, running: 1, ..Backlog::default() });
    let expected = [
        (Kind::NoWorker, "alone", "no worker serves type `new`"),
        (Kind::Failed, "failed", "of type `job` failed: no"),
        (Kind::Invalid, "invalid", "is invalid: dataMap: not JSON"),
        (Kind::Overdue, "alone", "a task of type `new` is overdue"),
        (Kind::RunningLong, "slow", "where 2s is usual"),
        (Kind::UnknownStatus, "odd", "has status 9"),
        (Kind::MissingParent, "orphan", "runs after \"nobody\""),
    ];
    assert_eq!(issues.len(), expected.len(), "{issues:#?}");
    for (issue, (kind, task, text)) in issues.iter().zip(expected) {
        assert_eq!((issue.kind, issue.count, issue.tasks.concat()), (kind, 1, task.into()));
        assert!(issue.sentence.to_string().contains(text), "{}", issue.sentence);
    }
}
