//! The JSON that describes a run to a command or an HTTP handler.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use taskbell::Context;

/// The first fields have the names that ElasticJob passes to a script, so existing scripts keep
/// working.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Payload<'a> {
    job_name: &'a str,
    task_id: &'a str,
    sharding_total_count: u32,
    job_parameter: &'a str,
    sharding_item: u32,
    sharding_parameter: Option<&'a str>,
    group: Option<&'a str>,
    round: u32,
    attempt: u32,
    scheduled_at: Timestamp,
    parents: Vec<Parent<'a>>,
    fencing_token: u64,
    /// Raw, so that long numbers keep every digit.
    data: &'a RawValue,
    context: &'a Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Parent<'a> {
    id: &'a str,
    round: Option<u32>,
    scheduled_at: Option<Timestamp>,
}

pub fn of(cx: &Context) -> serde_json::Result<String> {
    let parents = cx.parents().iter().map(|parent| Parent {
        id: &parent.id,
        round: parent.round,
        scheduled_at: parent.scheduled_at,
    });
    serde_json::to_string(&Payload {
        job_name: cx.task_type(),
        task_id: cx.task_id(),
        sharding_total_count: cx.shard().count,
        job_parameter: cx.data_json(),
        sharding_item: cx.shard().index,
        sharding_parameter: cx.shard_parameter(),
        group: cx.group(),
        round: cx.round(),
        attempt: cx.attempt(),
        scheduled_at: cx.scheduled_at(),
        parents: parents.collect(),
        fencing_token: cx.fencing_token().get(),
        data: serde_json::from_str(cx.data_json())?,
        context: cx.context_map(),
    })
}

/// Says why a payload cannot be passed to a program.
pub fn too_long(payload: &str) -> String {
    format!(
        "the task's JSON, which holds dataMap twice, is {} bytes and too long for one argument; \
         shorten dataMap, or use an HTTP handler",
        payload.len()
    )
}

/// The payload is the last argument, so after `sh -c` a row's text would run as a script.
pub fn check_is_no_script<'a>(words: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let words = Vec::from_iter(words);
    let is_interpreter = |word: &&String| {
        let program = word.rsplit('/').next().unwrap_or_default();
        ["sh", "ash", "bash", "dash", "ksh", "zsh"].contains(&program)
            || program.starts_with("python")
    };
    let takes_script =
        |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    let after_options = words.iter().rfind(|word| !word.starts_with('-'));
    match words.last().is_some_and(takes_script) && after_options.is_some_and(is_interpreter) {
        true => Err(r#"ends in -c, so the payload would run as a script; write ["sh", "-c", "SCRIPT", "sh"], where it is $1"#.into()),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_interpreter_that_lacks_its_script_is_refused() {
        let is_refused = |line: &str| {
            super::check_is_no_script(&Vec::from_iter(line.split(' ').map(String::from))).is_err()
        };
        assert!(["sh -c", "env /bin/bash -l -c", "python3 -c"].into_iter().all(is_refused));
        assert!(!["sh -c date sh", "sh run.sh -c", "wc -c"].into_iter().any(is_refused));
    }
}
