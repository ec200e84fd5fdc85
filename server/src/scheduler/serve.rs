//! Connects to one app's database and runs all of the app's loops.

use std::sync::Arc;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{Store, StoreOptions};
use tracing::info;

use super::app::App;
use super::expire_leases::LeaseExpiry;
use super::heartbeat::Heartbeat;
use super::open_rounds::Opener;
use super::recover_runs::Recovery;
use super::roll_up::{self, Rollup};
use super::{keep_locks, periodic, purge, resume_bulks, retry_quarantined};
use crate::config::AppConfig;
use crate::monitoring::alerting::{self, AlertContext};

/// The size of the pool for opening rounds, expiring leases and recovering runs.
const CONNECTIONS: usize = 2;

/// Runs until it is aborted.
pub(super) async fn serve(app: Arc<App>, alert_context: AlertContext) {
    let mut store = connect(&app).await;
    let retrier = store.retrier(StoreOptions::new(1, app.server.lease));
    // Due tasks must not wait for a connection while the other loops' scans are slow.
    let for_opening = match store.keeps_dead_rows() {
        true => store.with_own_pool(StoreOptions::new(1, app.server.lease)),
        false => store.clone(),
    };
    info!(app = app.name, "serving app");
    tokio::join!(
        Opener::new(&app, &for_opening).run(),
        periodic::run(&app, Recovery::new(&app, &store)),
        periodic::run(&app, LeaseExpiry { app: &app, runs: store.runs() }),
        keep_locks::run(&app, store.runs()),
        retry_quarantined::run(&app, retrier),
        run_maintenance(&app, &store, alert_context)
    );
}

/// Runs the loops that no task waits for. They share one connection of their own.
async fn run_maintenance(app: &App, store: &Store, alert_context: AlertContext) {
    let store = store.with_own_pool(StoreOptions::new(1, app.server.lease));
    let roll_up_and_purge = async {
        let mut rollup = Rollup::new(app, &store);
        // Catch up first. After a long downtime, the purge would delete history not yet counted.
        while !rollup.catch_up().await {}
        tokio::join!(rollup.run(), purge::run(app, &store));
    };
    tokio::join!(
        periodic::run(app, Heartbeat { store: &store, redact: &app.config.redact }),
        roll_up_and_purge,
        roll_up::summarize(app, &store),
        resume_bulks::run(app, &store),
        app.status.metrics.keep_sampling(&store, &app.status.activity),
        alerting::run(&app.status, &app.server, &store, alert_context)
    );
}

/// Retries until the database can be used.
async fn connect(app: &App) -> Store {
    let AppConfig { database_url, column_time_zone, redact, .. } = &app.config;
    let options = StoreOptions::new(CONNECTIONS, app.server.lease);
    let mut backoff = Backoff::new(&app.name, "use the app's database");
    let open = || async {
        let opening = async {
            let store = Store::open(database_url, *column_time_zone, options).await?;
            *app.notifier.lock().unwrap() = store.notifier();
            // No round may open before the workers know what to hide.
            store.controls().update_redacted_keys(|_| redact.clone()).await?;
            Ok(store)
        };
        let opened = opening.await;
        app.status.record_health(&opened);
        opened
    };
    backoff.retry(open).await
}
