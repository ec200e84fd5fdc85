//! Builds a worker and validates its handlers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_core::limits;
use taskbell_core::name::Name;
use taskbell_core::task::name;
use taskbell_core::worker::capacity::SlotLimits;

use super::Worker;
use crate::event::Observer;
use crate::handler::{Call, Handler, Hooks, decode, erase};
use crate::{
    Client, Context, Ended, Error, HandlerOptions, Outcome, ShardResult, ShardStrategy, Stop, Task,
};

/// Collects a worker's handlers, each of which gets the shared state `S`.
#[must_use]
pub struct WorkerBuilder<S> {
    client: Client,
    state: Arc<S>,
    handlers: Vec<(String, Handler)>,
    round_handlers: Vec<(String, RoundHandler)>,
    hooks: Hooks,
    observer: Option<Observer>,
    canary: Option<String>,
    slots: SlotLimits,
    memory_capacity: Option<u64>,
    shutdown_grace: Duration,
}

pub(crate) enum RoundHandler {
    Before(Call<Context>),
    After(Call<(Context, Vec<ShardResult>)>),
}

impl<S> WorkerBuilder<S> {
    pub(super) fn new(client: Client, state: Arc<S>) -> Self {
        Self {
            canary: client.settings.canary.clone(),
            client,
            state,
            handlers: Vec::new(),
            round_handlers: Vec::new(),
            hooks: Hooks::default(),
            observer: None,
            slots: SlotLimits::flexible(16),
            memory_capacity: None,
            shutdown_grace: Duration::from_secs(30),
        }
    }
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

    /// Like [`handle`](Self::handle), with other defaults for retries, the timeout and concurrency.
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
            decoded(decode(cx.data_json()).map(|task| handler(state, cx, task)))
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
        let shard = erase(move |cx| handler(state.clone(), cx));
        let handler = Handler { options, shard, before_round: None, after_round: None };
        self.handlers.push((task_type.to_owned(), handler));
        self
    }

    /// Runs `call` on one worker before any shard of a round of `T` starts. It is retried like a
    /// handler. If it fails permanently, the round fails and its shards do not run.
    pub fn before_round<T, F>(
        mut self,
        call: impl Fn(Arc<S>, Context, T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Task,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let state = self.state.clone();
        let call = erase(move |cx: Context| {
            decoded(decode(cx.data_json()).map(|task| call(state.clone(), cx, task)))
        });
        self.round_handlers.push((T::TYPE.into(), RoundHandler::Before(call)));
        self
    }

    /// Runs `call` on one worker when every shard of a round of `T` has ended, successfully or not,
    /// and passes it their results. It is retried like a handler.
    pub fn after_round<T, F>(
        mut self,
        call: impl Fn(Arc<S>, Context, T, Vec<ShardResult>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Task,
        F: Future<Output = Outcome> + Send + 'static,
    {
        let state = self.state.clone();
        let call = erase(move |(cx, results): (Context, _)| {
            decoded(decode(cx.data_json()).map(|task| call(state.clone(), cx, task, results)))
        });
        self.round_handlers.push((T::TYPE.into(), RoundHandler::After(call)));
        self
    }

    #[cfg(feature = "remote")]
    pub(crate) fn round_handler(mut self, task_type: String, call: RoundHandler) -> Self {
        self.round_handlers.push((task_type, call));
        self
    }

    /// Calls `listener` before every attempt at a shard, of any type, as a part of that attempt.
    pub fn before_run<F>(
        mut self,
        listener: impl Fn(Arc<S>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let state = self.state.clone();
        self.hooks.before_run.push(erase(move |cx| listener(state.clone(), cx)));
        self
    }

    /// Calls `listener` after every attempt at a shard has been recorded, with its outcome and its
    /// error. The listener has ten seconds, and cannot change the outcome.
    pub fn after_run<F>(
        mut self,
        listener: impl Fn(Arc<S>, Context, Ended, Option<String>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let state = self.state.clone();
        let listener = erase(move |(cx, ended, error)| listener(state.clone(), cx, ended, error));
        self.hooks.after_run.push(listener);
        self
    }

    /// Registers a strategy that assigns the shards of tasks whose `strategy` is `custom:<name>`.
    pub fn strategy(mut self, name: &str, strategy: impl ShardStrategy) -> Self {
        self.hooks.strategies.insert(Name::fold(name), Box::new(strategy));
        self
    }

    /// Records this worker's activity in `metrics`.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, metrics: &crate::Metrics) -> Self {
        self.observer = Some(metrics.observer());
        self
    }

    /// Makes the worker run only the tasks with this `canaryVersion`. A blank version means stable.
    pub fn canary(self, version: impl Into<String>) -> Self {
        Self { canary: Some(version.into()), ..self }
    }

    /// Sets how many handlers may run at once. A few of the slots are reserved for types that have
    /// no run, so that a type whose handlers hang cannot block the others.
    ///
    /// The default is 16 slots with none reserved. While slow runs fill those, up to 8 extra runs
    /// of other types may start.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots: SlotLimits::strict(slots), ..self }
    }

    /// Makes the worker claim a run only if its handler's [`memory`](HandlerOptions::memory), added
    /// to that of its current runs, fits in `bytes`. A run that does not fit stays queued for other
    /// workers. The default is no limit.
    pub fn memory_capacity(self, bytes: u64) -> Self {
        Self { memory_capacity: Some(bytes), ..self }
    }

    /// Sets how long running handlers may continue after a stop. The default is 30 seconds.
    pub fn shutdown_grace(self, shutdown_grace: Duration) -> Self {
        Self { shutdown_grace, ..self }
    }

    /// Validates the handlers and settings, and returns the worker.
    pub fn build(self) -> Result<Worker, Error> {
        let Self { client, slots, memory_capacity, shutdown_grace, .. } = self;
        let mut handlers = by_type(self.handlers, memory_capacity)?;
        for (task_type, call) in self.round_handlers {
            let handler = handlers.get_mut(&Name::fold(&task_type));
            let handler = handler.ok_or_else(|| {
                handler_error(&task_type, "is missing, but it has a round handler")
            })?;
            let had_one = match call {
                RoundHandler::Before(call) => handler.before_round.replace(call).is_some(),
                RoundHandler::After(call) => handler.after_round.replace(call).is_some(),
            };
            if had_one {
                return Err(handler_error(
                    &task_type,
                    "has two before-round or after-round handlers",
                ));
            }
        }
        if !(1..=limits::SLOTS as usize).contains(&slots.slots) {
            return Err(Error::setting("slots", format!("must be from 1 to {}", limits::SLOTS)));
        }
        let canary = name("canary", self.canary.as_deref(), limits::CANARY_CHARS)?;
        Ok(Worker {
            client,
            handlers,
            hooks: self.hooks,
            observer: self.observer,
            canary,
            slots,
            memory_capacity,
            shutdown_grace,
            extension: None,
        })
    }
}

/// Awaits the handler, or fails immediately if its data did not decode.
async fn decoded(running: Result<impl Future<Output = Outcome>, Stop>) -> Outcome {
    running?.await
}

fn by_type(
    listed: Vec<(String, Handler)>,
    capacity: Option<u64>,
) -> Result<BTreeMap<Name, Handler>, Error> {
    let mut handlers = BTreeMap::new();
    for (task_type, handler) in listed {
        let reject = |cause| handler_error(&task_type, cause);
        let HandlerOptions { defaults, concurrency, memory, .. } = handler.options;
        if defaults.max_attempts == Some(0) || concurrency == Some(0) {
            return Err(reject("max_attempts and concurrency must be at least 1"));
        }
        if let Some(Err(cause)) = defaults.ladder.map(|ladder| ladder.check()) {
            return Err(handler_error(&task_type, &format!("backoff: {cause}")));
        }
        if defaults.timeout == Some(Duration::ZERO) {
            return Err(reject("timeout must be longer than zero"));
        }
        if capacity.is_some_and(|capacity| memory > capacity) {
            return Err(reject(
                "its memory is more than the memory_capacity, so it could never run",
            ));
        }
        let name = name("type", Some(&task_type), limits::TYPE_CHARS)?;
        if handlers.insert(name.ok_or_else(|| reject("the type is blank"))?, handler).is_some() {
            return Err(reject("another has the same type, letter case aside"));
        }
    }
    if handlers.is_empty() {
        return Err(Error::Worker("a worker needs at least one handler".into()));
    }
    Ok(handlers)
}

fn handler_error(task_type: &str, cause: &str) -> Error {
    Error::setting(&format!("the handler of {task_type:?}"), cause)
}
