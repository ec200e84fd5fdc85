//! The scheduler. It keeps no state that matters, so any number can serve the same apps.
//!
//! Each app has its own connections and loops: `opener` for what falls due, `leases` for the runs
//! of dead workers, `recovery` for what a crash or an edit left behind, `quarantine` for tasks whose
//! writes fail, `fold` for the statistics, `lookout` for alerts, and `purge` for what is past its
//! retention.

mod activity;
mod alarm;
pub(crate) mod app;
mod leases;
mod opener;
mod purge;
mod quarantine;
mod recovery;
mod rollup;
mod warnings;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use taskbell_backends::broker::{self, Broker, WakeUp};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tracing::info;

pub(crate) use self::activity::Activity;
use self::app::App;
use crate::config::{AppConfig, Config, Live};
use crate::monitoring::alerting::Surroundings;
use crate::monitoring::alerts::Dispatcher;
use crate::monitoring::metrics::{AppMetrics, ScrapeCache};
pub use crate::monitoring::outages::Outages;
use crate::monitoring::outages::Sentinel;

/// The apps being served, for whoever reports on them.
#[derive(Clone, Default)]
pub struct Apps(pub(crate) BTreeMap<String, Arc<App>>, Arc<ScrapeCache>);

impl Apps {
    /// How many apps' databases answer, and how many apps there are.
    pub fn working(&self) -> (usize, usize) {
        (self.0.values().filter(|app| app.is_working()).count(), self.0.len())
    }

    /// Each app's name, whether its database answers, and its figures.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, bool, &AppMetrics)> {
        self.0.values().map(|app| (app.name.as_str(), app.is_working(), &app.metrics))
    }

    pub fn scrape_cache(&self) -> &ScrapeCache {
        &self.1
    }

    /// `None` if there is no broker, or no app to use it for.
    pub fn is_broker_up(&self) -> Option<bool> {
        Some(self.0.values().next()?.broker.as_ref()?.is_up())
    }
}

pub struct Scheduler {
    /// As it was at the start, for the settings that need a restart.
    config: Arc<Config>,
    live: Live,
    broker: Option<Arc<dyn Broker>>,
    apps: watch::Sender<Apps>,
    outages: watch::Sender<Option<Outages>>,
    dispatcher: Dispatcher,
    loops: JoinSet<()>,
    handles: BTreeMap<String, AbortHandle>,
}

impl Scheduler {
    pub fn start(live: Live) -> Result<Self> {
        let config = live.borrow().clone();
        let broker = config.broker_url.as_ref().map(|url| broker::open(url, &config.namespace));
        let mut scheduler = Self {
            config: config.clone(),
            live,
            broker: broker.transpose()?,
            apps: watch::Sender::default(),
            outages: watch::Sender::default(),
            dispatcher: Dispatcher::default(),
            loops: JoinSet::new(),
            handles: BTreeMap::new(),
        };
        scheduler.serve(&config.apps);
        let sentinel = Sentinel {
            live: scheduler.live.clone(),
            apps: scheduler.apps(),
            broker: scheduler.broker(),
            outages: scheduler.outages.clone(),
            dispatcher: scheduler.dispatcher.clone(),
        };
        scheduler.loops.spawn(sentinel.run());
        Ok(scheduler)
    }

    pub fn apps(&self) -> watch::Receiver<Apps> {
        self.apps.subscribe()
    }

    /// None until each service has been tried.
    pub fn outages(&self) -> watch::Receiver<Option<Outages>> {
        self.outages.subscribe()
    }

    pub fn broker(&self) -> Option<Arc<dyn Broker>> {
        self.broker.clone()
    }

    /// Follows edits to the set of apps until `stop`. Only a panic makes it fail.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut wake_ups = self.broker.as_ref().map(|broker| broker.wake_ups());
        tokio::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                Ok(()) = self.live.changed() => {
                    let config = self.live.borrow_and_update().clone();
                    self.serve(&config.apps);
                }
                Some(WakeUp { app, due_in }) = next_wake_up(&mut wake_ups) => {
                    self.apps.borrow().0.get(&app).inspect(|app| app.alarm.ring_in(due_in));
                }
                Some(Err(error)) = self.loops.join_next() => if error.is_panic() {
                    return Err(anyhow!("the scheduler failed: {error}"));
                },
            }
        }
        // A step that is dropped rolls back, and workers find runs that were never published.
        self.loops.shutdown().await;
        if let Some(broker) = &self.broker {
            broker.flush().await;
        }
        Ok(())
    }

    /// Starts, restarts and stops apps, and leaves the unchanged ones running.
    fn serve(&mut self, wanted: &BTreeMap<String, AppConfig>) {
        let Apps(mut apps, _) = self.apps.borrow().clone();
        let is_unchanged = |name: &String, app: &App| {
            wanted.get(name).is_some_and(|it| it.same_but_for_gateway_tokens(&app.config))
        };
        for (name, _) in apps.extract_if(.., |name, app| !is_unchanged(name, app)) {
            self.handles.remove(&name).inspect(AbortHandle::abort);
            let change = if wanted.contains_key(&name) { "changed" } else { "removed" };
            info!(app = name, "app was {change}");
        }
        for (name, config) in wanted {
            apps.entry(name.clone()).or_insert_with(|| {
                let (server, broker) = (self.config.clone(), self.broker.clone());
                let app = Arc::new(App::new(name, config.clone(), server, broker));
                let around = Surroundings {
                    live: self.live.clone(),
                    outages: self.outages.subscribe(),
                    dispatcher: self.dispatcher.clone(),
                };
                self.handles.insert(name.clone(), self.loops.spawn(app.clone().serve(around)));
                app
            });
        }
        self.apps.send_replace(Apps(apps, Arc::default()));
    }
}

async fn next_wake_up(wake_ups: &mut Option<mpsc::UnboundedReceiver<WakeUp>>) -> Option<WakeUp> {
    match wake_ups {
        Some(wake_ups) => wake_ups.recv().await,
        None => pending().await,
    }
}
