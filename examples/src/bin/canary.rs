//! One program, run as the stable release and as a canary beside it.
//!
//! Start it twice, once with `TASKBELL_CANARY=v2`. Rows whose `canaryVersion` is `v2` reach only
//! that one, and all other rows only the other:
//!
//! ```sql
//! INSERT INTO Task (id, type, dataMap, canaryVersion) VALUES
//!   ('old', 'greet', '{"name": "everyone"}', NULL),
//!   ('new', 'greet', '{"name": "early birds"}', 'v2');
//! ```

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taskbell::{Client, Context, Outcome, Settings, Task, Worker};

#[derive(Serialize, Deserialize)]
struct Greet {
    name: String,
}

impl Task for Greet {
    const TYPE: &'static str = "greet";
}

async fn greet(_: Arc<()>, cx: Context, task: Greet) -> Outcome {
    println!("Hello, {}, from the {} release", task.name, cx.canary().unwrap_or("stable"));
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    // The settings carry TASKBELL_CANARY to the worker.
    let client = Client::connect(Settings::from_env()?).await?;
    Ok(Worker::builder(client, Arc::new(())).handle(greet).build()?.run().await?)
}
