//! Keeps the locks of detached attempts that have no worker.
//!
//! `TaskRun` keeps the app's own runs from such an attempt's mutex. Other apps see only the lock.

use std::sync::Arc;

use anyhow::Result;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::{self, LockScope, Locks};
use taskbell_backends::store::{RunStore, Unattended};
use taskbell_core::secret::Secret;
use tokio::time::sleep;

use super::app::App;

struct Keeper<'a> {
    app: &'a App,
    runs: &'a RunStore,
    url: &'a Secret,
    unattended: Unattended,
    /// Opened when it is first needed.
    locks: Option<Arc<dyn Locks>>,
}

/// Runs until it is dropped. Without a lock service, no other app shares the mutexes.
pub(super) async fn run(app: &App, runs: &RunStore) {
    let Some(url) = &app.server.lock_url else { return };
    let mut keeper = Keeper { app, runs, url, unattended: Unattended::default(), locks: None };
    let mut backoff = Backoff::new(&app.name, "keep the locks of runs that have no worker");
    loop {
        runs.until_detached_locks().await;
        let _ = backoff.check(keeper.check().await);
        sleep(Unattended::interval(app.server.lease)).await;
    }
}

impl Keeper<'_> {
    /// Taking a lock over also extends it. So servers keep no state, and any of them may go next.
    async fn check(&mut self) -> Result<()> {
        let (_, unattended) = self.unattended.check(self.runs).await?;
        for run in unattended {
            let Some(before) = run.lock else { continue };
            let locks = self.locks()?;
            let taken_over = locks.take_over(&before).await?;
            let is_new = taken_over.is_none();
            // The lock service may have lost the lock, or its last owner was not recorded.
            let held = if is_new { locks.try_lock(&before.mutex).await? } else { taken_over };
            let Some(held) = held else { continue };
            let record = || self.runs.move_lock(&run.row.lease, &before, &held);
            if !Backoff::new(&self.app.name, "record a lock's owner").retry(record).await && is_new
            {
                locks.release(&held).await?;
            }
        }
        Ok(())
    }

    fn locks(&mut self) -> Result<Arc<dyn Locks>> {
        if let Some(locks) = &self.locks {
            return Ok(locks.clone());
        }
        let App { name, server, .. } = self.app;
        let scope =
            LockScope { namespace: server.namespace.clone(), app: name.clone(), ttl: server.lease };
        Ok(self.locks.insert(lock::open(self.url, scope)?).clone())
    }
}
