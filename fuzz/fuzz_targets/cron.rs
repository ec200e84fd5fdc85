//! Parses arbitrary text as a `cronString`.

#![no_main]

use jiff::tz::TimeZone;
use taskbell_core::schedule::cron::{CronError, weekday_note};
use taskbell_core::schedule::recurrence::Recurrence;
use taskbell_fuzz::NOW;

libfuzzer_sys::fuzz_target!(|text: &str| {
    weekday_note(text);
    match Recurrence::parse(text, TimeZone::UTC) {
        Ok(recurrence) => assert!(recurrence.next_after(NOW, NOW).is_none_or(|next| next > NOW)),
        // croner must accept every expression that Taskbell's own parser accepts.
        Err(cause) => assert!(!cause.starts_with(&CronError::Unsupported("".into()).to_string())),
    }
});
