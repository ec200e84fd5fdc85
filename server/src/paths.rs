//! Builds the URL paths that the API and the console share.

use std::fmt::{self, Display};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The path of `public_url`, which starts every address that the server hands out. It is empty, or
/// like `/taskbell`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    /// `public_url` has no trailing `/`.
    pub fn of(public_url: Option<&str>) -> Self {
        let after_scheme = public_url.and_then(|url| url.split_once("://"));
        let path = after_scheme.and_then(|(_, rest)| Some(&rest[rest.find('/')?..]));
        Self(path.unwrap_or_default().to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns what follows the prefix in a path and query, if they are under it.
    pub fn strip<'a>(&self, address: &'a str) -> Option<&'a str> {
        address.strip_prefix(&self.0).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }
}

impl Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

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

/// The address of a task, under the root of the console or of the API.
pub fn task_url_under(root: impl Display, app: &str, id: &str, rest: &str) -> String {
    format!("{root}/apps/{app}/{}", task_path(id, rest))
}
