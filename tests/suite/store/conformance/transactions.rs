//! Transactions, savepoints, row locks and the counter behind fencing tokens.

use std::time::Duration;

use taskbell_backends::store::seam::{ErrorClass, Locking, Sql};
use tokio::time::timeout;

use super::{Fixture, LOCK_TIMEOUT, column, memo, memo_names};
use crate::on_each_engine;
use crate::services::Engine;

on_each_engine!(
    only_committed_writes_stay,
    a_failed_statement_leaves_the_transaction_usable,
    two_transactions_never_hold_one_row,
    a_lock_that_is_not_granted_times_out,
    drawn_numbers_rise_on_every_connection,
);

async fn only_committed_writes_stay(engine: Engine) {
    let fixture = Fixture::new(engine).await;
    fixture
        .run(async |db| {
            db.begin().await?;
            db.write(memo("rolled back", 1)).await?;
            db.rollback().await?;

            db.begin().await?;
            db.write(memo("committed", 1)).await?;
            db.savepoint("here").await?;
            db.write(memo("after the savepoint", 1)).await?;
            db.rollback_to("here").await?;
            db.commit().await
        })
        .await;
    let failed = fixture.store.database().with_connection(async |db| {
        db.begin().await?;
        db.write(memo("abandoned", 1)).await?;
        db.write(memo("committed", 2)).await
    });
    failed.await.unwrap_err();
    assert_eq!(fixture.run(async |db| memo_names(db).await).await, ["committed"]);
}

async fn a_failed_statement_leaves_the_transaction_usable(engine: Engine) {
    Fixture::new(engine)
        .await
        .run(async |db| {
            db.begin().await?;
            assert!(db.insert_if_absent(memo("a", 1)).await?);
            assert!(!db.insert_if_absent(memo("a", 2)).await?);
            db.write(memo("b", 1)).await?;

            db.savepoint("here").await?;
            db.write(memo("b", 2)).await.unwrap_err();
            db.recover("here").await?;
            db.write(memo("c", 1)).await?;
            db.commit().await?;
            assert_eq!(
                column::<u64>(db, Sql::new("SELECT version FROM TaskMemo")).await?,
                [1, 1, 1]
            );
            Ok(())
        })
        .await;
}

/// With row locks, the second transaction skips the row. Without, it cannot begin.
async fn two_transactions_never_hold_one_row(engine: Engine) {
    let fixture = Fixture::new(engine).await;
    fixture
        .run(async |db| {
            db.write(memo("free", 1)).await?;
            db.write(memo("held", 1)).await?;
            let skip = db.engine.locking(Locking::Skip);
            db.begin().await?;
            db.select(Sql::new(format!("SELECT 1 FROM TaskMemo WHERE name = 'held' {skip}")))
                .await?;

            let second = fixture.run(async |db| {
                db.begin().await?;
                let names =
                    column::<String>(db, Sql::new(format!("SELECT name FROM TaskMemo {skip}")))
                        .await?;
                db.commit().await?;
                Ok(names)
            });
            if skip.is_empty() {
                assert!(timeout(Duration::from_millis(300), second).await.is_err());
            } else {
                assert_eq!(timeout(LOCK_TIMEOUT, second).await.unwrap(), ["free"]);
            }
            db.commit().await
        })
        .await;
}

async fn a_lock_that_is_not_granted_times_out(engine: Engine) {
    let fixture = Fixture::new(engine).await;
    fixture
        .run(async |db| {
            db.write(memo("held", 1)).await?;
            let update = || Sql::new("UPDATE TaskMemo SET version = version + 1");
            db.begin().await?;
            db.write(update()).await?;
            let second = fixture.store.database().with_connection(async |db| {
                db.begin().await?;
                db.shorten_lock_waits().await?;
                db.write(update()).await
            });
            let error = second.await.unwrap_err();
            assert_eq!(error.class(), ErrorClass::LockTimeout, "{error}");
            db.commit().await
        })
        .await;
}

async fn drawn_numbers_rise_on_every_connection(engine: Engine) {
    let fixture = Fixture::new(engine).await;
    let draw = async || {
        fixture
            .run(async |db| db.script_row(db.engine.draw_number("TaskToken")).await?.int::<u64>())
            .await
    };
    let first = draw().await;
    fixture
        .run(async |db| {
            // This connection is in use, so `draw` takes another.
            let second = draw().await;
            let third: u64 = db.script_row(db.engine.draw_number("TaskToken")).await?.int()?;
            assert!(first < second && second < third, "{first} {second} {third}");

            let floor = third + 1_000_000;
            db.script(db.engine.raise_counter("TaskToken", floor)).await?;
            assert!(draw().await > floor);
            Ok(())
        })
        .await;
}
