//! Tasks that fall due while other rows and types are obstructed, and when each is recorded.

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

/// Well over the delay that a bystander may have, so that one which waits for an obstacle is late.
pub const OBSTACLE_LENGTH: Duration = Duration::from_secs(10);
/// A bystander that is later than this may have met an overloaded machine.
const PROMPT: Duration = BYSTANDER_DELAY.checked_div(2).unwrap();
const POLL: Duration = Duration::from_millis(200);
/// What a poll takes beyond this is the machine's delay, not Taskbell's.
const PROMPT_POLL: Duration = Duration::from_millis(100);
/// How long to wait for the last bystander, and for Taskbell to catch up before the first.
const TIMEOUT: Duration = Duration::from_secs(60);
const SAMPLE: Duration = Duration::from_secs(1);
/// With more due tasks than this in an app, bystanders would wait for those and not for an obstacle.
const MAX_BACKLOG: usize = 1000;

/// Lets Taskbell catch up with earlier faults, and then notes how bystanders fare beside `obstacles`.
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

/// Pauses the feed meanwhile. It gives up on a backlog that has stopped shrinking.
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

/// Inserts bystanders that fall due at a steady beat, and polls until their rows are done.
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

    // It writes too, so that it is held up by whatever holds up every commit.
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
        // Less load does not help one that waits for an obstacle.
        if bystanders.iter().any(|it| it.recorded.is_none() && it.due + PROMPT < Timestamp::now()) {
            world.is_feed_paused.store(true, Ordering::Relaxed);
        }
    }
    bystanders
}
