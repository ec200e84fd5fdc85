//! Alerts about one app. Every server looks, and the app's database decides which of them sends.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::alerts;
use super::alerts::Dispatcher;
use super::alerts::state::{Account, Message};
use super::outages::Outages;
use crate::config::{Config, Live};
use crate::scheduler::app::App;

const WHILE_BUSY: Duration = Duration::from_secs(2);
/// Mending a row or starting a worker may bring no activity.
const WHILE_CONCERNED: Duration = Duration::from_secs(10);
const WHILE_IDLE: Duration = Duration::from_secs(30);
/// Keeps the surveys of a large backlog to a small share of the database's time.
const PAUSE_FACTOR: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(10);
const RECORD_PAUSE: Duration = Duration::from_millis(100);

/// What an app's lookout follows, beside its database.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub live: Live,
    /// None until each service has been tried.
    pub outages: watch::Receiver<Option<Outages>>,
    pub dispatcher: Dispatcher,
}

pub(crate) async fn run(app: &App, store: &Store, mut around: Surroundings) {
    let mut backoff = Backoff::new(&app.name, "look for alerts");
    let store = &Arc::new(store.clone());
    around.dispatcher.add_database(&app.name, store);
    // Tasks of their own, so that a channel that hangs holds up nothing else.
    let mut deliveries = JoinSet::new();
    loop {
        while deliveries.try_join_next().is_some() {}
        let config = around.live.borrow_and_update().clone();
        let outages = around.outages.borrow_and_update().clone();
        let is_covered = config.alerts.values().any(|channel| channel.covers(&app.name));
        let Some(outages) = outages.filter(|_| is_covered) else {
            around.changed().await;
            continue;
        };
        let began = Instant::now();
        let looked = look(app, store, &config, &outages, &around.dispatcher, &mut deliveries).await;
        let longest = backoff.check(looked).unwrap_or(WHILE_CONCERNED);
        let least = (began.elapsed() * PAUSE_FACTOR).clamp(WHILE_BUSY, MAX_PAUSE);
        tokio::select! {
            () = app.activity.rest(least, longest) => {}
            _ = async { tokio::join!(sleep(least), around.changed()) } => {}
        }
    }
}

impl Surroundings {
    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.live.changed() => {}
            Ok(()) = self.outages.changed() => {}
            else => pending().await,
        }
    }
}

/// Starts the deliveries that are due, and gives the longest wait before the next look.
async fn look(
    app: &App,
    store: &Store,
    config: &Arc<Config>,
    outages: &Outages,
    dispatcher: &Dispatcher,
    deliveries: &mut JoinSet<()>,
) -> Result<Duration, StoreError> {
    let mut expected = app.server.expectations(&app.name);
    expected.overdue_after = config.overdue_after;
    let issues = store.admin().issues(&expected).await?;
    let mut wait = WHILE_IDLE;
    for (name, channel) in config.alerts.iter().filter(|(_, it)| it.covers(&app.name)) {
        let mut found = alerts::for_channel(channel, Some(&app.name), &issues);
        let is_reporter = outages.reporters.get(name) == Some(&app.name);
        let take = |account: &mut Account, now| {
            let shared = outages.to_tell(channel, account, is_reporter);
            // Often, since a server that does reach the service takes it for mended.
            let is_urgent = !shared.is_empty();
            found.extend(shared);
            account.keep_only(|alert| channel.wants(alert.kind));
            account.observe(found, now);
            let wait = match account.is_empty() {
                true => WHILE_IDLE,
                false if is_urgent || account.is_unsettled() => WHILE_BUSY,
                false => WHILE_CONCERNED,
            };
            (account.take(now), wait)
        };
        let (message, its_wait) =
            store.admin().update_alerts(name, take).await?.unwrap_or((None, WHILE_BUSY));
        wait = wait.min(its_wait);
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
    let record = |account: &mut Account, now| account.sent(&message, &delivery, now);
    loop {
        match backoff.check(store.admin().update_alerts(&name, record).await) {
            Ok(Some(())) => return,
            Ok(None) => sleep(RECORD_PAUSE).await,
            Err(pause) => sleep(pause).await,
        }
    }
}
