//! The Rust SDK. This file tests scheduling from code and typed handlers.

mod examples;
mod simulation;
mod steps;
mod workers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{Connection, MySql, Sqlite};
use taskbell::{Client, Context, Declared, Error, Misfire, Outcome, Schedule, Stop, Task, Worker};
use tokio::sync::Mutex;

use crate::services::{DEADLINE, Engine};
use crate::sql::Session;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine, with_connection};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Invoice {
    tenant: u64,
}

impl Task for Invoice {
    const TYPE: &'static str = "billing.Invoice";
}

const INVOICE: Invoice = Invoice { tenant: 7 };

fn in_2098() -> Schedule {
    Schedule::cron("0 0 8 1 1 ? 2098", "Asia/Shanghai").unwrap()
}

on_each_engine!(
    a_typed_handler_gets_its_data_and_the_shared_state,
    a_draft_becomes_a_row_and_a_second_with_its_id_does_not,
    a_task_that_could_not_run_is_not_saved,
    tasks_are_paused_resumed_rescheduled_and_deleted,
    a_declaration_is_applied_only_when_it_changes,
    edits_in_a_callers_transaction_commit_or_roll_back_with_it,
);

on_each_server_engine!(a_task_saved_from_code_does_not_wait_for_the_next_poll);

async fn a_typed_handler_gets_its_data_and_the_shared_state(engine: Engine) {
    async fn invoice(seen: Arc<Mutex<Vec<Invoice>>>, _: Context, task: Invoice) -> Outcome {
        seen.lock().await.push(task);
        Ok(())
    }
    let rig = Rig::new(engine).await;
    let (_server, client, seen) = (rig.server().await, rig.client().await, Arc::default());
    client.schedule(INVOICE, Schedule::now()).id("good").save().await.unwrap();
    rig.add("unfit", json!({"tenant": "seven"}), json!({"type": Invoice::TYPE})).await;

    let worker = Worker::builder(client, Arc::clone(&seen)).handle(invoice).build().unwrap();
    let ended = rig.until("SELECT id, status FROM Task ORDER BY id", &["good|3", "unfit|4"]);
    worker.run_until(ended).await.unwrap();
    assert_eq!(*seen.lock().await, [INVOICE]);
    let error = rig.history("unfit", "error").await.concat();
    assert!(error.starts_with("dataMap does not fit the handler: tenant: invalid type"), "{error}");
}

async fn a_draft_becomes_a_row_and_a_second_with_its_id_does_not(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    let draft = client.schedule(INVOICE, in_2098()).id("a").mutex("m").priority(9).canary("v2");
    let draft = draft.context(json!({"trace": 1})).shards(2).misfire(Misfire::Skip);
    assert!(draft.timeout(Duration::from_secs(90)).save().await.unwrap().created);
    let again =
        client.schedule(Invoice { tenant: 8 }, Schedule::now()).id("a").save().await.unwrap();
    assert_eq!((again.id.as_str(), again.created), ("a", false));

    let columns = "type, dataMap, nextTriggerTime, timeZoneId, mutexId, priority, canaryVersion, contextMap, options";
    let expected = concat!(
        r#"billing.Invoice|{"tenant":7}|2098-01-01 00:00:00.000|Asia/Shanghai|m|4|v2|{"trace":1}|"#,
        r#"{"misfire":"skip","shards":2,"timeout":"1m 30s"}"#
    );
    assert_eq!(rig.sql(&format!("SELECT {columns} FROM Task")).await, [expected]);
}

async fn a_task_that_could_not_run_is_not_saved(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    let draft = || client.schedule(INVOICE, Schedule::now());
    for (draft, column) in [
        (draft().id("x".repeat(257)), "id"),
        (draft().mutex("x".repeat(129)), "mutexId"),
        (draft().canary("x".repeat(21)), "canaryVersion"),
        (draft().shards(0), "options"),
        (draft().context(HashMap::from([((1, 2), 3)])), "contextMap"),
        (client.schedule_raw("job", "x".repeat(70_000), Schedule::now()), "dataMap"),
        (client.schedule_raw(" ", (), Schedule::now()), "type"),
        (client.schedule(INVOICE, Schedule::cron("0 0 30 2 *", "UTC").unwrap()), "cronString"),
    ] {
        let Err(Error::Invalid(invalid)) = draft.save().await else { panic!("{column}") };
        assert_eq!(invalid.column, column);
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task").await, ["0"]);
}

async fn tasks_are_paused_resumed_rescheduled_and_deleted(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, client) = (rig.server_and_worker().await, rig.client().await);
    let id = client.schedule_raw("job", (), in_2098()).save().await.unwrap().id;
    assert!(client.pause(&id).await.unwrap());
    assert!(client.reschedule(&id, Schedule::now()).await.unwrap());
    rig.run_barrier_task().await;
    rig.until_task(&id, "2|0").await;

    assert!(client.resume(&id).await.unwrap());
    rig.until_task(&id, "3|1").await;
    assert!(!client.pause(&id).await.unwrap() && !client.resume(&id).await.unwrap());
    assert!(client.reschedule(&id, Schedule::after(Duration::from_millis(50))).await.unwrap());
    rig.until_task(&id, "3|2").await;
    assert!(client.delete(&id).await.unwrap());
    assert!(
        !client.delete(&id).await.unwrap() && !client.reschedule(&id, in_2098()).await.unwrap()
    );
}

async fn a_declaration_is_applied_only_when_it_changes(engine: Engine) {
    let rig = Rig::new(engine).await;
    let declare = async |client: &Client, tenant, schedule| {
        let labels: HashMap<_, _> = (0..20).map(|index| (index, index)).collect();
        client.schedule(Invoice { tenant }, schedule).context(labels).declare().await.unwrap()
    };
    let instances = join_all((0..6).map(|_| rig.client())).await;
    let at_once = async |tenant| {
        let declared =
            join_all(instances.iter().map(|client| declare(client, tenant, in_2098()))).await;
        declared.into_iter().filter(|result| *result != Declared::Unchanged).collect::<Vec<_>>()
    };
    let row =
        async || rig.sql("SELECT id, status, priority, dataMap, nextTriggerTime FROM Task").await;
    assert_eq!(at_once(1).await, [Declared::Created]);

    rig.sql("UPDATE Task SET status = 2, priority = 0, nextTriggerTime = '2090-01-01'").await;
    assert_eq!(at_once(1).await, []);
    assert_eq!(row().await, [r#"billing.Invoice|2|0|{"tenant":1}|2090-01-01 00:00:00.000"#]);
    assert_eq!(at_once(2).await, [Declared::Updated]);
    assert_eq!(row().await, [r#"billing.Invoice|2|2|{"tenant":2}|2090-01-01 00:00:00.000"#]);

    let other_cron = Schedule::cron("0 0 0 1 1 ? 2097", "UTC").unwrap();
    assert_eq!(declare(&instances[0], 2, other_cron).await, Declared::Updated);
    assert_eq!(row().await, [r#"billing.Invoice|2|2|{"tenant":2}|2097-01-01 00:00:00.000"#]);
}

async fn edits_in_a_callers_transaction_commit_or_roll_back_with_it(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    for id in ["deleted", "moved", "paused"] {
        client.schedule(INVOICE, in_2098()).id(id).save().await.unwrap();
    }
    let rows =
        async || rig.sql("SELECT id, status, cronString IS NULL FROM Task ORDER BY id").await;
    let before = rows().await;
    let mut session = Session::open(&rig.db).await.unwrap();
    for commit in [false, true] {
        with_connection!(&mut session, connection => {
            let mut tx = connection.begin().await.unwrap();
            for (id, created) in [("new", true), ("moved", false)] {
                let saved = client.schedule(INVOICE, Schedule::now()).id(id).save_in(&mut tx).await;
                assert_eq!(saved.unwrap().created, created);
            }
            assert!(client.delete_in(&mut tx, "deleted").await.unwrap());
            assert!(client.reschedule_in(&mut *tx, "moved", Schedule::now()).await.unwrap());
            assert!(client.pause_in(&mut tx, "paused").await.unwrap());
            assert_eq!(rows().await, before);
            if commit { client.commit(tx).await.unwrap() } else { tx.rollback().await.unwrap() }
        });
    }
    assert_eq!(rows().await, ["moved|0|1", "new|0|1", "paused|2|0"]);
}

/// Polls are a minute apart and the deadline is 90 seconds, so consecutive tasks finish in time
/// only if wake-ups work.
async fn a_task_saved_from_code_does_not_wait_for_the_next_poll(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "poll_interval = '1m'".into();
    let (_processes, client) = (rig.server_and_worker().await, rig.client().await);
    let mut session = Session::open(&rig.db).await.unwrap();
    let in_turn = async {
        for _ in 0..3 {
            let soon = Schedule::after(Duration::from_millis(100));
            rig.until_started(&client.schedule_raw("job", (), soon).save().await.unwrap().id).await;
            let saved = with_connection!(&mut session, connection => {
                let mut tx = connection.begin().await.unwrap();
                let saved = client.schedule_raw("job", (), Schedule::now()).save_in(&mut tx).await;
                client.commit(tx).await.unwrap();
                saved.unwrap()
            });
            rig.until_started(&saved.id).await;
        }
    };
    tokio::time::timeout(DEADLINE, in_turn).await.unwrap();
}

#[tokio::test]
async fn misusing_the_runs_transaction_is_an_error_and_not_a_hang() {
    async fn misuse(_: Arc<()>, cx: Context, _: Invoice) -> Outcome {
        let other_kind = cx.transaction::<MySql>().await.err().unwrap();
        let _first = cx.transaction::<Sqlite>().await?;
        let twice = cx.transaction::<Sqlite>().await.err().unwrap();
        Err(Stop::give_up(format!("{other_kind}. {twice}")))
    }
    let rig = Rig::new(Engine::Sqlite).await;
    let (_server, client) = (rig.server().await, rig.client().await);
    client.schedule(INVOICE, Schedule::now()).id("a").save().await.unwrap();
    let worker = Worker::builder(client, Arc::new(())).handle(misuse).build().unwrap();
    worker.run_until(rig.until_task("a", "4|1")).await.unwrap();
    let error = rig.history("a", "error").await.concat();
    assert!(error.contains("another kind of database") && error.contains("is in use"), "{error}");
}

#[tokio::test]
async fn building_a_worker_checks_its_handlers() {
    let rig = Rig::new(Engine::Sqlite).await;
    let client = rig.client().await;
    let builder = || Worker::builder(client.clone(), Arc::new(()));
    let one = || builder().handle(async |_, _, _: Invoice| Ok(()));
    for (builder, cause) in [
        (builder(), "at least one handler"),
        (
            one().handle_raw("BILLING.INVOICE", Default::default(), async |_, _| Ok(())),
            "the same type",
        ),
        (one().slots(0), "slots: "),
        (one().canary("x".repeat(21)), "canary: "),
    ] {
        let error = builder.build().err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
