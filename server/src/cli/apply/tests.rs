//! Tests of parsing a file of tasks.

use serde_json::{Value, json};

use super::TaskFile;

const CLEAN: &str = r#"
[tasks."order.sync"]
type = "sync"
time_zone = "Asia/Shanghai"
at = "2030-01-31T01:00:00Z"
canary = "2"
priority = 3
data = '{"day": "2030-01-31", "rates": [1.5, true]}'
"#;

fn tasks(text: &str) -> Value {
    json!(TaskFile::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).tasks)
}

#[test]
fn equivalent_spellings_parse_the_same() {
    let clean = tasks(CLEAN);
    assert_eq!((&clean[0]["id"], &clean[0]["priority"]), (&json!("order.sync"), &json!(3)));
    let data = CLEAN.lines().last().unwrap();
    for text in [
        format!("\u{feff}{}", CLEAN.trim().replace('\n', "\r\n")),
        CLEAN.replace("tasks", "Tasks").replace("type", "TYPE"),
        CLEAN.replace("\"order.sync\"", "order.sync"),
        CLEAN.replace("\"2030-01-31T01:00:00Z\"", "2030-01-31 09:00:00"),
        CLEAN.replace("2030-01-31T01:00:00Z", "2030-01-31 09:00"),
        CLEAN.replace("2030-01-31T01:00:00Z", "2030/01/31 09:00"),
        CLEAN.replace("\"2\"", "2").replace("= 3", "= ' 3'"),
        CLEAN.replace(data, "[tasks.'order.sync'.data]\nday = 2030-01-31\nrates = [1.5, true]"),
        format!("{CLEAN}id = 'order.sync'\ncron = ''\nmutex = ' '\noptions = ''"),
    ] {
        assert_eq!(tasks(&text), clean, "{text}");
    }
}

#[test]
fn an_error_names_its_task_and_field() {
    for (lines, expected) in [
        ("corn = '@daily'", "corn: unknown key; expected one of id, type, cron,"),
        ("Type = 'other'", "type: is given twice"),
        ("id = 'b'", "id: differs"),
        ("canary = 1.10", "canary: expected text in quotes"),
        ("canary = '${VERSION}'", "canary: \"${VERSION}\" holds a placeholder"),
        ("priority = 'high'", "priority: expected a whole number"),
        ("at = '01/02/2030'", "at: \"01/02/2030\" is not a time"),
        ("time_zone = 'Mars'", "time_zone: "),
        ("data = '{a: 1}'", "data: not JSON"),
        ("data = { a = nan }", "data: JSON has no number"),
        ("[tasks.a.dta]\ntype = 'pdf'", "dta: unknown key"),
    ] {
        let error = TaskFile::parse(&format!("[tasks.a]\ntype = 'job'\n{lines}")).unwrap_err();
        assert!(error.starts_with(&format!("task \"a\": {expected}")), "{error}");
    }
}

#[test]
fn a_file_with_the_wrong_structure_is_rejected() {
    for (text, expected) in [
        ("", "[tasks] alone for none"),
        ("[[tasks]]\nid = 'a'", "expected a [tasks.ID]"),
        ("[task.a]\ntype = 'job'", "task: unknown key; expected one of app, set, tasks"),
        ("[tasks]\ntype = 'job'", "is not under a heading"),
        ("[tasks.a]", "task \"a\": type: is missing"),
        ("[tasks.typo.data]\ntype = 'pdf'", "task \"typo\": type: is missing"),
        ("[tasks.a]\ntype = “job”", "line 2"),
    ] {
        let error = TaskFile::parse(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
    assert_eq!(tasks("[tasks]"), json!([]));
}

#[test]
fn a_limit_is_a_number_or_a_table_and_its_type_may_have_dots() {
    let text = "[limits]\nmail = 2\nsms.send = 3\n[limits.order]\nrate = '600/min'\n\
                [limits.order.sync]\nruns_per_group = 5";
    let expected = json!({
        "mail": 2, "sms.send": 3, "order": {"rate": "600/m"}, "order.sync": {"runs_per_group": 5},
    });
    assert_eq!(json!(TaskFile::parse(text).unwrap().limits), expected);
    for (line, cause) in [
        ("a = { rate = 'fast' }", "limits.a: rate: \"fast\" is not a rate"),
        ("a = { rte = '5/s' }", "unknown field `rte`"),
        ("a = '5/s'", "write a rate as"),
    ] {
        let error = TaskFile::parse(&format!("[limits]\n{line}")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
