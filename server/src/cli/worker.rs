//! `taskbell worker`: the SDK's worker, with the handlers that the configuration names.

pub mod metrics;

use std::sync::Arc;

use taskbell::{Client, Metrics, Worker};
use taskbell_core::limits;

use super::ConfigFile;
use crate::exec;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The app whose tasks the worker runs
    #[arg(long, env = "TASKBELL_APP", value_name = "NAME")]
    app: String,
    /// Take only the tasks that have this canaryVersion
    #[arg(long, env = "TASKBELL_CANARY", value_name = "VERSION")]
    canary: Option<String>,
    /// How many runs the worker takes at once. Overrides the `slots` setting
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::SLOTS)))]
    slots: Option<u32>,
    /// Serve /metrics and /healthz on this address, such as 127.0.0.1:8421
    #[arg(long, env = "TASKBELL_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let (name, app) = config.app(&args.app)?;
    let client = Client::connect(config.settings(name, app)).await?;
    let mut worker = Worker::builder(client.clone(), Arc::new(()))
        .canary(args.canary.unwrap_or_default())
        .shutdown_grace(config.shutdown_grace);
    if let Some(slots) = args.slots.map(|slots| slots as usize).or(config.slots) {
        worker = worker.slots(slots);
    }
    let mut worker = exec::add(worker, &client, &config, name).await?;
    let mut _serving = None;
    if let Some(address) = args.metrics_listen.filter(|address| !address.trim().is_empty()) {
        let metrics = Metrics::new();
        worker = worker.metrics(&metrics);
        _serving = Some(metrics::serve(address.trim(), metrics).await?);
    }
    Ok(worker.build()?.run().await?)
}
