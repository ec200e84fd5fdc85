//! The workload's types that have a limit, and its ordered tasks.

use std::collections::HashSet;

use jiff::Timestamp;
use taskbell_core::control::Control;
use taskbell_core::name::Name;

use super::cluster::{APPS, Cluster, READ_COMMITTED};
use super::record::Edit;
use super::workload::Rate::Burst;
use super::workload::{Kind, SHORT};

const GROUPS: &[&str] = &["g1", "g2"];
/// The tasks' due times are random, so they differ from the order of the INSERTs. Each fails once,
/// which gives the next one time to overtake it.
pub const ORDERED: Kind = Kind {
    name: "ordered",
    frequency: Burst(3),
    groups: GROUPS,
    failures: 1,
    options: r#"{"ordered": true, "backoff": "200ms"}"#,
    ..SHORT
};
/// Not a multiple of a burst, so that the tasks of one mutex span several INSERTs.
const TASKS_PER_MUTEX: usize = 4;

/// Each kind with its limit. A burst exceeds the limit, and needs about half of the time until the
/// next. So faults often meet waiting runs, and yet no backlog builds up.
#[rustfmt::skip]
pub const KINDS: &[(Kind, &str)] = &[
    (Kind { name: "limited", frequency: Burst(4), work: 0.25, ..SHORT }, r#"{"runs": 2}"#),
    (Kind { name: "limited-groups", frequency: Burst(5), groups: GROUPS, work: 0.25, ..SHORT }, r#"{"runs_per_group": 2}"#),
    (Kind { name: "paced", frequency: Burst(4), has_effect: false, ..SHORT }, r#"{"rate": "2/s"}"#),
    (Kind { name: "paced-groups", frequency: Burst(5), groups: GROUPS, has_effect: false, ..SHORT }, r#"{"rate_per_group": "2/2s"}"#),
    (ORDERED, r#"{"runs_per_group": 2, "rate": "100/10s"}"#),
];

/// The mutex of the ordered task with this number. Few share one, because they can only catch up one
/// at a time after an outage.
pub fn ordered_mutex(app: &str, number: usize) -> String {
    format!("order-{app}-{}", number / APPS.len() / TASKS_PER_MUTEX)
}

pub async fn set_limits(cluster: &Cluster) {
    for (Kind { name, .. }, limit) in KINDS {
        let limit = serde_json::from_str(limit).expect("a limit is JSON");
        let control = Control::Limit { task_type: Name::fold(name), limit };
        let value = serde_json::to_string(&control).unwrap();
        let insert = format!(
            "INSERT INTO TaskControl (kind, name, value) VALUES ('limit', '{name}', '{value}')"
        );
        for app in APPS {
            cluster.sql(app, &insert).await;
        }
        cluster.record().limits.push((name, limit));
    }
}

/// Faults can make an ordered task fail, and it then rightly holds back the later ones for ever.
/// This deletes those, so that the run can end. The checker still requires that none has started.
pub async fn delete_tasks_behind_failures(cluster: &Cluster, app: &str) {
    let query = format!("SELECT id FROM Task WHERE id LIKE '{}-%' AND status = 4", ORDERED.name);
    let failed = cluster.sql(app, &query).await;
    let (mut stopped_mutexes, mut ids) = (HashSet::new(), Vec::new());
    for task in cluster.record().tasks.iter_mut().filter(|task| task.app == app && task.is_ordered)
    {
        if failed.contains(&task.id) {
            stopped_mutexes.insert(task.mutex.clone());
        } else if stopped_mutexes.contains(&task.mutex) && task.edit.is_none() {
            task.edit = Some(Edit::Removed { at: Timestamp::now(), effects: 0, successor: None });
            ids.push(format!("'{}'", task.id));
        }
    }
    if !ids.is_empty() {
        let delete = format!("{READ_COMMITTED}; DELETE FROM Task WHERE id IN ({})", ids.join(", "));
        cluster.sql(app, &delete).await;
    }
}
