//! Delays, signals and results in the test kit.

use std::sync::Arc;
use std::time::Duration;

use taskbell::testing::{Attempt, Simulation};
use taskbell::{Context, Ended, Error, HandlerOptions, Schedule, Worker};

const DAY: Duration = Duration::from_secs(86_400);

/// Its task `t` waits for two delays of a day, and then for a day for the signal `bank`.
async fn simulation() -> Simulation {
    let mut sim = Simulation::starting_at("2030-01-01T00:00:00Z".parse().unwrap()).await.unwrap();
    let job = |_, cx: Context| async move {
        cx.delay("first", DAY).await?;
        cx.delay("second", DAY).await?;
        cx.set_result(cx.wait_for_signal::<u32>("bank", DAY).await?)
    };
    let worker = Worker::builder(sim.client(), Arc::new(()));
    sim.start(worker.handle_raw("job", HandlerOptions::new(), job).build().unwrap()).await.unwrap();
    sim.client().schedule_raw("job", (), Schedule::now()).id("t").save().await.unwrap();
    sim
}

fn endings(attempts: Result<Vec<Attempt>, Error>) -> Vec<Ended> {
    attempts.unwrap().iter().map(|attempt| attempt.ended).collect()
}

#[tokio::test]
async fn the_clock_passes_delays_and_timeouts() {
    let mut sim = simulation().await;
    let start = sim.now();
    let attempts = sim.advance(4 * DAY).await.unwrap();
    let times = Vec::from_iter(attempts.iter().map(|attempt| attempt.ran_at));
    assert_eq!(times, [0, 1, 2, 3].map(|days| start + days * DAY));
    assert_eq!(sim.result::<Option<u32>>("t").await.unwrap(), None);
}

#[tokio::test]
async fn a_delay_is_skipped_and_a_signal_sent_while_the_clock_stands() {
    let mut sim = simulation().await;
    let start = sim.now();
    assert_eq!(endings(sim.skip_delay("t").await), [Ended::Suspended; 2]);
    assert_eq!(endings(sim.skip_delay("t").await), [Ended::Suspended]);
    assert!(matches!(sim.skip_delay("t").await, Err(Error::Invalid(_))));
    assert!(matches!(sim.result::<u32>("t").await, Err(Error::Timeout(_))));
    sim.client().signal("t", "bank", 7).await.unwrap();
    assert_eq!(endings(sim.run_due().await), [Ended::Succeeded]);
    assert_eq!((sim.result::<u32>("t").await.unwrap(), sim.now()), (7, start));
}
