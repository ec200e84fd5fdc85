//! Routine database operations. They are not recorded as fault windows, because they must not cost
//! an attempt.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::chaos::world::{APPS, Service, World};

const STEP_BACK: Duration = Duration::from_secs(3600);
const STEP_FORWARD: Duration = Duration::from_secs(30);

pub async fn switch_over(world: &World) -> String {
    let _down = world.uptime(Service::Database).write().await;
    let start = Instant::now();
    let primary = world.switch_over().await;
    format!("to `{primary}`, in {:.1?}", start.elapsed())
}

/// Sets the clock back, and soon forward again so that due tasks do not wait for an hour.
pub async fn step_clock_back(world: &World, mut rng: Rng) -> String {
    let _clock = world.clock.lock().await;
    let length = world.options.lease.mul_f64(0.5 + rng.f64());
    step_clock(world, '-', STEP_BACK).await;
    *world.setback.lock().unwrap() = STEP_BACK;
    sleep(length).await;
    step_clock(world, '+', STEP_BACK).await;
    *world.setback.lock().unwrap() = Duration::ZERO;
    format!("and forward again after {length:.1?}")
}

pub async fn step_clock_forward(world: &World) -> String {
    let _clock = world.clock.lock().await;
    world.record().clock_steps.push((Timestamp::now(), STEP_FORWARD));
    step_clock(world, '+', STEP_FORWARD).await;
    "for good".into()
}

async fn step_clock(world: &World, sign: char, step: Duration) {
    let _up = world.uptime(Service::Database).read().await;
    world.stack(&["step-clock", &format!("{sign}{}", step.as_secs())]).await;
}

/// Makes an ALTER wait for a transaction that has read `Task`. All later statements on the table
/// then wait for the ALTER.
pub async fn alter(world: &World, mut rng: Rng) -> String {
    let app = APPS[rng.usize(..APPS.len())];
    let length = world.options.lease.mul_f64(1.0 + rng.f64() / 2.0);
    // Keep the harness's own statements out, since they would wait too.
    let _down = world.uptime(Service::Database).write().await;
    let (reader, _) = world.session(app, "BEGIN; SELECT id FROM Task LIMIT 1").await;
    let reading = async move {
        sleep(length).await;
        drop(reader);
    };
    let alter = format!("ALTER TABLE Task COMMENT = 'revision {}'", rng.u32(..));
    tokio::join!(world.session(app, &alter), reading);
    format!("{app}, for {length:.1?}")
}
