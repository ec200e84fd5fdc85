//! Searching, filtering and paging.

use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::{Api, each, escaped};
use crate::support::rig::Rig;

on_each_engine!(search_finds_tasks_anywhere_in_the_table, the_history_is_filtered_and_paged);

/// Reads every page of a list, and returns one field of each item.
async fn all(api: &Api, path: &str, field: &str) -> Vec<String> {
    let (mut found, mut next) = (Vec::new(), String::new());
    loop {
        let page = api.read(&format!("{path}&cursor={}", escaped(&next))).await;
        found.extend(each(&page["items"], field).into_iter().map(String::from));
        let Some(further) = page["next"].as_str() else { return found };
        assert_ne!(std::mem::replace(&mut next, further.into()), further, "{path} stands still");
    }
}

async fn search_finds_tasks_anywhere_in_the_table(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let add = async |id: &str, mut columns: Value| {
        columns["nextTriggerTime"] = "2090-01-01".into();
        rig.add(id, Value::Null, columns).await;
    };
    // More rows than a search reads before it switches to an index.
    let filler: Vec<_> = (0..4500).map(|number| format!("m{number:04}")).collect();
    rig.add_many(filler.clone(), Value::Null, json!({"status": 3, "type": "filler"})).await;
    for end in ["a", "z"] {
        for (name, columns) in [
            ("waiting", json!({"status": null, "cronString": "@daily", "type": "Mail"})),
            ("paused", json!({"status": 2, "mutexId": "Books", "cronString": "\u{3000}\r\n"})),
            (
                "done",
                json!({"status": 3, "type": "mail", "mutexId": "books", "cronString": "@daily"}),
            ),
            ("failed", json!({"status": 4, "canaryVersion": "V2"})),
            ("invalid", json!({"status": 5})),
            ("odd", json!({"status": 9})),
        ] {
            add(&format!("{end}-{name}"), columns).await;
        }
    }
    let marked = ["x%y", "x_y", "x!y", "x\\y", "x/y", "x.y", "x对账y", "x'y", "x:y"];
    for id in marked.into_iter().chain(["xay", "z"]) {
        add(id, json!({"status": 3})).await;
    }
    rig.add("z-running", Value::Null, json!({})).await;
    rig.add("z-paused-open", Value::Null, json!({})).await;
    let (_server, api) = rig.api().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["2"]).await;
    rig.sql("UPDATE Task SET status = 2 WHERE id = 'z-paused-open'").await;

    let find = async |query: &str| all(&api, &format!("tasks?{query}"), "id").await;
    for (query, expected) in [
        ("state=waiting", "a-waiting z-waiting"),
        ("state=RUNNING", "z-running"),
        ("state=paused", "a-paused z-paused z-paused-open"),
        ("state=failed&search=&type=", "a-failed z-failed"),
        ("state=invalid", "a-invalid a-odd z-invalid z-odd"),
        ("state=done&type=mail", "a-done z-done"),
        ("type=MAIL", "a-waiting z-waiting a-done z-done"),
        ("canary=v2", "a-failed z-failed"),
        ("mutex=books", "a-paused z-paused a-done z-done"),
        ("recurring=true", "a-waiting z-waiting a-done z-done"),
        ("recurring=false&mutex=books", "a-paused z-paused"),
        ("search=+PAUSED+", "a-paused z-paused z-paused-open"),
        ("search=Z-PAUSED", "z-paused z-paused-open"),
        ("search=z&type=mail", "z-waiting z-done"),
        ("search=z&state=done", "z z-done"),
        ("search=nowhere", ""),
    ] {
        for limit in [1, 50] {
            assert_eq!(
                find(&format!("{query}&limit={limit}")).await.join(" "),
                expected,
                "{query}"
            );
        }
    }
    for id in marked {
        assert_eq!(find(&format!("search={}", escaped(&id[1..]))).await, [id]);
    }
    assert_eq!(find("search=x&limit=1").await.len(), marked.len() + 1);
    assert_eq!(find("type=filler&limit=500").await, filler);
    assert_eq!(find("limit=500").await, rig.sql("SELECT id FROM Task ORDER BY id").await);

    // An exact match on the id is returned before the rest of the table has been searched.
    let pasted = api.read("tasks?search=m4400").await;
    assert!(each(&pasted["items"], "id") == ["m4400"] && pasted["next"].is_string(), "{pasted}");
}

#[tokio::test]
async fn a_filter_without_an_index_pages_through_a_large_table() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    rig.sql(
        "DROP TRIGGER Task_times_inserted; \
         WITH RECURSIVE n(i) AS (SELECT 100000 UNION ALL SELECT i + 1 FROM n WHERE i < 160000) \
         INSERT INTO Task (id, type, status, mutexId) \
         SELECT i, 'job', 3, CASE WHEN i IN (102000, 102001, 122001, 122002) THEN 'm' END FROM n",
    )
    .await;
    // Restore the trigger, which was dropped to speed up the INSERT.
    taskbell_migrations::migrate(&rig.db.url, None).await.unwrap();
    let (_server, api) = rig.api().await;
    let found = all(&api, "tasks?mutex=m", "id").await;
    assert_eq!(all(&api, "tasks?mutex=m&limit=3", "id").await, found);
    assert_eq!(found, ["102000", "102001", "122001", "122002"]);
}

async fn the_history_is_filtered_and_paged(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    // The gaps between the ids are wider than the range that a search reads at a time.
    let rows = [
        (1, "a%", "mail", "failed"),
        (2, "ab", "job", "succeeded"),
        (150_000, "a%", "mail", "succeeded"),
        (150_001, "c", "job", "lost"),
        (250_001, "d", "mail", "timed_out"),
        (350_000, "e", "job", "snoozed"),
    ];
    let row = |(id, task, kind, outcome)| {
        format!("({id}, '{task}', '{kind}', 0, 0, 1, '{outcome}', '2090-01-01 00:00:00.000')")
    };
    let columns = "id, taskId, type, round, shard, attempt, outcome, endedAt";
    rig.sql(&format!("INSERT INTO TaskHistory ({columns}) VALUES {}", rows.map(row).join(",")))
        .await;
    let (_server, api) = rig.api().await;
    for (query, expected) in [
        ("task=", "e d c a% ab a%"),
        ("task=a%25", "a% a%"),
        ("task=A%25", ""),
        ("type=Mail", "d a% a%"),
        ("outcome=failures", "d c a%"),
        ("outcome=succeeded&type=job", "ab"),
        ("outcome=failed&task=a%25", "a%"),
        ("outcome=skipped", ""),
    ] {
        for limit in [1, 2, 50] {
            let found = all(&api, &format!("history?{query}&limit={limit}"), "task").await;
            assert_eq!(found.join(" "), expected, "{query}");
        }
    }
    assert_eq!(api.get("history?outcome=bad").await.expect(422)["field"], "outcome");
}
