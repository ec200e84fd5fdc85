//! One worker's time with this server, from `conn` until it falls silent or leaves.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use taskbell::remote::WorkerProxy;
use taskbell_backends::store::Store;
use taskbell_core::secret::Secret;
use tokio::sync::{Mutex, SetOnce, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::info;

use super::Gateway;
use super::message::{Code, Fault, Message, SessionRequest};
use super::registration::Reg;
use super::workload::Workload;
use crate::config::{AppConfig, Live};
use crate::web::auth::credentials::random_secret;

/// For `conn`, and then for `reg`.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// While the worker waits for the server.
const REGISTERING_TIMEOUT: Duration = Duration::from_secs(60);
const HEARTBEATS_PER_LEASE: u32 = 8;

/// When the last reference is dropped, it hands back the runs that were never sent and walks away
/// from the others.
pub struct Session {
    /// A secret.
    pub id: String,
    pub app: String,
    pub lease: Duration,
    config: AppConfig,
    token: Secret,
    deadline: watch::Sender<Instant>,
    /// Why.
    ended: SetOnce<&'static str>,
    registering: Mutex<()>,
    store: SetOnce<Store>,
    workload: SetOnce<Workload>,
}

impl Session {
    pub fn new(app: String, config: AppConfig, token: Secret, lease: Duration) -> Self {
        let (ended, registering, store, workload) = Default::default();
        let deadline = watch::Sender::new(Instant::now() + GREETING_TIMEOUT);
        let id = random_secret();
        Self { id, app, lease, config, token, deadline, ended, registering, store, workload }
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.lease / HEARTBEATS_PER_LEASE
    }

    pub fn worker(&self) -> Option<&str> {
        Some(self.workload.get()?.stand_in.id())
    }

    pub fn end(&self, reason: &'static str) {
        if self.ended.set(reason).is_ok() {
            info!(app = self.app, worker = self.worker(), "a gateway session has ended: {reason}");
        }
    }

    pub async fn ended(&self) -> Fault {
        Code::NoSession.because(format!("the session has ended: {}", self.ended.wait().await))
    }

    /// Resolves when the session has ended.
    pub async fn watch_over(&self, mut live: Live) {
        let mut deadline = self.deadline.subscribe();
        let is_outdated = |app: Option<&AppConfig>| {
            !app.is_some_and(|app| {
                app.same_but_for_gateway_tokens(&self.config)
                    && app.gateway_tokens().any(|token| *token == self.token)
            })
        };
        let mut cut_off = pin!(self.cut_off());
        while !self.ended.initialized() {
            let until = *deadline.borrow_and_update();
            tokio::select! {
                biased;
                _ = self.ended() => {}
                _ = deadline.changed() => {}
                () = sleep_until(until) => self.end("the worker fell silent"),
                () = &mut cut_off => self.end("the server cannot reach the app's database"),
                Ok(_) = live.wait_for(|config| is_outdated(config.apps.get(&self.app))) => {
                    self.end("its app's settings were changed");
                }
            }
        }
    }

    /// Resolves while the worker still has time to take its runs to another server.
    async fn cut_off(&self) {
        let store = self.store.wait().await;
        let answer = || async {
            loop {
                sleep(self.heartbeat_interval()).await;
                if store.controls().load().await.is_ok() {
                    return;
                }
            }
        };
        while timeout(self.lease / 2, answer()).await.is_ok() {}
    }

    /// Waits for at least one message for the worker, and loses none if it is dropped.
    pub async fn messages(&self) -> Result<Vec<Message>, Fault> {
        let waiting = async { self.workload.wait().await.messages().await };
        self.while_open(waiting).await
    }

    pub async fn answer(
        self: Arc<Self>,
        gateway: &Arc<Gateway>,
        request: SessionRequest,
    ) -> Result<Value, Fault> {
        let early = || Code::Malformed.because("reg must come first, and be answered");
        let workload = || self.workload.get().ok_or_else(early);
        let answering = async {
            match request {
                SessionRequest::Reg(reg) => {
                    // Stopped midway, it could leave a lock with an owner that nobody knows.
                    let registering = tokio::spawn(self.clone().register(gateway.clone(), reg));
                    return registering.await.map_err(|it| Code::Unavailable.because(it))?;
                }
                SessionRequest::Heartbeat(heartbeat) => {
                    let runs = workload()?.heartbeat(&heartbeat);
                    self.allow(self.lease / 2);
                    return Ok(json!({"runs": runs}));
                }
                SessionRequest::Log(log) => workload()?.log(&log)?,
                SessionRequest::Checkpoint(checkpoint) => {
                    workload()?.checkpoint(checkpoint).await?
                }
                SessionRequest::Result(result) => workload()?.finish(&result).await?,
                SessionRequest::Bye(bye) => {
                    let workload = workload()?;
                    workload.stand_in.sign_off().await;
                    self.end("the worker has left");
                    bye.runs.iter().for_each(|runs| workload.hand_back_all_but(runs));
                }
            }
            Ok(json!({}))
        };
        self.while_open(answering).await?
    }

    async fn register(self: Arc<Self>, gateway: Arc<Gateway>, reg: Reg) -> Result<Value, Fault> {
        let alone = self.registering.try_lock().ok().filter(|_| !self.workload.initialized());
        let _alone =
            alone.ok_or_else(|| Code::Malformed.because("this session has had its reg"))?;
        self.allow(REGISTERING_TIMEOUT);
        let workload = self.put_to_work(&gateway, reg).await;
        self.allow(if workload.is_ok() { self.lease / 2 } else { GREETING_TIMEOUT });
        let workload = workload?;
        let reply = json!({"worker": workload.stand_in.id(), "runs": workload.terms()});
        workload.stand_in.take_runs();
        let _ = self.workload.set(workload);
        Ok(reply)
    }

    async fn put_to_work(&self, gateway: &Gateway, mut reg: Reg) -> Result<Workload, Fault> {
        let lock_scope = gateway.relays.lock_scope(&self.app, &self.config)?;
        let (profile, recurring) = (reg.profile(&lock_scope)?, reg.take_recurring()?);
        // While a database hangs, those that have given up must not keep their place in line.
        let relay = self.while_open(gateway.relays.of(&self.app, &self.config)).await??;
        gateway.end_sessions_of(&self.app, &profile.identity.id);
        let (stand_in, runs) = WorkerProxy::join(relay.clone(), profile).await?;
        for (id, task) in &recurring {
            relay.declare(id, task).await?;
        }
        let listed: Vec<_> = reg.runs.iter().flatten().filter_map(|id| id.parse().ok()).collect();
        let adopted = stand_in.adopt(&listed).await?;
        let workload = Workload::new(stand_in, runs, adopted, self.lease);
        workload.set_clock(reg.clock_ms);
        let _ = self.store.set(relay.store().clone());
        Ok(workload)
    }

    fn allow(&self, silence: Duration) {
        self.deadline.send_replace(Instant::now() + silence);
    }

    async fn while_open<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::select! {
            biased;
            fault = self.ended() => Err(fault),
            done = work => Ok(done),
        }
    }
}
