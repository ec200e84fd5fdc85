//! An app's own hand on its tasks.

pub(crate) mod draft;
pub(crate) mod operator;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Connection, Edit, Store, StoreError};
use taskbell_core::name::Name;
use tokio::runtime::{Builder, Handle};

use crate::{AsConnection, Draft, Error, Operator, Schedule, Settings, Task, TraceContext, trace};

const CONNECTIONS: usize = 8;

tokio::task_local! {
    /// The client of the worker that runs the current handler.
    static HANDLING: Client;
}

/// Schedules and edits the tasks of one app. Cheap to clone.
///
/// Each edit has an `_in` form, which takes effect only if the caller's transaction commits.
#[derive(Clone)]
pub struct Client {
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Store,
    broker: Option<Arc<dyn Broker>>,
    /// The version of the worker whose handler was given this client.
    canary: Option<Name>,
    /// The trace of that handler's attempt.
    pub(crate) trace: Option<TraceContext>,
}

impl Client {
    /// Connects to the database and checks its schema. The broker is reached when first needed.
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let broker = match settings.queued_app() {
            Some(_) => {
                let _there = background().enter();
                settings.open_broker()?
            }
            None => None,
        };
        let store = settings.open_store(CONNECTIONS).await?.waiting_for_primary();
        Ok(Self { settings: Arc::new(settings), store, broker, canary: None, trace: None })
    }

    /// Begins a new task. Nothing is written until the draft is saved or declared.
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

    /// Gives a task another schedule. One that has ended runs again; a paused one stays paused.
    /// False if there is no such task.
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

    /// Holds back the runs that have not started. False if there is no such task, or it has ended.
    pub async fn pause(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Pause(id.into()), None).await
    }

    /// [`pause`](Self::pause) in the caller's transaction.
    pub async fn pause_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Pause(id.into()), Some(tx.as_connection())).await
    }

    /// Undoes a pause. False if there is no such task, or it has ended.
    pub async fn resume(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Resume(id.into()), None).await
    }

    /// [`resume`](Self::resume) in the caller's transaction.
    pub async fn resume_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Resume(id.into()), Some(tx.as_connection())).await
    }

    /// Deletes a task, which cancels its running handlers. False if there is no such task.
    pub async fn delete(&self, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Delete(id.into()), None).await
    }

    /// [`delete`](Self::delete) in the caller's transaction.
    pub async fn delete_in(&self, tx: &mut impl AsConnection, id: &str) -> Result<bool, Error> {
        self.edit(Edit::Delete(id.into()), Some(tx.as_connection())).await
    }

    /// Operations that go beyond a row's own columns. The audit trail names `actor` for each.
    pub fn operator(&self, actor: &str) -> Operator {
        Operator::new(self.clone(), actor)
    }

    /// Commits, and tells the servers to look now. After a plain `tx.commit()` they find the
    /// transaction's tasks at their next poll.
    pub async fn commit<DB: sqlx::Database>(
        &self,
        tx: sqlx::Transaction<'_, DB>,
    ) -> Result<(), Error> {
        tx.commit().await.map_err(StoreError::from)?;
        self.wake_up(Some(Duration::ZERO));
        Ok(())
    }

    /// Sends the nudges that still wait. Without it, servers find what a short-lived program has
    /// saved at their next poll.
    pub async fn flush(&self) {
        if let Some(broker) = &self.broker {
            broker.flush().await;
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
        applied.announce(self.settings.app_name(), self.broker.as_deref());
    }

    pub(crate) fn for_handler(&self, canary: Option<Name>, trace: Option<TraceContext>) -> Self {
        Self { canary, trace, ..self.clone() }
    }

    /// Makes every client of this app inherit this one's version while `handler` runs.
    pub(crate) fn around<F: Future>(self, handler: F) -> impl Future<Output = F::Output> {
        HANDLING.scope(self, handler)
    }

    /// Another app has its own releases, so its tasks inherit nothing.
    pub(crate) fn inherited_canary(&self) -> Option<Name> {
        let of_handler = |handling: &Client| {
            let same_app = handling.settings.database_url == self.settings.database_url;
            handling.canary.clone().filter(|_| same_app)
        };
        self.canary.clone().or_else(|| HANDLING.try_with(of_handler).ok().flatten())
    }

    /// The trace that a task which is scheduled here and now continues, in whichever app.
    pub(crate) fn current_trace(&self) -> Option<TraceContext> {
        let of_handler = || HANDLING.try_with(|handling| handling.trace.clone()).ok().flatten();
        trace::current().or_else(|| self.trace.clone()).or_else(of_handler)
    }
}

/// Where clients' broker connections live. On the caller's runtime, one that is still connecting
/// when a short program ends would panic.
fn background() -> &'static Handle {
    static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a process may start a runtime");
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
