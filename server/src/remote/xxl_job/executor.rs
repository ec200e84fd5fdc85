//! Standing in for one executor, for as long as it answers or has jobs.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use taskbell::remote::{Identity, Profile, RemoteRun, WorkerProxy};
use taskbell::{Error, HandlerOptions};
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Leased;
use taskbell_backends::store::admin::RegisteredExecutor;
use taskbell_core::name::{Name, digest};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Miss};
use super::protocol::job_id;
use super::registry::Roster;
use super::stopping::Stopping;
use super::{WORKER_PREFIX, job};

const MARK_CHARS: usize = 10;

pub struct Executor {
    pub roster: Arc<Roster>,
    pub calls: Calls,
    pub name: String,
    pub stopping: Stopping,
    /// The same on every server.
    identity: Identity,
    is_registered: AtomicBool,
}

/// One stand-in's time with an executor. One that has stopped taking runs cannot start again.
pub struct Shift {
    pub executor: Arc<Executor>,
    /// Why its jobs are lost, unless it is stopping, once it has been silent for a lease.
    pub silence: SetOnce<String>,
    stand_in: WorkerProxy,
    stopped: CancellationToken,
}

impl Executor {
    pub fn new(roster: Arc<Roster>, row: &RegisteredExecutor) -> anyhow::Result<Self> {
        // The list may have changed since it registered.
        let address = roster.settings.allow(&row.address).map_err(anyhow::Error::msg)?;
        let mark = digest(&[&row.address, Name::normalize(&row.name).as_str()]);
        let identity = Identity::new(address.authority(), 0, &mark[..MARK_CHARS]);
        let id = format!("{WORKER_PREFIX}{}-{}", identity.host, &mark[..MARK_CHARS]);
        let executor = Self {
            calls: Calls::new(address, &row.name, &roster.settings.access_token)?,
            roster,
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

    fn is_registered(&self) -> bool {
        self.is_registered.load(Ordering::Relaxed)
    }

    /// Ends once it has no jobs, and either has left or does not answer.
    pub async fn attend(self: Arc<Self>) {
        let mut backoff = Backoff::new(&self.roster.app, "stand in for an XXL-JOB executor");
        while !matches!(backoff.check(self.serve().await), Ok(false)) {
            sleep(self.roster.tick()).await;
        }
    }

    /// False if there was nothing to do.
    async fn serve(self: &Arc<Self>) -> Result<bool, Error> {
        let leased = self.roster.relay.store().runs().leased_to(&self.identity.id).await?;
        if leased.is_empty() {
            if !self.is_registered() {
                let mut strays = self.strays(&[], &[]).await?;
                self.kill_all(&mut strays).await;
                return Ok(false);
            }
            // pyxxl registers just before it listens, so only a second miss is worth a warning.
            if self.calls.beat().await.is_err() {
                sleep(self.roster.tick()).await;
                if let Err(miss) = self.calls.beat().await {
                    self.roster.warn_of(self.calls.address(), &miss.to_string());
                    return Ok(false);
                }
            }
        }
        self.work_a_shift(&leased).await.map(|()| true)
    }

    async fn work_a_shift(self: &Arc<Self>, leased: &[Leased]) -> Result<(), Error> {
        let relay = self.roster.relay.clone();
        relay.store().admin().forget_dead_worker(&self.identity.id).await?;
        let profile = Profile {
            identity: self.identity.clone(),
            types: vec![(self.name.clone(), HandlerOptions::new())],
            canary: None,
            slots: self.roster.settings.slots,
        };
        let (stand_in, mut runs) = WorkerProxy::join(relay, profile).await?;
        let tokens: Vec<_> = leased.iter().map(|it| it.lease.token).collect();
        let adopted = stand_in.adopt(&tokens).await?;
        let strays = self.strays(leased, &adopted).await?;

        let (silence, stopped) = Default::default();
        let shift = Arc::new(Shift { executor: self.clone(), silence, stand_in, stopped });
        let mut jobs: JoinSet<()> =
            adopted.into_iter().map(|run| job::resume(shift.clone(), run)).collect();
        let mut recovery = pin!(shift.watch(strays));
        let mut abandoned = Box::pin(shift.abandoned());
        loop {
            tokio::select! {
                biased;
                Some(_) = jobs.join_next() => {}
                () = shift.stopped.cancelled(), if jobs.is_empty() => {
                    drop(runs);
                    shift.stand_in.sign_off().await;
                    return Ok(());
                }
                () = &mut recovery => {
                    // The next shift adopts them.
                    jobs.shutdown().await;
                    return Ok(());
                }
                adopted = &mut abandoned => {
                    for run in adopted {
                        jobs.spawn(job::resume(shift.clone(), run));
                    }
                    abandoned.set(shift.abandoned());
                }
                Some(run) = runs.next() => drop(jobs.spawn(job::start(shift.clone(), run))),
            }
        }
    }

    /// The jobs that it may still be running, though their runs are no longer its own.
    async fn strays(&self, leased: &[Leased], kept: &[RemoteRun]) -> Result<BTreeSet<i32>, Error> {
        let lost = self.roster.relay.store().admin().lost_by(&self.identity.id).await?;
        let runs = lost.iter().chain(leased.iter().map(|it| &it.lease.run));
        let mut strays: BTreeSet<_> = runs.map(|run| job_id(&run.task_id, run.shard)).collect();
        for run in kept {
            strays.remove(&job::id_of(run));
        }
        Ok(strays)
    }

    /// Stops at a miss, as the executor may be gone, and leaves the jobs that it was not told of.
    async fn kill_all(&self, jobs: &mut BTreeSet<i32>) {
        while let Some(job) = jobs.pop_first() {
            let Err(miss) = self.calls.kill(job).await else { continue };
            if matches!(miss, Miss::Unreached(_)) {
                jobs.insert(job);
            }
            return;
        }
    }
}

impl Shift {
    pub fn stop_taking(&self) {
        self.stand_in.stop_taking();
        self.stopped.cancel();
    }

    /// Whether the run's lease, and any lock, are still being renewed.
    pub fn is_sure_of(&self, run: &RemoteRun) -> bool {
        !self.stand_in.sure_for(run).is_zero()
    }

    /// Adopts the runs that nobody renews. The server before this one can have started some in the
    /// moment before it learnt that the executor had passed on.
    async fn abandoned(&self) -> Vec<RemoteRun> {
        let roster = &self.executor.roster;
        sleep(roster.lease() / 5).await;
        // The heartbeat reports a database that is down.
        let leased =
            roster.relay.store().runs().leased_to(self.stand_in.id()).await.unwrap_or_default();
        let waning = leased.iter().filter(|it| it.left < roster.lease() / 2);
        let tokens: Vec<_> = waning.map(|it| it.lease.token).collect();
        self.stand_in.adopt(&tokens).await.unwrap_or_default()
    }

    /// Takes runs while the executor is registered and answers. Resolves if it has stopped taking
    /// them, and the executor is fit again.
    async fn watch(&self, mut strays: BTreeSet<i32>) {
        let (executor, roster) = (&self.executor, &self.executor.roster);
        let mut deadline = Instant::now() + roster.lease();
        let mut cause = String::from("no reply");
        loop {
            let is_silent = self.silence.initialized();
            let beat = match is_silent {
                // It may come back while jobs of its last process are still awaited.
                true => Ok(executor.calls.beat().await),
                false => timeout_at(deadline, executor.calls.beat()).await,
            };
            let Ok(beat) = beat else {
                self.stop_taking();
                let _ = self.silence.set(format!("the executor has stopped answering: {cause}"));
                continue;
            };
            match beat {
                Ok(()) => {
                    executor.kill_all(&mut strays).await;
                    deadline = Instant::now() + roster.lease();
                    match (executor.is_registered(), self.stopped.is_cancelled()) {
                        (true, true) => return,
                        (true, false) if strays.is_empty() => self.stand_in.take_runs(),
                        // A stray's kill would end its successor too.
                        (true, false) => {}
                        (false, _) => self.stop_taking(),
                    }
                }
                Err(miss) => {
                    cause = miss.to_string();
                    self.stop_taking();
                }
            }
            sleep(roster.tick()).await;
        }
    }
}
