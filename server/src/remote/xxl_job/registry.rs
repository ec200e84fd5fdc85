//! Holds one app's executors for this server, and polls the callbacks for their jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::StoreError;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::app::XxlJobApp;
use super::executor::Executor;
use super::protocol::Callback;
use super::{XxlJob, serve};
use crate::config::{AppConfig, XxlJobConfig};

/// How long this server's hold on an executor lasts, as a share of a lease. A dead server's hold
/// must expire well before its runs' leases.
const HOLD_SHARE: f64 = 0.4;
/// How often to poll for callbacks that other servers have received.
const CALLBACK_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Each executor that this server holds, and the task that serves it, by address.
type Served = HashMap<String, (Arc<Executor>, AbortOnDropHandle<()>)>;

pub(super) async fn run(
    xxl_job: Arc<XxlJob>,
    app: String,
    config: AppConfig,
    settings: XxlJobConfig,
) {
    let mut backoff = Backoff::new(&app, "serve XXL-JOB executors");
    let remote = backoff.retry(|| xxl_job.connections.connect(&app, &config)).await;
    let wake_ups = xxl_job.wake_ups(&app);
    let app =
        Arc::new(XxlJobApp { name: app, settings, remote, callbacks: watch::Sender::default() });
    let holding = async {
        let mut served = Served::new();
        loop {
            let _ = backoff.check(hold_executors(&app, &xxl_job.server, &mut served).await);
            let _ = timeout(app.poll_interval(), wake_ups.executors.notified()).await;
        }
    };
    tokio::select! {
        () = holding => {}
        () = poll_callbacks(&app, &wake_ups.callbacks) => {}
    }
}

/// Renews this server's holds, starts serving new executors, and releases those that are done.
async fn hold_executors(
    app: &Arc<XxlJobApp>,
    server: &str,
    served: &mut Served,
) -> Result<(), StoreError> {
    let store = app.store();
    let held = store.admin().hold_executors(server, app.lease().mul_f64(HOLD_SHARE)).await?;
    served.retain(|address, (executor, _)| {
        held.iter().any(|row| row.address == *address && row.name == executor.name)
    });
    for row in held {
        if let Some((executor, serving)) = served.get(&row.address) {
            executor.update(&row);
            if !serving.is_finished() {
                continue;
            }
        } else {
            match Executor::new(app.clone(), &row).map(Arc::new) {
                Ok(executor) => {
                    let serving = tokio::spawn(serve::run(executor.clone()));
                    served.insert(row.address, (executor, AbortOnDropHandle::new(serving)));
                    continue;
                }
                Err(error) => app.warn_unreachable(&row.address, &error.to_string()),
            }
        }
        // Release the executor, because another server may be able to reach it.
        served.remove(&row.address);
        store.admin().release_executor(&row.address, server).await?;
    }
    Ok(())
}

async fn poll_callbacks(app: &XxlJobApp, wake_ups: &Notify) {
    let mut backoff = Backoff::new(&app.name, "read executors' callbacks");
    loop {
        let _ = timeout(CALLBACK_POLL_INTERVAL, wake_ups.notified()).await;
        if app.callbacks.receiver_count() > 0
            && let Ok(callbacks) = backoff.check(app.store().admin().callbacks::<Callback>().await)
        {
            let by_id = callbacks.into_iter().map(|callback| (callback.log_id, callback));
            app.callbacks.send_replace(by_id.collect());
        }
    }
}
