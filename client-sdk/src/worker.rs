//! Running handlers.
//!
//! Handlers run on the caller's runtime. Everything else runs on a thread of its own, so a handler
//! that blocks cannot cost another its lease:
//!
//! - `intake` claims runs that it hears of from the broker (`inbox`) or the database (`sweep`),
//! - `attempt` takes each through its mutex (`mutexes`) and its handler,
//! - `keeper` renews leases and locks meanwhile,
//! - `finisher` records how they ended,
//! - `registry` tells the app that this worker is alive,
//! - `crew` starts and stops these in order.

mod attempt;
mod crew;
mod finisher;
mod inbox;
mod intake;
mod keeper;
mod mutexes;
mod registry;
mod sweep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_core::limits;
use taskbell_core::name::Name;
use taskbell_core::task::name;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::handler::{Handler, decode};
use crate::{Client, Context, Error, HandlerOptions, Outcome, Task, stop_signal};

/// Runs the handlers of one app.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    client: Client,
    handlers: BTreeMap<Name, Handler>,
    canary: Option<Name>,
    slots: usize,
    shutdown_grace: Duration,
}

/// Collects a worker's handlers, each of which gets the shared state `S`.
#[must_use]
pub struct WorkerBuilder<S> {
    client: Client,
    state: Arc<S>,
    handlers: Vec<(String, Handler)>,
    canary: Option<String>,
    slots: usize,
    shutdown_grace: Duration,
}

impl<S: Send + Sync + 'static> WorkerBuilder<S> {
    /// Handles the tasks of type `T` with an `async fn(Arc<S>, Context, T) -> Outcome`.
    pub fn handle<T, F>(
        self,
        handler: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Task,
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.handle_with(HandlerOptions::new(), handler)
    }

    /// [`handle`](Self::handle), with other defaults for retries and the timeout.
    pub fn handle_with<T, F>(
        self,
        options: HandlerOptions,
        handler: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Task,
        F: Future<Output = Outcome> + Send + 'static,
    {
        self.handle_raw(T::TYPE, options, move |state, cx| {
            let running = decode(cx.data_json()).map(|task| handler(state, cx, task));
            async { running?.await }
        })
    }

    /// Handles a type that is named at run time. Its data is in [`Context::data_json`].
    pub fn handle_raw<F>(
        mut self,
        task_type: &str,
        options: HandlerOptions,
        handler: impl Fn(Arc<S>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let state = self.state.clone();
        let handler = Handler::new(options, move |cx| handler(state.clone(), cx));
        self.handlers.push((task_type.to_owned(), handler));
        self
    }

    /// Takes the rows with this `canaryVersion`, and no others. Blank means stable.
    pub fn canary(self, version: impl Into<String>) -> Self {
        Self { canary: Some(version.into()), ..self }
    }

    /// How many handlers may run at once. The default is 16.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// How long running handlers may go on after a stop. The default is 30 seconds.
    pub fn shutdown_grace(self, shutdown_grace: Duration) -> Self {
        Self { shutdown_grace, ..self }
    }

    /// Checks the handlers and settings.
    pub fn build(self) -> Result<Worker, Error> {
        let mut handlers = BTreeMap::new();
        for (task_type, handler) in self.handlers {
            let refuse = |cause| Error::setting(&format!("the handler of {task_type:?}"), cause);
            if handler.defaults.max_attempts == Some(0) {
                return Err(refuse("max_attempts must be at least 1"));
            }
            if handler.defaults.timeout == Some(Duration::ZERO) {
                return Err(refuse("timeout must be longer than zero"));
            }
            let name = name("type", Some(&task_type), limits::TYPE_CHARS)?;
            if handlers.insert(name.ok_or_else(|| refuse("the type is blank"))?, handler).is_some()
            {
                return Err(refuse("another has the same type, letter case aside"));
            }
        }
        if handlers.is_empty() {
            return Err(Error::Worker("a worker needs at least one handler".into()));
        }
        if !(1..=limits::SLOTS as usize).contains(&self.slots) {
            return Err(Error::setting("slots", format!("must be from 1 to {}", limits::SLOTS)));
        }
        let canary = name("canary", self.canary.as_deref(), limits::CANARY_CHARS)?;
        let client = self.client.for_handlers(canary.clone());
        Ok(Worker {
            client,
            handlers,
            canary,
            slots: self.slots,
            shutdown_grace: self.shutdown_grace,
        })
    }
}

/// The two steps of a shutdown.
#[derive(Clone, Default)]
struct Stopping {
    /// Claim no more.
    asked: CancellationToken,
    /// Cut the grace period short.
    hurried: CancellationToken,
}

impl Worker {
    /// Begins a worker whose handlers share `state`.
    pub fn builder<S>(client: Client, state: Arc<S>) -> WorkerBuilder<S> {
        WorkerBuilder {
            canary: client.settings.canary.clone(),
            client,
            state,
            handlers: Vec::new(),
            slots: 16,
            shutdown_grace: Duration::from_secs(30),
        }
    }

    /// [`run_until`](Self::run_until) Ctrl-C or SIGTERM. A second one ends the grace period.
    pub async fn run(self) -> Result<(), Error> {
        self.run_with(stop_signal(), async { stop_signal().await }).await
    }

    /// Works until `stop` resolves. Running handlers then get the grace period and are cancelled
    /// after it; their runs go back to the queue at no cost in attempts.
    ///
    /// It fails only at the start. Later it rides out outages, and logs them.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.run_with(stop, std::future::pending()).await
    }

    async fn run_with(
        self,
        stop: impl Future<Output = ()>,
        hurry: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let stopping = Stopping::default();
        let _if_dropped = (stopping.asked.drop_guard_ref(), stopping.hurried.drop_guard_ref());
        let ended = self.start_thread(stopping.clone());
        let ended =
            ended.map_err(|error| Error::Worker(format!("cannot start a thread: {error}")))?;
        let relay = async {
            stop.await;
            stopping.asked.cancel();
            hurry.await;
            stopping.hurried.cancel();
            std::future::pending().await
        };
        tokio::select! {
            ended = ended => ended.map_err(|_| Error::Worker("the worker's thread panicked".into()))?,
            never = relay => never,
        }
    }

    fn start_thread(
        self,
        stopping: Stopping,
    ) -> std::io::Result<oneshot::Receiver<Result<(), Error>>> {
        let (result, ended) = oneshot::channel();
        let handlers_runtime = Handle::current();
        let own_runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("taskbell-worker".into()).spawn(move || {
            let _ = result.send(own_runtime.block_on(crew::work(self, handlers_runtime, stopping)));
        })?;
        Ok(ended)
    }
}
