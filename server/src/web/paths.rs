//! Writing the paths that the API and the console share.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Text as one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// `tasks/<id><rest>`. Clients fold a segment of dots away, so such an id goes in the query.
pub fn task_path(id: &str, rest: &str) -> String {
    match id {
        "" | "." | ".." => format!("tasks/-{rest}?id={id}"),
        _ => format!("tasks/{}{rest}", escaped(id)),
    }
}

/// A task's page in the console. Below the API's prefix, it is the task's route.
pub fn task_url(app: &str, id: &str, rest: &str) -> String {
    format!("/apps/{app}/{}", task_path(id, rest))
}
