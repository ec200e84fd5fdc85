//! Limits for each group, and rates.

use std::time::Duration;

use serde_json::{Value, json};
use taskbell_tests::event_log::Entry;

use super::gate;
use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::api::Api;
use crate::support::rig::{Rig, ids, in_seconds, max_concurrent};

on_each_engine!(
    a_group_at_its_limit_leaves_the_rest_to_others,
    a_rate_spreads_the_starts_across_workers,
    a_group_waits_for_its_own_rate_until_that_changes,
    a_rate_goes_on_after_the_clock_was_set_back,
    a_run_that_finds_its_mutex_taken_gives_its_start_back,
    live_work_goes_before_reruns_that_were_asked_for_later,
);

async fn set_limit(api: &Api, limit: Value) {
    api.put("limits/job", limit).await.expect(204);
}

async fn a_group_at_its_limit_leaves_the_rest_to_others(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _one, _two) = tokio::join!(rig.api(), rig.worker(), rig.worker());
    set_limit(&api, json!({"runs": 7, "runs_per_group": 2})).await;
    rig.add_many(
        ids("a", 1500),
        gate("go"),
        json!({"groupId": "acme", "nextTriggerTime": in_seconds(-60)}),
    )
    .await;
    rig.add_many(ids("b", 5), gate("go"), json!({"groupId": "Acme"})).await;
    rig.add_many(ids("n", 5), gate("go"), json!({})).await;
    let running = "SELECT SUBSTR(taskId, 1, 1), COUNT(*) FROM TaskRun WHERE state = 'leased' GROUP BY 1 ORDER BY 1";
    rig.until(running, &["a|2", "b|2", "n|2"]).await;
    for waiter in ["IS NULL", "IS NOT NULL"] {
        let waiting = format!(
            "SELECT MAX(id) FROM Task WHERE id LIKE 'a%' AND openRound {waiter} \
             AND id NOT IN (SELECT taskId FROM TaskRun WHERE state = 'leased')"
        );
        let id = rig.sql(&waiting).await.remove(0);
        api.until_why(&id, "limited", "Its group acme is at the limit of 2 at once").await;
    }
    rig.add_many(ids("c", 5), gate("go"), json!({"groupId": "c"})).await;
    rig.until(running, &["a|2", "b|2", "c|1", "n|2"]).await;
    eventually("seven handlers have started", async || (rig.all_starts().len() == 7).then_some(()))
        .await;

    rig.sql("DELETE FROM Task WHERE id LIKE 'a%' AND openRound IS NULL").await;
    rig.open_gate("go");
    rig.until("SELECT COUNT(*) FROM Task WHERE status <> 3 AND id NOT LIKE 'a%'", &["0"]).await;
    let log = rig.event_log();
    assert_eq!(max_concurrent(&log, |_| true), 7);
    for group in ['a', 'b', 'n'] {
        assert_eq!(max_concurrent(&log, |entry| entry.task.starts_with(group)), 2, "{group}");
    }
    assert_eq!(rig.sql("SELECT MAX(attempt) FROM TaskHistory").await, ["1"]);
}

async fn a_rate_spreads_the_starts_across_workers(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _one, _two) = tokio::join!(rig.api(), rig.worker(), rig.worker());
    // A long period lets a start be later, so that a busy machine gives up few.
    set_limit(&api, json!({"rate": "1200/m"})).await;
    rig.add_many(ids("t", 40), json!({}), json!({})).await;
    rig.add_many(ids("u", 20), json!({}), json!({"priority": 4, "groupId": "g"})).await;
    rig.until_all_done().await;

    let times = rig.sql("SELECT startedAt FROM TaskHistory ORDER BY 1").await;
    let times = Vec::from_iter(
        times.iter().map(|time| format!("{time}Z").parse::<jiff::Timestamp>().unwrap()),
    );
    assert_eq!(times.len(), 60);
    assert!(
        times.windows(2).all(|pair| pair[1] >= pair[0] + Duration::from_millis(50)),
        "{times:?}"
    );
    let mut starts = Vec::from_iter(rig.all_starts().iter().map(|Entry { at, .. }| *at));
    starts.sort();
    assert!(starts.iter().zip(&times).all(|(start, time)| start >= time), "{starts:?} {times:?}");
    rig.until("SELECT COUNT(*) FROM TaskRate", &["0"]).await;
}

async fn a_group_waits_for_its_own_rate_until_that_changes(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    set_limit(&api, json!({"rate_per_group": "1/h"})).await;
    for group in ["a", "b"] {
        rig.add_many(ids(group, 3), json!({}), json!({"groupId": group})).await;
        let states = format!("SELECT state FROM TaskRun WHERE groupId = '{group}'");
        rig.until(&states, &["limited"; 2]).await;
    }
    let id = rig.sql("SELECT MIN(taskId) FROM TaskRun").await.remove(0);
    api.until_why(&id, "limited", "Its group a is at the rate limit of 1/h").await;
    rig.store().await.queues().prune_rates().await.unwrap();
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRate").await, ["2"]);

    set_limit(&api, json!({"rate_per_group": "600/m"})).await;
    rig.until_all_done().await;
    rig.until("SELECT COUNT(*) FROM TaskRate", &["0"]).await;
}

async fn a_rate_goes_on_after_the_clock_was_set_back(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    set_limit(&api, json!({"rate": "60/m", "rate_per_group": "60/m"})).await;
    let tomorrow = (jiff::Timestamp::now() + Duration::from_secs(86_400)).as_microsecond();
    rig.sql(&format!(
        "INSERT INTO TaskRate VALUES ('job', '', {tomorrow}), ('job', ':', {tomorrow})"
    ))
    .await;
    rig.run_barrier_task().await;
}

async fn a_run_that_finds_its_mutex_taken_gives_its_start_back(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    rig.add("holder", gate("go"), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    set_limit(&api, json!({"rate": "1/h", "rate_per_group": "1/h"})).await;
    rig.add("waiter", json!({}), json!({"mutexId": "m"})).await;
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'waiter'", &["parked"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
}

async fn live_work_goes_before_reruns_that_were_asked_for_later(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let operator = rig.operator().await;
    operator.set_limit("job", Some(1)).await.unwrap();
    rig.add("failed", json!({"do": [{"give_up": "down"}]}), json!({})).await;
    rig.until_task("failed", "4|1").await;
    rig.add("holder", gate("go"), json!({})).await;
    rig.until_started("holder").await;
    let states = "SELECT state FROM TaskRun WHERE taskId <> 'holder'";
    rig.add("live", json!({}), json!({})).await;
    rig.until(states, &["limited"]).await;
    operator.rerun("failed", 0).await.unwrap();
    rig.until(states, &["limited"; 2]).await;
    assert_eq!(
        rig.sql("SELECT taskId FROM TaskRun WHERE state = 'limited' ORDER BY wakeAt").await,
        ["live", "failed"]
    );
}
