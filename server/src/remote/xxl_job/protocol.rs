//! Maps a run to a job of an XXL-JOB executor.

mod callback;
mod log;

use serde::Deserialize;
use serde_json::value::RawValue;
use taskbell::remote::RemoteRun;
use taskbell_core::name::share_of;

pub use self::callback::Callback;
pub use self::log::{LogPage, LogReader};

/// The sample executor's handlers that run whatever command or URL their parameter names.
pub const UNSAFE_SAMPLE_HANDLERS: [&str; 2] = ["commandJobHandler", "httpJobHandler"];
/// The `code` of a successful reply or callback.
pub const SUCCESS: i64 = 200;

/// What a task's `dataMap` asks of an executor.
#[derive(Debug, PartialEq, Eq)]
pub struct Job {
    pub handler: String,
    pub param: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Data {
    handler: String,
    /// Raw, so that long numbers keep every digit.
    param: Option<Box<RawValue>>,
}

impl Job {
    pub fn read(data: &str) -> Result<Self, String> {
        let invalid = |cause: &str| {
            format!(r#"dataMap: an executor needs {{"handler": …, "param": …}}, but {cause}"#)
        };
        let Data { handler, param } =
            serde_json::from_str(data).map_err(|error| invalid(&error.to_string()))?;
        let handler = handler.trim().to_owned();
        if handler.is_empty() {
            return Err(invalid("handler is blank"));
        }
        if UNSAFE_SAMPLE_HANDLERS.contains(&handler.as_str()) {
            return Err(format!(
                "dataMap: {handler} would run a command or URL from a row; make it a [handlers] entry"
            ));
        }
        let json = param.as_deref().map_or(r#""""#, RawValue::get);
        Ok(Self { handler, param: serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()) })
    }
}

/// Returns a job id that is distinct for each shard and the same in every round. An executor runs
/// one job for each id at a time, kills jobs by id, and keeps a thread for each id.
pub fn job_id(task_id: &str, shard: u32) -> i32 {
    let share = share_of(&[task_id]);
    let ids = u64::from(i32::MAX.unsigned_abs());
    (((share * ids as f64) as u64 + u64::from(shard)) % ids) as i32 + 1
}

pub fn job_id_of(run: &RemoteRun) -> i32 {
    job_id(run.context().task_id(), run.context().shard().index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_text_or_else_its_json() {
        for (param, text) in [
            ("", ""),
            (r#", "param": null"#, ""),
            (r#", "param": " a\"二 ""#, " a\"二 "),
            (r#", "param": {"id": 12345678901234567890123}"#, r#"{"id": 12345678901234567890123}"#),
        ] {
            let job = Job::read(&format!(r#"{{"handler": " sync "{param}}}"#));
            assert_eq!(job, Ok(Job { handler: "sync".into(), param: text.into() }));
        }
    }

    #[test]
    fn data_that_names_no_job_is_refused_with_the_cause() {
        for (data, cause) in [
            ("{}", "missing field `handler`"),
            ("7", "expected an object"),
            (r#"{"handler": " "}"#, "handler is blank"),
            (r#"{"handler": "a", "params": "b"}"#, "unknown field `params`"),
            (r#"{"handler": " commandJobHandler", "param": "ls"}"#, "a command or URL from a row"),
        ] {
            let error = Job::read(data).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn each_shard_has_a_positive_id_of_its_own() {
        let tasks = (0..100).map(|task| format!("task-{task}"));
        let ids = tasks.flat_map(|task| (0..100).map(move |shard| job_id(&task, shard)));
        let ids: std::collections::BTreeSet<_> = ids.collect();
        assert!(ids.len() == 10_000 && ids.first() > Some(&0));
        assert_ne!(job_id("Nightly", 3), job_id("nightly", 3));
    }
}
