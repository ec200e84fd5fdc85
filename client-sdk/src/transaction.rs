//! Transactions that a caller shares with Taskbell, and that Taskbell shares with a handler.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::Database;
use sqlx::pool::PoolConnection;
use taskbell_backends::store::{self, Connection, Store};
use taskbell_backends::trouble::Trouble;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::Error;

/// A sqlx transaction or connection to the app's database, or a [`RunTransaction`].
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

#[cfg(feature = "sqlite")]
impl AsConnection for sqlx::SqliteConnection {
    fn as_connection(&mut self) -> &mut dyn Connection {
        self
    }
}

/// A handler's loan of the transaction that completes its run. Pass `&mut *tx` to sqlx.
///
/// Dropping it neither commits nor rolls back: the handler's outcome does.
pub struct RunTransaction<DB: Database>(OwnedMappedMutexGuard<Loan, DB::Connection>);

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
struct Loan {
    transaction: Option<store::RunTransaction>,
    recalled: bool,
}

/// The handler passed its transaction to something that outlived it.
pub(crate) struct StillLent;

/// Keeps one attempt's transaction, from the handler's first call until it has ended.
pub(crate) struct Lender {
    store: Store,
    app: String,
    runtime: Handle,
    loan: Arc<Mutex<Loan>>,
}

impl Lender {
    /// Transactions begin on the current runtime, wherever the handler runs.
    pub fn new(store: Store, app: &str) -> Self {
        Self { store, app: app.to_owned(), runtime: Handle::current(), loan: Arc::default() }
    }

    pub async fn lend<DB>(&self, token: u64) -> Result<RunTransaction<DB>, Error>
    where
        DB: Database<Connection: Connection>,
    {
        const ENDED: Error = Error::Transaction("ended with its handler");
        // Waiting would hang a handler that asks twice.
        let loan = self.loan.clone().try_lock_owned();
        let mut loan = loan.map_err(|_| Error::Transaction("is in use; pass it on or drop it"))?;
        if loan.recalled {
            return Err(ENDED);
        }
        // An outage is not the handler's failure. If it lasts, the lost lease ends the wait.
        let mut trouble = Trouble::new(&self.app, "begin a run's transaction");
        while loan.transaction.is_none() {
            // Spawned, because a handler may be dropped at any await and BEGIN must not be.
            let store = self.store.clone();
            let beginning = self.runtime.spawn(async move { store.begin_run(token).await });
            match trouble.check(beginning.await.map_err(|_| ENDED)?) {
                Ok(transaction) => loan.transaction = Some(transaction),
                Err(pause) => tokio::time::sleep(pause).await,
            }
        }
        OwnedMutexGuard::try_map(loan, |loan| loan.transaction.as_mut()?.connection())
            .map(RunTransaction)
            .map_err(|_| Error::Transaction("is on another kind of database than was asked for"))
    }

    pub fn recall(&self) -> Result<Option<store::RunTransaction>, StillLent> {
        let mut loan = self.loan.try_lock().map_err(|_| StillLent)?;
        loan.recalled = true;
        Ok(loan.transaction.take())
    }
}
