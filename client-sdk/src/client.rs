//! The [`Client`], with which an app schedules and edits its tasks.

pub(crate) mod draft;
pub(crate) mod operator;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Connection, Edit, Store, StoreError, TaskResult};
use taskbell_core::name::Name;
use taskbell_core::run::signal::NewSignal;
use tokio::runtime::{Builder, Handle};

use crate::handler::from_json;
use crate::{
    AsConnection, Draft, Error, Invalid, Operator, Schedule, Settings, Task, TraceContext, trace,
};

const CONNECTIONS: usize = 8;

tokio::task_local! {
    /// The client of the worker that runs the current handler.
    static HANDLER_CLIENT: Client;
}

/// Schedules and edits the tasks of one app. Cheap to clone.
///
/// Each edit has an `_in` form, which takes effect only if the caller's transaction commits.
#[derive(Clone)]
pub struct Client {
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Store,
    broker: Option<Arc<dyn Broker>>,
    /// The canary version of the worker, if this client was given to a handler.
    canary: Option<Name>,
    /// The trace of that handler's attempt.
    pub(crate) trace: Option<TraceContext>,
}

impl Client {
    /// Connects to the database and checks its schema. It connects to the broker when first needed.
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let broker = match settings.queue_app_name() {
            Some(_) => {
                let _entered = background().enter();
                settings.open_broker()?
            }
            None => None,
        };
        let store = settings.open_store(CONNECTIONS).await?.waiting_for_primary();
        Ok(Self { settings: Arc::new(settings), store, broker, canary: None, trace: None })
    }

    /// Starts building a task. Nothing is written until the draft is saved or declared.
    pub fn schedule<T: Task>(&self, task: T, schedule: Schedule) -> Draft {
        self.schedule_raw(T::TYPE, task, schedule)
    }

    /// Like [`schedule`](Self::schedule), for a type that has no Rust type in this program.
    pub fn schedule_raw(
        &self,
        task_type: &str,
        data: impl serde::Serialize,
        schedule: Schedule,
    ) -> Draft {
        Draft::new(self.clone(), task_type, data, schedule)
    }

    /// Changes a task's schedule. A task that has ended runs again, and a paused one stays paused.
    /// Returns false if there is no such task.
    pub async fn reschedule(&self, id: &str, schedule: Schedule) -> Result<bool, Error> {
        self.edit(Edit::Reschedule(id.into(), schedule), None).await
    }

    /// [`reschedule`](Self::reschedule) in the caller's transaction.
    pub async fn reschedule_in(
        &self,
        tx: &mut impl AsConnection,
        id: &str,
        schedule: Schedule,
    ) -> Result<bool, Error> {
        self.edit(Edit::Reschedule(id.into(), schedule), Some(tx.as_connection())).await
    }

    /// Pauses a task, so that runs which have not started wait. Returns false if there is no such
    /// task, or it has ended.
    pub async fn pause(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Pause(id.into()), None).await
    }

    /// [`pause`](Self::pause) in the caller's transaction.
    pub async fn pause_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Pause(id.into()), Some(tx.as_connection())).await
    }

    /// Resumes a paused task. Returns false if there is no such task, or it has ended.
    pub async fn resume(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Resume(id.into()), None).await
    }

    /// [`resume`](Self::resume) in the caller's transaction.
    pub async fn resume_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Resume(id.into()), Some(tx.as_connection())).await
    }

    /// Deletes a task and cancels its running handlers. Returns false if there is no such task.
    pub async fn delete(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Delete(id.into()), None).await
    }

    /// [`delete`](Self::delete) in the caller's transaction.
    pub async fn delete_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Delete(id.into()), Some(tx.as_connection())).await
    }

    /// Sends a signal to the task that has this id now. The task keeps it until its handler calls
    /// [`wait_for_signal`](crate::Context::wait_for_signal) with the same name. Pass `()` for no data.
    pub async fn signal(
        &self,
        id: &str,
        name: &str,
        data: impl serde::Serialize,
    ) -> Result<(), Error> {
        self.edit(signal(id, name, data)?, None).await.map(drop)
    }

    /// [`signal`](Self::signal) in the caller's transaction.
    pub async fn signal_in(
        &self,
        tx: &mut impl AsConnection,
        id: &str,
        name: &str,
        data: impl serde::Serialize,
    ) -> Result<(), Error> {
        self.edit(signal(id, name, data)?, Some(tx.as_connection())).await.map(drop)
    }

    /// Waits until the task has ended, and returns what its last run passed to
    /// [`set_result`](crate::Context::set_result). No result is read as `null`, which `()` and
    /// `Option` accept. It polls the database, at first after 10 ms and at last every 500 ms.
    ///
    /// The errors include [`Error::TaskFailed`], [`Error::NoSuchTask`] and [`Error::Timeout`], which
    /// does not stop the task.
    pub async fn wait_for_result<T: serde::de::DeserializeOwned>(
        &self,
        id: &str,
        timeout: Duration,
    ) -> Result<T, Error> {
        match self.store.tasks().wait_for_result(id, timeout).await? {
            TaskResult::Succeeded(json) => from_json(json.as_deref().unwrap_or("null"))
                .map_err(|error| Invalid::new("result", error).into()),
            TaskResult::Failed(error) => Err(Error::TaskFailed { id: id.into(), error }),
            TaskResult::Pending => Err(Error::Timeout(id.into())),
        }
    }

    /// Returns a handle for operations that go beyond editing a row. The audit trail records
    /// `actor` for each of them.
    pub fn operator(&self, actor: &str) -> Operator {
        Operator::new(self.clone(), actor)
    }

    /// Commits, and wakes the servers. After a plain `tx.commit()`, they find the transaction's
    /// tasks at their next poll.
    pub async fn commit<DB: sqlx::Database>(
        &self,
        tx: sqlx::Transaction<'_, DB>,
    ) -> Result<(), Error> {
        tx.commit().await.map_err(StoreError::from)?;
        self.wake_up(Some(Duration::ZERO));
        Ok(())
    }

    /// Sends the pending wake-ups to the servers. Call it before a short-lived program exits, or
    /// they find its tasks only at their next poll.
    pub async fn flush(&self) {
        match &self.broker {
            Some(broker) => broker.flush().await,
            None => self.store.notifier().flush().await,
        }
    }

    pub(crate) async fn edit(
        &self,
        edit: Edit,
        connection: Option<&mut dyn Connection>,
    ) -> Result<bool, Error> {
        let commits_itself = connection.is_none();
        let (applied, due_in) = self.store.tasks().edit(&edit, connection).await?;
        self.wake_up(due_in.filter(|_| applied && commits_itself));
        Ok(applied)
    }

    pub(crate) fn wake_up(&self, due_in: Option<Duration>) {
        self.announce(Committed { due_in, ..Committed::default() });
    }

    pub(crate) fn announce(&self, applied: Committed) {
        applied.announce(self.settings.app_name(), self.broker.as_deref(), &self.store.notifier());
    }

    pub(crate) fn for_handler(&self, canary: Option<Name>, trace: Option<TraceContext>) -> Self {
        Self { canary, trace, ..self.clone() }
    }

    /// Runs `handler` so that every client of this app inherits this client's canary version.
    pub(crate) fn scope<F: Future>(self, handler: F) -> impl Future<Output = F::Output> {
        HANDLER_CLIENT.scope(self, handler)
    }

    /// The canary version that new tasks inherit. Tasks of another app inherit none, because that
    /// app has its own releases.
    pub(crate) fn inherited_canary(&self) -> Option<Name> {
        let of_handler = |handling: &Client| {
            let same_app = handling.settings.database_url == self.settings.database_url;
            handling.canary.clone().filter(|_| same_app)
        };
        self.canary.clone().or_else(|| HANDLER_CLIENT.try_with(of_handler).ok().flatten())
    }

    /// The trace that a newly scheduled task continues, whichever app it belongs to.
    pub(crate) fn current_trace(&self) -> Option<TraceContext> {
        let of_handler =
            || HANDLER_CLIENT.try_with(|handling| handling.trace.clone()).ok().flatten();
        trace::current().or_else(|| self.trace.clone()).or_else(of_handler)
    }
}

fn signal(id: &str, name: &str, data: impl serde::Serialize) -> Result<Edit, Invalid> {
    let data = serde_json::to_string(&data).map_err(|error| Invalid::new("data", error))?;
    Ok(Edit::Signal(NewSignal { task_id: id.into(), name: name.into(), data: Some(data) }))
}

/// The runtime for clients' broker connections. On the caller's runtime, a connection that is still
/// being opened when a short program exits would panic.
fn background() -> &'static Handle {
    static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("cannot start the background runtime");
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        handle
    });
    &RUNTIME
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("settings", &self.settings).finish_non_exhaustive()
    }
}
