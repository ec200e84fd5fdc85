//! `--figures`: measures how long recovery takes at default settings, one outage at a time.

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

/// The pause after an outage, in which its pings start and connections are restored.
const CALM: Duration = Duration::from_secs(5);

/// Prints each measurement, and remembers whether any missed its target.
struct Sheet<'a> {
    world: &'a World,
    missed: Cell<bool>,
}

/// Returns true if every measurement met its target.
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

    /// Reports the longest of `times`, with a target of at most `seconds`.
    fn longest(&self, name: &str, times: impl IntoIterator<Item = Duration>, seconds: u64) {
        let times: Vec<_> = times.into_iter().collect();
        let longest = *times.iter().max().expect("something was measured");
        let value = format!("{:.2} s, the longest of {}", longest.as_secs_f64(), times.len());
        self.figure(name, value, &format!("{seconds} s"), longest <= Duration::from_secs(seconds));
    }

    /// Reports the longest delay of these apps' pings that were due in these time ranges.
    async fn delay(&self, name: &str, apps: &[&str], during: &[Range<Timestamp>], seconds: u64) {
        sleep(CALM).await;
        let pings = pings::during(self.world, during);
        let pings = pings.iter().filter(|ping| apps.contains(&ping.app));
        self.longest(name, pings.map(|ping| ping.lateness), seconds);
    }
}

/// Runs `work`, waits for `more`, and returns the time range that the two took.
async fn stretch(work: impl Future<Output = ()>, more: Duration) -> Range<Timestamp> {
    let from = Timestamp::now();
    work.await;
    sleep(more).await;
    from..Timestamp::now()
}
