//! One executor that this server holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use taskbell::Error;
use taskbell::remote::{Identity, RemoteRun};
use taskbell_backends::store::Leased;
use taskbell_backends::store::admin::RegisteredExecutor;
use taskbell_core::name::{Name, digest};

use super::WORKER_PREFIX;
use super::app::XxlJobApp;
use super::client::{CallError, ExecutorClient};
use super::protocol::{job_id, job_id_of};
use super::stopping::Stopping;

const ID_SUFFIX_CHARS: usize = 10;

pub struct Executor {
    pub app: Arc<XxlJobApp>,
    pub client: ExecutorClient,
    pub name: String,
    pub stopping: Stopping,
    /// The executor's worker identity, which is the same on every server.
    pub identity: Identity,
    is_registered: AtomicBool,
}

impl Executor {
    pub fn new(app: Arc<XxlJobApp>, row: &RegisteredExecutor) -> anyhow::Result<Self> {
        // The list of allowed addresses may have changed since the executor registered.
        let address = app.settings.allow(&row.address).map_err(anyhow::Error::msg)?;
        let suffix = digest(&[&row.address, Name::fold(&row.name).as_str()]);
        let identity = Identity::new(address.authority(), 0, &suffix[..ID_SUFFIX_CHARS]);
        let id = format!("{WORKER_PREFIX}{}-{}", identity.host, &suffix[..ID_SUFFIX_CHARS]);
        let executor = Self {
            client: ExecutorClient::new(address, &row.name, &app.settings.access_token)?,
            app,
            name: row.name.clone(),
            identity: Identity { id, ..identity },
            is_registered: AtomicBool::default(),
            stopping: Stopping::default(),
        };
        executor.update(row);
        Ok(executor)
    }

    pub fn update(&self, row: &RegisteredExecutor) {
        self.is_registered.store(row.is_registered, Ordering::Relaxed);
        self.stopping.set(row.is_stopping);
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Ordering::Relaxed)
    }

    /// The ids of the jobs that the executor may still be running although it has lost their runs.
    pub async fn strays(
        &self,
        leased: &[Leased],
        kept: &[RemoteRun],
    ) -> Result<BTreeSet<i32>, Error> {
        let lost = self.app.store().admin().lost_by(&self.identity.id).await?;
        let runs = lost.iter().chain(leased.iter().map(|leased| &leased.lease.run));
        let mut strays: BTreeSet<_> = runs.map(|run| job_id(&run.task_id, run.shard)).collect();
        for run in kept {
            strays.remove(&job_id_of(run));
        }
        Ok(strays)
    }

    /// Kills the jobs and removes them from the set. It stops at the first failure, because the
    /// executor may be gone. Jobs whose kill was not sent stay in the set.
    pub async fn kill_all(&self, jobs: &mut BTreeSet<i32>) {
        while let Some(job) = jobs.pop_first() {
            let Err(error) = self.client.kill(job).await else { continue };
            if matches!(error, CallError::NotSent(_)) {
                jobs.insert(job);
            }
            return;
        }
    }
}
