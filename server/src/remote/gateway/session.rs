//! One worker's session with this server, from `conn` until the worker times out or leaves.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use taskbell::remote::WorkerProxy;
use taskbell_backends::store::{ClientStatements, MarkState, Store, TaskCheck};
use taskbell_core::secret::Secret;
use tokio::sync::{Mutex, SetOnce, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::info;

use super::Gateway;
use super::error::{ErrorCode, GatewayError};
use super::message::{Message, SessionRequest, to_body};
use super::registration::Reg;
use super::runs::SessionRuns;
use super::steps;
use crate::access::credentials::random_secret;
use crate::config::{AppConfig, LiveConfig};
use crate::web::api::dto::RawJson;

/// How long a worker has to send `conn`, and then again to send `reg`.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The session's timeout while the server is processing `reg`.
const REGISTERING_TIMEOUT: Duration = Duration::from_secs(60);
const HEARTBEATS_PER_LEASE: u32 = 8;

/// When the last reference is dropped, the runs that were never sent are requeued, and the others
/// are abandoned.
pub struct Session {
    /// A secret, because it authenticates the requests of a polling worker.
    pub id: String,
    pub app: String,
    pub lease: Duration,
    config: AppConfig,
    token: Secret,
    deadline: watch::Sender<Instant>,
    /// Set, with the reason, when the session ends.
    ended: SetOnce<&'static str>,
    registering: Mutex<()>,
    store: SetOnce<Store>,
    session_runs: SetOnce<SessionRuns>,
}

impl Session {
    pub fn new(app: String, config: AppConfig, token: Secret, lease: Duration) -> Self {
        Self {
            id: random_secret(),
            app,
            lease,
            config,
            token,
            deadline: watch::Sender::new(Instant::now() + HANDSHAKE_TIMEOUT),
            ended: SetOnce::new(),
            registering: Mutex::default(),
            store: SetOnce::new(),
            session_runs: SetOnce::new(),
        }
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.lease / HEARTBEATS_PER_LEASE
    }

    pub fn worker(&self) -> Option<&str> {
        Some(self.session_runs.get()?.proxy.id())
    }

    pub fn end(&self, reason: &'static str) {
        if self.ended.set(reason).is_ok() {
            info!(app = self.app, worker = self.worker(), "a gateway session has ended: {reason}");
        }
    }

    pub async fn ended(&self) -> GatewayError {
        ErrorCode::NoSession.because(format!("the session has ended: {}", self.ended.wait().await))
    }

    /// Ends the session on a timeout, a database outage or a change of settings. Resolves when the
    /// session has ended for any reason.
    pub async fn supervise(&self, mut live: LiveConfig) {
        let mut deadline = self.deadline.subscribe();
        let is_outdated = |app: Option<&AppConfig>| {
            !app.is_some_and(|app| {
                app.same_but_for_gateway_tokens(&self.config)
                    && app.gateway_tokens().any(|token| *token == self.token)
            })
        };
        let mut database_outage = pin!(self.database_outage());
        while !self.ended.initialized() {
            let until = *deadline.borrow_and_update();
            tokio::select! {
                biased;
                _ = self.ended() => {}
                _ = deadline.changed() => {}
                () = sleep_until(until) => self.end("the worker timed out"),
                () = &mut database_outage => self.end("the server cannot reach the app's database"),
                Ok(_) = live.wait_for(|config| is_outdated(config.apps.get(&self.app))) => {
                    self.end("its app's settings were changed");
                }
            }
        }
    }

    /// Resolves when the database has been unreachable for half a lease. The worker then still has
    /// time to move its runs to another server.
    async fn database_outage(&self) {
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

    /// Waits for at least one message for the worker. This is cancel-safe.
    pub async fn messages(&self) -> Result<Vec<Message>, GatewayError> {
        let waiting = async { self.session_runs.wait().await.messages().await };
        self.while_open(waiting).await
    }

    pub async fn answer(
        self: Arc<Self>,
        gateway: &Arc<Gateway>,
        request: SessionRequest,
    ) -> Result<RawJson, GatewayError> {
        let early = || ErrorCode::Malformed.because("reg must come first, and be answered");
        let session_runs = || self.session_runs.get().ok_or_else(early);
        let answering = async {
            match request {
                SessionRequest::Reg(reg) => {
                    // Spawn it: if interrupted, it could leave a lock with an owner that nobody
                    // knows.
                    let registering = tokio::spawn(self.clone().register(gateway.clone(), reg));
                    return registering
                        .await
                        .map_err(|error| ErrorCode::Unavailable.because(error))?;
                }
                SessionRequest::Heartbeat(heartbeat) => {
                    let runs = session_runs()?.heartbeat(&heartbeat);
                    self.set_timeout(self.lease / 2);
                    return Ok(to_body(json!({"runs": runs})));
                }
                SessionRequest::Log(log) => session_runs()?.log(&log)?,
                SessionRequest::Checkpoint(checkpoint) => {
                    session_runs()?.checkpoint(checkpoint).await?
                }
                SessionRequest::Check(check) => {
                    return self.check_reply(session_runs()?.mark_state(&check).await?).await;
                }
                SessionRequest::Steps(page) => {
                    return steps::page(
                        session_runs()?.steps(&page.run_id)?,
                        page.from.unwrap_or(0),
                    )
                    .await;
                }
                SessionRequest::Step(step) => {
                    steps::store(session_runs()?.steps(&step.run_id)?, step).await?
                }
                SessionRequest::Wait(wait) => {
                    return steps::wait(session_runs()?.steps(&wait.run_id)?, wait).await;
                }
                SessionRequest::Results(results) => return session_runs()?.results(&results),
                SessionRequest::Result(result) => session_runs()?.finish(&result).await?,
                SessionRequest::Bye(bye) => {
                    let session_runs = session_runs()?;
                    session_runs.proxy.unregister().await;
                    self.end("the worker has left");
                    if let Some(unfinished) = &bye.runs {
                        session_runs.requeue_all_except(unfinished);
                    }
                }
            }
            Ok(to_body(json!({})))
        };
        self.while_open(answering).await?
    }

    async fn check_reply(&self, state: MarkState) -> Result<RawJson, GatewayError> {
        let runs = self.store.wait().await.runs();
        Ok(to_body(match state {
            MarkState::LeaseLost | MarkState::CommitLost => json!({"state": "lost"}),
            MarkState::Orphaned => json!({"state": "cancelled"}),
            MarkState::Completed => json!({"state": "completed"}),
            MarkState::Held => {
                let statements = runs.client_statements(TaskCheck::Skipped).await?;
                json!({"state": "held", "statements": statements})
            }
        }))
    }

    async fn register(
        self: Arc<Self>,
        gateway: Arc<Gateway>,
        reg: Reg,
    ) -> Result<RawJson, GatewayError> {
        let registration_guard =
            self.registering.try_lock().ok().filter(|_| !self.session_runs.initialized());
        let _registration_guard = registration_guard
            .ok_or_else(|| ErrorCode::Malformed.because("this session has already sent reg"))?;
        self.set_timeout(REGISTERING_TIMEOUT);
        let started = self.start_proxy(&gateway, reg).await;
        self.set_timeout(if started.is_ok() { self.lease / 2 } else { HANDSHAKE_TIMEOUT });
        let (session_runs, statements) = started?;
        let reply = to_body(json!({
            "worker": session_runs.proxy.id(),
            "runs": session_runs.leases_left(),
            "statements": statements,
        }));
        session_runs.proxy.start_claiming();
        let _ = self.session_runs.set(session_runs);
        Ok(reply)
    }

    async fn start_proxy(
        &self,
        gateway: &Gateway,
        mut reg: Reg,
    ) -> Result<(SessionRuns, ClientStatements), GatewayError> {
        let lock_scope = gateway.connections.lock_scope(&self.app, &self.config)?;
        let (profile, recurring) = (reg.profile(&lock_scope)?, reg.take_recurring()?);
        // If the database hangs, sessions that have ended must stop waiting for the connection.
        let remote =
            self.while_open(gateway.connections.connect(&self.app, &self.config)).await??;
        let statements = remote.store().runs().client_statements(TaskCheck::Required).await?;
        gateway.end_sessions_of(&self.app, &profile.identity.id);
        let (proxy, runs) = WorkerProxy::join(remote.clone(), profile).await?;
        for (id, task) in &recurring {
            remote.declare(id, task).await?;
        }
        let listed: Vec<_> = reg.runs.iter().flatten().filter_map(|id| id.parse().ok()).collect();
        let taken_over = proxy.take_over(&listed).await?;
        let session_runs = SessionRuns::new(proxy, runs, taken_over, self.lease);
        session_runs.set_clock(reg.clock_ms);
        let _ = self.store.set(remote.store().clone());
        Ok((session_runs, statements))
    }

    fn set_timeout(&self, timeout_after: Duration) {
        self.deadline.send_replace(Instant::now() + timeout_after);
    }

    async fn while_open<T>(&self, work: impl Future<Output = T>) -> Result<T, GatewayError> {
        tokio::select! {
            biased;
            error = self.ended() => Err(error),
            done = work => Ok(done),
        }
    }
}
