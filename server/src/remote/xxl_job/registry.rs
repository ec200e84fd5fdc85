//! The executors of one app that this server holds, and the callbacks for their jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell::remote::RemoteWorkers;
use taskbell_backends::backoff::{Backoff, should_log};
use taskbell_backends::store::StoreError;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::XxlJob;
use super::executor::Executor;
use super::protocol::Callback;
use crate::config::{AppConfig, XxlJobConfig};

const TICKS_PER_LEASE: u32 = 10;
const MAX_TICK: Duration = Duration::from_secs(1);
/// The share of a lease that a hold lasts. A dead server's must end well before its runs' leases.
const HOLD: f64 = 0.4;
/// For the callbacks that other servers take.
const CALLBACK_POLL: Duration = Duration::from_millis(200);

pub struct Roster {
    pub app: String,
    pub settings: XxlJobConfig,
    pub relay: Arc<RemoteWorkers>,
    /// By `log_id`. They are read only while some job listens.
    pub callbacks: watch::Sender<HashMap<u64, Callback>>,
}

/// By address.
type Attended = HashMap<String, (Arc<Executor>, AbortOnDropHandle<()>)>;

pub(super) async fn keep(
    xxl_job: Arc<XxlJob>,
    app: String,
    config: AppConfig,
    settings: XxlJobConfig,
) {
    let mut backoff = Backoff::new(&app, "serve XXL-JOB executors");
    let relay = loop {
        match backoff.check(xxl_job.relays.of(&app, &config).await) {
            Ok(relay) => break relay,
            Err(pause) => sleep(pause).await,
        }
    };
    let news = xxl_job.news(&app);
    let roster = Arc::new(Roster { app, settings, relay, callbacks: watch::Sender::default() });
    let holding = async {
        let mut attended = Attended::new();
        loop {
            let _ = backoff.check(roster.hold(&xxl_job.server, &mut attended).await);
            let _ = timeout(roster.tick(), news.of_executors.notified()).await;
        }
    };
    tokio::select! {
        () = holding => {}
        () = roster.keep_reading_callbacks(&news.of_callbacks) => {}
    }
}

impl Roster {
    pub fn lease(&self) -> Duration {
        self.relay.lease()
    }

    /// How often holds are renewed, and executors are asked how they do.
    pub fn tick(&self) -> Duration {
        (self.lease() / TICKS_PER_LEASE).min(MAX_TICK)
    }

    async fn hold(
        self: &Arc<Self>,
        server: &str,
        attended: &mut Attended,
    ) -> Result<(), StoreError> {
        let store = self.relay.store();
        let held = store.admin().hold_executors(server, self.lease().mul_f64(HOLD)).await?;
        attended.retain(|address, (executor, _)| {
            held.iter().any(|row| row.address == *address && row.name == executor.name)
        });
        for row in held {
            if let Some((executor, attending)) = attended.get(&row.address) {
                executor.update(&row);
                if !attending.is_finished() {
                    continue;
                }
            } else {
                match Executor::new(self.clone(), &row).map(Arc::new) {
                    Ok(executor) => {
                        let attending = tokio::spawn(executor.clone().attend());
                        attended.insert(row.address, (executor, AbortOnDropHandle::new(attending)));
                        continue;
                    }
                    Err(error) => self.warn_of(&row.address, &error.to_string()),
                }
            }
            // Another server may have better luck with it.
            attended.remove(&row.address);
            store.admin().release_executor(&row.address, server).await?;
        }
        Ok(())
    }

    pub fn warn_of(&self, executor: &str, cause: &str) {
        if should_log(&[&self.app, "executor", executor]) {
            warn!(app = self.app, executor, cause, "cannot call an XXL-JOB executor");
        }
    }

    async fn keep_reading_callbacks(&self, news: &Notify) {
        let mut backoff = Backoff::new(&self.app, "read executors' callbacks");
        loop {
            let _ = timeout(CALLBACK_POLL, news.notified()).await;
            if self.callbacks.receiver_count() > 0
                && let Ok(callbacks) =
                    backoff.check(self.relay.store().admin().callbacks::<Callback>().await)
            {
                let by_id = callbacks.into_iter().map(|callback| (callback.log_id, callback));
                self.callbacks.send_replace(by_id.collect());
            }
        }
    }
}
