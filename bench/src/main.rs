//! The benchmark's worker, built on the SDK like a user's service. Its handlers record when they
//! start.

mod orders;
mod samples;
mod steps;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use sqlx::Connection;
use taskbell::{
    Client, Context, HandlerOptions, Outcome, Schedule, Settings, Task, Timestamp, Worker,
};
use tokio::time::{interval, sleep};

use self::orders::Engine;
use self::samples::{Order, Samples};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
enum Command {
    /// Runs the no-op types `order` and `other`, the order timeout `order.close`, and the types of
    /// the trials of steps.
    Work {
        samples: PathBuf,
        slots: Option<usize>,
        /// The least time that a no-op handler takes.
        #[arg(long, default_value_t = 0)]
        millis: u64,
    },
    /// Runs the order timeout's statements without Taskbell.
    Bare { samples: PathBuf, count: u64, connections: u64 },
    /// Schedules tasks for now, one at a time.
    Schedule { count: u64, per_second: u32 },
    /// Saves each task for now in a transaction of its own, and prints its id and when the commit
    /// began, in microseconds.
    Commit { count: u64, per_second: u32 },
    /// Sends a signal to each task, one at a time.
    Signal { count: u64, per_second: u32 },
}

async fn record_start(samples: Arc<Samples>, cx: Context, min_millis: u64) -> Outcome {
    let millis = samples.record_start(&cx)?.millis.max(min_millis);
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
    Ok(())
}

async fn work<DB: Engine>(
    samples: Arc<Samples>,
    slots: Option<usize>,
    millis: u64,
) -> anyhow::Result<()> {
    let no_op = move |samples, cx| record_start(samples, cx, millis);
    let mut builder = Worker::builder(connect().await?, samples.clone())
        .handle_raw(Order::TYPE, HandlerOptions::new(), no_op)
        .handle_raw("other", HandlerOptions::new(), no_op)
        .handle_raw("order.close", HandlerOptions::new(), orders::close_exactly_once::<DB>)
        .handle_raw("steps", HandlerOptions::new(), |samples, cx| {
            steps::run_steps(samples, cx, false)
        })
        .handle_raw("steps.write", HandlerOptions::new(), |samples, cx| {
            steps::run_steps(samples, cx, true)
        })
        .handle_raw("signal", HandlerOptions::new(), steps::wait_for_signal);
    if let Some(slots) = slots {
        builder = builder.slots(slots);
    }
    let flushing = async {
        loop {
            sleep(FLUSH_INTERVAL).await;
            samples.flush()?;
        }
    };
    tokio::select! {
        ended = builder.build()?.run() => Ok(ended?),
        failed = flushing => failed,
    }
}

async fn schedule(count: u64, per_second: u32) -> anyhow::Result<()> {
    let client = connect().await?;
    let mut pace = interval(Duration::from_secs(1) / per_second);
    for id in 0..count {
        pace.tick().await;
        let order = Order { id, saved: Some(Timestamp::now()), millis: 0 };
        client.schedule(order, Schedule::now()).save().await?;
    }
    client.flush().await;
    Ok(())
}

async fn commit<DB: Engine>(url: &str, count: u64, per_second: u32) -> anyhow::Result<()> {
    let client = connect().await?;
    let mut connection = DB::Connection::connect(url).await?;
    let mut pace = interval(Duration::from_secs(1) / per_second);
    for id in 0..count {
        pace.tick().await;
        let mut transaction = connection.begin().await?;
        let order = Order { id, saved: Some(Timestamp::now()), millis: 0 };
        client.schedule(order, Schedule::now()).save_in(&mut transaction).await?;
        let began = Timestamp::now();
        client.commit(transaction).await?;
        println!("{id} {}", began.as_microsecond());
    }
    client.flush().await;
    Ok(())
}

async fn connect() -> anyhow::Result<Client> {
    Ok(Client::connect(Settings::from_env()?).await?)
}

async fn run<DB: Engine>(command: Command, url: &str) -> anyhow::Result<()> {
    match command {
        Command::Work { samples, slots, millis } => {
            work::<DB>(Samples::create(&samples)?, slots, millis).await
        }
        Command::Bare { samples, count, connections } => {
            orders::close_bare::<DB>(url, Samples::create(&samples)?, count, connections).await
        }
        Command::Schedule { count, per_second } => schedule(count, per_second).await,
        Command::Commit { count, per_second } => commit::<DB>(url, count, per_second).await,
        Command::Signal { count, per_second } => {
            steps::send_signals(connect().await?, count, per_second).await
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    tracing_subscriber::fmt().with_env_filter("warn,taskbell=info").with_ansi(false).init();
    let url = std::env::var("TASKBELL_DATABASE_URL")?;
    if url.starts_with("postgres") {
        run::<sqlx::Postgres>(command, &url).await
    } else {
        run::<sqlx::MySql>(command, &url).await
    }
}
