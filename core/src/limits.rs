//! How large the parts of a task, its history and the settings may be.

use std::time::Duration;

pub const ID_CHARS: usize = 256;
pub const TYPE_CHARS: usize = 256;
pub const MUTEX_CHARS: usize = 128;
pub const GROUP_CHARS: usize = 128;
/// The most waits in a `backoff` list.
pub const LADDER_WAITS: usize = 100;
pub const CANARY_CHARS: usize = 20;
pub const CRON_CHARS: usize = 1000;
pub const ZONE_CHARS: usize = 64;
/// Each of `dataMap`, `contextMap` and `options`: what a MySQL `text` column holds.
pub const JSON_BYTES: usize = 65_535;
/// The maximum nesting of arrays and objects. Handlers' parsers recurse, and many stop at 128.
pub const JSON_DEPTH: usize = 100;
pub const SHARDS: u32 = 10_000;
/// Tasks that one task's `after` may name.
pub const PARENTS: usize = 100;
/// The tasks that one runs after, however indirectly.
pub const ANCESTORS: usize = 10_000;
/// A run's result. A checkpoint may be as large as `JSON_BYTES`.
pub const RESULT_BYTES: usize = 16_384;
/// The steps, delays and waits of one run. Each value may be as large as `JSON_BYTES`.
pub const STEPS: usize = 1000;
/// The name of a step or a signal.
pub const STEP_NAME_CHARS: usize = 128;
/// Tasks that one request may change.
#[cfg(feature = "admin")]
pub const TASKS_AT_ONCE: usize = 1000;
pub const MAX_PRIORITY: u8 = 4;
/// The max runs queued for one route and priority. The rest of a backlog stays in `Task` or stays
/// delayed, where it costs the broker and the workers nothing.
#[cfg(feature = "scheduler")]
pub const QUEUE_CAP: usize = 1000;

/// Servers poll at least this often, so a task that is due later needs no wake-up.
pub const MAX_POLL: Duration = Duration::from_secs(60);
pub const MIN_LEASE: Duration = Duration::from_secs(1);
/// The most slots that one worker may have.
pub const SLOTS: u32 = 100_000;
/// A shorter retention is more likely an attempt to turn the purge off.
#[cfg(feature = "admin")]
pub const MIN_RETENTION: Duration = Duration::from_secs(60);

/// The history keeps the start of an error and of the data, and the end of the output.
pub const ERROR_CHARS: usize = 4000;
pub const DATA_EXCERPT_CHARS: usize = 256;
pub const OUTPUT_CHARS: usize = 4096;

/// Returns the first `chars` characters.
pub fn truncate(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// Returns the last `chars` characters.
pub fn tail(text: &str, chars: usize) -> &str {
    text.char_indices().nth_back(chars).map_or(text, |(at, cut)| &text[at + cut.len_utf8()..])
}

/// How deep arrays and objects nest. It does not recurse, and takes text that is not JSON.
pub fn depth_of(json: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => {
                // Skip the escaped character.
                bytes.next();
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!((truncate("对账单", 2), tail("对账单", 2)), ("对账", "账单"));
        assert_eq!((truncate("ab", 2), tail("ab", 2)), ("ab", "ab"));
    }

    #[test]
    fn only_brackets_outside_strings_nest() {
        let depths = ["1", "[[], [], {}]", r#"{"a": "[[\"[["}"#, r#"["\\", [[]]]"#, "]]["];
        assert_eq!(depths.map(depth_of), [0, 2, 1, 3, 1]);
    }
}
