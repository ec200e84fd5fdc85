//! Searching, filtering and paging.

use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::{Api, each, escaped};
use crate::support::rig::Rig;

on_each_engine!(
    search_finds_tasks_anywhere_in_the_table,
    pages_are_full_and_lead_back_while_tasks_change
);

/// Reads every page of a list, and returns one field of each item.
pub async fn all(api: &Api, path: &str, field: &str) -> Vec<String> {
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
    add("x1", json!({"status": 3, "groupId": "g", "options": {"description": "Monthly 月结"}}))
        .await;
    let escapes = r#"{"description": "monthl\u0079 \u6708\u7ed3"}"#;
    add("x2", json!({"status": 3, "groupId": "G", "options": escapes})).await;
    add("x3", json!({"status": 3, "options": "monthly, but not JSON"})).await;
    // Longer than the indexed key, with more brackets than it parses, and deeper than MySQL parses.
    let long = json!({"description": format!("{} yearly", "长".repeat(300))});
    add("y1", json!({"status": 3, "mutexId": "Long", "options": long})).await;
    let parents = vec![json!({"task": "z"}); 120];
    add("y2", json!({"status": 3, "options": {"after": parents, "description": "Yearly"}})).await;
    let deep = format!(r#"{{"description": "\n", "after": {}"#, "[".repeat(150));
    add("y3", json!({"status": 3, "options": deep})).await;
    add("y4", json!({"status": 3, "mutexId": "*yearly", "groupId": "Books"})).await;
    let brackets = format!(r#"{{"description": "{}\\\"\u0079early"}}"#, "[".repeat(100));
    add("y5", json!({"status": 3, "options": brackets})).await;
    add("y6", json!({"status": 3, "mutexId": "订单\u{3000}A", "groupId": "GROẞ", "type": "Ⱥx"}))
        .await;
    add("y7", json!({"status": 3, "mutexId": "订单 A"})).await;
    rig.sql(
        "UPDATE Task SET lastFailedAt = '2020-01-01 00:00:00.000' WHERE id IN ('x1', 'a-done')",
    )
    .await;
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
        ("type=MAIL", "a-done a-waiting z-done z-waiting"),
        ("canary=v2", "a-failed z-failed"),
        ("mutex=books", "a-done a-paused z-done z-paused"),
        ("recurring=true", "a-done a-waiting z-done z-waiting"),
        ("recurring=false&mutex=books", "a-paused z-paused"),
        ("search=+PAUSED+", "a-paused z-paused z-paused-open"),
        ("search=Z-PAUSED", "z-paused z-paused-open"),
        ("search=z&type=mail", "z-done z-waiting"),
        ("search=z&state=done", "z z-done"),
        ("search=nowhere", ""),
        ("search=MONTHLY", "x1 x2"),
        ("search=%E6%9C%88%E7%BB%93", "x1 x2"),
        ("search=description", ""),
        ("search=yearly", "y1 y2 y5"),
        ("mutex=%E8%AE%A2%E5%8D%95%E3%80%80a", "y6"),
        ("mutex=%E8%AE%A2%E5%8D%95+a&type=job", "y7"),
        ("group=GRO%E1%BA%9E", "y6"),
        ("type=%C8%BAX", "y6"),
        ("mutex=long", "y1"),
        ("group=G", "x2"),
        ("group=Books", "y4"),
        (
            "state=unfinished&search=z-",
            "z-invalid z-odd z-paused z-paused-open z-running z-waiting",
        ),
        ("state=last_failed", "a-failed z-failed"),
        ("state=backlog&search=running", "z-running"),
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
    assert_eq!(find("search=x&limit=1").await.len(), marked.len() + 4);
    assert_eq!(find("type=filler&limit=500").await, filler);
    assert_eq!(find("limit=500").await, rig.sql("SELECT id FROM Task ORDER BY id").await);
}

async fn pages_are_full_and_lead_back_while_tasks_change(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let names = |prefix: &str, count| {
        Vec::from_iter((0..count).map(|number| format!("{prefix}{number:05}")))
    };
    let (many, few) = (names("many", 10_050), names("x-few", 39));
    rig.add_many(many.clone(), Value::Null, json!({"status": 4})).await;
    rig.add_many(
        [few.clone(), vec!["few".into(), "a-few".into()]].concat(),
        Value::Null,
        json!({"status": 2}),
    )
    .await;
    // The search index has these apart from the others.
    rig.sql("UPDATE Task SET lastFailedAt = '2020-01-01 00:00:00.000' WHERE id LIKE '%7'").await;
    let (_server, api) = rig.api().await;
    let turn = async |query: &str, page: &Value, side: &str| {
        api.read(&format!("tasks?{query}&cursor={}", escaped(page[side].as_str().unwrap()))).await
    };

    let query = "search=few&limit=20";
    let first = api.read(&format!("tasks?{query}")).await;
    assert_eq!(
        (&first["total"], &first["is_total_exact"], &first["previous"]),
        (&json!(41), &json!(true), &Value::Null)
    );
    assert_eq!(each(&first["items"], "id")[..3], ["few", "a-few", "x-few00000"]);
    rig.sql("UPDATE Task SET status = 3 WHERE id IN ('x-few00003', 'x-few00025')").await;
    let second = turn(query, &first, "next").await;
    assert_eq!(each(&second["items"], "id"), few[18..38]);
    let last = turn(query, &second, "next").await;
    assert_eq!((each(&last["items"], "id"), &last["next"]), (vec!["x-few00038"], &Value::Null));
    assert_eq!(turn(query, &last, "previous").await, second);
    let again = turn(query, &second, "previous").await;
    assert_eq!(
        (each(&again["items"], "id"), &again["previous"]),
        (each(&first["items"], "id"), &Value::Null)
    );

    for query in ["state=failed", "search=many", "type=job&state=failed&recurring=false"] {
        let near_end = api.read(&format!("tasks?{query}&cursor=after:many10009")).await;
        assert_eq!(
            (&near_end["total"], &near_end["is_total_exact"]),
            (&json!(10_000), &json!(false))
        );
        assert_eq!(each(&near_end["items"], "id"), many[10_010..], "{query}");
        assert_eq!(
            each(&turn(query, &near_end, "previous").await["items"], "id"),
            many[9960..10_010],
            "{query}"
        );
    }
    let across_the_count = api.read("tasks?search=many&cursor=after:many09989").await;
    assert_eq!(each(&across_the_count["items"], "id"), many[9990..10_040]);
    assert_eq!(api.get("tasks?since=2h").await.expect(422)["field"], "since");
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
