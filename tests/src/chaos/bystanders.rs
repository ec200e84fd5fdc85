//! Measures the delay of unaffected tasks: those that fall due while a fault blocks other rows or
//! types. The harness's report calls them bystanders.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::check::BYSTANDER_DELAY;
use super::record::Bystander;
use super::stalls;
use super::workload::{BYSTANDER, Kind, after};
use super::world::{APPS, World};

pub const SETUP: &str = "CREATE TABLE Poll (count int PRIMARY KEY); INSERT INTO Poll VALUES (0)";

/// How long a blocker lasts. It is well above `MAX_UNAFFECTED_DELAY`, so a task that waits for the
/// blocker breaks the rule.
pub const OBSTACLE_LENGTH: Duration = Duration::from_secs(10);
/// A longer delay than this suggests that the machine is overloaded.
const PROMPT: Duration = BYSTANDER_DELAY.checked_div(2).unwrap();
const POLL: Duration = Duration::from_millis(200);
/// If a poll takes longer than this, the excess counts as a stall of the machine.
const PROMPT_POLL: Duration = Duration::from_millis(100);
/// How long to wait for Taskbell to catch up before measuring, and for the last task to be done.
const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLE: Duration = Duration::from_secs(1);
/// With more due tasks than this in an app, the measurement would show the backlog instead of the
/// blocker.
const MAX_BACKLOG: usize = 1000;

/// Lets Taskbell catch up after earlier faults, then runs `blockers` and records the delays of
/// unaffected tasks meanwhile.
pub async fn watch<T>(world: &World, obstacles: impl Future<Output = T>, mut rng: Rng) -> T {
    wait_for_backlog(world).await;
    let is_prompt = |it: &Bystander| it.recorded.is_some_and(|at| at <= it.due + PROMPT);
    let (start, mut sampling) = (Instant::now(), rng.fork());
    while !observe(world, SAMPLE, &mut sampling).await.iter().all(is_prompt)
        && start.elapsed() < TIMEOUT
    {}

    let (bystanders, done) = tokio::join!(observe(world, OBSTACLE_LENGTH, &mut rng), obstacles);
    world.is_feed_paused.store(false, Ordering::Relaxed);
    world.record().bystanders.extend(bystanders);
    done
}

/// Pauses the workload until the backlog is small. Gives up if the backlog stops shrinking.
async fn wait_for_backlog(world: &World) {
    let due = "SELECT COUNT(*) FROM Task FORCE INDEX (IX_Task_due) \
               WHERE lane IS NOT NULL AND status < 2 AND nextTriggerTime <= UTC_TIMESTAMP()";
    let (mut smallest, mut shrank) = (usize::MAX, Instant::now());
    while shrank.elapsed() < TIMEOUT {
        let counts = join_all(APPS.map(|app| world.sql(app, due))).await;
        let backlog = counts.iter().map(|rows| rows[0].parse().unwrap()).fold(0, usize::max);
        if backlog <= MAX_BACKLOG {
            break;
        }
        if backlog < smallest {
            (smallest, shrank) = (backlog, Instant::now());
        }
        world.is_feed_paused.store(true, Ordering::Relaxed);
        sleep(SAMPLE).await;
    }
    world.is_feed_paused.store(false, Ordering::Relaxed);
}

/// Inserts tasks that fall due at a fixed interval, and polls until their rows are done.
async fn observe(world: &World, length: Duration, rng: &mut Rng) -> Vec<Bystander> {
    let (prefix, now) = (format!("bystander-{}", rng.u32(..)), Timestamp::now());
    let ahead = world.record().clock_reached(now).duration_since(now);
    let (mut rows, mut bystanders) = (Vec::new(), Vec::new());
    let gap = Duration::from_secs(1) / (world.options.rate / 20).clamp(4, 25);
    for beat in 1..=length.div_duration_f64(gap) as u32 {
        for app in APPS {
            let (id, due) = (format!("{prefix}-{beat}"), after(now, gap * beat));
            let kind = Kind { has_effect: beat % 4 == 0, ..BYSTANDER };
            let mut row = kind.row(app, id.clone(), now, world.options.lease, rng);
            row.plan.due = due + ahead;
            rows.push(row);
            bystanders.push(Bystander { app, id, due, recorded: None });
        }
    }
    stalls::note_during(world, PROMPT_POLL, world.add(rows)).await;

    // The poll also writes, so anything that delays all commits delays it too and counts as a
    // stall.
    let poll = format!(
        "UPDATE Poll SET count = count + 1; SELECT id FROM Task WHERE id LIKE '{prefix}-%' AND status = 3"
    );
    while bystanders.iter().any(|it| it.recorded.is_none())
        && time::between(now, Timestamp::now()) < length + TIMEOUT
    {
        let polling = async {
            sleep(POLL).await;
            join_all(APPS.map(|app| world.sql(app, &poll))).await
        };
        let done = stalls::note_during(world, POLL + PROMPT_POLL, polling).await;
        let at = Timestamp::now();
        for (app, ids) in APPS.into_iter().zip(done) {
            for bystander in
                bystanders.iter_mut().filter(|it| it.app == app && ids.contains(&it.id))
            {
                bystander.recorded.get_or_insert(at);
            }
        }
        // Reduce the load when a task is late. This hides no bug: a task that waits for a blocker
        // stays late.
        if bystanders.iter().any(|it| it.recorded.is_none() && it.due + PROMPT < Timestamp::now()) {
            world.is_feed_paused.store(true, Ordering::Relaxed);
        }
    }
    bystanders
}
