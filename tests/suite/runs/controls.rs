//! Holds, drains and limits.

use serde_json::json;
use taskbell::{Error, Scope, WorkerState};
use taskbell_tests::event_log::Event;

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids, in_seconds, max_concurrent};

on_each_engine!(
    a_hold_covers_queued_runs_and_later_rows,
    a_drained_worker_or_host_finishes_its_runs_and_takes_no_more,
    a_limit_holds_across_workers,
    runs_under_a_limit_keep_their_order_and_their_cap,
    room_under_a_limit_is_given_to_one_run_at_a_time,
    a_types_concurrency_leaves_slots_to_other_types,
    dead_workers_are_pruned_with_their_drains,
);

const TWO_TYPES: &[(&str, &str)] = &[("TEST_TYPES", "job,mail")];

async fn a_hold_covers_queued_runs_and_later_rows(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (server, operator) = (rig.server().await, rig.operator().await);
    rig.add("queued", json!({}), json!({"type": "mail"})).await;
    rig.until_task("queued", "1|0").await;
    operator.hold(Scope::Type("Mail")).await.unwrap();
    rig.add("later", json!({}), json!({"type": "mail"})).await;
    let _worker = rig.worker_with(TWO_TYPES).await;
    rig.until("SELECT taskId, state FROM TaskRun", &["queued|held"]).await;
    rig.run_barrier_task().await;
    assert!(rig.event_log().iter().all(|entry| entry.task_type == "job"));

    operator.hold(Scope::App).await.unwrap();
    operator.release(Scope::Type("mail")).await.unwrap();
    operator.run_now_with("later", json!({"extra": 1})).await.unwrap();
    // Once the server reports this unknown status, it has also seen all earlier changes.
    rig.add("odd", json!({}), json!({"status": 9})).await;
    server.wait_for_log("has status 9").await;
    assert!(rig.event_log().iter().all(|entry| entry.task_type == "job"));
    operator.release(Scope::App).await.unwrap();
    rig.until("SELECT status, round FROM Task WHERE type = 'mail' ORDER BY id", &["3|2", "3|1"])
        .await;
    let audit = ["hold|NULL", "hold|NULL", "release|NULL", "run_now|later", "release|NULL"];
    assert_eq!(
        rig.sql("SELECT action, taskId FROM TaskAudit WHERE actor = 'tester' ORDER BY id").await,
        audit
    );
}

async fn a_drained_worker_or_host_finishes_its_runs_and_takes_no_more(engine: Engine) {
    let rig = Rig::new(engine).await;
    let ((server, first), operator) = (rig.server_and_worker().await, rig.operator().await);
    rig.add("running", json!({"do": [{"gate": "go"}]}), json!({})).await;
    let busy =
        async || operator.workers().await.unwrap().pop().filter(|worker| worker.running == 1);
    let info = eventually("the registry shows the load", busy).await;
    assert_eq!((info.pid, info.slots, &info.types[..]), (first.pid(), 16, &["job".to_owned()][..]));

    assert!(matches!(operator.drain_worker("nobody").await, Err(Error::Invalid(_))));
    assert!(matches!(operator.drain_host("nowhere").await, Err(Error::Invalid(_))));
    operator.drain_worker(&info.id).await.unwrap();
    let second = rig.worker().await;
    rig.add_many(ids("t", 20), json!({}), json!({"options": {"shards": 2, "strategy": "average"}}))
        .await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert!(
        rig.event_log()
            .iter()
            .all(|entry| (entry.pid == second.pid()) == (entry.task != "running"))
    );

    operator.drain_host(&info.host.to_uppercase()).await.unwrap();
    operator.enable_worker(&info.id).await.unwrap();
    let _third = rig.worker().await;
    assert!(
        operator.workers().await.unwrap().iter().all(|worker| worker.state == WorkerState::Drained)
    );
    rig.add("waits", json!({}), json!({"options": {"shards": "broadcast"}})).await;
    server.wait_for_log("no worker serves type `job`").await;
    operator.enable_host(&info.host).await.unwrap();
    rig.until_task("waits", "3|1").await;
    assert_eq!(rig.starts("waits").len(), 3);
}

async fn a_limit_holds_across_workers(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes =
        tokio::join!(rig.server(), rig.worker_with(TWO_TYPES), rig.worker_with(TWO_TYPES));
    let operator = rig.operator().await;
    operator.set_limit("mail", Some(3)).await.unwrap();
    rig.add_many(
        ids("a", 40),
        json!({"do": [{"gate": "go"}, {"sleep": 10}]}),
        json!({"type": "mail"}),
    )
    .await;
    rig.until(
        "SELECT state, COUNT(*) FROM TaskRun GROUP BY 1 ORDER BY 1",
        &["leased|3", "limited|37"],
    )
    .await;
    rig.run_barrier_task().await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |entry| entry.task_type == "mail"), 3);
    assert_eq!(rig.sql("SELECT MAX(attempt) FROM TaskHistory").await, ["1"]);

    rig.add_many(ids("b", 9), json!({"do": [{"gate": "never"}]}), json!({"type": "mail"})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'limited'", &["6"]).await;
    operator.set_limit("mail", None).await.unwrap();
    rig.until("SELECT state FROM TaskRun", &["leased"; 9]).await;
}

async fn runs_under_a_limit_keep_their_order_and_their_cap(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(TWO_TYPES));
    rig.operator().await.set_limit("mail", Some(1)).await.unwrap();
    let row = |seconds| json!({"type": "mail", "nextTriggerTime": in_seconds(seconds)});
    rig.add("holder", json!({"do": [{"gate": "go"}]}), row(-90)).await;
    rig.until_started("holder").await;
    rig.add("first", json!({"do": [{"gate": "never"}]}), row(-60)).await;
    rig.add_many(ids("t", 1200), json!({"do": [{"gate": "never"}]}), row(-30)).await;
    rig.until(
        "SELECT COUNT(*) > 750, COUNT(CASE WHEN state = 'queued' THEN 1 END) FROM TaskRun",
        &["1|0"],
    )
    .await;
    rig.run_barrier_task().await;
    assert_eq!(rig.sql("SELECT COUNT(*) <= 1001 FROM TaskRun").await, ["1"]);
    rig.open_gate("go");
    rig.until_started("first").await;
}

/// All servers wake limited runs. If two woke one each, the later could be claimed first.
async fn room_under_a_limit_is_given_to_one_run_at_a_time(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.operator().await.set_limit("job", Some(1)).await.unwrap();
    for (id, seconds) in [("first", -60), ("second", -30)] {
        rig.add(id, json!({}), json!({"nextTriggerTime": in_seconds(seconds)})).await;
    }
    let store = rig.store().await;
    let due = store.runs().due_work().await.unwrap().due;
    let groups: Vec<_> = due.into_iter().map(|group| (group, 2)).collect();
    store.runs().open_queues(&groups, drop).await.unwrap();
    let wake = async || {
        let due_work = store.runs().due_work().await.unwrap();
        let mut dispatcher = taskbell_backends::store::Dispatcher::default();
        store.runs().dispatch(&mut dispatcher, &due_work, drop).await.unwrap();
        rig.sql("SELECT state FROM TaskRun ORDER BY taskId").await
    };
    let set_queued_at = async |seconds| {
        let time = in_seconds(seconds);
        rig.sql(&format!("UPDATE TaskRun SET wakeAt = '{time}' WHERE taskId = 'first'")).await;
    };

    assert_eq!(wake().await, ["queued", "limited"]);
    // A time in the future stays recent, however slowly this test runs.
    set_queued_at(3600).await;
    assert_eq!(wake().await, ["queued", "limited"]);
    // A run that no worker claims does not block the others.
    set_queued_at(-10).await;
    assert_eq!(wake().await, ["queued", "queued"]);
}

async fn a_types_concurrency_leaves_slots_to_other_types(engine: Engine) {
    let rig = Rig::new(engine).await;
    let limited = || rig.worker_with(&[("TEST_TYPES", "job,mail=2"), ("TEST_SLOTS", "3")]);
    let (_server, first) = tokio::join!(rig.server(), limited());
    rig.add_many(
        ids("m", 10),
        json!({"do": [{"gate": "go"}]}),
        json!({"type": "mail", "priority": 4}),
    )
    .await;
    let running = async |count| {
        let starts = || {
            rig.event_log()
                .iter()
                .filter(|entry| entry.task_type == "mail" && entry.event == Event::Started)
                .count()
        };
        eventually("mail runs", async || (starts() == count).then_some(())).await;
    };
    running(2).await;
    rig.run_barrier_task().await;
    let _second = limited().await;
    running(4).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(
        max_concurrent(&rig.event_log(), |entry| entry.task_type == "mail"
            && entry.pid == first.pid()),
        2
    );
}

async fn dead_workers_are_pruned_with_their_drains(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (worker, operator) = (rig.worker().await, rig.operator().await);
    operator.drain_worker(&operator.workers().await.unwrap()[0].id).await.unwrap();
    drop(worker);
    rig.sql("UPDATE TaskWorker SET aliveUntil = '2020-01-01 00:00:00.000'").await;
    let _processes = tokio::join!(rig.worker(), rig.server());
    rig.until("SELECT COUNT(*), (SELECT COUNT(*) FROM TaskControl) FROM TaskWorker", &["1|0"])
        .await;
}
