//! Compares the rows that a case leaves in `Task` with those it expects, column by column.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use taskbell_core::task::options::Options;
use taskbell_core::{duration, time};

use super::super::programs::COLUMN_ZONE;
use super::case::{Case, Columns, is_time};
use crate::services::Engine;
use crate::support::rig::Rig;

/// Every documented column, with the value that it has unless a case says otherwise.
fn defaults(case: &Case) -> Columns {
    let columns = json!({
        "type": case.id, "cronString": null, "timeZoneId": "GMT", "firstTriggerTime": null,
        "nextTriggerTime": null, "dataMap": null, "contextMap": null, "options": null, "round": 0,
        "createTime": "in 0s", "mutexId": null, "canaryVersion": null, "priority": 2,
        "groupId": null, "status": 0,
    });
    serde_json::from_value(columns).unwrap()
}

pub async fn faults_of(case: &Case, rig: &Rig, start: Timestamp) -> Vec<String> {
    let mut found = read(case, rig).await;
    let mut faults = Vec::new();
    for (id, columns) in expected(case) {
        let Some(row) = found.remove(&id) else {
            faults.push(format!("the task {id:?} is missing"));
            continue;
        };
        for (column, expected) in columns {
            if !column_matches(&column, &row[&column], &expected, start) {
                faults.push(format!("{column} of {id:?} is {}, not {expected}", row[&column]));
            }
        }
    }
    faults.extend(found.keys().map(|id| format!("the task {id:?} should not exist")));
    faults
}

fn expected(case: &Case) -> BTreeMap<String, Columns> {
    let names = case.given.keys().chain(case.rows.keys());
    let rows = names.filter(|name| case.rows.get(*name) != Some(&None)).map(|name| {
        let mut columns = defaults(case);
        if let Some(given) = case.given.get(name) {
            columns.insert("createTime".into(), "any".into());
            columns.extend(given.clone());
        }
        columns.extend(case.rows.get(name).cloned().flatten().unwrap_or_default());
        (format!("{}/{name}", case.id), columns)
    });
    rows.collect()
}

/// Returns the case's tasks by id, with each column as text or null.
async fn read(case: &Case, rig: &Rig) -> BTreeMap<String, Value> {
    let is_postgres = rig.db.engine() == Engine::Postgres;
    let text = |name: &str| match (is_postgres, is_time(name)) {
        (false, _) => format!("CAST({name} AS CHAR)"),
        (true, false) => format!("CAST({name} AS text)"),
        (true, true) => format!(
            "to_char({name} AT TIME ZONE INTERVAL '{} seconds', 'YYYY-MM-DD HH24:MI:SS.MS')",
            COLUMN_ZONE.seconds()
        ),
    };
    let names = defaults(case).into_iter().map(|(name, _)| name).chain(["id".to_owned()]);
    let query = format!(
        "SELECT {}({}) FROM Task WHERE id LIKE '{id}/%' OR type = '{id}'",
        if is_postgres { "json_build_object" } else { "JSON_OBJECT" },
        names.map(|name| format!("'{name}', {}", text(&name))).collect::<Vec<_>>().join(", "),
        id = case.id,
    );
    let rows = rig.sql(&query).await;
    let rows = rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap());
    rows.map(|row| (row["id"].as_str().unwrap().to_owned(), row)).collect()
}

fn column_matches(column: &str, found: &Value, expected: &Value, start: Timestamp) -> bool {
    match (found.as_str(), expected) {
        _ if expected == "any" => true,
        (None, _) | (_, Value::Null) => found == expected,
        (Some(text), Value::String(expected)) => match expected.strip_prefix("in ") {
            Some(delay) => time::from_column(text, COLUMN_ZONE).is_some_and(|time| {
                (start..=Timestamp::now()).contains(&(time - duration::parse(delay).unwrap()))
            }),
            None => text == expected,
        },
        // Clients may spell a duration in different units.
        (Some(text), _) if column == "options" => {
            Options::parse(text) == Ok(Options::parse(&expected.to_string()).unwrap())
        }
        (Some(text), _) => serde_json::from_str(text).is_ok_and(|json| matches(&json, expected)),
    }
}

/// Compares JSON. An expected text that ends in `…` stands for any text that begins with the rest.
fn matches(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            let has = |(key, value)| found.get(key).is_some_and(|found| matches(found, value));
            found.len() == expected.len() && expected.iter().all(has)
        }
        (Value::String(found), Value::String(expected)) if expected.ends_with('…') => {
            found.starts_with(expected.trim_end_matches('…'))
        }
        _ => found == expected,
    }
}
