//! Alerts about the services that a server cannot reach.
//!
//! The broker and the lock service are reported through the first app whose database works, so
//! once for all apps and servers. What no database can record, each server tells from its memory.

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
use super::alerts::Dispatcher;
use super::alerts::state::{Account, Alert};
use crate::config::{Channel, Config, Live};
use crate::scheduler::Apps;

const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A call may take a third of it.
const PROBE_TTL: Duration = Duration::from_secs(12);

/// None until the service has been tried.
type Reach = Option<Result<(), String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Outages {
    /// Of the services that all apps share.
    pub issues: Vec<Issue>,
    /// The app that reports them, by channel.
    pub(crate) reporters: BTreeMap<String, String>,
}

impl Outages {
    /// An account that has begun to tell of an outage follows it to its end.
    pub(crate) fn to_tell(
        &self,
        channel: &Channel,
        account: &Account,
        is_reporter: bool,
    ) -> Vec<Alert> {
        let mut alerts = alerts::for_channel(channel, None, &self.issues);
        alerts.retain(|alert| is_reporter || account.has(alert));
        alerts
    }
}

pub(crate) struct Sentinel {
    pub live: Live,
    pub apps: watch::Receiver<Apps>,
    pub broker: Option<Arc<dyn Broker>>,
    pub outages: watch::Sender<Option<Outages>>,
    pub dispatcher: Dispatcher,
}

impl Sentinel {
    pub async fn run(self) {
        let locks = Mutex::new(None);
        tokio::join!(self.probe_locks(&locks), self.tell(&locks));
    }

    async fn tell(&self, locks: &Mutex<Reach>) {
        let (mut accounts, mut deliveries) = (BTreeMap::<String, Account>::new(), JoinSet::new());
        loop {
            let config = self.live.borrow().clone();
            let outages = self.outages(&config, locks.lock().unwrap().clone());
            self.outages.send_if_modified(|old| std::mem::replace(old, outages.clone()) != outages);

            accounts.retain(|name, _| config.alerts.contains_key(name));
            for (name, channel) in &config.alerts {
                let (account, now) = (accounts.entry(name.clone()).or_default(), Timestamp::now());
                let mut found = self.lost_databases(channel);
                if let Some(outages) = &outages {
                    found.extend(outages.to_tell(
                        channel,
                        account,
                        !outages.reporters.contains_key(name),
                    ));
                }
                let is_served = |app: &String| channel.covers(app) && config.apps.contains_key(app);
                account.keep_only(|it| {
                    channel.wants(it.kind) && it.app.as_ref().is_none_or(is_served)
                });
                account.observe(found, now);
                if let Some(message) = account.take(now) {
                    let (config, name) = (config.clone(), name.clone());
                    let dispatcher = self.dispatcher.clone();
                    deliveries.spawn(async move {
                        (dispatcher.deliver(&config, &name, &message).await, name, message)
                    });
                }
            }
            sleep(INTERVAL).await;
            while let Some(Ok((delivery, name, message))) = deliveries.try_join_next() {
                accounts.entry(name).or_default().sent(&message, &delivery, Timestamp::now());
            }
        }
    }

    fn outages(&self, config: &Config, locks: Reach) -> Option<Outages> {
        let broker =
            self.broker.as_ref().map_or(Some(Ok(())), |broker| broker.connection_state())?;
        let broker = broker.err().map(|cause| {
            (
                "broker",
                say!(
                    "the broker is unreachable, so tasks start a little later: {cause}",
                    cause = cause
                ),
            )
        });
        let locks = locks?.err().map(|cause| {
            (
                "locks",
                say!(
                    "the lock service is unreachable, so tasks with a mutex wait: {cause}",
                    cause = cause
                ),
            )
        });
        let issues = broker.into_iter().chain(locks);
        let issues: Vec<_> =
            issues.map(|(it, said)| Issue::new(Kind::Unreachable, it, said)).collect();
        let apps = self.apps.borrow();
        let reporters =
            config.alerts.iter().filter(|_| !issues.is_empty()).filter_map(|(name, channel)| {
                let app =
                    apps.0.values().find(|app| app.fault().is_none() && channel.covers(&app.name));
                Some((name.clone(), app?.name.clone()))
            });
        Some(Outages { reporters: reporters.collect(), issues })
    }

    fn lost_databases(&self, channel: &Channel) -> Vec<Alert> {
        let mut lost = Vec::new();
        for app in self.apps.borrow().0.values().filter(|app| channel.covers(&app.name)) {
            let Some(cause) = app.fault() else { continue };
            let sentence = say!(
                "the server on {host} cannot use the database of {app}: {cause}",
                host = gethostname::gethostname().display(),
                app = app.name,
                cause = cause,
            );
            let issue = Issue::new(Kind::Unreachable, "database", sentence);
            lost.extend(alerts::for_channel(channel, Some(&app.name), &[issue]));
        }
        lost
    }

    /// A server takes no locks, so it connects only to see that it can, and only if anyone asks.
    async fn probe_locks(&self, reach: &Mutex<Reach>) {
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
                    Some(locks) => {
                        locks.is_free(&Name::normalize("taskbell.probe")).await.map(drop)
                    }
                    None => Ok(()),
                };
                *reach.lock().unwrap() = Some(answer.map_err(|error| error.into_cause()));
                sleep(PROBE_INTERVAL).await;
            }
        }
    }
}
