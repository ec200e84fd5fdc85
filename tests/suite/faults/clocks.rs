//! Clocks that jump, and clocks that are wrong.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, column};

on_each_server_engine!(a_worker_with_a_slow_clock_repeats_no_fire_time);

fn at(instant: &str) -> Timestamp {
    instant.parse().unwrap()
}

/// Returns the fire times of the first `rounds` rounds of a task that catches up from a past time.
async fn catch_up(cron: &str, zone: &str, from: Timestamp, rounds: usize) -> Vec<Timestamp> {
    let rig = Rig::mysql().await;
    let _processes = rig.server_and_worker().await;
    let row = json!({
        "cronString": cron,
        "timeZoneId": zone,
        "nextTriggerTime": column(from),
        "options": {"misfire": "all"},
    });
    rig.add("a", json!({}), row).await;
    let starts = rig.until_event(Event::Started, "a", rounds).await;
    starts[..rounds].iter().map(|start| start.scheduled_at).collect()
}

#[tokio::test]
async fn a_time_that_daylight_saving_skips_fires_once_when_the_clocks_change() {
    let fire_times = ["2026-03-07T07:30Z", "2026-03-08T07:00Z", "2026-03-09T06:30Z"].map(at);
    assert_eq!(catch_up("0 30 2 * * ?", "America/New_York", fire_times[0], 3).await, fire_times);
}

#[tokio::test]
async fn a_task_for_every_minute_runs_through_both_halves_of_a_repeated_hour() {
    let minute = |count| at("2026-10-25T00:00Z") + SignedDuration::from_mins(count);
    let fire_times = catch_up("0 * * * * ?", "Europe/Berlin", minute(0), 121).await;
    assert_eq!(fire_times, (0..=120).map(minute).collect::<Vec<_>>());
}

fn libfaketime() -> PathBuf {
    let architectures =
        Path::new("/usr/lib").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders = architectures.chain(["/usr/lib".into(), "/usr/lib64".into()]);
    let mut paths = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
    paths.find(|path| path.exists()).expect("libfaketime is missing: run scripts/test")
}

async fn a_worker_with_a_slow_clock_repeats_no_fire_time(engine: Engine) {
    let (rig, library) = (Rig::new(engine).await, libfaketime());
    let slow_clock = [
        ("LD_PRELOAD", library.to_str().unwrap()),
        ("FAKETIME", "-60"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        // Otherwise libfaketime leaves its shared memory behind when the worker is killed.
        ("FAKETIME_DISABLE_SHM", "1"),
    ];
    let _processes = tokio::join!(rig.server(), rig.worker_with(&slow_clock));
    rig.add("tick", json!({"do": ["effect"]}), json!({"cronString": "* * * * * ?"})).await;
    let starts = rig.until_event(Event::Started, "tick", 3).await;

    assert!(starts[0].at < starts[0].scheduled_at, "the worker's clock is not slow");
    for (round, start) in starts.iter().enumerate() {
        let fire_time = starts[0].scheduled_at + SignedDuration::from_secs(round as i64);
        assert_eq!((start.round as usize, start.scheduled_at), (round, fire_time));
        assert!(start.at + SignedDuration::from_secs(60) >= fire_time, "{start:?}");
    }
    let odd =
        "SELECT COUNT(*) FROM TaskHistory WHERE outcome <> 'succeeded' OR endedAt < scheduledAt";
    assert_eq!(rig.sql(odd).await, ["0"]);
}
