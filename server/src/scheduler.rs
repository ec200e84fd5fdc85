//! The scheduler: the background loops of `taskbell server`. All state that matters is in the apps'
//! databases, so any number of servers can serve the same apps.
//!
//! Each app has its own connections and its own set of loops, which `serve` starts:
//!
//! - `open_rounds` queues rounds and retries when they are due.
//! - `expire_leases` takes runs back from dead workers.
//! - `recover_runs` repairs what a crash or an edit left behind, and logs what cannot run.
//! - `retry_quarantined` retries the tasks whose writes have failed.
//! - `roll_up` adds new history to the statistics.
//! - `resume_bulks` goes on with the bulk actions of a process that has stopped.
//! - `heartbeat` records that the app has a server.
//! - `purge` deletes rows that are past their retention.
//!
//! `app` holds what those loops share. The loops for metrics and alerts are in `monitoring`.

mod app;
mod expire_leases;
mod heartbeat;
mod keep_locks;
mod open_rounds;
mod periodic;
mod purge;
mod recover_runs;
mod resume_bulks;
mod retry_quarantined;
mod roll_up;
mod serve;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use taskbell_backends::broker::{self, Broker, WakeUp};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tracing::info;

use self::app::App;
use self::serve::serve;
use crate::config::{AppConfig, Config, LiveConfig};
use crate::monitoring::alerting::AlertContext;
use crate::monitoring::alerts::Dispatcher;
use crate::monitoring::apps::Apps;
use crate::monitoring::outages::{OutageMonitor, Outages};

const MAX_PENDING_WAKE_UPS: usize = 1000;

/// Runs the loops of every configured app, and the outage monitor.
pub struct Scheduler {
    /// The configuration at startup, for the settings that need a restart.
    config: Arc<Config>,
    live: LiveConfig,
    broker: Option<Arc<dyn Broker>>,
    apps: watch::Sender<Apps>,
    outages: watch::Sender<Option<Outages>>,
    dispatcher: Dispatcher,
    /// The wake-ups that come from this process and not from the broker, as names of apps.
    local_wake_ups: (mpsc::Sender<String>, mpsc::Receiver<String>),
    loops: JoinSet<()>,
    running: BTreeMap<String, RunningApp>,
}

struct RunningApp {
    app: Arc<App>,
    loops: AbortHandle,
}

impl Scheduler {
    pub fn start(live: LiveConfig) -> Result<Self> {
        let config = live.borrow().clone();
        let broker = config.broker_url.as_ref().map(|url| broker::open(url, &config.namespace));
        let mut scheduler = Self {
            config: config.clone(),
            live,
            broker: broker.transpose()?,
            apps: watch::Sender::default(),
            outages: watch::Sender::default(),
            dispatcher: Dispatcher::default(),
            local_wake_ups: mpsc::channel(MAX_PENDING_WAKE_UPS),
            loops: JoinSet::new(),
            running: BTreeMap::new(),
        };
        scheduler.update_apps(&config.apps);
        let monitor = OutageMonitor {
            live: scheduler.live.clone(),
            apps: scheduler.apps(),
            broker: scheduler.broker(),
            outages: scheduler.outages.clone(),
            dispatcher: scheduler.dispatcher.clone(),
        };
        scheduler.loops.spawn(monitor.run());
        Ok(scheduler)
    }

    pub fn apps(&self) -> watch::Receiver<Apps> {
        self.apps.subscribe()
    }

    /// The value is `None` until the broker and the lock service have both been tried.
    pub fn outages(&self) -> watch::Receiver<Option<Outages>> {
        self.outages.subscribe()
    }

    pub fn broker(&self) -> Option<Arc<dyn Broker>> {
        self.broker.clone()
    }

    /// Send it the name of an app to poll that app now.
    pub fn wake_ups(&self) -> mpsc::Sender<String> {
        self.local_wake_ups.0.clone()
    }

    /// Applies changes to the configured apps until `stop` resolves. Fails only if a loop panics.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut wake_ups = self.broker.as_ref().map(|broker| broker.wake_ups());
        tokio::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                Ok(()) = self.live.changed() => {
                    let config = self.live.borrow_and_update().clone();
                    self.update_apps(&config.apps);
                }
                Some(WakeUp { app, due_in }) = next_wake_up(&mut wake_ups) => self.wake(&app, due_in),
                Some(app) = self.local_wake_ups.1.recv() => self.wake(&app, Duration::ZERO),
                Some(Err(error)) = self.loops.join_next() => if error.is_panic() {
                    return Err(anyhow!("the scheduler failed: {error}"));
                },
            }
        }
        // Aborting is safe: a dropped transaction rolls back, and the workers' sweeps find the runs
        // that were never published.
        self.loops.shutdown().await;
        if let Some(broker) = &self.broker {
            broker.flush().await;
        }
        Ok(())
    }

    fn wake(&self, app: &str, due_in: Duration) {
        if let Some(running) = self.running.get(app) {
            running.app.wake_timer.wake_in(due_in);
        }
    }

    /// Starts, restarts and stops apps, and leaves the unchanged ones running.
    fn update_apps(&mut self, wanted: &BTreeMap<String, AppConfig>) {
        let is_unchanged = |name: &String, app: &App| {
            wanted.get(name).is_some_and(|config| config.same_but_for_gateway_tokens(&app.config))
        };
        for (name, running) in
            self.running.extract_if(.., |name, running| !is_unchanged(name, &running.app))
        {
            running.loops.abort();
            let change = if wanted.contains_key(&name) { "changed" } else { "removed" };
            info!(app = name, "app was {change}");
        }
        for (name, config) in wanted {
            if self.running.contains_key(name) {
                continue;
            }
            let app = Arc::new(App::new(name, config.clone(), self.config.clone(), self.broker()));
            let alert_context = AlertContext {
                live: self.live.clone(),
                outages: self.outages.subscribe(),
                dispatcher: self.dispatcher.clone(),
            };
            let loops = self.loops.spawn(serve(app.clone(), alert_context));
            self.running.insert(name.clone(), RunningApp { app, loops });
        }
        let statuses = self.running.values().map(|running| running.app.status.clone());
        self.apps.send_replace(Apps::new(statuses.collect(), self.broker()));
    }
}

async fn next_wake_up(wake_ups: &mut Option<mpsc::UnboundedReceiver<WakeUp>>) -> Option<WakeUp> {
    match wake_ups {
        Some(wake_ups) => wake_ups.recv().await,
        None => pending().await,
    }
}
