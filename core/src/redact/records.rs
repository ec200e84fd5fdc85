//! Which parts of the history and the audit trail may hold a task's values.

use serde_json::Value;

use super::{MASK, RedactedKeys, Redactor};
use crate::limits::{ERROR_CHARS, OUTPUT_CHARS, tail, truncate};
use crate::rules::Ending;
use crate::run::history::{Entry, excerpt};

/// Where an audit entry's detail has a task's data or context, or a signal's data.
const AUDIT_POINTERS: [&str; 7] = [
    "/data",
    "/definition/data",
    "/definition/context",
    "/changes/data/from",
    "/changes/data/to",
    "/changes/context/from",
    "/changes/context/to",
];

impl RedactedKeys {
    /// The part of a task's data that its history keeps. An excerpt is its own excerpt.
    pub fn excerpt(&self, data: &str) -> String {
        let hidden = |json: &str| excerpt(&Redactor::new(self, [json]).json(json));
        match self.is_empty() {
            true => excerpt(data),
            // The cut can make more look like a value.
            false => hidden(&hidden(data)),
        }
    }

    /// Hides what the entry's own data shows to be a value, and whatever follows a key. It leaves
    /// the result, which the after-round handler and the task's caller need.
    pub fn hide_in_entry(&self, entry: &mut Entry) {
        if !self.is_empty() {
            Redactor::new(self, entry.data.as_deref()).hide_in_messages(entry);
            entry.data = entry.data.as_deref().map(|data| self.excerpt(data));
        }
    }

    pub fn hide_in_audit_detail(&self, detail: &mut Value) {
        for pointer in AUDIT_POINTERS.iter().filter(|_| !self.is_empty()) {
            let Some(part) = detail.pointer_mut(pointer) else { continue };
            let json = part.to_string();
            *part = serde_json::from_str(&Redactor::new(self, [&*json]).json(&json))
                .unwrap_or(MASK.into());
        }
    }
}

impl Redactor {
    pub fn hide_in_messages(&self, entry: &mut Entry) {
        for message in [&mut entry.error, &mut entry.note].into_iter().flatten() {
            *message = truncate(&self.text(message), ERROR_CHARS).to_owned();
        }
        if let Some(output) = &mut entry.output {
            *output = tail(&self.text(output), OUTPUT_CHARS).to_owned();
        }
    }

    pub fn hide_in_ending(&self, ending: &mut Ending) {
        ending.error_mut().into_iter().for_each(|error| self.hide_text(error));
    }
}
