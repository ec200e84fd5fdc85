//! `taskbell doctor`: whether an installation works, and what to do where it does not.

mod app;
mod finding;
mod grants;
mod ping;
mod services;
mod workers;

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde_json::json;
use taskbell_core::duration;
use tokio_util::sync::CancellationToken;

use self::app::Patient;
use self::finding::{Finding, Status};
use super::{ConfigFile, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Check this app alone
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long each check may take
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = patience)]
    timeout: Duration,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let apps = match &args.app {
        Some(name) => vec![config.app(name)?],
        None => config.apps.iter().map(|(name, app)| (name.as_str(), app)).collect(),
    };
    // Ctrl-C must not leave a ping behind.
    let (stop, interrupted) = (taskbell::stop_signal(), CancellationToken::new());
    let interrupt = interrupted.clone().drop_guard();
    tokio::spawn(async move {
        stop.await;
        drop(interrupt);
    });

    let (config, patience, interrupted) = (&config, args.timeout, &interrupted);
    let patients =
        apps.iter().map(|&(name, app)| Patient { config, name, app, patience, interrupted });
    let (broker, locks, redis, of_apps) = tokio::join!(
        services::broker(config, patience),
        services::locks(config, patience),
        services::redis(config, patience),
        join_all(patients.map(Patient::examine)),
    );
    // A Redis that cannot be reached is reported once.
    let redis = redis.into_iter().filter(|_| locks.status == Status::Ok).collect();
    let mut findings = [vec![broker, locks], redis, of_apps.concat()].concat();
    if apps.is_empty() {
        let remedy = "pass --config a file with [apps.NAME] and its database_url";
        findings.push(Finding::failed("apps", "none is configured", remedy));
    }

    let failed = findings.iter().filter(|finding| finding.status == Status::Failed).count();
    print(&match args.json {
        true => json!({"ok": failed == 0, "checks": findings}).to_string(),
        false => finding::lines(&findings),
    })?;
    if failed > 0 {
        bail!("{failed} of {} checks failed", findings.len());
    }
    Ok(())
}

fn patience(text: &str) -> Result<Duration, String> {
    Some(duration::parse(text)?).filter(|it| !it.is_zero()).ok_or("must be longer than zero".into())
}
