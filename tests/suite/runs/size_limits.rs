//! Each size limit accepts its maximum, and refuses one more with an error that names the column,
//! by SQL and in the SDK.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use taskbell::{Draft, Error, Schedule};
use taskbell_core::limits::*;
use taskbell_core::log::CUT_MARK;

use crate::services::Engine;
use crate::sql::try_sql;
use crate::support::rig::Rig;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    the_table_refuses_what_is_too_long,
    a_row_past_a_limit_is_invalid_and_one_at_it_runs,
    the_history_keeps_a_part_of_long_text,
    a_round_may_have_the_maximum_number_of_shards,
);

on_each_server_engine!(the_sdk_saves_up_to_each_limit_and_names_the_one_exceeded);

const JSON_COLUMNS: [&str; 3] = ["dataMap", "contextMap", "options"];

/// Returns JSON of this size that is valid in all three columns. Most of its characters take three
/// bytes.
fn of_bytes(bytes: usize) -> String {
    let room = bytes - r#"{"description":""}"#.len();
    json!({"description": "账".repeat(room / 3) + &"a".repeat(room % 3)}).to_string()
}

fn of_depth(depth: usize) -> String {
    format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
}

async fn the_table_refuses_what_is_too_long(engine: Engine) {
    let rig = Rig::new(engine).await;
    let names = [
        ("id", ID_CHARS),
        ("type", TYPE_CHARS),
        ("mutexId", MUTEX_CHARS),
        ("canaryVersion", CANARY_CHARS),
        ("cronString", CRON_CHARS),
        ("timeZoneId", ZONE_CHARS),
    ];
    let names = names.map(|(column, max)| (column, "账".repeat(max)));
    let json = JSON_COLUMNS.map(|column| (column, of_bytes(JSON_BYTES)));
    rig.add("a", json!({}), json!({})).await;
    for (column, longest) in names.into_iter().chain(json) {
        rig.sql(&format!("UPDATE Task SET {column} = '{longest}'")).await;
        let longer = format!("UPDATE Task SET {column} = '{longest}a'");
        let error = try_sql(&rig.db, &longer).await.expect_err(column).to_string();
        // PostgreSQL names a `varchar` column by its type.
        let by_type = engine == Engine::Postgres && !JSON_COLUMNS.contains(&column);
        let name = format!("varying({})", longest.chars().count());
        assert!(error.contains(if by_type { name.as_str() } else { column }), "{error}");
    }
}

async fn a_row_past_a_limit_is_invalid_and_one_at_it_runs(engine: Engine) {
    let rig = Rig::new(engine).await;
    // The value starts with spaces, so a truncated copy would look like an empty map.
    rig.sql(match engine {
        Engine::MySql => {
            "ALTER TABLE Task MODIFY dataMap longtext; \
             INSERT INTO Task (id, type, dataMap) VALUES ('huge', 'job', CONCAT(SPACE(8000000), 1))"
        }
        Engine::Postgres => {
            "ALTER TABLE Task DROP CONSTRAINT \"dataMap, contextMap and options must be at most 65535 bytes\"; \
             INSERT INTO Task (id, type, dataMap) VALUES ('huge', 'job', repeat(' ', 8000000) || 1)"
        }
        Engine::Sqlite => {
            "PRAGMA ignore_check_constraints = ON; \
             INSERT INTO Task (id, type, dataMap) VALUES ('huge', 'job', printf('%8000000d', 1))"
        }
    })
    .await;
    let mut expected = vec![("huge".into(), "dataMap: is larger than 65535 bytes".to_owned())];
    for column in JSON_COLUMNS {
        for depth in [JSON_DEPTH + 1, 30_000] {
            let id = format!("{column}{depth}");
            rig.add(&id, json!({}), json!({column: of_depth(depth)})).await;
            expected.push((id, format!("{column}: is nested deeper than 100 levels")));
        }
    }
    rig.add("wide", json!({}), json!({"options": {"shards": SHARDS + 1}})).await;
    let too_wide = "options: shards: 10001 is not a whole number from 1 to 10000, or \"broadcast\"";
    expected.push(("wide".into(), too_wide.into()));

    let (deep, large) = (of_depth(JSON_DEPTH), of_bytes(JSON_BYTES));
    rig.add("deep", json!(deep), json!({"contextMap": deep})).await;
    rig.add("large", json!(large), json!({"contextMap": large, "options": large})).await;

    let _processes = rig.server_and_worker().await;
    for (id, text) in [("deep", deep), ("large", large)] {
        rig.until_task(id, "3|1").await;
        let start = rig.starts(id).remove(0);
        assert!(start.data == text && start.context.to_string().eq(&text), "{id} was changed");
    }
    for (id, error) in expected {
        rig.until_task(&id, "5|0").await;
        assert_eq!(rig.history(&id, "error").await, [error]);
    }
}

async fn the_history_keeps_a_part_of_long_text(engine: Engine) {
    let rig = Rig::new(engine).await;
    let long = format!("<{}>", "😀".repeat(5000));
    let script = json!({"do": [{"output": long}, {"give_up": long}]});
    rig.add("a", script.clone(), json!({})).await;
    let _processes = rig.server_and_worker().await;
    rig.until_task("a", "4|1").await;
    let data: String = script.to_string().chars().take(DATA_EXCERPT_CHARS).collect();
    let (error, output) =
        ("😀".repeat(ERROR_CHARS - 1), "😀".repeat(OUTPUT_CHARS - CUT_MARK.len() - 1));
    assert_eq!(
        rig.history("a", "error, output, data").await,
        [format!("<{error}|{CUT_MARK}{output}>|{data}")]
    );
}

async fn a_round_may_have_the_maximum_number_of_shards(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.broker_url = None;
    rig.add("a", json!({"do": [{"gate": "never"}]}), json!({"options": {"shards": SHARDS}})).await;
    let _processes = rig.server_and_worker().await;
    rig.until("SELECT COUNT(*), MAX(shard) FROM TaskRun", &["10000|9999"]).await;
}

async fn the_sdk_saves_up_to_each_limit_and_names_the_one_exceeded(engine: Engine) {
    let rig = Rig::new(engine).await;
    let client = rig.client().await;
    let raw = |json| RawValue::from_string(json).unwrap();
    let with = |data| client.schedule_raw("job", raw(data), Schedule::now());
    let plain = || with(Value::Null.to_string());
    let text = |chars| "账".repeat(chars);
    let description = |bytes| "a".repeat(bytes - r#"{"description":""}"#.len());
    let cases: [(_, _, &dyn Fn(usize) -> Draft); 10] = [
        ("id", ID_CHARS, &|size| plain().id(text(size))),
        ("type", TYPE_CHARS, &|size| client.schedule_raw(&text(size), (), Schedule::now())),
        ("mutexId", MUTEX_CHARS, &|size| plain().mutex(text(size))),
        ("canaryVersion", CANARY_CHARS, &|size| plain().canary(text(size))),
        ("dataMap", JSON_BYTES, &|size| with(of_bytes(size))),
        ("dataMap", JSON_DEPTH, &|size| with(of_depth(size))),
        ("contextMap", JSON_BYTES, &|size| plain().context(raw(of_bytes(size)))),
        ("contextMap", JSON_DEPTH, &|size| plain().context(raw(of_depth(size)))),
        ("options", JSON_BYTES, &|size| plain().description(description(size))),
        ("options", SHARDS as usize, &|size| plain().shards(size as u32)),
    ];
    for (column, max, draft) in cases {
        draft(max).save().await.expect(column);
        let refusal = draft(max + 1).save().await;
        let Err(Error::Invalid(fault)) = refusal else { panic!("{column}: {refusal:?}") };
        assert!(fault.column == column && fault.cause.contains(&max.to_string()), "{fault}");
    }

    let cron = |chars: usize| format!("0{}* * * *", " ".repeat(chars - 8));
    let zone = |chars: usize| format!("GMT{}+8", " ".repeat(chars - 5));
    let schedule = |cron_chars, zone_chars| Schedule::cron(&cron(cron_chars), &zone(zone_chars));
    let longest = schedule(CRON_CHARS, ZONE_CHARS).unwrap();
    client.schedule_raw("job", (), longest).save().await.unwrap();
    assert_eq!(schedule(CRON_CHARS + 1, ZONE_CHARS).unwrap_err().column, "cronString");
    assert_eq!(schedule(CRON_CHARS, ZONE_CHARS + 1).unwrap_err().column, "timeZoneId");
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task").await, ["11"]);
}
