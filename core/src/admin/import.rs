//! Comparing an imported job with the task that an earlier import made of it.

use jiff::Timestamp;

use crate::task::definition::Definition;

/// The fields in which an imported task differs from the one that has its id.
pub fn differences(wanted: &Definition, stored: &Definition, now: Timestamp) -> Vec<&'static str> {
    // Ignore a start time in the past, and that of an interval, which differs at each import.
    let is_interval = wanted.cron.as_ref().is_some_and(|cron| cron.starts_with("@every"));
    let has_begun = is_interval || wanted.at.max(stored.at).is_none_or(|start| start <= now);
    let mut fields = wanted.changes_from(stored);
    fields.retain(|field| *field != "at" || !has_begun);
    fields
}
