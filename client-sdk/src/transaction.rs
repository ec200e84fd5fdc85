//! Transactions that a caller shares with Taskbell, and that Taskbell shares with a handler.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::Database;
use sqlx::pool::PoolConnection;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::CommitGuard;
use taskbell_backends::store::{self, CommitResult, Connection, Mark, MarkKind, Store, StoreError};
use taskbell_core::rules::Ending;
use taskbell_core::run::Lease;
use taskbell_core::run::retry::Policy;
use taskbell_core::run::step::Step;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::Error;
use crate::handler::cancel::Cancel;

/// A sqlx transaction or connection to the app's database, or a [`RunTransaction`]. Only Taskbell
/// implements it.
pub trait AsConnection: Send {
    #[doc(hidden)]
    fn as_connection(&mut self) -> &mut dyn Connection;
}

macro_rules! holds_connection {
    ($($holder:ty),+) => {$(
        impl<DB: Database<Connection: Connection>> AsConnection for $holder {
            fn as_connection(&mut self) -> &mut dyn Connection {
                &mut **self
            }
        }
    )+};
}
holds_connection!(sqlx::Transaction<'_, DB>, PoolConnection<DB>, RunTransaction<DB>);

#[cfg(feature = "mysql")]
impl AsConnection for sqlx::MySqlConnection {
    fn as_connection(&mut self) -> &mut dyn Connection {
        self
    }
}

#[cfg(feature = "postgres")]
impl AsConnection for sqlx::PgConnection {
    fn as_connection(&mut self) -> &mut dyn Connection {
        self
    }
}

#[cfg(feature = "sqlite")]
impl AsConnection for sqlx::SqliteConnection {
    fn as_connection(&mut self) -> &mut dyn Connection {
        self
    }
}

/// A handler's handle to the transaction that completes its run. Pass `&mut *tx` to sqlx.
///
/// Dropping it neither commits nor rolls back. The handler's outcome decides that.
pub struct RunTransaction<DB: Database>(OwnedMappedMutexGuard<State, DB::Connection>);

impl<DB: Database> Deref for RunTransaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<DB: Database> DerefMut for RunTransaction<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

#[derive(Default)]
struct State {
    transaction: Option<store::RunTransaction>,
    is_closed: bool,
}

fn ended() -> Error {
    Error::Transaction("ended with its handler".into())
}

/// Why a handler's transaction did not commit.
pub(crate) enum CommitError {
    /// The attempt fails, as if the handler had returned this error.
    Failed(String),
    /// The attempt ends in this way, which is not the handler's fault.
    Ends(Ending),
}

impl CommitError {
    pub fn check(result: Result<CommitResult, StoreError>) -> Result<(), Self> {
        let lost = |cause: String| Self::Ends(Ending::Lost(cause));
        Err(match result {
            Ok(CommitResult::Committed) => return Ok(()),
            Ok(CommitResult::LeaseLost) => {
                lost("its lease or lock ran out before it committed".into())
            }
            Ok(CommitResult::CommitLost) => Self::Ends(Ending::commit_lost()),
            Ok(CommitResult::Orphaned) => Self::Ends(Ending::Cancelled),
            Ok(CommitResult::Broken) => Self::Failed(
                "the run's transaction ended early, by a deadlock, a COMMIT or a ROLLBACK, or on \
                 PostgreSQL by any failed statement"
                    .into(),
            ),
            Err(StoreError::Timeout(waited)) => lost(format!(
                "it could not commit within {waited:?}: another transaction has locked its task, or \
                 the database hangs"
            )),
            Err(StoreError::Invalid(invalid)) => Self::Failed(invalid.to_string()),
            // If it did commit, its mark overrides this ending.
            Err(error) => {
                Self::Ends(Ending::Disconnected(format!("its commit was not confirmed: {error}")))
            }
        })
    }
}

/// What is known of a transaction in which a handler has written its run's mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitStatus {
    /// The database confirmed the commit.
    Committed,
    /// Committing was left to the handler.
    #[cfg_attr(not(feature = "remote"), expect(dead_code, reason = "only for remote handlers"))]
    Unconfirmed,
}

impl CommitStatus {
    /// How the attempt has ended if the run turns out to have no mark.
    pub(crate) fn if_missing(self, policy: Policy) -> Ending {
        match self {
            Self::Committed => Ending::commit_lost(),
            Self::Unconfirmed => {
                let error = "the handler completed the run in a transaction that did not commit";
                Ending::Failed(error.into(), policy)
            }
        }
    }
}

/// How an attempt ends whose handler failed with `error` because its connection broke.
pub(crate) fn disconnected(error: &str) -> Ending {
    Ending::Disconnected(format!("its transaction lost its connection: {error}"))
}

/// What is saved with a commit in the middle of a run.
#[derive(Clone)]
pub(crate) enum Part {
    Checkpoint(Option<String>),
    Step(Step),
}

impl Part {
    fn kind(&self) -> MarkKind<'_> {
        match self {
            Self::Checkpoint(progress) => MarkKind::Checkpoint(progress.as_deref()),
            Self::Step(step) => MarkKind::Step(step),
        }
    }
}

/// The handler passed its transaction to something that outlived it.
pub(crate) struct StillInUse;

/// Owns one attempt's transaction, from the handler's first request for it until it ends.
pub(crate) struct AttemptTransaction {
    store: Store,
    app: String,
    runtime: Handle,
    state: Arc<Mutex<State>>,
    guard: Arc<dyn CommitGuard>,
}

impl AttemptTransaction {
    /// Transactions begin on the current runtime, wherever the handler runs.
    pub fn new(store: Store, app: &str, guard: Arc<dyn CommitGuard>) -> Self {
        Self {
            store,
            app: app.to_owned(),
            runtime: Handle::current(),
            state: Arc::default(),
            guard,
        }
    }

    pub async fn acquire<DB>(&self, token: u64) -> Result<RunTransaction<DB>, Error>
    where
        DB: Database<Connection: Connection>,
    {
        let mut state = self.state()?;
        // An outage is not the handler's failure. If it lasts, the lost lease ends the wait.
        let mut backoff = Backoff::new(&self.app, "begin a run's transaction");
        while state.transaction.is_none() {
            // Spawn it: a handler may be dropped at any await, and BEGIN must not be interrupted.
            let store = self.store.clone();
            let beginning = self.runtime.spawn(async move { store.runs().begin_run(token).await });
            match backoff.check(beginning.await.map_err(|_| ended())?) {
                Ok(begun) => state.transaction = Some(begun.guarded_by(self.guard.clone())),
                Err(pause) => tokio::time::sleep(pause).await,
            }
        }
        OwnedMutexGuard::try_map(state, |state| state.transaction.as_mut()?.connection())
            .map(RunTransaction)
            .map_err(|_| {
                Error::Transaction("is on another kind of database than was asked for".into())
            })
    }

    /// Commits what the handler has written so far. Its next call begins another transaction.
    pub async fn commit_part(
        &self,
        lease: &Lease,
        part: Part,
        commits: Option<u32>,
        cancel: &Cancel,
    ) -> Result<Result<CommitResult, StoreError>, Error> {
        let mut state = self.state()?;
        let commit = |store: Store, transaction| {
            let (lease, part) = (lease.clone(), part.clone());
            async move {
                store
                    .runs()
                    .commit_part(transaction, &lease, Mark { kind: part.kind(), commits })
                    .await
            }
        };
        match state.transaction.take() {
            None if matches!(part, Part::Step(_)) => {
                self.retrying(cancel, |store| commit(store, None)).await
            }
            transaction => self
                .runtime
                .spawn(commit(self.store.clone(), transaction))
                .await
                .map_err(|_| ended()),
        }
    }

    /// Runs an operation that is safe to repeat, until it has no outage or the attempt is cancelled.
    /// Ending the attempt instead could lose the value of a call that cannot be repeated.
    pub async fn retrying<T, F>(
        &self,
        cancel: &Cancel,
        operation: impl Fn(Store) -> F,
    ) -> Result<Result<T, StoreError>, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let mut backoff = Backoff::new(&self.app, "read or store a step");
        loop {
            match self.runtime.spawn(operation(self.store.clone())).await.map_err(|_| ended())? {
                Err(error) if is_transient(&error) && cancel.reason().is_none() => {
                    if let Err(pause) = backoff.check(Err::<(), _>(error)) {
                        tokio::time::sleep(pause).await;
                    }
                }
                result => return Ok(result),
            }
        }
    }

    pub fn is_open(&self) -> Result<bool, Error> {
        Ok(self.state()?.transaction.is_some())
    }

    /// If the transaction is open, sets the point that `undo_step` returns to, and returns true.
    pub async fn begin_step(&self) -> Result<bool, Error> {
        let Some(transaction) = &mut self.state()?.transaction else { return Ok(false) };
        transaction.begin_step().await?;
        Ok(true)
    }

    pub async fn undo_step(&self) -> Result<(), Error> {
        if let Some(transaction) = &mut self.state()?.transaction {
            transaction.undo_step().await;
        }
        Ok(())
    }

    /// Returns true if the connection turned out to be broken.
    pub async fn rollback(&self) -> Result<bool, Error> {
        let Some(transaction) = self.state()?.transaction.take() else { return Ok(false) };
        self.runtime.spawn(transaction.rollback()).await.map_err(|_| ended())
    }

    fn state(&self) -> Result<OwnedMutexGuard<State>, Error> {
        // Fail rather than wait, or a handler that asks twice would deadlock.
        match self.state.clone().try_lock_owned() {
            Ok(state) if state.is_closed => Err(ended()),
            Ok(state) => Ok(state),
            Err(_) => Err(Error::Transaction("is in use; pass it on or drop it".into())),
        }
    }

    /// Takes the transaction, if there is one, after the handler has stopped. Later requests for it
    /// fail.
    pub fn close(&self) -> Result<Option<store::RunTransaction>, StillInUse> {
        let mut state = self.state.try_lock().map_err(|_| StillInUse)?;
        state.is_closed = true;
        Ok(state.transaction.take())
    }
}

fn is_transient(error: &StoreError) -> bool {
    error.is_outage() || error.is_lock_conflict() || matches!(error, StoreError::Timeout(_))
}
