//! The fault harness. It runs real servers and workers on a `workload` of tasks, injects `faults`
//! that are chosen from a seed, and then runs a `check` of what the handlers did against its own
//! `record` of what it inserted and broke.

mod check;
mod cluster;
mod dialect;
mod fault_run;
mod faults;
mod flow;
mod gateway;
mod links;
mod node;
mod pings;
mod record;
mod recovery;
mod refunds;
mod stalls;
mod unaffected;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use taskbell_core::duration;

use self::cluster::Cluster;
use self::dialect::Dialect;

/// The harness's flags. `scripts/chaos --help` describes them.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "scripts/chaos")]
pub struct Options {
    #[arg(long, default_value_t = fastrand::u64(..1_000_000))]
    seed: u64,
    #[arg(long, default_value = "60s", value_parser = duration::parse)]
    duration: Duration,
    #[arg(long)]
    faults: Option<usize>,
    #[arg(long, default_value_t = 100)]
    rate: u32,
    #[arg(long)]
    tasks: Option<u32>,
    #[arg(long, default_value = "10s", value_parser = parse_lease)]
    lease: Duration,
    #[arg(long, value_parser = faults::parse_filter)]
    only: Option<String>,
    #[arg(long, conflicts_with_all = ["faults", "rate", "tasks", "lease", "only"])]
    figures: bool,
    #[arg(long)]
    keep: bool,
    #[arg(long, hide = true, value_parser = Dialect::parse)]
    database: &'static Dialect,
    #[arg(long, hide = true)]
    broker: String,
    #[arg(long, hide = true)]
    locks: String,
    #[arg(long, hide = true)]
    stack_script: PathBuf,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = duration::parse(text)?;
    // The harness's ZooKeeper allows a session timeout of at most 60 seconds.
    (2..=60).contains(&lease.as_secs()).then_some(lease).ok_or("must be from 2s to 60s".into())
}

/// Returns true if no rule was broken or, with `--figures`, if every target was met.
pub async fn run(options: Options) -> bool {
    let cluster = Cluster::start(options).await;
    let passed = match cluster.options.figures {
        true => recovery::measure(&cluster).await,
        false => fault_run::run(&cluster).await,
    };
    cluster.close(passed);
    passed
}
