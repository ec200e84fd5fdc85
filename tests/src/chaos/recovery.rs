//! `--figures`: measures how long recovery takes at default settings, one outage at a time.

mod outages;
mod workers;

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::pings;

/// The pause after an outage, in which its pings start and connections are restored.
const SETTLE_TIME: Duration = Duration::from_secs(5);

/// Prints each measurement, and remembers whether any missed its target.
struct Results<'a> {
    cluster: &'a Cluster,
    missed: Cell<bool>,
}

/// Returns true if every measurement met its target.
pub async fn measure(cluster: &Cluster) -> bool {
    let results = Results { cluster, missed: Cell::new(false) };
    let measuring = async {
        sleep(SETTLE_TIME).await;
        outages::none(&results).await;
        outages::one_process_at_a_time(&results).await;
        outages::broker(&results).await;
        outages::lock_service(&results).await;
        outages::one_database(&results).await;
        workers::killed(&results).await;
        workers::terminated(&results).await;
        workers::poisoned(&results).await;
    };
    tokio::select! {
        () = measuring => {}
        () = pings::keep_inserting(cluster) => {}
    }
    cluster.kill_all().await;
    let crashes = cluster.record().crashes.len();
    results.report("Processes that ended by themselves", crashes, "0", crashes == 0);
    !results.missed.get()
}

impl Results<'_> {
    fn report(&self, name: &str, value: impl Display, target: &str, reached: bool) {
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
        self.report(name, value, &format!("{seconds} s"), longest <= Duration::from_secs(seconds));
    }

    /// Reports the longest delay of these apps' pings that were due in these time ranges.
    async fn delay(&self, name: &str, apps: &[&str], during: &[Range<Timestamp>], seconds: u64) {
        sleep(SETTLE_TIME).await;
        let pings = pings::during(self.cluster, during);
        let pings = pings.iter().filter(|ping| apps.contains(&ping.app));
        self.longest(name, pings.map(|ping| ping.lateness), seconds);
    }
}

/// Runs `work`, waits for `more`, and returns the time range that the two took.
async fn timed(work: impl Future<Output = ()>, more: Duration) -> Range<Timestamp> {
    let from = Timestamp::now();
    work.await;
    sleep(more).await;
    from..Timestamp::now()
}
