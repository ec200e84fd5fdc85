//! The worker that tests start. It uses the SDK as an app would, and its handler runs the script in
//! each task's data.

use std::env::var;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use taskbell::{Client, HandlerOptions, Settings, Worker};
use taskbell_tests::event_log::EventLog;
use taskbell_tests::script::{WorkerState, note_thread_awake, run_script};
use taskbell_tests::services::Engine;
use tracing_subscriber::prelude::*;

fn main() -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.on_thread_start(note_thread_awake).on_thread_unpark(note_thread_awake);
    runtime.worker_threads(2).enable_all().build()?.block_on(work())
}

async fn work() -> anyhow::Result<()> {
    let tracer = var("TEST_TRACED").map(|_| SdkTracerProvider::builder().build().tracer("test"));
    let spans = tracer.ok().map(|tracer| tracing_opentelemetry::layer().with_tracer(tracer));
    let log = tracing_subscriber::fmt().with_env_filter("warn,taskbell=info").with_ansi(false);
    log.finish().with(spans).init();
    let client = Client::connect(Settings::from_env()?).await?;
    let folder = PathBuf::from(var("TEST_FOLDER")?);
    let state = WorkerState {
        app: var("TASKBELL_APP")?,
        engine: Engine::of(&var("TASKBELL_DATABASE_URL")?),
        event_log: EventLog::open(&folder.join("ledger"))?,
        folder,
        client: client.clone(),
    };
    let mut worker = Worker::builder(client, Arc::new(state));
    for task_type in var("TEST_TYPES").as_deref().unwrap_or("job").split(',') {
        let options = HandlerOptions::new().backoff(Duration::from_millis(20));
        // `type=2` gives the type a concurrency.
        let (task_type, options) = match task_type.split_once('=') {
            Some((task_type, max)) => (task_type, options.concurrency(max.parse()?)),
            None => (task_type, options),
        };
        worker = worker.handle_raw(task_type, options, run_script);
    }
    if let Ok(slots) = var("TEST_SLOTS") {
        worker = worker.slots(slots.parse()?);
    }
    if let Ok(millis) = var("TEST_GRACE_MS") {
        worker = worker.shutdown_grace(Duration::from_millis(millis.parse()?));
    }
    Ok(worker.build()?.run().await?)
}
