//! The benchmark's worker, built on the SDK like a user's service. Its handlers record when they
//! start.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use serde::{Deserialize, Serialize};
use taskbell::{
    Client, Context, HandlerOptions, Outcome, Schedule, Settings, Task, Timestamp, Worker,
};
use tokio::time::{interval, sleep};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
enum Command {
    /// Runs the types `order` and `other`, and writes `ID DUE STARTED` for each run.
    Work { slots: usize, samples: PathBuf },
    /// Schedules tasks for now, one at a time.
    Schedule { count: u64, per_second: u32 },
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
    /// When `save` was called. Lateness counts from here for a task that is scheduled for now.
    saved: Option<Timestamp>,
    /// How long the handler takes.
    #[serde(default)]
    millis: u64,
}

impl Task for Order {
    const TYPE: &'static str = "order";
}

type SampleFile = Mutex<BufWriter<File>>;

async fn record_start(samples: Arc<SampleFile>, cx: Context) -> Outcome {
    let started = Timestamp::now().as_microsecond();
    let Order { id, saved, millis } = serde_json::from_str(cx.data_json())?;
    let due = saved.unwrap_or(cx.scheduled_at()).as_microsecond();
    writeln!(samples.lock().unwrap(), "{id} {due} {started}")?;
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
    Ok(())
}

async fn work(client: Client, slots: usize, path: PathBuf) -> anyhow::Result<()> {
    let samples = Arc::new(Mutex::new(BufWriter::new(File::create(path)?)));
    let worker = Worker::builder(client, samples.clone())
        .handle_raw(Order::TYPE, HandlerOptions::new(), record_start)
        .handle_raw("other", HandlerOptions::new(), record_start)
        .slots(slots)
        .build()?;
    let flushing = async {
        loop {
            sleep(FLUSH_INTERVAL).await;
            samples.lock().unwrap().flush()?;
        }
    };
    tokio::select! {
        ended = worker.run() => Ok(ended?),
        failed = flushing => failed,
    }
}

async fn schedule(client: Client, count: u64, per_second: u32) -> anyhow::Result<()> {
    let mut pace = interval(Duration::from_secs(1) / per_second);
    for id in 0..count {
        pace.tick().await;
        let order = Order { id, saved: Some(Timestamp::now()), millis: 0 };
        client.schedule(order, Schedule::now()).save().await?;
    }
    client.flush().await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    tracing_subscriber::fmt().with_env_filter("warn,taskbell=info").with_ansi(false).init();
    let client = Client::connect(Settings::from_env()?).await?;
    match command {
        Command::Work { slots, samples } => work(client, slots, samples).await,
        Command::Schedule { count, per_second } => schedule(client, count, per_second).await,
    }
}
