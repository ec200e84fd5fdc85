//! Chains whose parents change in the middle of a period, on a simulated clock.

use std::sync::Arc;
use std::time::Duration;

use taskbell::testing::Simulation;
use taskbell::{Context, HandlerOptions, Outcome, Schedule, Worker};

const HOUR: Duration = Duration::from_secs(3600);

struct Night {
    sim: Simulation,
    /// The scheduled times of the rounds that `c` has run.
    settled: Vec<String>,
}

async fn job(_: Arc<()>, _: Context) -> Outcome {
    Ok(())
}

impl Night {
    /// Starts at midnight, with `a` at 01:00, `b` at 02:00, and `c` after these parents.
    async fn new(parents: [&str; 2]) -> Self {
        let mut sim =
            Simulation::starting_at("2030-09-01T00:00:01Z".parse().unwrap()).await.unwrap();
        let worker = Worker::builder(sim.client(), Arc::new(()));
        let worker = worker.handle_raw("job", HandlerOptions::new(), job).build().unwrap();
        sim.start(worker).await.unwrap();
        let night = Self { sim, settled: Vec::new() };
        night.declare("a", "0 1 * * *").await;
        night.declare("b", "0 2 * * *").await;
        night.declare_child(&parents).await;
        night
    }

    async fn declare(&self, id: &str, cron: &str) {
        let schedule = Schedule::cron(cron, "UTC").unwrap();
        self.sim.client().schedule_raw("job", (), schedule).id(id).declare().await.unwrap();
    }

    async fn declare_child(&self, parents: &[&str]) {
        let child = self.sim.client().schedule_raw("job", (), Schedule::now()).id("c");
        child.after_tasks(parents.to_vec()).declare().await.unwrap();
    }

    async fn pass(&mut self, hours: u32) {
        let attempts = self.sim.advance(hours * HOUR).await.unwrap();
        let times = attempts
            .iter()
            .filter(|attempt| attempt.task == "c")
            .filter_map(|attempt| attempt.scheduled_at);
        self.settled.extend(times.map(|time| time.strftime("%d %H").to_string()));
    }
}

#[tokio::test]
async fn a_period_runs_once_though_its_lead_parent_is_moved_to_later() {
    for is_paused in [false, true] {
        let mut night = Night::new(["a", "b"]).await;
        night.pass(0).await;
        if is_paused {
            night.sim.client().pause("c").await.unwrap();
        }
        night.pass(3).await;
        night.declare("a", "0 4 * * *").await;
        night.pass(3).await;
        night.sim.client().resume("c").await.unwrap();
        night.pass(24).await;
        assert_eq!(night.settled, ["01 01", "02 04"]);
    }
}

#[tokio::test]
async fn a_period_runs_once_though_another_parent_becomes_the_lead() {
    let mut night = Night::new(["a", "b"]).await;
    night.pass(3).await;
    night.declare("x", "0 4 * * *").await;
    night.declare_child(&["x", "a", "b"]).await;
    night.pass(27).await;
    assert_eq!(night.settled, ["01 01", "02 04"]);
}

#[tokio::test]
async fn a_period_runs_once_though_its_lead_parent_is_missing_for_a_while() {
    let mut night = Night::new(["late", "b"]).await;
    night.pass(3).await;
    night.declare("late", "0 4 * * *").await;
    night.pass(27).await;
    assert_eq!(night.settled, ["01 04", "02 04"]);
}

#[tokio::test]
async fn one_round_of_a_parent_with_a_delay_serves_every_period_that_is_ready() {
    let mut night = Night::new(["a", "slow"]).await;
    night.declare("slow", "@delay 96h").await;
    night.pass(95).await;
    assert_eq!(night.settled, ["01 01"]);
    night.pass(1).await;
    assert_eq!(night.settled, ["01 01", "02 01", "03 01", "04 01"]);
}
