//! Tests of reading and validating a task's row.

use super::*;

fn row() -> TaskRow {
    TaskRow { id: "a".into(), task_type: "report".into(), ..TaskRow::default() }
}

#[test]
fn blank_columns_read_as_null() {
    let blank = Some(" \r\n".to_owned());
    let typed = TaskRow {
        task_type: " Report ".into(),
        cron_string: blank.clone(),
        data_map: blank.clone(),
        time_zone_id: blank.clone(),
        mutex_id: blank.clone(),
        canary_version: blank.clone(),
        context_map: Some("null".into()),
        options: blank,
        ..row()
    };
    assert_eq!(typed.work().unwrap(), row().work().unwrap());
    assert_eq!(typed.work().unwrap().data, "{}");
    assert!(typed.recurrence().unwrap().is_none());
}

#[test]
fn priority_is_clamped() {
    let priority = |priority| TaskRow { priority, ..row() }.placement().unwrap().priority;
    assert_eq!([-7, 3, 99].map(priority), [0, 3, 4]);
}

#[test]
fn each_error_names_its_column() {
    let text = |text: &str| Some(text.to_owned());
    for (column, task) in [
        ("type", TaskRow { task_type: " ".into(), ..row() }),
        ("mutexId", TaskRow { mutex_id: text("a\nb"), ..row() }),
        ("canaryVersion", TaskRow { canary_version: text(&"v".repeat(21)), ..row() }),
        ("dataMap", TaskRow { data_map: text("{'a': 1}"), ..row() }),
        ("dataMap", TaskRow { data_map: text(&"1".repeat(65_536)), ..row() }),
        ("contextMap", TaskRow { context_map: text("trace=1"), ..row() }),
        ("options", TaskRow { options: text(r#"{"retry":1}"#), ..row() }),
        ("cronString", TaskRow { cron_string: text("daily"), ..row() }),
        ("timeZoneId", TaskRow { time_zone_id: text("Shanghai"), ..row() }),
        ("firstTriggerTime", TaskRow { first_trigger_time: text("0000-00-00"), ..row() }),
    ] {
        let error = task.work().err().or(task.timing(Offset::UTC).err());
        assert_eq!(error.map(|error| error.column), Some(column));
    }
}

/// Returns `text` with the padding that editors, spreadsheets and web pages add.
fn padded(text: &str) -> [String; 4] {
    [
        format!("  {text}\t"),
        format!("{text}\r\n"),
        format!("\u{feff}{text}"),
        format!("\u{3000}\u{feff}{text}\u{200b}\u{a0}"),
    ]
}

fn full_width(text: &str) -> String {
    let widen = |c| if c == ' ' { '\u{3000}' } else { char::from_u32(c as u32 + 0xfee0).unwrap() };
    text.chars().map(widen).collect()
}

/// Parses a daily task that has `text` in `column`, and returns its work and first due time.
fn parse_column(column: &str, text: Option<&str>) -> Result<(Work, Option<Timestamp>), Invalid> {
    let mut task = TaskRow { cron_string: Some("@daily".into()), ..row() };
    let text = text.map(str::to_owned);
    match column {
        "type" => task.task_type = text.unwrap_or_default(),
        "firstTriggerTime" => task.first_trigger_time = text,
        "nextTriggerTime" => task.progress.next_trigger_time = text,
        "cronString" => task.cron_string = text,
        "timeZoneId" => task.time_zone_id = text,
        "mutexId" => task.mutex_id = text,
        "canaryVersion" => task.canary_version = text,
        "dataMap" => task.data_map = text,
        "contextMap" => task.context_map = text,
        "options" => task.options = text,
        _ => unreachable!("{column}"),
    }
    let due = first_due(&task.timing(Offset::UTC)?, Timestamp::UNIX_EPOCH);
    Ok((task.work()?, due.ok()))
}

#[test]
fn every_column_reads_the_same_however_it_was_typed() {
    let as_is = |_: &str| Vec::new();
    let any_case = |text: &str| vec![text.to_uppercase(), text.to_lowercase()];
    let any_width = |text: &str| [any_case(text), vec![full_width(text)]].concat();
    type Spellings<'a> = &'a dyn Fn(&str) -> Vec<String>;
    let columns: [(_, _, Spellings); 12] = [
        ("type", "Mail", &any_case),
        ("mutexId", "Ledger", &any_case),
        ("canaryVersion", "V2b", &any_case),
        ("cronString", "0 0 9 ? * Mon-Fri", &any_width),
        ("cronString", "@every 1h 30m", &any_width),
        ("timeZoneId", "Asia/Shanghai", &any_width),
        ("timeZoneId", "GMT+8", &any_width),
        ("firstTriggerTime", "2030-01-31 08:00:00.000", &as_is),
        ("nextTriggerTime", "2030-01-31 08:00:00.000", &as_is),
        ("dataMap", "{\r\n  \"a\": \"，\"\r\n}", &as_is),
        ("contextMap", "{\r\n  \"tenant\": 3\r\n}", &as_is),
        ("options", "{\r\n  \"shards\": 3\r\n}", &as_is),
    ];
    for (column, clean, spellings) in columns {
        let expected = parse_column(column, Some(clean)).unwrap();
        let null = parse_column(column, None);
        assert_ne!(null.as_ref(), Ok(&expected), "{column}");
        for typed in padded(clean).into_iter().chain(spellings(clean)) {
            assert_eq!(parse_column(column, Some(&typed)).as_ref(), Ok(&expected), "{typed:?}");
        }
        for blank in padded("") {
            assert_eq!(parse_column(column, Some(&blank)), null, "{column}: {blank:?}");
        }
    }
}

fn option(key: &str, value: &str) -> Result<Options, String> {
    Options::parse(&serde_json::json!({key: value}).to_string())
}

#[test]
fn every_option_reads_the_same_however_it_was_typed() {
    for (key, clean) in [
        ("misfire", "skip"),
        ("misfire_after", "2m"),
        ("jitter", "1m 30s"),
        ("until", "2030-01-31"),
        ("until", "2030-01-31 9:00"),
        ("until", "2030-01-31 09:00 utc"),
        ("max_rounds", "7"),
        ("shards", "4"),
        ("shards", "broadcast"),
        ("strategy", "round_robin"),
        ("failover", "false"),
        ("max_attempts", "5"),
        ("backoff", "10s"),
        ("timeout", "1.5h"),
        ("expires_after", "10m"),
    ] {
        let expected = option(key, clean).unwrap();
        assert_ne!(expected, Options::default(), "{key}");
        for typed in padded(clean).into_iter().chain([clean.to_uppercase(), full_width(clean)]) {
            assert_eq!(option(key, &typed).as_ref(), Ok(&expected), "{key}: {typed:?}");
        }
        assert_eq!(option(key, " \r\n"), Ok(Options::default()), "{key}");
    }
    for (key, clean, typed) in [
        ("calendar", "cn", "\u{feff}CN\r\n"),
        ("strategy", "custom:按区（新）", " Custom：按区（新）"),
    ] {
        assert_eq!(option(key, typed), Ok(option(key, clean).unwrap()), "{typed:?}");
    }
    for key in ["calendar", "disabled_shards", "shard_params"] {
        assert_eq!(option(key, ""), Ok(Options::default()), "{key}");
    }
    let options = option("shard_params", "\u{feff}０=北京，上海,\r\n1 = a＝b\r\n").unwrap();
    assert_eq!([0, 1].map(|it| options.shard_parameter(it)), [Some("北京，上海"), Some("a＝b")]);
}

#[test]
fn an_unparsable_value_is_rejected_with_its_cause() {
    for (column, typed, cause) in [
        ("dataMap", "{“a”: 1}", "'“' is not ASCII"),
        ("dataMap", "{\r\n\"城市\": 1，\r\n\"b\": 2}", "'，' is not ASCII"),
        ("contextMap", "{\"a\"：1}", "'：' is not ASCII"),
        ("options", "｛\"shards\": 2｝", "'｛' is not ASCII"),
        ("options", "{\"shards\":\u{a0}2}", r"'\u{a0}' is not ASCII"),
        ("options", r#"{"Timeout": "5s"}"#, "unknown field `Timeout`, expected one of"),
        ("options", r#"{"retries": ""}"#, "unknown field `retries`"),
        ("options", r#"{"after": " "}"#, "after: expected a task's id"),
        ("options", r#"{"after": 7}"#, "in quotes"),
        ("options", r#"{"disabled_shards": "1,2"}"#, "disabled_shards: invalid type: string"),
        ("options", r#"{"shard_params": "0=北京，1=上海"}"#, "in ASCII"),
        ("options", r#"{"shard_params": "0=北京，1＝上海"}"#, "in ASCII"),
        ("options", r#"{"shard_params": "0＝北京"}"#, "in ASCII"),
        ("timeZoneId", "NULL", "\"NULL\" is not a time zone"),
        ("cronString", "NULL", "expected 5 fields"),
    ] {
        let error = parse_column(column, Some(typed)).unwrap_err();
        assert!(error.column == column && error.cause.contains(cause), "{typed}: {error}");
    }
    for within_a_string in ["{\"a\": \"好，\n\"}", "{\"a\": \"好，"] {
        let error = parse_column("dataMap", Some(within_a_string)).unwrap_err();
        assert!(!error.cause.contains("ASCII"), "{error}");
    }
}

#[test]
fn only_a_one_shot_task_with_a_mutex_can_be_ordered() {
    let refusal = |mutex: &str, cron: &str, options: &str| {
        let [mutex_id, cron_string, options] = [mutex, cron, options].map(|it| Some(it.into()));
        let task_type = "a".into();
        let row = TaskRow { task_type, mutex_id, cron_string, options, ..TaskRow::default() };
        row.work().err().map(|fault| fault.cause)
    };
    let ordered = r#"{"ordered": true}"#;
    assert_eq!(refusal("m", "", ordered), None);
    assert_eq!(refusal("", "@daily", r#"{"ordered": false}"#), None);
    assert_eq!(refusal(" ", "", ordered).unwrap(), "ordered: needs a mutexId");
    for (cron, options) in [("@daily", ordered), ("", r#"{"ordered": true, "after": "b"}"#)] {
        assert!(refusal("m", cron, options).unwrap().contains("only for one-shot tasks"));
    }
}
