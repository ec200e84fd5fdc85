//! The callback with which an executor reports that a job has ended.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use taskbell_core::limits::{ERROR_CHARS, truncate};

use super::SUCCESS;

/// Java executors call an `@XxlJob` method by reflection, which wraps whatever it throws in this.
const WRAPPER_EXCEPTION: &str = "java.lang.reflect.InvocationTargetException";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callback {
    /// The attempt's fencing token.
    pub log_id: u64,
    pub code: i64,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a result with its logId")]
struct RawCallback {
    log_id: u64,
    handle_code: Option<i64>,
    /// pyxxl sends whatever the handler has returned.
    #[serde(default)]
    handle_msg: Value,
    /// XXL-JOB 2.2 has this in place of the two above.
    execute_result: Option<Nested>,
}

#[derive(Deserialize)]
struct Nested {
    code: i64,
    #[serde(default)]
    msg: Value,
}

impl Callback {
    /// Reads a list, which Java executors after 3.3 put under `callbackList`.
    pub fn read_all(mut body: Value) -> Result<Vec<Self>, String> {
        let list = body.get_mut("callbackList").map(Value::take).unwrap_or(body);
        let sent: Vec<RawCallback> =
            serde_path_to_error::deserialize(list).map_err(|error| error.to_string())?;
        sent.into_iter().map(Self::of).collect()
    }

    fn of(
        RawCallback { log_id, handle_code, handle_msg, execute_result }: RawCallback,
    ) -> Result<Self, String> {
        let (code, message) = (handle_code.map(|code| (code, handle_msg)))
            .or(execute_result.map(|nested| (nested.code, nested.msg)))
            .ok_or_else(|| format!("logId {log_id} has no handleCode or executeResult"))?;
        let message = match message {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        let message = truncate(without_wrapper(message.trim()), ERROR_CHARS).to_owned();
        Ok(Self { log_id, code, message })
    }

    /// Whether the message says that a Java executor was shutting down.
    pub fn is_from_a_shutdown(&self) -> bool {
        self.message.starts_with("web container destroy")
    }

    /// `None` if the job has succeeded.
    pub fn error(&self) -> Option<String> {
        (self.code != SUCCESS).then(|| match self.message.as_str() {
            "" => format!("the job failed with code {}", self.code),
            message => message.to_owned(),
        })
    }
}

/// Starts a Java stack trace at the job's own exception, because lists and alerts show only the
/// start of an error.
fn without_wrapper(message: &str) -> &str {
    let wrapped = message.strip_prefix(WRAPPER_EXCEPTION);
    wrapped.and_then(|trace| trace.split_once("\nCaused by: ")).map_or(message, |(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_formats_of_all_releases_parse_alike() {
        let nested = json!({"code": 500, "msg": "closed", "content": null});
        let flat = json!({"logId": 7, "logDateTim": 1, "handleCode": 500, "handleMsg": "closed"});
        let both =
            json!({"logId": 7, "handleCode": 500, "handleMsg": "closed", "executeResult": nested});
        for body in [
            json!([{"logId": 7, "logDateTim": 1, "executeResult": nested}]),
            json!([flat]),
            json!({"callbackList": [flat]}),
            json!([both]),
        ] {
            let expected = Callback { log_id: 7, code: 500, message: "closed".into() };
            assert_eq!(Callback::read_all(body), Ok(vec![expected]));
        }
    }

    #[test]
    fn a_message_may_be_missing_long_or_not_a_string() {
        let body = json!([
            {"logId": 1, "handleCode": 200, "handleMsg": {"rows": 3}},
            {"logId": 2, "handleCode": 502},
            {"logId": 3, "handleCode": 500, "handleMsg": "长".repeat(50_000)},
        ]);
        let read = Callback::read_all(body).unwrap();
        assert_eq!((read[0].error(), read[0].message.as_str()), (None, r#"{"rows":3}"#));
        assert_eq!(read[1].error().unwrap(), "the job failed with code 502");
        assert_eq!(read[2].error().unwrap().chars().count(), ERROR_CHARS);
    }

    #[test]
    fn only_the_wrapper_of_reflection_is_removed_from_a_trace() {
        let own = "a.Closed: bank\n\tat a.Job.run\nCaused by: java.io.IOException";
        let bare = format!("{WRAPPER_EXCEPTION}\n\tat a.Handler.execute");
        assert_eq!(without_wrapper(&format!("{bare}\nCaused by: {own}")), own);
        assert_eq!((without_wrapper(own), without_wrapper(&bare)), (own, bare.as_str()));
    }

    #[test]
    fn a_result_with_no_code_is_an_error() {
        let error = Callback::read_all(json!([{"logId": 7}])).unwrap_err();
        assert_eq!(error, "logId 7 has no handleCode or executeResult");
    }
}
