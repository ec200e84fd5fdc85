//! Seeded random walks of opens, claims, endings and edits, held against the promises.

mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use self::world::World;
use super::Ending;
use crate::run::retry::Policy;
use crate::task::{TaskRow, status};
use crate::time;

const WALKS: u64 = 400;
const STEPS: usize = 250;

fn new_task(rng: &mut Rng) -> TaskRow {
    let options = format!(
        r#"{{"shards": {}, "max_attempts": {}, "backoff": "{}s", "misfire": "{}"}}"#,
        rng.u8(1..=3),
        rng.u8(1..=3),
        rng.u8(0..=20),
        rng.choice(["once", "skip", "all"]).unwrap(),
    );
    TaskRow {
        id: "a".into(),
        task_type: "report".into(),
        cron_string: rng.bool().then(|| "*/20 * * * * ?".into()),
        options: Some(options),
        ..TaskRow::default()
    }
}

fn any_ending(rng: &mut Rng, policy: Policy) -> Ending {
    match rng.u8(..14) {
        0 | 1 => Ending::Failed("no".into(), policy),
        2 => Ending::TimedOut(policy),
        3 => Ending::GaveUp("never".into()),
        4 => Ending::Snoozed(Duration::from_secs(rng.u64(..30))),
        5 => Ending::Interrupted,
        6 => Ending::Lost("no answer".into()),
        7 => Ending::Blocked,
        8 => Ending::Died("gone".into()),
        9 => Ending::NotStarted,
        _ => Ending::Succeeded,
    }
}

/// What a user does by SQL, knowing nothing of the open round.
fn edit(world: &mut World, rng: &mut Rng) {
    let either = |rng: &mut Rng, text: &str| rng.bool().then(|| text.to_owned());
    match rng.u8(..12) {
        0 => world.replace(None),
        1 => world.replace(Some(new_task(rng))),
        2 | 3 => world.edit("pause", |task| task.progress.status = status::PAUSED),
        4..=6 => world.edit("resume", |task| task.progress.status = status::WAITING),
        7 | 8 => world.reschedule(rng.i64(-100..100)),
        9 => world.edit("dataMap", |task| task.data_map = either(rng, "{")),
        10 => world.edit("mutexId", |task| task.mutex_id = either(rng, "ledger")),
        _ => world.edit("canaryVersion", |task| task.canary_version = either(rng, "v2")),
    }
}

fn wander(world: &mut World, rng: &mut Rng) {
    // In some walks the task kills its workers and is left alone, or five lost leases in a row
    // would be too rare.
    let is_deadly = rng.u8(..8) == 0;
    for _ in 0..STEPS {
        match rng.u8(..16) {
            0..=2 => {
                let most = rng.choice([1000, 20_000, 20_000, 200_000]).unwrap();
                world.pass(Duration::from_millis(rng.u64(..most)));
            }
            3 | 4 => world.open(),
            5..=8 => world.claim(rng.u32(..3)),
            9..=12 => world.end(rng.u32(..3), rng.f64(), |policy| match is_deadly {
                true => Ending::Died("killed".into()),
                false => any_ending(rng, policy),
            }),
            13 => world.review(),
            _ if is_deadly => world.pass(Duration::from_secs(10)),
            _ if world.task.is_none() => world.replace(Some(new_task(rng))),
            _ => edit(world, rng),
        }
    }
}

/// Once its owner has mended and resumed it and handlers succeed, no task stays stuck.
fn settle(world: &mut World) {
    world.edit("mend", |task| {
        task.data_map = None;
        if matches!(task.progress.status, status::PAUSED | status::INVALID) {
            task.progress.status = status::WAITING;
        }
    });
    let first_round = world.task.as_ref().map_or(0, |task| task.progress.round);
    for _ in 0..20 {
        world.review();
        world.open();
        (0..3).for_each(|shard| world.claim(shard));
        (0..3).for_each(|shard| world.end(shard, 0.0, |_| Ending::Succeeded));
        let has_run = |task: &TaskRow| match task.is_recurring() {
            true => task.progress.round > first_round,
            false => matches!(task.progress.status, status::DONE | status::FAILED),
        };
        if world.runs.is_empty() && world.task.as_ref().is_none_or(has_run) {
            return;
        }
        world.pass(Duration::from_secs(30));
    }
    panic!("the task is stuck at {}", time::to_column(world.at.now, world.at.column_zone));
}

#[test]
fn no_order_of_events_breaks_a_promise() {
    let mut seen = BTreeSet::new();
    for seed in 0..WALKS {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(seed, new_task(&mut rng));
        wander(&mut world, &mut rng);
        settle(&mut world);
        seen.append(&mut world.seen);
    }
    let expected = "succeeded failed timed_out gave_up snoozed interrupted lost skipped invalid \
                    held withdrawn orphaned out_of_attempts out_of_leases";
    let missed: Vec<_> = expected.split_whitespace().filter(|it| !seen.contains(it)).collect();
    assert!(missed.is_empty(), "no walk came to {missed:?}");
}
