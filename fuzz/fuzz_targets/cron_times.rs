//! Checks fire times near a zone's offset changes. The first eight bytes choose the zone and the
//! time, and the rest is the expression.

#![no_main]

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use taskbell_core::schedule::cron::Cron;

/// These include offset changes at midnight, and changes of half an hour, two hours and a whole
/// day.
const ZONES: [&str; 8] = [
    "America/New_York",
    "Europe/Dublin",
    "America/Sao_Paulo",
    "America/Havana",
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "Pacific/Apia",
    "Africa/Casablanca",
];
const SECOND: SignedDuration = SignedDuration::from_secs(1);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[zone, change, a, b, c, d, e, shift], text)) = input.split_first_chunk() else {
        return;
    };
    let zone = TimeZone::get(ZONES[usize::from(zone) % ZONES.len()]).unwrap();
    let Ok(Ok(cron)) = str::from_utf8(text).map(|it| Cron::parse(it, zone.clone())) else { return };

    let change = zone.following(Timestamp::UNIX_EPOCH).nth(change.into());
    let from = change.map_or(Timestamp::UNIX_EPOCH, |it| it.timestamp())
        + SignedDuration::from_secs(i64::from(i16::from_le_bytes([a, b])) * 3)
        + SignedDuration::from_millis(c.into());
    let span = SignedDuration::from_secs(i64::from(u16::from_le_bytes([d, e])) << (shift % 24));
    let until = from.checked_add(span).unwrap_or(Timestamp::MAX);

    let mut after = from;
    for _ in 0..4 {
        let Some(next) = cron.next_after(after) else { break };
        assert!(next > after && next.subsec_nanosecond() == 0);
        // Searching from any point between `after` and `next` gives the same fire time.
        assert_eq!(cron.next_after(next - SECOND), Some(next));
        assert_eq!(cron.next_after(after + next.duration_since(after) / 2), Some(next));
        after = next;
    }
    let latest = cron.latest_until(from, until);
    if let Some(latest) = latest {
        assert!(from < latest && latest <= until);
        assert_eq!(cron.next_after(latest - SECOND), Some(latest));
    }
    assert!(cron.next_after(latest.unwrap_or(from)).is_none_or(|next| next > until));
});
