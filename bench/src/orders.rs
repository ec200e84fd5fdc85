//! The order timeout's two statements, run by a handler or in bare transactions.

use std::sync::Arc;

use sqlx::{Connection, Database, MySql, MySqlConnection, PgConnection, Postgres};
use taskbell::{Context, DatabaseConnection, Outcome, Timestamp};
use tokio::task::JoinSet;

use crate::samples::Samples;

/// An engine that the benchmark runs on.
pub trait Engine: Database<Connection: DatabaseConnection> {
    /// The INSERT is unconditional, so that a second commit for the same order shows as a second
    /// row.
    fn close(
        connection: &mut Self::Connection,
        order: u64,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl Engine for MySql {
    async fn close(connection: &mut MySqlConnection, order: u64) -> sqlx::Result<()> {
        let update = "UPDATE orders SET state = 'closed' WHERE id = ? AND state = 'unpaid'";
        for sql in [update, "INSERT INTO stock_returns VALUES (?)"] {
            sqlx::query(sql).bind(order).execute(&mut *connection).await?;
        }
        Ok(())
    }
}

impl Engine for Postgres {
    async fn close(connection: &mut PgConnection, order: u64) -> sqlx::Result<()> {
        let update = "UPDATE orders SET state = 'closed' WHERE id = $1 AND state = 'unpaid'";
        for sql in [update, "INSERT INTO stock_returns VALUES ($1)"] {
            sqlx::query(sql).bind(order.cast_signed()).execute(&mut *connection).await?;
        }
        Ok(())
    }
}

pub async fn close_exactly_once<DB: Engine>(samples: Arc<Samples>, cx: Context) -> Outcome {
    let order = samples.record_start(&cx)?;
    Ok(DB::close(&mut *cx.transaction::<DB>().await?, order.id).await?)
}

/// Closes the first `count` orders with no scheduler, each in a transaction of its own.
pub async fn close_bare<DB: Engine>(
    url: &str,
    samples: Arc<Samples>,
    count: u64,
    connections: u64,
) -> anyhow::Result<()> {
    let mut closing = JoinSet::new();
    for first in 0..connections {
        let mut connection = DB::Connection::connect(url).await?;
        let samples = samples.clone();
        closing.spawn(async move {
            for order in (first..count).step_by(connections as usize) {
                samples.write(order, Timestamp::UNIX_EPOCH, Timestamp::now())?;
                let mut transaction = connection.begin().await?;
                DB::close(&mut transaction, order).await?;
                transaction.commit().await?;
            }
            anyhow::Ok(())
        });
    }
    closing.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(samples.flush()?)
}
