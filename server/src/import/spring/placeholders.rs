//! Resolves Spring's `${key}` and `${key:default}` placeholders.

use taskbell_core::limits::JSON_BYTES;

use super::{Properties, parts, path, variable_name};

/// Stops cycles, and placeholders that expand exponentially.
const MAX_PLACEHOLDERS: usize = 100;
/// The maximum total expansion, as a multiple of the documents' size.
const MAX_GROWTH: usize = 100;
const MAX_GROWTH_BYTES: usize = 4 << 20;
const TOO_MUCH: &str = "its placeholders refer to each other, or make too much text";

#[derive(Default)]
pub struct Resolved {
    pub text: String,
    /// The keys whose default was used. The application's environment may set them.
    pub defaulted: Vec<String>,
    placeholders: usize,
}

/// Finds the first `wanted` that is outside all braces.
fn outermost(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    text.find(|c| {
        let is_found = depth == 0 && c == wanted;
        depth += i32::from(c == '{') - i32::from(c == '}');
        is_found
    })
}

impl Properties {
    pub(in crate::import) fn resolve(&self, text: &str) -> Result<Resolved, String> {
        let mut resolved = Resolved::default();
        self.append(text, &mut resolved)?;
        match resolved.placeholders > 0 && resolved.text.len() > JSON_BYTES {
            true => Err(TOO_MUCH.into()),
            false => Ok(resolved),
        }
    }

    fn value_of(&self, key: &str) -> Option<&String> {
        self.overriding.get(key).or_else(|| self.in_documents(key)).or(self.fallbacks.get(key))
    }

    /// Only a lower-case key with dashes matches other spellings, so `${JOB_CRON}` does not find
    /// `job-cron`. Every key matches its environment variable.
    pub(super) fn in_documents(&self, key: &str) -> Option<&String> {
        self.by_spelling.get(&[variable_name(key)][..]).or_else(|| {
            match key.contains(|c: char| c.is_uppercase() || c == '_') {
                true => self.by_spelling.get(&parts(key)),
                false => self.by_path.get(&path(key)).map(|property| &property.value),
            }
        })
    }

    fn append(&self, mut text: &str, to: &mut Resolved) -> Result<(), String> {
        self.bytes_expanded.update(|bytes| bytes + text.len());
        let max_growth = (self.bytes * MAX_GROWTH).min(MAX_GROWTH_BYTES);
        while let Some((before, rest)) = text.split_once("${")
            && let Some(end) = outermost(rest, '}')
        {
            to.text.push_str(before);
            to.placeholders += 1;
            if to.placeholders > MAX_PLACEHOLDERS
                || to.text.len() > JSON_BYTES
                || self.bytes_expanded.get() > JSON_BYTES + max_growth
            {
                return Err(TOO_MUCH.into());
            }
            let inner = &rest[..end];
            let (key, default) = match outermost(inner, ':') {
                Some(colon) => (&inner[..colon], Some(&inner[colon + 1..])),
                None => (inner, None),
            };
            // The key may hold placeholders too.
            let start = to.text.len();
            self.append(key, to)?;
            let key = to.text.split_off(start);
            match (self.value_of(&key), default) {
                (Some(value), _) => self.append(value, to)?,
                (None, Some(default)) => {
                    to.defaulted.push(key);
                    self.append(default, to)?;
                }
                (None, None) => return Err(format!("nothing sets ${{{key}}}; pass --set {key}=…")),
            }
            text = &rest[end + 1..];
        }
        to.text.push_str(text);
        Ok(())
    }
}
