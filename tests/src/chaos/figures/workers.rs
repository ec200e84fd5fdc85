//! Measures what happens to the runs of a worker that is killed or terminated.

use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::Sheet;
use crate::chaos::member::{Hold, Role};
use crate::chaos::pings;
use crate::chaos::workload::from_now;
use crate::chaos::world::{APPS, World};
use crate::ledger::{Event, Line};
use crate::services::DEADLINE;

const APP: &str = APPS[0];
const TASKS: usize = 9;
const KILLS: usize = 3;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn killed(sheet: &Sheet<'_>) {
    let (world, mut waits) = (sheet.world, Vec::new());
    for kill in 0..KILLS {
        let gate = format!("killed{kill}");
        let (mut hold, runs) = worker_with_runs(world, &gate).await;
        let killed_at = Timestamp::now();
        hold.end(Signal::SIGKILL).await;
        let restarts = events(world, &gate, Event::Started, 2, runs).await;
        waits.extend(restarts.iter().map(|line| time::between(killed_at, line.at)));
        std::fs::write(world.folder().join(gate), "").unwrap();
        hold.start().await;
    }
    sheet.longest("A killed worker's runs start elsewhere", waits, 15);
}

pub async fn terminated(sheet: &Sheet<'_>) {
    let (world, gate) = (sheet.world, "terminated");
    let (mut hold, runs) = worker_with_runs(world, gate).await;
    let (pid, asked) = (hold.process().pid(), Timestamp::now());
    hold.end(Signal::SIGTERM).await;
    let cancels = events(world, gate, Event::SawCancel, 1, runs).await;
    let restarts = events(world, gate, Event::Started, 2, runs).await;
    std::fs::write(world.folder().join(gate), "").unwrap();
    hold.start().await;

    // Allow for a claim that was in progress when the signal arrived.
    let is_new =
        |line: &&Line| line.pid == pid && line.scheduled_at > asked + Duration::from_millis(200);
    let claims = world.ledger().iter().filter(is_new).count();
    sheet.figure("Claims after SIGTERM", claims, "0", claims == 0);
    let cancelled = cancels.iter().map(|line| line.at).min().unwrap();
    let grace = time::between(asked, cancelled);
    sheet.figure("Grace after SIGTERM", format!("{grace:.2?}"), "30 s", grace.as_secs() == 30);
    let waits = restarts.iter().map(|line| time::between(cancelled, line.at));
    sheet.longest("Cancelled runs start elsewhere, though they had one attempt", waits, 1);
}

pub async fn poisoned(sheet: &Sheet<'_>) {
    let (world, start, mut deaths) = (sheet.world, Instant::now(), 0);
    insert(world, ["poison".to_owned()], json!({"do": ["kill_worker"]})).await;
    let status = async || world.sql(APP, "SELECT status FROM Task WHERE id = 'poison'").await;
    while status().await != ["4"] && start.elapsed() < DEADLINE * 2 {
        sleep(LOOK_INTERVAL).await;
        for worker in world.members(Role::Worker) {
            let mut hold = worker.hold(world).await;
            if hold.has_exited() {
                deaths += 1;
                hold.bury();
                hold.start().await;
            }
        }
    }
    let status = status().await.remove(0);
    let value = format!("status {status} after {:.0?} and {deaths} workers", start.elapsed());
    sheet.figure("A task that kills its workers", value, "status 4, failed", status == "4");
}

async fn insert(world: &World, ids: impl IntoIterator<Item = String>, script: Value) {
    let rows = ids.into_iter().map(|id| {
        let mut row = pings::row(APP, id, from_now(Duration::ZERO), script.clone());
        row.options = json!({"max_attempts": 1});
        row
    });
    world.insert(&rows.collect::<Vec<_>>()).await;
}

/// Starts tasks that wait for `gate`. Returns a worker that runs some of them, and how many.
async fn worker_with_runs<'a>(world: &'a World, gate: &str) -> (Hold<'a>, usize) {
    let ids = (0..TASKS).map(|index| format!("{gate}-{index}"));
    insert(world, ids, json!({"do": [{"gate": gate}]})).await;
    let starts = events(world, gate, Event::Started, 1, TASKS).await;
    for worker in world.members(Role::Worker) {
        let hold = worker.hold(world).await;
        if let runs @ 1.. = starts.iter().filter(|line| line.pid == hold.process().pid()).count() {
            return (hold, runs);
        }
    }
    unreachable!("some worker started them")
}

/// Waits until the tasks of `gate` have logged `event` at least `count` times in this attempt.
async fn events(world: &World, gate: &str, event: Event, attempt: u32, count: usize) -> Vec<Line> {
    let deadline = Instant::now() + DEADLINE;
    loop {
        // The event log is slow to read, so poll it rarely.
        sleep(LOOK_INTERVAL * 3).await;
        let mut lines = world.ledger();
        lines.retain(|it| it.task.starts_with(gate) && it.event == event && it.attempt == attempt);
        if lines.len() >= count {
            return lines;
        }
        assert!(Instant::now() < deadline, "{gate}: {} of {count} have {event:?}", lines.len());
    }
}
