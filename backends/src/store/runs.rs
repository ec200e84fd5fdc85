//! The life of a run, with a file for each stage.
//!
//! | Stage       | Who      | What it does                                                   |
//! |-------------|----------|----------------------------------------------------------------|
//! | `due`       | server   | Finds the queues of tasks whose time has come.                 |
//! | `open`      | server   | Opens a round for each due task, and queues its runs.          |
//! | `dispatch`  | server   | Queues runs in turns, where there are groups or limits.        |
//! | `claim`     | worker   | Leases queued runs, each under a fencing token.                |
//! | `lock`      | worker   | Gives a run a new token once it holds its mutex.               |
//! | `renew`     | worker   | Extends leases, and saves the handlers' progress.              |
//! | `finish`    | worker   | Records how attempts ended, and retries or advances each task. |
//! | `expire`    | server   | Ends the leases that nobody renews.                            |
//! | `reconcile` | server   | Makes open rounds follow edits to their tasks.                 |
//!
//! A stage that changes a task begins a transaction, locks its rows, gets the `Changes` from a pure
//! rule in `taskbell_core::rules`, writes them with `changes`, and commits. It returns a
//! `committed::Committed`, which the caller announces to the broker.
//!
//! A handler's own `transaction` writes a `mark`, which makes `finish` record a success.
//! `steps` stores a handler's other steps and its waits, and `signals` wakes a suspended run.
//! `early` checks a run that was claimed before it was due, and `hand_over` passes a mutex on.
//! `order` wakes the next ordered task, and `requeue` ends a run's wait.
//! `take_over` moves a remote worker's leases to another server, and a `detached` attempt's to
//! another worker. A task whose writes fail goes into `quarantine`,
//! and `retrier` repeats its stages on a separate connection.

mod changes;
pub(crate) mod claim;
pub(crate) mod committed;
#[cfg(feature = "admin")]
pub(crate) mod detached;
#[cfg(feature = "scheduler")]
pub(crate) mod dispatch;
#[cfg(feature = "scheduler")]
pub(crate) mod due;
pub(crate) mod early;
#[cfg(feature = "scheduler")]
mod expire;
pub(crate) mod finish;
pub(crate) mod hand_over;
mod history;
mod kill;
mod lock;
pub(crate) mod mark;
mod marked_tasks;
#[cfg(feature = "scheduler")]
pub(crate) mod open;
pub(crate) mod order;
mod quarantine;
pub(crate) mod reconcile;
pub(crate) mod renew;
pub(crate) mod requeue;
#[cfg(feature = "scheduler")]
pub(crate) mod retrier;
pub(crate) mod signals;
#[cfg(all(feature = "scheduler", feature = "sqlite"))]
mod simulation;
mod steps;
#[cfg(feature = "admin")]
pub(crate) mod take_over;
pub(crate) mod transaction;

use std::sync::Arc;

use jiff::SignedDuration;

use self::changes::ChangeWriter;
use self::claim::limits::Lead;
#[cfg(feature = "scheduler")]
use self::due::Cursors;
#[cfg(feature = "scheduler")]
use self::expire::SeenRenewals;
use self::renew::FailedTaskCheck;
use crate::db::Database;
use crate::store::tables::task_token::LastDraw;

/// The operations that take a run from due to finished. Clones share their in-memory state.
#[derive(Clone)]
pub struct RunStore {
    db: Database,
    writer: ChangeWriter,
    last_draw: Arc<LastDraw>,
    lead: Arc<Lead>,
    #[cfg(feature = "scheduler")]
    cursors: Cursors,
    #[cfg(feature = "scheduler")]
    renewals: SeenRenewals,
    failed_task_check: FailedTaskCheck,
}

impl RunStore {
    pub(super) fn new(db: Database) -> Self {
        Self {
            db,
            writer: ChangeWriter::default(),
            last_draw: Arc::default(),
            lead: Arc::default(),
            #[cfg(feature = "scheduler")]
            cursors: Cursors::default(),
            #[cfg(feature = "scheduler")]
            renewals: SeenRenewals::default(),
            failed_task_check: FailedTaskCheck::default(),
        }
    }

    /// A clone that uses other connections to the same database.
    pub(super) fn on(&self, db: Database) -> Self {
        Self { db, ..self.clone() }
    }

    /// The last jump of the database's clock since the previous call.
    #[cfg(feature = "admin")]
    pub fn take_clock_jump(&self) -> Option<SignedDuration> {
        self.db.clock.take_jump()
    }
}
