//! How long recovery takes at default settings, one outage at a time.

mod outages;
mod workers;

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::pings;
use super::world::World;

/// Lets the pings of one outage start, and connections come back, before the next.
const CALM: Duration = Duration::from_secs(5);

/// Prints each figure as it is measured.
struct Sheet<'a> {
    world: &'a World,
    missed: Cell<bool>,
}

/// Says whether every figure was reached.
pub async fn measure(world: &World) -> bool {
    let sheet = Sheet { world, missed: Cell::new(false) };
    let measuring = async {
        sleep(CALM).await;
        outages::none(&sheet).await;
        outages::one_process_at_a_time(&sheet).await;
        outages::broker(&sheet).await;
        outages::lock_service(&sheet).await;
        outages::one_database(&sheet).await;
        workers::killed(&sheet).await;
        workers::terminated(&sheet).await;
        workers::poisoned(&sheet).await;
    };
    tokio::select! {
        () = measuring => {}
        () = pings::keep_inserting(world) => {}
    }
    world.kill_all().await;
    let crashes = world.record().crashes.len();
    sheet.figure("Processes that ended by themselves", crashes, "0", crashes == 0);
    !sheet.missed.get()
}

impl Sheet<'_> {
    fn figure(&self, name: &str, value: impl Display, target: &str, reached: bool) {
        self.missed.set(self.missed.get() || !reached);
        println!(
            "{:<7} {name}: {value} (target: {target})",
            if reached { "reached" } else { "MISSED" }
        );
    }

    /// The longest of some times, which must be at most `seconds`.
    fn longest(&self, name: &str, times: impl IntoIterator<Item = Duration>, seconds: u64) {
        let times: Vec<_> = times.into_iter().collect();
        let longest = *times.iter().max().expect("something was measured");
        let value = format!("{:.2} s, the longest of {}", longest.as_secs_f64(), times.len());
        self.figure(name, value, &format!("{seconds} s"), longest <= Duration::from_secs(seconds));
    }

    /// The delay of these apps' pings in these stretches.
    async fn delay(&self, name: &str, apps: &[&str], during: &[Range<Timestamp>], seconds: u64) {
        sleep(CALM).await;
        let pings = pings::during(self.world, during);
        let pings = pings.iter().filter(|ping| apps.contains(&ping.app));
        self.longest(name, pings.map(|ping| ping.lateness), seconds);
    }
}

/// From just before `work` until it has ended and `more` has passed.
async fn stretch(work: impl Future<Output = ()>, more: Duration) -> Range<Timestamp> {
    let from = Timestamp::now();
    work.await;
    sleep(more).await;
    from..Timestamp::now()
}
