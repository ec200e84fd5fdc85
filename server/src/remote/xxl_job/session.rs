//! A proxy for one executor, which claims runs while the executor answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use taskbell::remote::{RemoteRun, WorkerProxy};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::executor::Executor;

/// One proxy's work for an executor. A proxy that has stopped claiming cannot start again, so an
/// executor that recovers gets a new session.
pub struct Session {
    pub executor: Arc<Executor>,
    /// Set, with the cause, once the executor has not answered for a lease. Its jobs are then lost,
    /// unless it is stopping.
    pub unresponsive: SetOnce<String>,
    pub proxy: WorkerProxy,
    /// Cancelled when the proxy has stopped claiming.
    pub stopped: CancellationToken,
}

impl Session {
    pub fn new(executor: Arc<Executor>, proxy: WorkerProxy) -> Self {
        Self { executor, unresponsive: SetOnce::new(), proxy, stopped: CancellationToken::new() }
    }

    pub fn stop_claiming(&self) {
        self.proxy.stop_claiming();
        self.stopped.cancel();
    }

    /// Whether the run's lease, and any lock, are still being renewed.
    pub fn is_renewing(&self, run: &RemoteRun) -> bool {
        !self.proxy.time_left(run).is_zero()
    }

    /// Takes over the runs that nobody renews. The previous server may have started some just
    /// before it learned that it had lost the executor.
    pub async fn abandoned(&self) -> Vec<RemoteRun> {
        let app = &self.executor.app;
        sleep(app.lease() / 5).await;
        // The heartbeat logs database outages.
        let leased = app.store().runs().leased_to(self.proxy.id()).await.unwrap_or_default();
        let expiring = leased.iter().filter(|run| run.left < app.lease() / 2);
        let tokens: Vec<_> = expiring.map(|run| run.lease.token).collect();
        self.proxy.take_over(&tokens).await.unwrap_or_default()
    }

    /// Claims runs while the executor is registered and answers. Resolves when the executor has
    /// recovered after claiming has stopped.
    pub async fn watch(&self, mut strays: BTreeSet<i32>) {
        let executor = &self.executor;
        let app = &executor.app;
        let mut deadline = Instant::now() + app.lease();
        let mut cause = String::from("no reply");
        loop {
            let is_unresponsive = self.unresponsive.initialized();
            let beat = match is_unresponsive {
                // No deadline: it may restart while the jobs of its previous process are still
                // awaited.
                true => Ok(executor.client.beat().await),
                false => timeout_at(deadline, executor.client.beat()).await,
            };
            let Ok(beat) = beat else {
                self.stop_claiming();
                let _ =
                    self.unresponsive.set(format!("the executor has stopped answering: {cause}"));
                continue;
            };
            match beat {
                Ok(()) => {
                    executor.kill_all(&mut strays).await;
                    deadline = Instant::now() + app.lease();
                    match (executor.is_registered(), self.stopped.is_cancelled()) {
                        (true, true) => return,
                        (true, false) if strays.is_empty() => self.proxy.start_claiming(),
                        // Do not claim yet: killing a stray job would also kill its successor.
                        (true, false) => {}
                        (false, _) => self.stop_claiming(),
                    }
                }
                Err(error) => {
                    cause = error.to_string();
                    self.stop_claiming();
                }
            }
            sleep(app.poll_interval()).await;
        }
    }
}
