//! Builds the URL paths that the API and the console share.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Percent-encodes text for use as one path segment or one query value.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Returns `tasks/<id><rest>`. HTTP clients normalize away a segment that is `.` or `..`, so such
/// an id, or an empty one, goes in the query instead.
pub fn task_path(id: &str, rest: &str) -> String {
    item_path("tasks", id, rest)
}

pub fn type_path(name: &str) -> String {
    item_path("types", name, "")
}

fn item_path(list: &str, id: &str, rest: &str) -> String {
    match id {
        "" | "." | ".." => format!("{list}/-{rest}?id={id}"),
        _ => format!("{list}/{}{rest}", percent_encode(id)),
    }
}

/// Adds a query's fields to a path, which may have some already.
pub fn with_query(path: &str, query: impl Serialize) -> String {
    match serde_html_form::to_string(query).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
    }
}

/// The path of a task's page in the console. After the API's prefix, it is the task's endpoint.
pub fn task_url(app: &str, id: &str, rest: &str) -> String {
    format!("/apps/{app}/{}", task_path(id, rest))
}
