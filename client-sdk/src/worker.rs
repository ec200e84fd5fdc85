//! Running handlers.
//!
//! Handlers run on the caller's runtime. Everything else runs on a thread of its own, so a handler
//! that blocks cannot cost another its lease:
//!
//! - `intake` claims runs that it hears of from the broker (`inbox`) or the database (`sweep`),
//!   as far as its `slots` and `capacity` allow,
//! - `attempt` takes each through its mutex (`mutexes`), its handler and its `commit_guard`,
//! - `keeper` renews leases and locks meanwhile, and takes the handlers' `bulletins` along,
//! - `finisher` records how they ended,
//! - `registry` tells the app that this worker is alive, and that it has the `lock_service` of its
//!   `peers`,
//! - `crew` starts and stops these in order.

pub(crate) mod attempt;
mod builder;
mod capacity;
pub(crate) mod claim;
mod commit_guard;
mod finish;
mod lock;
mod lock_service;
mod peers;
pub(crate) mod recorder;
pub(crate) mod registry;
pub(crate) mod renew;
pub(crate) mod runtime;
pub(crate) mod services;
mod slots;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_core::name::Name;
use taskbell_core::worker::capacity::SlotLimits;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::builder::WorkerBuilder;
use crate::handler::{Handler, Hooks};
use crate::{Client, Error, stop_signal};

/// Runs the handlers of one app.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    pub(crate) client: Client,
    pub(crate) handlers: BTreeMap<Name, Handler>,
    pub(crate) hooks: Hooks,
    pub(crate) canary: Option<Name>,
    pub(crate) slots: SlotLimits,
    pub(crate) memory_capacity: Option<u64>,
    pub(crate) shutdown_grace: Duration,
    /// Its handlers run elsewhere; see [`relay`].
    pub(crate) stands_in: bool,
}

/// The two steps of a shutdown.
#[derive(Clone, Default)]
pub(crate) struct Stopping {
    /// Claim no more.
    asked: CancellationToken,
    /// Cut the grace period short.
    hurried: CancellationToken,
}

impl Worker {
    /// Begins a worker whose handlers share `state`.
    pub fn builder<S>(client: Client, state: Arc<S>) -> WorkerBuilder<S> {
        WorkerBuilder::new(client, state)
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
        let own_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("taskbell-worker".into()).spawn(move || {
            let _ =
                result.send(own_runtime.block_on(runtime::work(self, handlers_runtime, stopping)));
        })?;
        Ok(ended)
    }
}
