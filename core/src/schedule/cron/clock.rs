//! Converts wall-clock times to instants, where clocks skip (a gap) or repeat (an overlap).
//!
//! A fixed time of day fires once: at the end of a gap, or on the first pass of an overlap. An
//! expression that follows real time fires whenever the clock shows a match: never in a gap, and
//! twice in an overlap.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::pattern::Pattern;

/// An expression may match only in gaps, year after year. After this many, the search concludes
/// that it never fires.
const MAX_CHANGES_SKIPPED: usize = 100;

/// `after` is a whole second.
pub(super) fn next_after(
    pattern: &Pattern,
    zone: &TimeZone,
    after: Timestamp,
) -> Option<Timestamp> {
    let wall = zone.to_datetime(after);
    let ahead = ahead_on_the_clock(pattern, zone, after, wall);
    let repeated = pattern.follows_real_time.then(|| on_second_pass(pattern, zone, after, wall));
    ahead.into_iter().chain(repeated.flatten()).min()
}

/// The first fire time after `after` at which the clock shows a later time than `wall`.
fn ahead_on_the_clock(
    pattern: &Pattern,
    zone: &TimeZone,
    after: Timestamp,
    wall: DateTime,
) -> Option<Timestamp> {
    let mut from = wall.checked_add(SignedDuration::from_secs(1)).ok()?;
    for _ in 0..MAX_CHANGES_SKIPPED {
        let found = pattern.first_from(from)?;
        from = match zone.to_ambiguous_timestamp(found).offset() {
            AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(found).ok(),
            AmbiguousOffset::Gap { after: new, .. } => {
                let gap_end = change_after(zone, new, found)?;
                if !pattern.follows_real_time {
                    return Some(gap_end);
                }
                new.to_datetime(gap_end)
            }
            AmbiguousOffset::Fold { before: old, after: new } => {
                let first_pass = old.to_timestamp(found).ok()?;
                if first_pass > after {
                    return Some(first_pass);
                }
                if pattern.follows_real_time {
                    return new.to_timestamp(found).ok();
                }
                old.to_datetime(change_after(zone, old, found)?)
            }
        };
    }
    None
}

/// If the clock is about to go back over `wall`, the first match on its second pass.
fn on_second_pass(
    pattern: &Pattern,
    zone: &TimeZone,
    after: Timestamp,
    wall: DateTime,
) -> Option<Timestamp> {
    let AmbiguousOffset::Fold { before: old, after: new } =
        zone.to_ambiguous_timestamp(wall).offset()
    else {
        return None;
    };
    let change = change_after(zone, old, wall).filter(|change| *change > after)?;
    let found = pattern.first_from(new.to_datetime(change))?;
    new.to_timestamp(found).ok().filter(|_| found < old.to_datetime(change))
}

/// When the clocks next change, counting from `wall` read at `offset`.
fn change_after(zone: &TimeZone, offset: Offset, wall: DateTime) -> Option<Timestamp> {
    Some(zone.following(offset.to_timestamp(wall).ok()?).next()?.timestamp())
}
