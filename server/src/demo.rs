//! The demo tasks of `taskbell dev`, and their handlers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskbell::{Client, Context, Error, Misfire, Outcome, Schedule, Stop, Task, WorkerBuilder};
use tracing::info;

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Task for Greet {
    const TYPE: &'static str = "demo.greet";
}

#[derive(Serialize, Deserialize)]
struct Tick;

impl Task for Tick {
    const TYPE: &'static str = "demo.tick";
}

#[derive(Serialize, Deserialize)]
struct Flaky;

impl Task for Flaky {
    const TYPE: &'static str = "demo.flaky";
}

#[derive(Serialize, Deserialize)]
struct Settle;

impl Task for Settle {
    const TYPE: &'static str = "demo.settle";
}

#[derive(Serialize, Deserialize)]
struct Reindex {
    pages: u64,
}

impl Task for Reindex {
    const TYPE: &'static str = "demo.reindex";
}

pub async fn schedule(client: &Client) -> Result<(), Error> {
    let second = Duration::from_secs(1);
    client.schedule(Greet { name: "world".into() }, Schedule::now()).save().await?;
    client.schedule(Flaky, Schedule::after(second)).backoff(second).save().await?;
    client.schedule(Tick, Schedule::cron("*/5 * * * * ?", "UTC")?).declare().await?;
    let settle = client.schedule(Settle, Schedule::cron("2/15 * * * * ?", "UTC")?);
    let settle = settle.shards(3).shard_params("0=Beijing,1=Shanghai,2=Shenzhen");
    settle.misfire(Misfire::Skip).declare().await?;
    let reindex = client.schedule(Reindex { pages: 30 }, Schedule::fixed_delay(15 * second));
    reindex.shards(3).shard_params("0=books,1=music,2=games").declare().await?;
    Ok(())
}

pub fn add_handlers(worker: WorkerBuilder<()>) -> WorkerBuilder<()> {
    // Ctrl-C should not wait for a reindex.
    let worker = worker.shutdown_grace(Duration::from_secs(1));
    worker.handle(greet).handle(tick).handle(flaky).handle(settle).handle(reindex)
}

async fn greet(_: Arc<()>, _: Context, task: Greet) -> Outcome {
    info!("Hello, {}", task.name);
    Ok(())
}

async fn tick(_: Arc<()>, cx: Context, _: Tick) -> Outcome {
    info!("tick, planned for {}", cx.scheduled_at());
    Ok(())
}

async fn flaky(_: Arc<()>, cx: Context, _: Flaky) -> Outcome {
    if cx.attempt() == 1 {
        return Err(Stop::retry("this demo fails once, to show a retry"));
    }
    info!("the retry succeeded");
    Ok(())
}

async fn settle(_: Arc<()>, cx: Context, _: Settle) -> Outcome {
    info!("settling {}", cx.shard_parameter().unwrap_or("the rest"));
    Ok(())
}

async fn reindex(_: Arc<()>, cx: Context, task: Reindex) -> Outcome {
    let catalog = cx.shard_parameter().unwrap_or("the rest");
    let page_time = Duration::from_millis(800 + 300 * u64::from(cx.shard().index % 3));
    cx.log(format_args!("reindexing {catalog}: {} pages", task.pages));
    for page in 1..=task.pages {
        cx.progress(page - 1, task.pages);
        tokio::select! {
            () = tokio::time::sleep(page_time) => cx.log(format_args!("page {page} is indexed")),
            () = cx.cancelled() => return Err(Stop::Interrupted),
        }
    }
    cx.log(format_args!("{catalog} is up to date"));
    Ok(())
}
