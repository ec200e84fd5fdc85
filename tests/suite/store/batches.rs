//! Operations on many rows at once find every row, and write each row's own values.

use serde_json::{Value, json};
use taskbell_backends::store::WriteFailure;

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::sql::refusing_trigger;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_engine!(
    every_due_group_is_found_behind_large_ones,
    a_batch_with_special_characters_keeps_each_rows_values,
    a_row_refused_late_in_a_batch_has_no_other_written_twice,
);

async fn every_due_group_is_found_behind_large_ones(engine: Engine) {
    let rig = Rig::new(engine).await;
    let store = rig.store().await;
    let due = async || {
        let groups = store.runs().due_work().await.unwrap().due;
        let mut groups: Vec<_> = groups
            .iter()
            .map(|group| format!("{} {}", group.priority, group.route.key()))
            .collect();
        groups.sort();
        groups
    };
    let groups = [
        (100, 2, "a", None),
        (100, 2, "a", Some("v'1")),
        (1, 2, "a", Some("v2")),
        (64, 2, "b\\'订", None),
        (40, 2, "c", None),
        (70, 2, " D ", Some(" ")),
        (100, 3, "a", None),
        (1, 4, "z", None),
    ];
    for (group, (count, priority, task_type, canary)) in groups.into_iter().enumerate() {
        let columns = json!({"priority": priority, "type": task_type, "canaryVersion": canary,
                             "nextTriggerTime": in_seconds(-1)});
        rig.add_many(ids(&format!("{group}-"), count), Value::Null, columns).await;
    }
    let all = due().await;
    assert_eq!(all.len(), groups.len(), "{all:?}");
    assert!(all.is_sorted_by(|a, b| a < b), "{all:?}");
    assert_eq!(due().await, all);

    // The delete shifts the pages at which the previous scan started.
    rig.sql("DELETE FROM Task WHERE id LIKE '0-%'").await;
    rig.add("untimed", Value::Null, json!({"priority": 0})).await;
    let changed = due().await;
    assert_eq!((&*changed[0], &changed[1..]), ("0 job", &all[1..]));
}

async fn a_row_refused_late_in_a_batch_has_no_other_written_twice(engine: Engine) {
    let rig = Rig::new(engine).await;
    let refused = "NEW.id = 't90' OR NEW.status = OLD.status";
    rig.add_many(ids("t", 120), Value::Null, json!({"nextTriggerTime": in_seconds(-1)})).await;
    rig.sql(&refusing_trigger(engine, refused)).await;
    let store = rig.store().await;
    // On a busy machine a healthy row's write can time out too, and is left for the next batch.
    // A row that was written twice is different: the trigger refuses it.
    let unopened = "SELECT id FROM Task WHERE id NOT IN (SELECT taskId FROM TaskRun) ORDER BY id";
    eventually("only the refused row to be left", async || {
        let group = store.runs().due_work().await.unwrap().due.remove(0);
        let mut left = store.runs().open_rounds(&[(group, 120)]).await.unwrap().committed.refused;
        left.sort_by(|(a, _), (b, _)| a.cmp(b));
        assert_eq!(rig.sql(unopened).await, Vec::from_iter(left.iter().map(|(id, _)| id.as_str())));
        let is_refused = |failure: &WriteFailure| matches!(failure, WriteFailure::Error(_));
        assert!(left.iter().all(|(id, failure)| id == "t90" || !is_refused(failure)), "{left:?}");
        matches!(&left[..], [(_, failure)] if is_refused(failure)).then_some(())
    })
    .await;
}

async fn a_batch_with_special_characters_keeps_each_rows_values(engine: Engine) {
    let rig = Rig::new(engine).await;
    let texts = ["'", "\\", "\\'); --", "?", "\"", "\n.", "订😀", "/*", "%_", "x'00'", "; NULL"];
    for (number, text) in texts.iter().cycle().take(120).enumerate() {
        let columns = json!({"round": number, "nextTriggerTime": in_seconds(-1 - number as i64)});
        // These runs finish in their handler's transaction, under the handler's settings.
        let sql = match engine {
            Engine::MySql => "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'",
            Engine::Postgres => "SET LOCAL standard_conforming_strings = off",
            Engine::Sqlite => "SELECT 1",
        };
        let steps = if number % 4 == 0 { json!([{"sql": sql}]) } else { json!([]) };
        rig.add(&format!("{number}{text}"), json!({"do": steps, "text": text}), columns).await;
    }
    let _server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["120"]).await;
    let _worker = rig.worker_with(&[("TEST_SLOTS", "200")]).await;
    rig.until_all_done().await;
    let exact = if engine == Engine::Postgres { "" } else { "HEX" };
    let matching = format!(
        "SELECT COUNT(DISTINCT h.roundId), COUNT(DISTINCT h.fencingToken) \
         FROM Task AS t JOIN TaskHistory AS h ON {exact}(h.taskId) = {exact}(t.id) \
         WHERE {exact}(h.data) = {exact}(t.dataMap) AND t.round = h.round + 1 AND h.attempt = 1 \
         AND h.scheduledAt = t.nextTriggerTime AND h.outcome = 'succeeded'"
    );
    assert_eq!(rig.sql(&matching).await, ["120|120"]);
}
