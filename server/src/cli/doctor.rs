//! `taskbell doctor`: checks that an installation works, and suggests a fix for each problem.

mod app;
mod context;
mod grantee;
mod grants;
mod kubernetes;
mod ping;
mod redact;
mod result;
mod services;
mod sso;
mod tls;
mod vacuum;
mod workers;

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde_json::json;
use taskbell_core::duration;
use tokio_util::sync::CancellationToken;

use self::context::AppContext;
use self::result::{CheckResult, Status};
use super::{ConfigFile, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Check only this app
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long each check may take
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_timeout)]
    timeout: Duration,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let apps = match &args.app {
        Some(name) => vec![config.app(name)?],
        None => config.apps.iter().map(|(name, app)| (name.as_str(), app)).collect(),
    };
    // Catch Ctrl-C, so that the ping task is still cleaned up.
    let stop = taskbell::stop_signal();
    let interrupted = CancellationToken::new();
    let interrupt = interrupted.clone().drop_guard();
    tokio::spawn(async move {
        stop.await;
        drop(interrupt);
    });

    let config = &config;
    let timeout = args.timeout;
    let interrupted = &interrupted;
    let contexts =
        apps.iter().map(|&(name, app)| AppContext { config, name, app, timeout, interrupted });
    let (broker, locks, lock_servers, redis, sso, kubernetes, of_apps) = tokio::join!(
        services::broker(config, timeout),
        services::locks(config, timeout),
        services::lock_servers(config, timeout),
        services::redis(config, timeout),
        sso::check(config, timeout),
        kubernetes::check(config, timeout),
        join_all(contexts.map(AppContext::run_checks)),
    );
    // If the lock check failed, do not report the same Redis again.
    let redis = redis.into_iter().filter(|_| locks.status == Status::Ok).collect();
    let tls = Vec::from_iter(tls::check(config));
    let mut results =
        [broker, vec![locks], lock_servers, redis, tls, sso, kubernetes, of_apps.concat()].concat();
    if apps.is_empty() {
        let remedy = "pass --config a file with [apps.NAME] and its database_url";
        results.push(CheckResult::failed("apps", "none is configured", remedy));
    }

    let failed = results.iter().filter(|result| result.status == Status::Failed).count();
    print(&match args.json {
        true => json!({"ok": failed == 0, "checks": results}).to_string(),
        false => result::lines(&results),
    })?;
    if failed > 0 {
        bail!("{failed} of {} checks failed", results.len());
    }
    Ok(())
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = duration::parse(text)?;
    if timeout.is_zero() {
        return Err("must be longer than zero".into());
    }
    Ok(timeout)
}
