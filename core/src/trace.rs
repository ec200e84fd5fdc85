//! W3C trace context, as a task's `contextMap` carries it.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

use crate::limits::JSON_BYTES;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// The length of `tracestate` that the standard requires everyone to propagate.
const STATE_BYTES: usize = 512;

type Entries<'a> = BTreeMap<String, &'a RawValue>;

/// A position in a trace. Both of its values are safe to put in a header or an environment
/// variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    traceparent: String,
    tracestate: Option<String>,
}

#[warn(missing_docs)]
impl TraceContext {
    /// Returns `None` unless `traceparent` is valid. A `tracestate` that is too long or not
    /// printable ASCII is left out.
    pub fn new(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let parts: Vec<_> = traceparent.trim().splitn(5, '-').collect();
        let [version, trace, span, flags, ref later @ ..] = parts[..] else { return None };
        let is_hex = |(text, digits): (&str, usize)| {
            text.len() == digits
                && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_valid = [(version, 2), (trace, 32), (span, 16), (flags, 2)].into_iter().all(is_hex)
            && [trace, span].iter().all(|id| id.bytes().any(|digit| digit != b'0'))
            && version != "ff"
            && (version != "00" || later.is_empty());
        let is_fit = |state: &&str| {
            (1..=STATE_BYTES).contains(&state.len())
                && state.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        is_valid.then(|| Self {
            traceparent: format!("00-{trace}-{span}-{flags}"),
            tracestate: tracestate.map(str::trim).filter(is_fit).map(str::to_owned),
        })
    }

    /// The value of the `traceparent` header.
    pub fn traceparent(&self) -> &str {
        &self.traceparent
    }

    /// The value of the `tracestate` header.
    pub fn tracestate(&self) -> Option<&str> {
        self.tracestate.as_deref()
    }

    /// 32 hexadecimal digits.
    pub fn trace_id(&self) -> &str {
        &self.traceparent[3..35]
    }

    /// The names and values of the headers that pass it on.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [(PARENT, self.traceparent())]
            .into_iter()
            .chain(self.tracestate().map(|state| (STATE, state)))
    }

    #[doc(hidden)]
    pub fn of_context_map(json: &str) -> Option<Self> {
        let entries: Entries = json.contains(PARENT).then(|| serde_json::from_str(json).ok())??;
        let text = |key| serde_json::from_str::<String>(entries.get(key)?.get()).ok();
        Self::new(&text(PARENT)?, text(STATE).as_deref())
    }

    /// Returns `json` with this trace added. Returns `None` if it already has a `traceparent`, is
    /// not an object, or would become too large, because a trace must not make a task invalid.
    #[doc(hidden)]
    pub fn added_to(&self, json: Option<&str>) -> Option<String> {
        let values = self.headers().map(|(key, value)| Some((key, to_raw_value(value).ok()?)));
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let mut entries: Entries = serde_json::from_str(json.unwrap_or("{}")).ok()?;
        if entries.contains_key(PARENT) {
            return None;
        }
        entries.extend(values.iter().map(|(key, value)| (key.to_string(), &**value)));
        serde_json::to_string(&entries).ok().filter(|json| json.len() <= JSON_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

    #[test]
    fn only_what_is_fit_for_a_header_is_kept() {
        let later_version = format!(" 01{}-more\r\n", &VALID[2..]);
        let trace = TraceContext::new(&later_version, Some("a=b\r\nHost: c")).unwrap();
        assert_eq!(trace.headers().collect::<Vec<_>>(), [("traceparent", VALID)]);
        let no_span = VALID.replace("-0123456789abcdef-", "-0000000000000000-");
        for invalid in ["", &VALID.to_uppercase(), &VALID[1..], &format!("{VALID}-x"), &no_span] {
            assert_eq!(TraceContext::new(invalid, None), None, "{invalid}");
        }
    }

    #[test]
    fn it_joins_a_context_without_harming_it() {
        let trace = TraceContext::new(VALID, Some("a=b")).unwrap();
        let json = trace.added_to(Some(r#"{"id": 123456789012345678901234567890}"#)).unwrap();
        assert!(json.contains("123456789012345678901234567890"), "{json}");
        assert_eq!(TraceContext::of_context_map(&json).as_ref(), Some(&trace));
        let full = format!(r#"{{"a": "{}"}}"#, "x".repeat(JSON_BYTES - 20));
        for left_alone in ["[1]", r#"{"traceparent": null}"#, &full] {
            assert_eq!(trace.added_to(Some(left_alone)), None);
        }
    }
}
