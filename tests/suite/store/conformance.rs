//! What the store relies on from every engine. A new engine must pass all of these.

mod errors;
mod queries;
mod transactions;
mod values;

use std::time::Duration;

use taskbell_backends::store::seam::{Db, Decode, Sql, set};
use taskbell_backends::store::{Result, Store, StoreOptions};

use crate::services::Engine;
use crate::support::rig::Rig;

/// Longer than any wait for a lock that these tests expect to end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// A migrated database. The tests use Taskbell's own tables, so they need no DDL of their own.
struct Fixture {
    store: Store,
    _rig: Rig,
}

impl Fixture {
    async fn new(engine: Engine) -> Self {
        let rig = Rig::new(engine).await;
        // Some tests use a second connection while the first holds a lock.
        let options = StoreOptions::new(2, Duration::from_secs(10));
        Self { store: rig.store().await.with_own_pool(options), _rig: rig }
    }

    async fn run<T>(&self, operation: impl AsyncFnOnce(&mut Db<'_>) -> Result<T>) -> T {
        self.store.database().with_connection(operation).await.unwrap()
    }
}

/// An INSERT into `TaskMemo`, whose key is `name`.
fn memo(name: &str, version: u64) -> Sql {
    Sql::insert("TaskMemo", [set("name", name), set("version", version), set("value", "{}")])
}

/// The first column of each row.
async fn column<T: Decode>(db: &mut Db<'_>, sql: Sql) -> Result<Vec<T>> {
    db.select(sql).await?.iter_mut().map(|row| row.get()).collect()
}

async fn memo_names(db: &mut Db<'_>) -> Result<Vec<String>> {
    column(db, Sql::new("SELECT name FROM TaskMemo ORDER BY name")).await
}
