//! The handlers. Each writes a line `ID DUE STARTED` to the file `BENCH_SAMPLES`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use riverqueue::database::begin_postgres;
use riverqueue::jiff::Timestamp;
use riverqueue::sqlx::{self, PgPool, PgTransaction};
use riverqueue::{BoxError, Job, WorkContext, WorkOutcome, Workers};

use crate::Order;

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, ValueEnum)]
pub enum Handler {
    NoOp,
    #[value(name = "order.close")]
    CloseOrder,
}

/// The order timeout's statements, with the job's completion in their transaction.
async fn close(
    mut transaction: PgTransaction<'_>,
    context: &WorkContext,
    order: i64,
) -> Result<(), BoxError> {
    let update = "UPDATE orders SET state = 'closed' WHERE id = $1 AND state = 'unpaid'";
    for sql in [update, "INSERT INTO stock_returns VALUES ($1)"] {
        sqlx::query(sql).bind(order).execute(&mut *transaction).await?;
    }
    context.job_complete_tx(&mut transaction).await?;
    Ok(transaction.commit().await?)
}

fn open_samples() -> anyhow::Result<Arc<Mutex<BufWriter<File>>>> {
    let file = File::create(std::env::var("BENCH_SAMPLES")?)?;
    let samples = Arc::new(Mutex::new(BufWriter::new(file)));
    let flushed = samples.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(FLUSH_INTERVAL);
            flushed.lock().unwrap().flush().expect("cannot write the samples");
        }
    });
    Ok(samples)
}

pub fn workers(handler: Handler, pool: PgPool) -> anyhow::Result<Workers> {
    let samples = open_samples()?;
    let mut workers = Workers::new();
    workers.add_fn(move |context: WorkContext, job: Job<Order>| {
        let (samples, pool) = (samples.clone(), pool.clone());
        async move {
            // Most of the workers wait for a connection. If they counted as started, a short trial
            // would measure how fast River fetches.
            let transaction = match handler {
                Handler::NoOp => None,
                Handler::CloseOrder => Some(begin_postgres(&pool).await?),
            };
            let (Order { id, due }, started) = (job.args, Timestamp::now().as_microsecond());
            writeln!(samples.lock().unwrap(), "{id} {due} {started}")?;
            if let Some(transaction) = transaction {
                close(transaction, &context, id).await?;
            }
            Ok::<_, BoxError>(WorkOutcome::Complete)
        }
    })?;
    Ok(workers)
}
