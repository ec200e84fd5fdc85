//! Runs a ping task end to end: through the database, server, broker, worker and lock service.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use taskbell::{Client, Ended, HandlerOptions, Schedule, Worker};
use taskbell_backends::broker;
use taskbell_backends::store::Store;
use taskbell_core::route::Route;
use taskbell_core::run::{RunState, Via};
use taskbell_core::time;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::context::{AppContext, DOCTOR_CANARY};
use super::result::{CheckResult, Status, with_timeout};
use super::workers::lock_wait;
use crate::config::PING;
use crate::logging::one_line;

const CHECK: &str = "ping";
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A ping is repeated because one message can be slow, for example when its queue is new.
const MAX_PINGS: usize = 3;

struct Ping<'a> {
    context: &'a AppContext<'a>,
    store: &'a Store,
    client: Client,
    route: Route,
    sent: Vec<String>,
    worker_id: Option<String>,
}

pub async fn check(context: &AppContext<'_>, store: &Store, is_granted: bool) -> CheckResult {
    if !is_granted {
        let remedy =
            "run the doctor with the workers' database_url, if that may INSERT and DELETE in Task";
        return CheckResult::warning(CHECK, "not sent, as this account cannot be a worker", remedy);
    }
    let AppContext { config, name, app, timeout, .. } = *context;
    let trying = async {
        let client = with_timeout(timeout, Client::connect(config.settings(name, app))).await;
        let mut ping = Ping {
            context,
            store,
            client: client.map_err(|cause| anyhow!(cause))?,
            route: Route::new(PING, Some(DOCTOR_CANARY)),
            sent: Vec::new(),
            worker_id: None,
        };
        let result = ping.run_with_worker().await;
        let cleaned = ping.clean_up().await;
        result.and_then(|result| cleaned.map(|()| result))
    };
    trying.await.unwrap_or_else(|error| {
        CheckResult::failed(
            CHECK,
            one_line(&error),
            "fix that, and any problem that the other checks found",
        )
    })
}

impl Ping<'_> {
    async fn run_with_worker(&mut self) -> Result<CheckResult> {
        let AppContext { timeout, interrupted, .. } = *self.context;
        let worker =
            Worker::builder(self.client.clone(), Arc::new(())).canary(DOCTOR_CANARY).slots(1);
        let worker = worker.handle_raw(PING, HandlerOptions::new(), |_, _| async { Ok(()) });
        let stop = CancellationToken::new();
        let working = worker.shutdown_grace(Duration::ZERO).build()?.run_until(stop.cancelled());
        tokio::pin!(working);
        let result = tokio::select! {
            Err(error) = &mut working => return Err(anyhow!("its worker cannot start: {error}")),
            result = self.send_pings() => result,
            () = interrupted.cancelled() => {
                Ok(CheckResult::failed(CHECK, "interrupted", "run it again"))
            }
        };
        stop.cancel();
        let _ = tokio::time::timeout(timeout, working).await;
        result
    }

    async fn send_pings(&mut self) -> Result<CheckResult> {
        let joined = with_timeout(self.context.timeout, self.wait_for_worker()).await;
        joined.map_err(|cause| anyhow!("its worker cannot start: {cause}"))?;
        let snapshot = self.store.controls().snapshot().await?;
        if snapshot.controls.holds(&self.route.task_type) {
            let message = "not sent, as the app or the ping's type is on hold";
            return Ok(CheckResult::warning(CHECK, message, "end the hold"));
        }
        if !snapshot.is_served(&self.route) {
            return Ok(CheckResult::warning(
                CHECK,
                "not sent, as this host is drained",
                "enable it",
            ));
        }
        loop {
            let (result, was_parked) = self.send().await?;
            if !should_ping_again(result.status, was_parked) || self.sent.len() == MAX_PINGS {
                return Ok(result);
            }
        }
    }

    async fn wait_for_worker(&mut self) -> Result<()> {
        while self.worker_id.is_none() {
            sleep(POLL_INTERVAL).await;
            let live =
                self.store.workers().list().await?.into_iter().filter(|worker| worker.is_alive);
            let ours = live.map(|worker| worker.registration).find(|worker| {
                worker.canary == self.route.canary && worker.pid == std::process::id()
            });
            self.worker_id = ours.map(|worker| worker.id);
        }
        Ok(())
    }

    /// Also returns whether the ping had to wait for its mutex.
    async fn send(&mut self) -> Result<(CheckResult, bool)> {
        let AppContext { config, name, timeout, .. } = *self.context;
        let id = format!("taskbell.doctor.{}", Uuid::now_v7());
        self.sent.push(id.clone());
        let draft = self.client.schedule_raw(PING, (), Schedule::now()).id(&id).priority(4);
        let draft = draft.canary(DOCTOR_CANARY).mutex(format!("taskbell.doctor.{name}"));
        with_timeout(timeout, draft.save())
            .await
            .map_err(|cause| anyhow!("cannot insert it: {cause}"))?;

        let lock_wait = lock_wait(self.context).await;
        let deadline = Instant::now() + config.poll_interval + timeout + lock_wait;
        let mut furthest = None;
        let mut was_parked = false;
        while Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            let (run, ending) = self.store.admin().locate_ping(&id).await?;
            if let Some(ending) = ending.filter(|ending| ending.outcome == Ended::Succeeded) {
                let took =
                    time::between(ending.scheduled_at.unwrap_or(ending.ended_at), ending.ended_at);
                let via = ending.holder.map_or(Via::Sweep, |holder| holder.via);
                return Ok((arrived(via, took, config.broker_url.is_some()), was_parked));
            }
            // A parked run is queued and claimed again every second, so remember that it was
            // parked.
            was_parked |= run.as_ref().is_some_and(|run| run.state == RunState::Parked);
            furthest = run.map(|run| run.state).or(furthest);
        }
        Ok((stuck(if was_parked { Some(RunState::Parked) } else { furthest }, name), was_parked))
    }

    async fn clean_up(&self) -> Result<()> {
        let AppContext { config, name, timeout, .. } = *self.context;
        for id in &self.sent {
            let forgotten = self.store.admin().delete_ping(id).await;
            forgotten.map_err(|error| anyhow!("cannot delete the task {id}: {error}"))?;
        }
        let Some(worker) = &self.worker_id else { return Ok(()) };
        // Ignore these errors: servers remove the row eventually, and the broker has its own check.
        let _ = self.store.admin().delete_worker(worker).await;
        if let Some(url) = &config.broker_url {
            let routes = [self.route.to_worker(worker), self.route.clone()];
            let queues = routes.map(|route| route.queue_name(&config.namespace, name));
            let _ = tokio::time::timeout(timeout, broker::delete_queues(url, &queues)).await;
        }
        Ok(())
    }
}

/// One lost message may be chance. After a wait for the lock, a message that arrived may have been
/// this worker's own.
fn should_ping_again(status: Status, was_parked: bool) -> bool {
    status == Status::Warning || (status == Status::Ok && was_parked)
}

fn arrived(via: Via, took: Duration, has_broker: bool) -> CheckResult {
    let message = format!("it came by {} and was done in {} ms", via.as_str(), took.as_millis());
    if via == Via::Queue || !has_broker {
        return CheckResult::ok(CHECK, message);
    }
    let remedy = "its message was lost; check the broker, and that the server has this broker_url, \
                  namespace and name for the app";
    CheckResult::warning(CHECK, message, remedy)
}

fn stuck(state: Option<RunState>, app: &str) -> CheckResult {
    let (place, remedy) = match state {
        None => (
            "no server opened its round",
            format!("start `taskbell server` with [apps.{app}] on this database, or read its log"),
        ),
        Some(RunState::Parked | RunState::Leased) => (
            "a worker claimed it, but did not get its mutex or could not finish it",
            "check the lock service; TASKBELL_LOG=info shows the worker's log".into(),
        ),
        Some(_) => (
            "a server opened its round, but no worker ran it",
            "TASKBELL_LOG=info shows the worker's log".into(),
        ),
    };
    CheckResult::failed(CHECK, format!("it is stuck: {place}"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ping_that_waited_for_its_mutex_does_not_prove_that_messages_arrive() {
        assert!(should_ping_again(Status::Ok, true));
        assert!(!should_ping_again(Status::Ok, false));
        assert!(should_ping_again(Status::Warning, false));
    }
}
