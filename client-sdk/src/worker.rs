//! The worker, which claims runs and calls their handlers.
//!
//! A run goes through these stages, and `attempt` takes it from the second to the last:
//!
//! 1. `claim` finds it through the broker or the database, and leases it if a slot is free.
//!    `early` waits until it is due, and `prefetch` until a slot is free, if either is needed.
//! 2. `lock` takes its mutex, if it has one.
//! 3. `execute` runs its handler, and commits the handler's transaction under a `commit_guard`.
//! 4. `renew` keeps its lease and lock valid meanwhile, and saves the handler's progress.
//! 5. `finish` records the outcome, and `announce` publishes the runs that this has queued.
//!    On a busy mutex, `hand_over` also claims the next waiter.
//!
//! A detached attempt outlives its worker, and `take_over` resumes it at the third stage.
//!
//! `slots`, `capacity` and `routes` decide what the worker may claim. `registry` sends heartbeats,
//! and checks that the worker's `peers` use the same `lock_service`. `runtime` starts and stops all
//! these parts.
//!
//! Handlers run on the caller's Tokio runtime. Everything else runs on a separate thread, so a
//! handler that blocks cannot make another lose its lease.

mod announce;
mod attempt;
pub(crate) mod builder;
mod capacity;
mod claim;
mod commit_guard;
mod early;
mod execute;
pub(crate) mod extension;
mod finish;
mod hand_over;
mod lock;
mod lock_service;
mod logs;
mod peers;
mod prefetch;
mod rate;
pub(crate) mod registry;
pub(crate) mod renew;
mod routes;
pub(crate) mod runtime;
pub(crate) mod services;
mod slots;
#[cfg(feature = "remote")]
mod take_over;
mod waiters;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_core::name::Name;
use taskbell_core::worker::capacity::SlotLimits;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::builder::WorkerBuilder;
use self::extension::Extension;
use crate::event::Observer;
use crate::handler::{Handler, Hooks};
use crate::{Client, Error, stop_signal};

/// Runs the handlers of one app.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    client: Client,
    handlers: BTreeMap<Name, Handler>,
    pub(crate) hooks: Hooks,
    observer: Option<Observer>,
    canary: Option<Name>,
    slots: SlotLimits,
    memory_capacity: Option<u64>,
    shutdown_grace: Duration,
    pub(crate) extension: Option<Arc<dyn Extension>>,
}

/// The two stages of a shutdown.
#[derive(Clone, Default)]
struct Shutdown {
    /// Cancelled when the worker must stop claiming runs.
    requested: CancellationToken,
    /// Cancelled to end the grace period early.
    forced: CancellationToken,
}

impl Worker {
    /// Starts building a worker whose handlers share `state`.
    pub fn builder<S>(client: Client, state: Arc<S>) -> WorkerBuilder<S> {
        WorkerBuilder::new(client, state)
    }

    /// Calls [`run_until`](Self::run_until) to run until Ctrl-C or SIGTERM. A second signal ends
    /// the grace period.
    pub async fn run(self) -> Result<(), Error> {
        self.run_with(stop_signal(), async { stop_signal().await }).await
    }

    /// Runs until `stop` resolves. Running handlers then get the grace period, and are cancelled
    /// after it. Their runs go back to the queue without counting against `max_attempts`.
    ///
    /// It returns an error only during start-up. After that, it logs outages and keeps retrying.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.run_with(stop, std::future::pending()).await
    }

    async fn run_with(
        self,
        stop: impl Future<Output = ()>,
        force: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let shutdown = Shutdown::default();
        let _if_dropped = (shutdown.requested.drop_guard_ref(), shutdown.forced.drop_guard_ref());
        let ended = self.start_thread(shutdown.clone());
        let ended =
            ended.map_err(|error| Error::Worker(format!("cannot start a thread: {error}")))?;
        let forward_signals = async {
            stop.await;
            shutdown.requested.cancel();
            force.await;
            shutdown.forced.cancel();
            std::future::pending().await
        };
        let panicked = |_| Error::Worker("the worker's thread panicked".into());
        tokio::select! {
            ended = ended => ended.map_err(panicked)?,
            never = forward_signals => never,
        }
    }

    fn start_thread(
        self,
        shutdown: Shutdown,
    ) -> std::io::Result<oneshot::Receiver<Result<(), Error>>> {
        let (result, ended) = oneshot::channel();
        let handlers_runtime = Handle::current();
        let own_runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("taskbell-worker".into()).spawn(move || {
            let _ =
                result.send(own_runtime.block_on(runtime::run(self, handlers_runtime, shutdown)));
        })?;
        Ok(ended)
    }
}
