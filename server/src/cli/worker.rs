//! `taskbell worker`: the SDK's worker, with the handlers that the configuration names.

use std::sync::Arc;

use taskbell::{Client, Worker};
use taskbell_core::limits;

use super::ConfigFile;
use crate::handlers;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The app whose tasks it runs
    #[arg(long, env = "TASKBELL_APP", value_name = "NAME")]
    app: String,
    /// Take only the tasks that have this canaryVersion
    #[arg(long, env = "TASKBELL_CANARY", value_name = "VERSION")]
    canary: Option<String>,
    /// How many runs it takes at once, in place of the `slots` setting
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::SLOTS)))]
    slots: Option<u32>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let (name, app) = config.app(&args.app)?;
    let client = Client::connect(config.settings(name, app)).await?;
    let worker = Worker::builder(client, Arc::new(()))
        .canary(args.canary.unwrap_or_default())
        .slots(args.slots.map_or(config.slots, |slots| slots as usize))
        .shutdown_grace(config.shutdown_grace);
    Ok(handlers::add(worker, &config)?.build()?.run().await?)
}
