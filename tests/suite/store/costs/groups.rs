//! What fair turns and ordered tasks cost, however the tasks are spread over groups.

use std::sync::Mutex;

use jiff::tz::Offset;
use serde_json::{Value, json};
use taskbell_backends::store::{Committed, Dispatcher, Store, StoreOptions};
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::rules::Ending;

use super::{CostCounter, LEASE, ROWS, claim, finish, open};
use crate::services::Database;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, ids, in_seconds};

/// Dispatches, claims and finishes at least this many runs.
async fn run_in_turns(store: &Store, runs: usize) -> usize {
    let mut dispatcher = Dispatcher::default();
    dispatcher.add([(Route::new("job", None), 2)]);
    let mut ended = 0;
    while ended < runs {
        let queued = Mutex::new(Committed::default());
        let keep = |step: Committed| queued.lock().unwrap().messages.extend(step.messages);
        let due_work = store.runs().due_work().await.unwrap();
        store.runs().dispatch(&mut dispatcher, &due_work, keep).await.unwrap();
        let claims = claim(store, &queued.into_inner().unwrap()).await.unwrap();
        ended += finish(store, &claims, Ending::Succeeded).await.unwrap().history.len();
    }
    ended
}

#[tokio::test]
async fn a_run_costs_the_same_with_few_or_many_groups_and_behind_any_number_of_ordered_tasks() {
    let (_stack, [url]) = OwnStack::start(&[], ["mysql"]);
    let rig = Rig::on(Database::at(format!("{url}/shop")), Offset::UTC).await;
    let store =
        Store::open(&rig.db.url.as_str().into(), None, StoreOptions::new(1, LEASE)).await.unwrap();
    let mut counter = CostCounter::new(&rig.db).await;
    let due = json!({"nextTriggerTime": in_seconds(-60)});
    rig.add_many(ids("t", ROWS * 2), Value::Null, due).await;
    for group in ["RIGHT(id, 1)", "RIGHT(id, 2)", "id"] {
        rig.sql(&format!("UPDATE Task SET groupId = {group} WHERE status = 0")).await;
        let (runs, cost) = counter.cost_of(run_in_turns(&store, 1000)).await;
        let runs = runs as u64;
        assert!(
            cost.statements < runs * 3 / 2 && cost.rows_read < runs * 100,
            "{group}, {runs} runs: {cost:?}"
        );
    }

    let ordered = json!({"priority": 1, "mutexId": "m", "options": {"ordered": true}, "nextTriggerTime": in_seconds(-60)});
    rig.add_many(ids("o", ROWS), Value::Null, ordered).await;
    let first = open(&store, 1, 500).await.unwrap();
    let claims = counter.assert_indexed("claim", claim(&store, &first)).await;
    assert_eq!(finish(&store, &claims, Ending::Succeeded).await.unwrap().history[0].task_id, "o0");
    let woken =
        counter.assert_indexed("order", store.runs().wake_ordered(&[Name::fold("m")])).await;
    assert_eq!(Vec::from_iter(woken.messages.iter().map(|it| &it.run.task_id)), ["o1"]);
}
