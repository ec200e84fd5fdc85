//! The order timeout's two statements, run by a handler or in bare transactions.

use std::sync::Arc;

use sqlx::{Connection, MySql, MySqlConnection};
use taskbell::{Context, Outcome, Timestamp};
use tokio::task::JoinSet;

use crate::samples::Samples;

async fn close(connection: &mut MySqlConnection, order: u64) -> sqlx::Result<()> {
    let update = "UPDATE orders SET state = 'closed' WHERE id = ? AND state = 'unpaid'";
    sqlx::query(update).bind(order).execute(&mut *connection).await?;
    // Unconditional, so that a second commit for the same order shows as a second row.
    sqlx::query("INSERT INTO stock_returns VALUES (?)").bind(order).execute(connection).await?;
    Ok(())
}

pub async fn close_exactly_once(samples: Arc<Samples>, cx: Context) -> Outcome {
    let order = samples.record_start(&cx)?;
    Ok(close(&mut *cx.transaction::<MySql>().await?, order.id).await?)
}

/// Closes the first `count` orders with no scheduler, each in a transaction of its own.
pub async fn close_bare(samples: Arc<Samples>, count: u64, connections: u64) -> anyhow::Result<()> {
    let url = std::env::var("TASKBELL_DATABASE_URL")?;
    let mut closing = JoinSet::new();
    for first in 0..connections {
        let mut connection = MySqlConnection::connect(&url).await?;
        let samples = samples.clone();
        closing.spawn(async move {
            for order in (first..count).step_by(connections as usize) {
                samples.write(order, Timestamp::UNIX_EPOCH, Timestamp::now())?;
                let mut transaction = connection.begin().await?;
                close(&mut transaction, order).await?;
                transaction.commit().await?;
            }
            anyhow::Ok(())
        });
    }
    closing.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(samples.flush()?)
}
