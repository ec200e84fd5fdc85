//! Runs one command for River, in the database `BENCH_DATABASE_URL`. Times are in microseconds.

mod settings;
mod worker;

use std::time::Duration;

use clap::{Parser, Subcommand};
use riverqueue::database::begin_postgres;
use riverqueue::jiff::Timestamp;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::sqlx::PgPool;
use riverqueue::{Client, InsertOpts, JobArgs};
use serde::{Deserialize, Serialize};
use tokio::time::interval;

use self::settings::Tuning;
use self::worker::Handler;

const JOBS_PER_INSERT: usize = 5_000;

#[derive(Parser)]
struct Arguments {
    tuning: Tuning,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Creates the tables, and prints the product and its version.
    Prepare,
    /// Saves jobs that are due `spacing` apart.
    Load { count: i64, first_due: i64, spacing: i64 },
    /// Saves each job for now in a transaction of its own, and prints its id and when the commit
    /// began.
    Commit { count: i64, per_second: u32 },
    /// Runs jobs until the process is killed.
    Work { handler: Handler },
}

#[derive(Deserialize, JobArgs, Serialize)]
#[river(kind = "order")]
struct Order {
    id: i64,
    due: i64,
}

async fn load(client: &Client, count: i64, first_due: i64, spacing: i64) -> anyhow::Result<()> {
    let job = |id| {
        let due = first_due + id * spacing;
        let time = Timestamp::from_microsecond(due)?;
        // A job with a time, even a past one, must first be made available by River's scheduler.
        // A backlog is spared that, as in River's own benchmark.
        let options = match time > Timestamp::now() {
            true => InsertOpts::default().with_scheduled_at(time),
            false => InsertOpts::default(),
        };
        anyhow::Ok((Order { id, due }, options))
    };
    for first in (0..count).step_by(JOBS_PER_INSERT) {
        let jobs = (first..count).take(JOBS_PER_INSERT).map(job);
        client.insert_many(jobs.collect::<anyhow::Result<Vec<_>>>()?).await?;
    }
    Ok(())
}

async fn commit(client: &Client, pool: &PgPool, count: i64, per_second: u32) -> anyhow::Result<()> {
    let mut pace = interval(Duration::from_secs(1) / per_second);
    for id in 0..count {
        pace.tick().await;
        let mut transaction = begin_postgres(pool).await?;
        let order = Order { id, due: Timestamp::now().as_microsecond() };
        client.insert(order).tx(&mut transaction).await?;
        let began = Timestamp::now();
        transaction.commit().await?;
        println!("{id} {}", began.as_microsecond());
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { tuning, command } = Arguments::parse();
    let pool = settings::pool(&std::env::var("BENCH_DATABASE_URL")?).await?;
    let client = Client::builder(pool.clone()).fetch_cooldown(tuning.cooldown());
    match command {
        Command::Prepare => {
            PostgresMigrator::new(pool).migrate_up().await?;
            println!("River 0.5.0 ({})", tuning.title());
            Ok(())
        }
        Command::Load { count, first_due, spacing } => {
            load(&client.build()?, count, first_due, spacing).await
        }
        Command::Commit { count, per_second } => {
            commit(&client.build()?, &pool, count, per_second).await
        }
        Command::Work { handler } => {
            let workers = worker::workers(handler, pool)?;
            let client = client.workers(workers).queue(riverqueue::QUEUE_DEFAULT, tuning.queue());
            let mut running = client.build()?.start()?;
            running.wait_ready().await?;
            println!("peer ready");
            Ok(running.wait().await?)
        }
    }
}
