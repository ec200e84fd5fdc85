//! The apalis peer of the benchmark. bench/harness/peers.py describes its commands.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, process, thread};

use apalis::prelude::*;
use apalis_mysql::{Config, MySqlPool, MySqlStorage, MySqlTask, PoolOptions};

/// Each fetch sorts every pending row, so a backlog needs few, large fetches.
const FETCH_SIZE: usize = 10_000;
/// A fixed poll interval. The default backoff lengthens the wait while the queue is idle.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A task commits twice, and concurrent commits share a flush. More connections gain nothing.
const CONNECTIONS: u32 = 32;
const CONCURRENCY: usize = 64;

type Samples = Arc<Mutex<BufWriter<File>>>;

#[derive(serde::Serialize, serde::Deserialize)]
struct Sample {
    id: u64,
    due_micros: u64,
}

fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_micros() as u64
}

async fn sample(task: Sample, samples: Data<Samples>) -> std::io::Result<()> {
    let started = now_micros();
    writeln!(samples.lock().unwrap(), "{} {} {started}", task.id, task.due_micros)
}

fn open_samples() -> Result<Samples, BoxDynError> {
    let path = Path::new(&env::var("BENCH_SAMPLES")?).join(process::id().to_string());
    let samples = Arc::new(Mutex::new(BufWriter::new(File::create(path)?)));
    let flushed = samples.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(50));
            flushed.lock().unwrap().flush().expect("the samples are writable");
        }
    });
    Ok(samples)
}

fn config() -> Result<Config, BoxDynError> {
    let polling = StrategyBuilder::new().apply(IntervalStrategy::new(POLL_INTERVAL)).build();
    Ok(Config::new(&env::var("BENCH_NAME")?)
        .set_buffer_size(FETCH_SIZE)
        .with_poll_interval(polling))
}

async fn load(pool: &MySqlPool, count: u64, first: u64, spacing: u64) -> Result<(), BoxDynError> {
    let now = now_micros();
    let tasks = (0..count).map(|id| {
        let due_micros = first + id * spacing;
        // apalis keeps whole seconds. Rounding a future time down would run the task early.
        let second =
            if due_micros > now { due_micros.div_ceil(1_000_000) } else { now / 1_000_000 };
        MySqlTask::builder(Sample { id, due_micros }).run_at_timestamp(second).build()
    });
    let mut storage = MySqlStorage::new_with_config(pool, &config()?);
    Ok(storage.push_all(futures::stream::iter(tasks)).await?)
}

async fn work(pool: &MySqlPool) -> Result<(), BoxDynError> {
    let worker = WorkerBuilder::new("worker")
        .backend(MySqlStorage::new_with_config(pool, &config()?))
        .concurrency(CONCURRENCY)
        .data(open_samples()?)
        .build(sample);
    println!("ready");
    Ok(worker.run().await?)
}

// The database is the limit, so more threads gain nothing.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxDynError> {
    let pool = PoolOptions::new()
        .max_connections(CONNECTIONS)
        .test_before_acquire(false) // saves a round trip for each statement
        .connect(&env::var("BENCH_DATABASE_URL")?)
        .await?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["prepare"] => Ok(MySqlStorage::setup(&pool).await?),
        ["load", count, first, spacing] => {
            load(&pool, count.parse()?, first.parse()?, spacing.parse()?).await
        }
        ["work"] => work(&pool).await,
        _ => Err("expected prepare, load COUNT FIRST_DUE_MICROS SPACING_MICROS or work".into()),
    }
}
