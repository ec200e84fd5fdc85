//! A task that goes all the way round: database, server, broker, worker and lock service.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use taskbell::{Client, Ended, HandlerOptions, Schedule, Worker};
use taskbell_backends::broker;
use taskbell_backends::store::Store;
use taskbell_core::run::route::Route;
use taskbell_core::run::{RunState, Via};
use taskbell_core::time;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::app::Patient;
use super::finding::{Finding, Status, within};
use crate::config::PING;
use crate::logging::one_line;

/// Keeps the doctor's pings and its worker apart from the app's.
pub const VERSION: &str = "taskbell-doctor";
const CHECK: &str = "ping";
const POLL: Duration = Duration::from_millis(25);
/// A message can be slow once, as when its queue is new.
const TRIES: usize = 3;

struct Ping<'a> {
    patient: &'a Patient<'a>,
    store: &'a Store,
    client: Client,
    route: Route,
    sent: Vec<String>,
    worker_id: Option<String>,
}

pub async fn check(patient: &Patient<'_>, store: &Store, is_granted: bool) -> Finding {
    if !is_granted {
        let remedy =
            "run the doctor with the workers' database_url, if that may INSERT and DELETE in Task";
        return Finding::warning(CHECK, "not sent, as this account cannot be a worker", remedy);
    }
    let Patient { config, name, app, patience, .. } = *patient;
    let trying = async {
        let client = within(patience, Client::connect(config.settings(name, app))).await;
        let mut ping = Ping {
            patient,
            store,
            client: client.map_err(|cause| anyhow!(cause))?,
            route: Route::new(PING, Some(VERSION)),
            sent: Vec::new(),
            worker_id: None,
        };
        let finding = ping.with_a_worker().await;
        let cleaned = ping.clean_up().await;
        finding.and_then(|finding| cleaned.map(|()| finding))
    };
    trying.await.unwrap_or_else(|error| {
        Finding::failed(CHECK, one_line(&error), "mend that, and what the other checks found")
    })
}

impl Ping<'_> {
    async fn with_a_worker(&mut self) -> Result<Finding> {
        let Patient { patience, interrupted, .. } = *self.patient;
        let worker = Worker::builder(self.client.clone(), Arc::new(())).canary(VERSION).slots(1);
        let worker = worker.handle_raw(PING, HandlerOptions::new(), |_, _| async { Ok(()) });
        let stop = CancellationToken::new();
        let working = worker.shutdown_grace(Duration::ZERO).build()?.run_until(stop.cancelled());
        tokio::pin!(working);
        let finding = tokio::select! {
            Err(error) = &mut working => return Err(anyhow!("its worker cannot start: {error}")),
            finding = self.travel() => finding,
            () = interrupted.cancelled() => Ok(Finding::failed(CHECK, "interrupted", "run it again")),
        };
        stop.cancel();
        let _ = timeout(patience, working).await;
        finding
    }

    async fn travel(&mut self) -> Result<Finding> {
        let joined = within(self.patient.patience, self.worker_joined()).await;
        joined.map_err(|cause| anyhow!("its worker cannot start: {cause}"))?;
        let snapshot = self.store.controls().snapshot().await?;
        if snapshot.controls.holds(&self.route.task_type) {
            let message = "not sent, as the app or the ping's type is on hold";
            return Ok(Finding::warning(CHECK, message, "end the hold"));
        }
        if !snapshot.is_served(&self.route) {
            return Ok(Finding::warning(CHECK, "not sent, as this host is drained", "enable it"));
        }
        loop {
            let finding = self.send().await?;
            if finding.status != Status::Warning || self.sent.len() == TRIES {
                return Ok(finding);
            }
        }
    }

    async fn worker_joined(&mut self) -> Result<()> {
        while self.worker_id.is_none() {
            sleep(POLL).await;
            let live = self.store.workers().list().await?.into_iter().filter(|it| it.is_alive);
            let ours = live.map(|it| it.registration).find(|worker| {
                worker.canary == self.route.canary && worker.pid == std::process::id()
            });
            self.worker_id = ours.map(|worker| worker.id);
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<Finding> {
        let Patient { config, name, patience, .. } = *self.patient;
        let id = format!("taskbell.doctor.{}", Uuid::now_v7());
        self.sent.push(id.clone());
        let draft = self.client.schedule_raw(PING, (), Schedule::now()).id(&id).priority(4);
        let draft = draft.canary(VERSION).mutex(format!("taskbell.doctor.{name}"));
        within(patience, draft.save())
            .await
            .map_err(|cause| anyhow!("cannot insert it: {cause}"))?;

        let lock_wait = super::workers::lock_wait(self.patient).await;
        let deadline = Instant::now() + config.poll_interval + patience + lock_wait;
        let (mut furthest, mut was_parked) = (None, false);
        while Instant::now() < deadline {
            sleep(POLL).await;
            let (run, ending) = self.store.admin().locate_ping(&id).await?;
            if let Some(ending) = ending.filter(|it| it.outcome == Ended::Succeeded) {
                let took =
                    time::between(ending.scheduled_at.unwrap_or(ending.ended_at), ending.ended_at);
                let via = ending.holder.map_or(Via::Sweep, |holder| holder.via);
                return Ok(arrived(via, took, config.broker_url.is_some()));
            }
            // A run that waits for its mutex is queued and claimed again each second.
            was_parked |= run.as_ref().is_some_and(|run| run.state == RunState::Parked);
            furthest = run.map(|run| run.state).or(furthest);
        }
        Ok(stuck(if was_parked { Some(RunState::Parked) } else { furthest }, name))
    }

    async fn clean_up(&self) -> Result<()> {
        let Patient { config, name, patience, .. } = *self.patient;
        for id in &self.sent {
            let forgotten = self.store.admin().forget_ping(id).await;
            forgotten.map_err(|error| anyhow!("cannot delete the task {id}: {error}"))?;
        }
        let Some(worker) = &self.worker_id else { return Ok(()) };
        // Servers remove the row in time, and a broker that is down has been reported.
        let _ = self.store.admin().forget_worker(worker).await;
        if let Some(url) = &config.broker_url {
            let routes = [self.route.to_worker(worker), self.route.clone()];
            let queues = routes.map(|route| route.queue_name(&config.namespace, name));
            let _ = timeout(patience, broker::delete_queues(url, &queues)).await;
        }
        Ok(())
    }
}

fn arrived(via: Via, took: Duration, has_broker: bool) -> Finding {
    let message = format!("it came by {} and was done in {} ms", via.as_str(), took.as_millis());
    if via == Via::Queue || !has_broker {
        return Finding::ok(CHECK, message);
    }
    let remedy = "its message was lost; check the broker, and that the server has this broker_url, \
                  namespace and name for the app";
    Finding::warning(CHECK, message, remedy)
}

fn stuck(state: Option<RunState>, app: &str) -> Finding {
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
    Finding::failed(CHECK, format!("it is stuck: {place}"), remedy)
}
