//! Reads one job's settings. Any that are never read are reported as not carried over.

use std::collections::BTreeMap;

use taskbell_core::task::Invalid;

use crate::import::Note;
use crate::import::spring::{Path, Properties, Property, path};

const ALERTS: &str = "failures go to the history, and to the server's [alerts] channels";
const LISTENERS: &str = "listeners are code, in a Rust worker";
const STREAMING: &str = "a Rust handler can use dataflow::streaming";
pub const REGISTRY: &str = "the app's database takes the registry's place";
pub const TRACING: &str = "the history is always on, in the app's database";
pub const DUMP: &str = "`taskbell task show` takes its place";
const THREADS: &str = "a worker's slots and a handler's concurrency take its place";

/// For each setting, why it and the settings below it have no equivalent.
const REASONS: [(&str, &str); 26] = [
    ("reg-center", REGISTRY),
    ("tracing", TRACING),
    ("tracing-ref", TRACING),
    ("event-trace-rdb-data-source", TRACING),
    ("dump", DUMP),
    ("monitor-port", DUMP),
    ("monitor-execution", "is always on: rounds of a task never overlap"),
    ("max-time-diff-seconds", "is not needed: times go by the database's clock"),
    ("reconcile-interval-minutes", "is not needed: each round is assigned afresh"),
    ("static-sharding", "a strategy of your own can tie shards to hosts"),
    ("job-bootstrap-bean-name", "`taskbell task run` starts a job that has no cron"),
    ("job-listener-types", LISTENERS),
    ("listener", LISTENERS),
    ("distributed-listener", LISTENERS),
    ("executor-service-handler", THREADS),
    ("job-executor-service-handler-type", THREADS),
    ("job-executor-thread-pool-size-provider-type", THREADS),
    ("job-error-handler-type", ALERTS),
    ("job-exception-handler", ALERTS),
    ("props.email", ALERTS),
    ("props.dingtalk", ALERTS),
    ("props.wechat", ALERTS),
    ("props.streaming.process", STREAMING),
    ("streaming-process", STREAMING),
    ("props.http.content.type", "the body is always JSON"),
    ("props.http.connect.timeout.milliseconds", "is always 10 s"),
];

pub struct Settings<'a> {
    properties: &'a Properties,
    place: String,
    pub is_xml: bool,
    /// The unread settings, keyed by their path relative to the job.
    left: BTreeMap<&'a [String], &'a Property>,
    notes: Vec<Note>,
}

impl<'a> Settings<'a> {
    pub fn below(properties: &'a Properties, start: &Path, place: &str) -> Self {
        let within = properties.below(start).filter(|(path, _)| path.len() > start.len());
        let left = within.map(|(path, property)| (&path[start.len()..], property)).collect();
        Self { properties, place: place.into(), is_xml: false, left, notes: Vec::new() }
    }

    /// An element's `own` settings, whose placeholders `properties` fills in.
    pub fn of_xml(own: &'a Properties, properties: &'a Properties, place: &str) -> Self {
        Self { properties, is_xml: true, ..Self::below(own, &Path::new(), place) }
    }

    /// Changes the place of all notes, for a job whose name was a placeholder.
    pub fn move_to(&mut self, place: &str) {
        self.place = place.into();
        self.notes.iter_mut().for_each(|note| note.place = place.into());
    }

    pub fn note(&mut self, setting: &str, reason: &str) {
        self.notes.push(Note::new(&self.place, setting, reason));
    }

    /// Removes and returns a setting. A blank value counts as absent.
    pub fn text(&mut self, key: &'static str) -> Result<Option<String>, Invalid> {
        let wanted = path(key);
        let Some((_, property)) = self.left.extract_if(.., |it, _| **it == wanted).next() else {
            return Ok(None);
        };
        let resolved = self.properties.resolve(&property.value);
        let resolved = resolved.map_err(|cause| Invalid::new(key, cause))?;
        for name in resolved.defaulted {
            let reason = "has its default; pass --set if the application's environment sets it";
            self.note(&format!("${{{name}}}"), reason);
        }
        let text = resolved.text.trim();
        if is_maven_placeholder(text) {
            return Err(Invalid::new(
                key,
                "is for Maven to fill in; import the file in target/classes",
            ));
        } else if self.is_xml && text.contains("#{") {
            return Err(Invalid::new(key, "is a Spring expression; import a copy with its value"));
        }
        Ok(Some(text.to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn required(&mut self, key: &'static str) -> Result<String, Invalid> {
        self.text(key)?.ok_or_else(|| Invalid::new(key, "is missing"))
    }

    pub fn number(&mut self, key: &'static str) -> Result<Option<u32>, Invalid> {
        let number = self.text(key)?.map(|text| text.parse()).transpose();
        number.map_err(|_| Invalid::new(key, "is not a whole number"))
    }

    pub fn flag(&mut self, key: &'static str) -> Result<Option<bool>, Invalid> {
        match self.text(key)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "on" | "yes" | "1") => Ok(Some(true)),
            Some("false" | "off" | "no" | "0") => Ok(Some(false)),
            Some(_) => Err(Invalid::new(key, "is not true or false")),
        }
    }

    /// Removes `key` and everything below it. Returns false if none of that had a value.
    pub fn forget(&mut self, key: &str) -> bool {
        let start = path(key);
        let within = self.left.extract_if(.., |path, _| path.starts_with(&start));
        within.filter(|(_, property)| !property.value.trim().is_empty()).count() > 0
    }

    pub fn finish(mut self) -> Vec<Note> {
        for (key, reason) in REASONS {
            if self.forget(key) {
                self.note(key, reason);
            }
        }
        for (path, Property { spelling, value, .. }) in std::mem::take(&mut self.left) {
            if !value.trim().is_empty() {
                self.note(&spelling[spelling.len() - path.len()..].join("."), "has no counterpart");
            }
        }
        self.notes
    }
}

/// Whether `text` is a Maven placeholder such as `@job.cron@`.
fn is_maven_placeholder(text: &str) -> bool {
    let name = text.strip_prefix('@').and_then(|rest| rest.strip_suffix('@')).unwrap_or_default();
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
