//! Searching the history and the audit trail.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::search::all;
use crate::on_each_engine;
use crate::services::Engine;
use crate::support::api::{each, escaped};
use crate::support::rig::{Rig, column, in_seconds};
use crate::support::shell::Shell;

on_each_engine!(
    the_history_is_filtered_and_paged,
    a_search_gives_the_same_rows_with_and_without_the_summary,
    the_audit_trail_is_filtered_by_person_action_and_time,
);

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

async fn a_search_gives_the_same_rows_with_and_without_the_summary(engine: Engine) {
    let rig =
        Rig { app_settings: "history_retention = 'forever'".into(), ..Rig::new(engine).await }
            .with_accounts();
    let start: Timestamp = "2020-01-01T00:00:00Z".parse().unwrap();
    let at = |minute: i64| column(start + SignedDuration::from_mins(minute));
    // One attempt a minute, with ids far enough apart to fill many blocks.
    let row = |n: i64| {
        let (outcome, error) = if n % 7 == 0 {
            ("failed", format!("'order {n}: refused'"))
        } else {
            ("succeeded", "NULL".into())
        };
        let retry = if n % 14 == 0 { format!("'{}'", at(n + 1)) } else { "NULL".into() };
        let (task, kind, worker) = (n % 40, if n % 50 == 0 { "rare" } else { "job" }, n % 3);
        format!(
            "({}, 'order-{task}', '{kind}', {n}, 0, 1, '{outcome}', {error}, 'host{worker}:1', 'queue', '{}', '{}', {retry})",
            n * 100,
            at(n - 10),
            at(n)
        )
    };
    let columns = "id, taskId, type, round, shard, attempt, outcome, error, worker, via, startedAt, endedAt, retryAt";
    rig.sql(&format!(
        "INSERT INTO TaskHistory ({columns}) VALUES {}",
        Vec::from_iter((1..=600).map(row)).join(",")
    ))
    .await;
    rig.add("order-39", Value::Null, json!({"status": 3})).await;
    type Case = (&'static str, fn(&i64) -> bool);
    let cases: [Case; 10] = [
        ("type=rare", |n| n % 50 == 0),
        ("worker=HOST1&outcome=failures", |n| n % 3 == 1 && n % 7 == 0),
        ("outcome=final_failures", |n| n % 14 == 7),
        ("since=2020-01-01+02:00&until=2020-01-01+04:00", |n| (120..=250).contains(n)),
        (
            "since=2020-01-01+10:00&until=2020-01-01+12:00&by_end=true&time_zone=Asia/Shanghai",
            |n| (120..=240).contains(n),
        ),
        ("task=order-5&until=2020-01-01+03:00", |n| n % 40 == 5 && *n <= 190),
        ("search=+order-3+", |n| n % 40 == 3 || n % 40 >= 30),
        ("search=ER-39", |n| n % 40 == 39),
        ("error=order+7*REFUSED", |n| n % 7 == 0 && n.to_string().starts_with('7')),
        ("type=absent", |_| false),
    ];
    let (store, shell) = (rig.store().await, Shell::beside(&rig));
    let rounds = |page: &Value| {
        Vec::from_iter(
            page["items"].as_array().unwrap().iter().map(|item| item["round"].as_i64().unwrap()),
        )
    };
    // No server has run yet, so this reads the rows alone.
    let unsummarized = shell.json("history --type rare --outcome failures").await;
    assert_eq!((rounds(&unsummarized), &unsummarized["total"]), (vec![350], &json!(1)));
    while store.admin().summarize_history().await.unwrap() {}
    assert_eq!(rig.sql("SELECT SUM(attempts) = 573 FROM TaskSummary").await, ["1"]);

    let (_server, api) = rig.api().await;
    for (query, matches) in cases {
        let expected = Vec::from_iter((1..=600).rev().filter(matches));
        let mut pages = vec![api.read(&format!("history?{query}&limit=20")).await];
        let turn = async |page: &Value, side: &str| {
            let cursor = escaped(page[side].as_str()?);
            Some(api.read(&format!("history?{query}&limit=20&cursor={cursor}")).await)
        };
        while let Some(next) = turn(pages.last().unwrap(), "next").await {
            assert_eq!(turn(&next, "previous").await.as_ref(), pages.last(), "{query}");
            pages.push(next);
        }
        assert_eq!(Vec::from_iter(pages.iter().flat_map(rounds)), expected, "{query}");
        assert_eq!(pages.len(), expected.len().div_ceil(20).max(1), "{query}");
        assert_eq!(pages[0]["total"], expected.len(), "{query}");
    }
    rig.sql("DELETE FROM TaskHistory WHERE id < 20000").await;
    assert_eq!(api.read("history?type=job&limit=1").await["total"], 392);
    assert_eq!(
        api.get("history?since=2020-02-01&until=2020-01-01").await.expect(422)["field"],
        "since"
    );
}

async fn the_audit_trail_is_filtered_by_person_action_and_time(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    rig.add_many(["a", "b"].map(Into::into), Value::Null, json!({"nextTriggerTime": "2090-01-01"}))
        .await;
    let (_server, api) = rig.api().await;
    for (account, path) in [("admin", "a/pause"), ("operator", "b/pause"), ("operator", "a/resume")]
    {
        api.acting_as(account).post(&format!("tasks/{path}"), Value::Null).await.expect(204);
    }
    rig.sql(&format!("UPDATE TaskAudit SET at = '{}' WHERE id = 1", in_seconds(-86_400))).await;
    for (query, expected) in [
        ("actor=OPER", "a b"),
        ("action=pause", "b a"),
        ("since=2h", "a b"),
        ("until=2h", "a"),
        ("task=a&action=resume", "a"),
    ] {
        assert_eq!(
            each(&api.list(&format!("audit?{query}")).await, "task").join(" "),
            expected,
            "{query}"
        );
    }
}
