//! Settles a million orders in nine shards, each exactly once, even if a worker is killed midway.
//!
//! It needs a migrated MySQL database and a running server. It replaces the tables `demo_orders`
//! and `demo_totals`, and starts its workers as copies of itself.

use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Parser, value_parser};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, MySql, MySqlPool, query, query_as, query_scalar};
use taskbell::{
    Client, Context, Outcome, Schedule, Settings, Shard, ShardResult, Stop, Strategy, Task, Worker,
    WorkerState,
};
use tokio::time::sleep;

const SHARDS: u32 = 9;
const BATCH_SIZE: i64 = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const TABLES: &str = "
    DROP TABLE IF EXISTS demo_orders, demo_totals;
    CREATE TABLE demo_orders (id bigint PRIMARY KEY, cents int NOT NULL, settled int NOT NULL);
    CREATE TABLE demo_totals (cents bigint NOT NULL)";

/// Settles orders in nine shards, and checks that each was settled exactly once
#[derive(Parser)]
struct Args {
    /// How many orders to make
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(i64).range(100..=1 << 32))]
    orders: i64,
    /// How many worker processes to start
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=SHARDS.into()))]
    workers: u8,
    /// Kill a worker halfway through a shard
    #[arg(long)]
    kill: bool,
    #[arg(long, hide = true)]
    as_worker: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Settle {
    orders: i64,
}

impl Task for Settle {
    const TYPE: &'static str = "orders.settle";
}

impl Settle {
    fn ids_of(self, shard: Shard) -> Range<i64> {
        let start = |index| self.orders * i64::from(index) / i64::from(shard.count);
        start(shard.index)..start(shard.index + 1)
    }
}

/// The update is not idempotent. That is safe because each batch commits together with its
/// checkpoint.
async fn settle(_: Arc<()>, cx: Context, task: Settle) -> Outcome {
    let ids = task.ids_of(cx.shard());
    let (mut next, mut cents) = cx.last_checkpoint()?.unwrap_or((ids.start, 0));
    if cx.attempt() > 1 {
        println!("shard {} resumes at order {next}", cx.shard().index);
    }
    while next < ids.end {
        let end = ids.end.min(next + BATCH_SIZE);
        cents += settle_batch(&cx, next..end).await?;
        next = end;
        cx.checkpoint((next, cents)).await?;
        cx.check_cancelled()?;
    }
    cx.set_result(cents)
}

async fn settle_batch(cx: &Context, ids: Range<i64>) -> Result<i64, Stop> {
    let mut tx = cx.transaction::<MySql>().await?;
    let update = "UPDATE demo_orders SET settled = settled + 1 WHERE id >= ? AND id < ?";
    query(update).bind(ids.start).bind(ids.end).execute(&mut *tx).await?;
    let sum = "SELECT CAST(SUM(cents) AS SIGNED) FROM demo_orders WHERE id >= ? AND id < ?";
    Ok(query_scalar(sum).bind(ids.start).bind(ids.end).fetch_one(&mut *tx).await?)
}

async fn add_up(_: Arc<()>, cx: Context, _: Settle, shards: Vec<ShardResult>) -> Outcome {
    let mut total = 0;
    for shard in shards {
        let failed = || Stop::give_up(format!("shard {} has no result", shard.shard));
        total += shard.value::<i64>()?.ok_or_else(failed)?;
    }
    let mut tx = cx.transaction::<MySql>().await?;
    query("INSERT INTO demo_totals VALUES (?)").bind(total).execute(&mut *tx).await?;
    Ok(())
}

/// Runs a worker until its standard input closes, so that it does not outlive the parent process.
async fn work(client: Client) -> Result<()> {
    let worker =
        Worker::builder(client, Arc::new(())).handle(settle).after_round(add_up).build()?;
    let closed = async {
        let _ = tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await;
    };
    Ok(worker.run_until(closed).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.workers > 1 || !args.kill, "--kill needs at least two workers");
    tracing_subscriber::fmt().with_env_filter("warn,sqlx=error").init();
    let client = Client::connect(Settings::from_env()?).await?;
    if args.as_worker {
        return work(client).await;
    }

    let pool = MySqlPool::connect(&std::env::var("TASKBELL_DATABASE_URL")?).await?;
    client.delete(Settle::TYPE).await?;
    seed(&pool, args.orders).await?;
    let mut workers = start_workers(&client, args.workers).await?;

    let task = Settle { orders: args.orders };
    let started = Instant::now();
    let draft = client.schedule(task, Schedule::now()).id(Settle::TYPE);
    let schedule = async {
        draft.shards(SHARDS).strategy(Strategy::Average).save().await?;
        println!("scheduled {} orders; the round opens when a server sees it", args.orders);
        Ok(())
    };
    if args.kill {
        // `Average` gives the first shard to the first worker.
        let ids = task.ids_of(Shard { index: 0, count: SHARDS });
        kill_at_order(&pool, &mut workers[0], ids.end / 2, schedule).await?;
    } else {
        schedule.await?;
    }
    wait_until_done(&pool).await?;
    println!("the round took {:.1?}", started.elapsed());

    for mut worker in workers {
        // `wait` closes the worker's standard input, which makes it stop.
        worker.wait()?;
    }
    check(&pool).await
}

/// Doubles the table until it has the ids `0..orders`.
async fn seed(pool: &MySqlPool, orders: i64) -> Result<()> {
    sqlx::raw_sql(TABLES).execute(pool).await?;
    query("INSERT INTO demo_orders VALUES (0, 100, 0)").execute(pool).await?;
    let copy = "INSERT INTO demo_orders
        SELECT id + ?, 100 + FLOOR(RAND() * 9900), 0 FROM demo_orders WHERE id < ?";
    let mut count = 1;
    while count < orders {
        count += query(copy).bind(count).bind(orders - count).execute(pool).await?.rows_affected()
            as i64;
    }
    Ok(())
}

/// Starts the workers and waits until they are the only active ones for the type. Returns them in
/// the order of their worker ids.
async fn start_workers(client: &Client, count: u8) -> Result<Vec<Child>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--as-worker").stdin(Stdio::piped());
    let mut children = (0..count).map(|_| command.spawn()).collect::<Result<Vec<_>, _>>()?;
    loop {
        let mut live = client.operator("example").workers().await?;
        live.retain(|worker| worker.state == WorkerState::Active && worker.types == [Settle::TYPE]);
        let position = |child: &Child| live.iter().position(|worker| worker.pid == child.id());
        if live.len() == children.len() && children.iter().all(|child| position(child).is_some()) {
            children.sort_by_key(position);
            return Ok(children);
        }
        for child in &mut children {
            ensure!(child.try_wait()?.is_none(), "worker {} did not start", child.id());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Locks `order` before the round starts, so that the kill finds the worker in the middle of a batch.
async fn kill_at_order(
    pool: &MySqlPool,
    worker: &mut Child,
    order: i64,
    start_round: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut connection = pool.acquire().await?;
    query("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").execute(&mut *connection).await?;
    let mut tx = connection.begin().await?;
    query("SELECT 1 FROM demo_orders WHERE id = ? FOR UPDATE")
        .bind(order)
        .execute(&mut *tx)
        .await?;
    start_round.await?;
    let reached = "SELECT 1 FROM demo_orders WHERE id = ? AND settled > 0";
    while query(reached).bind(order - 1).fetch_optional(&mut *tx).await?.is_none() {
        sleep(POLL_INTERVAL).await;
    }
    worker.kill()?;
    println!("killed worker {} at order {order}", worker.id());
    Ok(tx.rollback().await?)
}

async fn wait_until_done(pool: &MySqlPool) -> Result<()> {
    loop {
        let status = query_scalar("SELECT status FROM Task WHERE id = ?").bind(Settle::TYPE);
        match status.fetch_one(pool).await? {
            0..=2 => sleep(POLL_INTERVAL).await,
            3 => return Ok(()),
            status => bail!("the task ended with status {status}; TaskHistory has the cause"),
        }
    }
}

async fn check(pool: &MySqlPool) -> Result<()> {
    let counts =
        "SELECT COUNT(*), COUNT(IF(settled < 1, 1, NULL)), COUNT(IF(settled > 1, 1, NULL)),
        CAST(SUM(cents) AS SIGNED) FROM demo_orders";
    let (orders, never, twice, cents): (i64, i64, i64, i64) =
        query_as(counts).fetch_one(pool).await?;
    ensure!(never + twice == 0, "orders never settled: {never}; settled more than once: {twice}");
    let totals: Vec<i64> = query_scalar("SELECT cents FROM demo_totals").fetch_all(pool).await?;
    ensure!(totals == [cents], "the orders are worth {cents} cents, but the totals are {totals:?}");
    println!("each of {orders} orders was settled once, for {cents} cents in all");
    Ok(())
}
