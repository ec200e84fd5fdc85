//! Errors have the same class on every engine.

use taskbell_backends::store::seam::{ErrorClass, Locking, Sql};
use tokio::sync::Barrier;

use super::{Fixture, memo};
use crate::on_each_engine;
use crate::services::Engine;

on_each_engine!(statement_errors_have_their_class, crossed_locks_are_a_deadlock);

async fn statement_errors_have_their_class(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            db.write(memo("a", 1)).await?;
            for (sql, class) in [
                (memo("a", 2), ErrorClass::DuplicateKey),
                (Sql::new("DELETE FROM NoSuchTable"), ErrorClass::MissingTable),
                (Sql::new("not SQL"), ErrorClass::Other),
            ] {
                let error = db.write(sql).await.unwrap_err();
                assert_eq!(error.class(), class, "{error}");
                assert!(!error.is_outage(), "{error}");
            }
            Ok(())
        })
        .await;
}

async fn crossed_locks_are_a_deadlock(engine: Engine) {
    let fixture = Fixture::new(engine).await;
    let locking = fixture
        .run(async |db| {
            db.write(memo("a", 1)).await?;
            db.write(memo("b", 1)).await?;
            Ok(db.engine.locking(Locking::Wait))
        })
        .await;
    if locking.is_empty() {
        // An engine with no row locks runs one transaction at a time, and cannot deadlock.
        return;
    }
    let both_hold_one = Barrier::new(2);
    let lock = |name: &str| {
        Sql::new(format!("SELECT 1 FROM TaskMemo WHERE name = ? {locking}")).bind(name)
    };
    let lock_both = async |first: &str, second: &str| {
        let result = fixture.store.database().with_connection(async |db| {
            db.begin().await?;
            db.select(lock(first)).await?;
            both_hold_one.wait().await;
            db.select(lock(second)).await?;
            db.commit().await
        });
        result.await.err().map(|error| error.class())
    };
    let (one, other) = tokio::join!(lock_both("a", "b"), lock_both("b", "a"));
    assert_eq!(Vec::from_iter([one, other].into_iter().flatten()), [ErrorClass::Deadlock]);
}
