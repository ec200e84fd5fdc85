//! Closes orders that stay unpaid, on MySQL.
//!
//! An order and its timeout are written in one transaction, so neither exists without the other.
//! The timeout's writes commit with its completion, so stock is never returned twice.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::{MySql, MySqlPool};
use taskbell::{Client, Context, Outcome, Schedule, Settings, Task, Worker};

const TIME_TO_PAY: Duration = Duration::from_secs(3);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, state varchar(8) NOT NULL);
    CREATE TABLE IF NOT EXISTS stock_returns (order_id bigint unsigned NOT NULL)";

#[derive(Serialize, Deserialize)]
struct CloseOrder {
    order: u64,
}

impl Task for CloseOrder {
    const TYPE: &'static str = "order.close";
}

async fn place_order(pool: &MySqlPool, client: &Client) -> anyhow::Result<u64> {
    let mut tx = pool.begin().await?;
    let insert = sqlx::query("INSERT INTO orders (state) VALUES ('unpaid')");
    let order = insert.execute(&mut *tx).await?.last_insert_id();
    let timeout = client.schedule(CloseOrder { order }, Schedule::after(TIME_TO_PAY));
    timeout.id(format!("close-order-{order}")).save_in(&mut tx).await?;
    client.commit(tx).await?;
    Ok(order)
}

async fn pay(pool: &MySqlPool, client: &Client, order: u64) -> anyhow::Result<()> {
    let mut tx = pool.begin().await?;
    let update = sqlx::query("UPDATE orders SET state = 'paid' WHERE id = ? AND state = 'unpaid'");
    let in_time = update.bind(order).execute(&mut *tx).await?.rows_affected() == 1;
    anyhow::ensure!(in_time, "order {order} is closed");
    client.delete_in(&mut tx, &format!("close-order-{order}")).await?;
    Ok(tx.commit().await?)
}

async fn close_order(_: Arc<()>, cx: Context, task: CloseOrder) -> Outcome {
    let mut tx = cx.transaction::<MySql>().await?;
    let close = sqlx::query("UPDATE orders SET state = 'closed' WHERE id = ? AND state = 'unpaid'");
    if close.bind(task.order).execute(&mut *tx).await?.rows_affected() == 1 {
        sqlx::query("INSERT INTO stock_returns VALUES (?)")
            .bind(task.order)
            .execute(&mut *tx)
            .await?;
        println!("closing order {}", task.order);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let client = Client::connect(Settings::from_env()?).await?;
    let pool = MySqlPool::connect(&std::env::var("TASKBELL_DATABASE_URL")?).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;

    let paid = place_order(&pool, &client).await?;
    let unpaid = place_order(&pool, &client).await?;
    pay(&pool, &client, paid).await?;
    println!("order {paid} is paid; order {unpaid} has {TIME_TO_PAY:?} left");

    Ok(Worker::builder(client, Arc::new(())).handle(close_order).build()?.run().await?)
}
