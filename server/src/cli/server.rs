//! `taskbell server`: runs the scheduler and the HTTP server.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::ConfigFile;
use crate::admin::Admin;
use crate::config::{Config, Reloader};
use crate::scheduler::Scheduler;
use crate::tls::ServerTls;
use crate::web::http;
use crate::{remote, web};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = taskbell::stop_signal();
    let config = args.config.load()?;
    if config.apps.is_empty() {
        warn!(
            "no app is configured yet; add [apps.NAME] with its database_url to the --config file"
        );
    }
    let listener = http::listen(config.listen)?;
    serve(&config, Some(Reloader::new(args.config.path(), &config)), listener, stop).await?;
    info!("server has stopped");
    Ok(())
}

/// Runs the scheduler and serves HTTP until `stop` completes.
pub(super) async fn serve(
    config: &Config,
    reloader: Option<Reloader>,
    mut listener: http::Listener,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (edits, live) = watch::channel(Arc::new(config.clone()));
    let tls = config.tls.as_ref().map(ServerTls::load).transpose()?;
    if let Some(tls) = &tls {
        listener = listener.with_tls(tls.acceptor());
    }
    let renewing = tls.map(|tls| tokio::spawn(tls.keep_current(live.clone())));
    let _renewing = renewing.map(AbortOnDropHandle::new);
    let scheduler = Scheduler::start(live.clone())?;
    let admin = Admin::new(live.clone(), scheduler.broker()).with_outages(scheduler.outages());
    let reloading = reloader.map(|reloader| tokio::spawn(reloader.watch(edits)));
    let _reloading = reloading.map(AbortOnDropHandle::new);
    let apps = scheduler.apps();
    let wake_ups = scheduler.wake_ups();
    let serving = async {
        let (worker_routes, _executor_tasks) = remote::start(live, wake_ups);
        web::serve(listener, apps, admin, worker_routes).await;
    };
    tokio::select! {
        () = serving => Ok(()),
        ended = scheduler.run(stop) => ended,
    }
}
