//! Serves one executor for as long as it answers or has jobs.

use std::pin::pin;
use std::sync::Arc;

use taskbell::remote::{Profile, WorkerProxy};
use taskbell::{Error, HandlerOptions};
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Leased;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::executor::Executor;
use super::job;
use super::session::Session;

/// Runs sessions for the executor. Returns once it has no jobs, and has either left or stopped
/// answering.
pub async fn run(executor: Arc<Executor>) {
    let mut backoff = Backoff::new(&executor.app.name, "serve an XXL-JOB executor");
    while !matches!(backoff.check(serve_once(&executor).await), Ok(false)) {
        sleep(executor.app.poll_interval()).await;
    }
}

/// Returns false if there was nothing to do.
async fn serve_once(executor: &Arc<Executor>) -> Result<bool, Error> {
    let leased = executor.app.store().runs().leased_to(&executor.identity.id).await?;
    if leased.is_empty() {
        if !executor.is_registered() {
            let mut strays = executor.strays(&[], &[]).await?;
            executor.kill_all(&mut strays).await;
            return Ok(false);
        }
        // pyxxl registers just before it listens, so warn only after a second failure.
        if executor.client.beat().await.is_err() {
            sleep(executor.app.poll_interval()).await;
            if let Err(error) = executor.client.beat().await {
                executor.app.warn_unreachable(executor.client.address(), &error.to_string());
                return Ok(false);
            }
        }
    }
    run_session(executor, &leased).await.map(|()| true)
}

async fn run_session(executor: &Arc<Executor>, leased: &[Leased]) -> Result<(), Error> {
    let remote = executor.app.remote.clone();
    remote.store().admin().delete_dead_worker(&executor.identity.id).await?;
    let profile = Profile {
        identity: executor.identity.clone(),
        types: vec![(executor.name.clone(), HandlerOptions::new())],
        before_round: Vec::new(),
        after_round: Vec::new(),
        canary: None,
        slots: executor.app.settings.slots,
    };
    let (proxy, mut runs) = WorkerProxy::join(remote, profile).await?;
    let tokens: Vec<_> = leased.iter().map(|run| run.lease.token).collect();
    let taken_over = proxy.take_over(&tokens).await?;
    let strays = executor.strays(leased, &taken_over).await?;

    let session = Arc::new(Session::new(executor.clone(), proxy));
    let mut jobs: JoinSet<()> =
        taken_over.into_iter().map(|run| job::resume(session.clone(), run)).collect();
    let mut recovery = pin!(session.watch(strays));
    let mut abandoned = Box::pin(session.abandoned());
    loop {
        tokio::select! {
            biased;
            Some(_) = jobs.join_next() => {}
            () = session.stopped.cancelled(), if jobs.is_empty() => {
                drop(runs);
                session.proxy.unregister().await;
                return Ok(());
            }
            () = &mut recovery => {
                // The next session takes over these jobs.
                jobs.shutdown().await;
                return Ok(());
            }
            taken_over = &mut abandoned => {
                for run in taken_over {
                    jobs.spawn(job::resume(session.clone(), run));
                }
                abandoned.set(session.abandoned());
            }
            Some(run) = runs.next() => {
                jobs.spawn(job::start(session.clone(), run));
            }
        }
    }
}
