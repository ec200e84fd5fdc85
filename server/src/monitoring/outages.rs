//! Detects the services that this server cannot reach, and alerts on them.
//!
//! An outage of the broker or the lock service is reported through the first app whose database
//! works, so that it is sent once for all apps and servers. If no database can record an alert,
//! each server keeps the state in memory and sends the alert itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::broker::Broker;
use taskbell_backends::lock::{self, LockScope};
use taskbell_core::admin::issue::{Issue, Kind};
use taskbell_core::name::Name;
use taskbell_core::say;
use taskbell_core::secret::Secret;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::alerts;
use super::alerts::{Alert, ChannelState, Dispatcher};
use super::apps::Apps;
use crate::config::{Channel, Config, LiveConfig};

const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A probe times out after a third of this.
const PROBE_TTL: Duration = Duration::from_secs(12);

/// Whether a service can be reached, or why not. `None` until it has been tried.
type Reachability = Option<Result<(), String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Outages {
    /// The outages of the broker and the lock service, which all apps share.
    pub issues: Vec<Issue>,
    /// For each channel, the app that reports these outages to it.
    pub(super) reporters: BTreeMap<String, String>,
}

impl Outages {
    /// Returns the outages that `state` should track. A state that already tracks an outage keeps
    /// it until it ends, even if another app has become the reporter.
    pub(super) fn alerts_for(
        &self,
        channel: &Channel,
        state: &ChannelState,
        is_reporter: bool,
    ) -> Vec<Alert> {
        let mut alerts = alerts::for_channel(channel, None, &self.issues);
        alerts.retain(|alert| is_reporter || state.has(alert));
        alerts
    }
}

pub(crate) struct OutageMonitor {
    pub live: LiveConfig,
    pub apps: watch::Receiver<Apps>,
    pub broker: Option<Arc<dyn Broker>>,
    pub outages: watch::Sender<Option<Outages>>,
    pub dispatcher: Dispatcher,
}

impl OutageMonitor {
    pub async fn run(self) {
        let locks = Mutex::new(None);
        tokio::join!(self.probe_locks(&locks), self.report(&locks));
    }

    /// Publishes the current outages, and sends the alerts that no app's database can record.
    async fn report(&self, locks: &Mutex<Reachability>) {
        let mut states = BTreeMap::<String, ChannelState>::new();
        let mut deliveries = JoinSet::new();
        loop {
            let config = self.live.borrow().clone();
            let outages = self.outages(&config, locks.lock().unwrap().clone());
            self.outages.send_if_modified(|old| std::mem::replace(old, outages.clone()) != outages);

            states.retain(|name, _| config.alerts.contains_key(name));
            for (name, channel) in &config.alerts {
                let state = states.entry(name.clone()).or_default();
                let now = Timestamp::now();
                let mut found = self.unreachable_databases(channel);
                if let Some(outages) = &outages {
                    let is_reporter = !outages.reporters.contains_key(name);
                    found.extend(outages.alerts_for(channel, state, is_reporter));
                }
                let is_served = |app: &String| channel.covers(app) && config.apps.contains_key(app);
                state.retain(|alert| {
                    channel.wants(alert.kind) && alert.app.as_ref().is_none_or(is_served)
                });
                state.observe(found, now);
                if let Some(message) = state.take_due(now) {
                    let config = config.clone();
                    let name = name.clone();
                    let dispatcher = self.dispatcher.clone();
                    deliveries.spawn(async move {
                        (dispatcher.deliver(&config, &name, &message).await, name, message)
                    });
                }
            }
            sleep(INTERVAL).await;
            while let Some(Ok((delivery, name, message))) = deliveries.try_join_next() {
                states.entry(name).or_default().record_delivery(
                    &message,
                    &delivery,
                    Timestamp::now(),
                );
            }
        }
    }

    fn outages(&self, config: &Config, locks: Reachability) -> Option<Outages> {
        let broker =
            self.broker.as_ref().map_or(Some(Ok(())), |broker| broker.connection_state())?;
        let mut issues = Vec::new();
        if let Err(cause) = broker {
            let sentence = say!(
                "the broker is unreachable, so tasks start a little later: {cause}",
                cause = cause
            );
            issues.push(Issue::new(Kind::Unreachable, "broker", sentence));
        }
        if let Err(cause) = locks? {
            let sentence = say!(
                "the lock service is unreachable, so tasks with a mutex wait: {cause}",
                cause = cause
            );
            issues.push(Issue::new(Kind::Unreachable, "locks", sentence));
        }
        let apps = self.apps.borrow();
        let reporters =
            config.alerts.iter().filter(|_| !issues.is_empty()).filter_map(|(name, channel)| {
                let app = apps
                    .iter()
                    .find(|app| app.database_error().is_none() && channel.covers(&app.name));
                Some((name.clone(), app?.name.clone()))
            });
        Some(Outages { reporters: reporters.collect(), issues })
    }

    fn unreachable_databases(&self, channel: &Channel) -> Vec<Alert> {
        let mut found = Vec::new();
        for app in self.apps.borrow().iter().filter(|app| channel.covers(&app.name)) {
            let Some(cause) = app.database_error() else { continue };
            let sentence = say!(
                "the server on {host} cannot use the database of {app}: {cause}",
                host = gethostname::gethostname().display(),
                app = app.name,
                cause = cause,
            );
            let issue = Issue::new(Kind::Unreachable, "database", sentence);
            found.extend(alerts::for_channel(channel, Some(&app.name), &[issue]));
        }
        found
    }

    /// Checks that the lock service can be reached. A server takes no locks itself, so it connects
    /// only if an alert channel or the console would show the result.
    async fn probe_locks(&self, reachability: &Mutex<Reachability>) {
        let wanted_url = || -> Option<Secret> {
            let config = self.live.borrow();
            let is_wanted = config.alerts.values().any(|channel| channel.wants(Kind::Unreachable))
                || !config.access.accounts.is_empty();
            config.lock_url.clone().filter(|_| is_wanted)
        };
        loop {
            let url = wanted_url();
            let namespace = self.live.borrow().namespace.clone();
            let scope = LockScope { namespace, app: "taskbell".into(), ttl: PROBE_TTL };
            let locks = url.as_ref().and_then(|url| lock::open(url, scope).ok());
            while wanted_url() == url {
                let answer = match &locks {
                    Some(locks) => locks.is_free(&Name::fold("taskbell.probe")).await.map(|_| ()),
                    None => Ok(()),
                };
                *reachability.lock().unwrap() = Some(answer.map_err(|error| error.into_cause()));
                sleep(PROBE_INTERVAL).await;
            }
        }
    }
}
