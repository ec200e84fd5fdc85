use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::property;

const NUMBER: &str = "6222021234567890123";

fn keys() -> RedactedKeys {
    ["card", "password", "api_key", "密码"].map(String::from).to_vec().into()
}

fn by_key() -> Redactor {
    Redactor::new(&keys(), [])
}

#[test]
fn json_keeps_its_layout_and_everything_else() {
    for (json, hidden) in [
        (
            r#"{ "card" : 1e3 , "n": 10000000000000000000001 }"#,
            r#"{ "card" : "***" , "n": 10000000000000000000001 }"#,
        ),
        (r#"[{"a":{"Card":{"no":"}\"]","x":[1]}},"b":2}]"#, r#"[{"a":{"Card":"***"},"b":2}]"#),
        (
            r#"{"apiKey":"a","API-KEY":"b","user.password":"c"}"#,
            r#"{"apiKey":"***","API-KEY":"***","user.password":"***"}"#,
        ),
        (r#"{"card":1,"card":2}"#, r#"{"card":"***","card":"***"}"#),
        (r#"{"\u5bc6\u7801":"a","c\u0061rd":"b"}"#, r#"{"\u5bc6\u7801":"***","c\u0061rd":"***"}"#),
        (r#"{"param":"{\"card\":7,\"n\":1}"}"#, r#"{"param":"{\"card\":\"***\",\"n\":1}"}"#),
        (r#"{"url":"http://h/?password=a&n=1"}"#, r#"{"url":"http://h/?password=***&n=1"}"#),
        (
            r#"{"discard":1,"card_type":"card","cards":[]}"#,
            r#"{"discard":1,"card_type":"card","cards":[]}"#,
        ),
        (r#"{"n":1,"card":{"no":"62"#, r#"{"n":1,"card":"***""#),
        (r#"{"n":1,"card":"62"#, r#"{"n":1,"card":"***""#),
    ] {
        assert_eq!(by_key().json(json), hidden);
    }
}

#[test]
fn a_value_is_found_by_its_key_as_programs_print_it() {
    for (text, hidden) in [
        ("Pay[order=7, card=4111 1111 1111, n=1]", "Pay[order=7, card=***, n=1]"),
        ("Pay(card=Card(no=1, cvv=2), n=1)", "Pay(card=***, n=1)"),
        ("Pay{password='a, b', n=1}", "Pay{password='***', n=1}"),
        ("{'card': {'no': 1}, 'n': 1}", "{'card': ***, 'n': 1}"),
        ("card=1 status=ok\npassword: x y\nnext", "card=*** status=ok\npassword: ***\nnext"),
        ("run --password=YQ== --n 1", "run --password=***"),
        (r#"got "{\"card\":\"a\\\"b\",\"n\":1}""#, r#"got "{\"card\":\"***\",\"n\":1}""#),
        (r#"sent {"\u5bc6\u7801": "a"}"#, r#"sent {"\u5bc6\u7801": "***"}"#),
        ("<xml><card><![CDATA[1]]></card><n>1</n></xml>", "<xml><card>***</card><n>1</n></xml>"),
        ("用户密码：abc，失败card=1", "用户密码：***，失败card=***"),
        ("DB_PASSWORD=a dbPassword=b DISCARD=c", "DB_PASSWORD=*** dbPassword=*** DISCARD=c"),
        ("usage: tool <card> file\nnext", "usage: tool <card>***\nnext"),
        ("bad card: (see \"above\n12:00 next (1)", "bad card: ***\n12:00 next (1)"),
        ("user[password]=a&n=1", "user[password]=***&n=1"),
        (
            "the card was declined; discard=1; card > 3",
            "the card was declined; discard=1; card > 3",
        ),
    ] {
        assert_eq!(by_key().text(text), hidden);
    }
}

#[test]
fn a_copy_of_the_datas_value_is_found_without_its_key() {
    let data = format!(
        r#"{{"card": {{"no": {NUMBER}, "cvv": "123", "month": 12, "year": 2027, "ok": true, "holder": "张三"}},
            "password": "a\"b,c d\nsecond line", "param": "api_key=k-123456"}}"#
    );
    let redactor = Redactor::new(&keys(), [&*data]);
    for (text, hidden) in [
        (format!("card no{NUMBER} was declined"), "card no*** was declined"),
        (
            "cvv 123 of order 91234 is true on day 12".into(),
            "cvv *** of order 91234 is true on day 12",
        ),
        (r#"张三 is \u5f20\u4e09"#.into(), "*** is ***"),
        ("password=a\"b,c d!\n12:00 second line".into(), "password=***!\n12:00 ***"),
        (r#"bad a\"b,c d\nsecond line"#.into(), "bad ***"),
        ("the reply was: no. 62220212…".into(), "the reply was: no. ***…"),
        (format!("status 1: {}yy", &NUMBER[3..]), "status 1: ***yy"),
        ("2027-01-02T12:05:54.123Z until 12/2027".into(), "2027-01-02T12:05:54.123Z until 12/***"),
        ("k-123456 has expired".into(), "*** has expired"),
    ] {
        assert_eq!(redactor.text(&text), hidden);
    }
    assert_eq!(redactor.json(&format!("[{NUMBER}, 7]")), r#"["***", 7]"#);
}

#[test]
fn output_is_hidden_however_it_is_split() {
    let data = json!({"card": NUMBER}).to_string();
    let output = format!(
        "paying {NUMBER}\r{{\"password\": \"secret\"}}\n card: {{\n  no: 4\n }}\nlast {NUMBER}"
    );
    for size in 1..=output.len() {
        let mut lines = LineRedactor::new(Redactor::new(&keys(), [&*data]));
        let pieces = output.as_bytes().chunks(size).map(|piece| str::from_utf8(piece).unwrap());
        let log = pieces.map(|piece| lines.push(piece)).collect::<String>() + &lines.flush();
        assert_eq!(log, "paying ***\r{\"password\": \"***\"}\n card: ***\nlast ***");
    }
}

#[test]
fn an_audit_entry_keeps_its_own_fields() {
    let keys: RedactedKeys = vec!["name".to_owned(), "to".to_owned()].into();
    let entry = |name| {
        let change = json!({"data": {"from": {"name": name}, "to": {}}});
        json!({"name": "bank", "data": json!({"name": name}).to_string(), "changes": change})
    };
    let mut detail = entry("Ann");
    keys.hide_in_audit_detail(&mut detail);
    assert_eq!(detail, entry(MASK));
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = r#"[a-z"\\{}\[\](),:=<> \n单']{0,8}|card[=:>]["'\\{(]?"#;
    let leaf = prop_oneof![text.prop_map(Value::from), any::<i8>().prop_map(Value::from)];
    leaf.prop_recursive(4, 20, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text, inner.clone()), 0..3).prop_map(Value::from_iter),
            inner.prop_map(|it| json!({"card": [it, NUMBER]})),
        ]
    })
}

#[test]
fn no_part_of_a_value_is_left_wherever_the_data_is_cut() {
    let results = property::check(300, any_json(), |value| {
        let data = json!({"a": value, "card": NUMBER}).to_string();
        let hidden = Redactor::new(&keys(), [&*data]).json(&data);
        assert!(serde_json::from_str::<Value>(&hidden).is_ok(), "{hidden}");
        assert!(!hidden.contains(&NUMBER[..5]), "{hidden}");
        for (end, _) in data.char_indices() {
            let excerpt = keys().excerpt(&data[..end]);
            assert!(!excerpt.contains(&NUMBER[..5]), "{} gives {excerpt}", &data[..end]);
            assert_eq!(keys().excerpt(&excerpt), excerpt);
        }
        (data.matches(NUMBER).count() > 1).then_some("nested")
    });
    property::assert_reached(results, "nested");
}

#[test]
fn a_long_value_is_hidden_whole_and_any_text_is_taken() {
    let value = "a".repeat(30_000) + &"单".repeat(5000);
    let redactor = Redactor::new(&keys(), [&*json!({"card": value}).to_string()]);
    assert_eq!(redactor.text(&format!("<{value}>")), "<***>");
    property::check(2000, r#"(card|密码|[ :=：>"'\\<{}\[\]()\n,a单])*"#, |text| {
        by_key().json(&text)
    });
}
