//! The loop that alerts on one app's issues. Every server checks for them, and the state in the
//! app's database decides which server sends a message.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::alerts;
use super::alerts::{ChannelState, Dispatcher, Message};
use super::apps::AppStatus;
use super::outages::Outages;
use crate::config::{Config, LiveConfig};

const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// Used while an alert is firing, since fixing a row or starting a worker may cause no activity.
const FIRING_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_INTERVAL: Duration = Duration::from_secs(30);
/// The delay is this many times as long as a check took, so that checking a large backlog uses
/// little of the database's time.
const DELAY_FACTOR: u32 = 5;
const MAX_BUSY_INTERVAL: Duration = Duration::from_secs(10);
/// The delay before retrying an update that conflicted with another server's.
const CONFLICT_DELAY: Duration = Duration::from_millis(100);

/// What the alerting loops of all apps share.
#[derive(Clone)]
pub(crate) struct AlertContext {
    pub live: LiveConfig,
    /// `None` until the broker and the lock service have both been tried.
    pub outages: watch::Receiver<Option<Outages>>,
    pub dispatcher: Dispatcher,
}

/// `server` is the configuration at startup.
pub(crate) async fn run(
    app: &AppStatus,
    server: &Config,
    store: &Store,
    mut context: AlertContext,
) {
    let mut backoff = Backoff::new(&app.name, "check for alerts");
    let store = &Arc::new(store.clone());
    context.dispatcher.add_database(&app.name, store);
    // Each delivery is its own Tokio task, so that a channel that hangs blocks nothing else.
    let mut deliveries = JoinSet::new();
    loop {
        while deliveries.try_join_next().is_some() {}
        let config = context.live.borrow_and_update().clone();
        let outages = context.outages.borrow_and_update().clone();
        let is_covered = config.alerts.values().any(|channel| channel.covers(&app.name));
        let Some(outages) = outages.filter(|_| is_covered) else {
            context.changed().await;
            continue;
        };
        let began = Instant::now();
        let checked =
            check(app, server, store, &config, &outages, &context.dispatcher, &mut deliveries)
                .await;
        let max_delay = backoff.check(checked).unwrap_or(FIRING_INTERVAL);
        let min_delay = (began.elapsed() * DELAY_FACTOR).clamp(BUSY_INTERVAL, MAX_BUSY_INTERVAL);
        tokio::select! {
            () = app.activity.wait(min_delay, max_delay) => {}
            _ = async { tokio::join!(sleep(min_delay), context.changed()) } => {}
        }
    }
}

impl AlertContext {
    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.live.changed() => {}
            Ok(()) = self.outages.changed() => {}
            else => pending().await,
        }
    }
}

/// Starts the deliveries that are due. Returns the longest allowed delay before the next check.
async fn check(
    app: &AppStatus,
    server: &Config,
    store: &Store,
    config: &Arc<Config>,
    outages: &Outages,
    dispatcher: &Dispatcher,
    deliveries: &mut JoinSet<()>,
) -> Result<Duration, StoreError> {
    let mut expected = server.expectations(&app.name);
    expected.overdue_after = config.overdue_after;
    let issues = store.admin().issues(&expected).await?;
    let mut wait = IDLE_INTERVAL;
    for (name, channel) in config.alerts.iter().filter(|(_, channel)| channel.covers(&app.name)) {
        let mut found = alerts::for_channel(channel, Some(&app.name), &issues);
        let is_reporter = outages.reporters.get(name) == Some(&app.name);
        let update = |state: &mut ChannelState, now| {
            let shared = outages.alerts_for(channel, state, is_reporter);
            // Check often during an outage. Otherwise a server that can reach the service would
            // mark the alert as resolved.
            let is_urgent = !shared.is_empty();
            found.extend(shared);
            state.retain(|alert| channel.wants(alert.kind));
            state.observe(found, now);
            let wait = if state.is_empty() {
                IDLE_INTERVAL
            } else if is_urgent || state.has_pending_message() {
                BUSY_INTERVAL
            } else {
                FIRING_INTERVAL
            };
            (state.take_due(now), wait)
        };
        let (message, channel_wait) =
            store.admin().update_alerts(name, update).await?.unwrap_or((None, BUSY_INTERVAL));
        wait = wait.min(channel_wait);
        if let Some(message) = message {
            let backoff = Backoff::new(&app.name, "record an alert");
            deliveries.spawn(deliver(
                dispatcher.clone(),
                store.clone(),
                config.clone(),
                name.clone(),
                message,
                backoff,
            ));
        }
    }
    Ok(wait)
}

async fn deliver(
    dispatcher: Dispatcher,
    store: Store,
    config: Arc<Config>,
    name: String,
    message: Message,
    mut backoff: Backoff,
) {
    let delivery = dispatcher.deliver(&config, &name, &message).await;
    let record = |state: &mut ChannelState, now| state.record_delivery(&message, &delivery, now);
    loop {
        match backoff.check(store.admin().update_alerts(&name, record).await) {
            Ok(Some(())) => return,
            Ok(None) => sleep(CONFLICT_DELAY).await,
            Err(delay) => sleep(delay).await,
        }
    }
}
