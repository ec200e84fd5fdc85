//! Handlers with steps, and a sender of signals.

use std::sync::Arc;
use std::time::Duration;

use taskbell::{Client, Context, Outcome, Timestamp};
use tokio::time::interval;

use crate::samples::{Order, Samples};

const STEPS: u64 = 20;
const TIMEOUT: Duration = Duration::from_secs(86_400);

/// Runs `STEPS` steps. With `writes`, each inserts a row in the run's transaction.
pub async fn run_steps(samples: Arc<Samples>, cx: Context, writes: bool) -> Outcome {
    let order: Order = serde_json::from_str(cx.data_json())?;
    for step in 0..STEPS {
        let id = order.id * STEPS + step;
        let work = async |_key| {
            samples.write(id, cx.scheduled_at(), Timestamp::now())?;
            if writes {
                let mut tx = cx.transaction::<sqlx::MySql>().await?;
                sqlx::query("INSERT INTO ledger (id) VALUES (?)")
                    .bind(id)
                    .execute(&mut *tx)
                    .await?;
            }
            Ok(id)
        };
        cx.step(&format!("step {step}"), work).await?;
    }
    Ok(())
}

/// The signal's data is when it was sent, in microseconds.
pub async fn wait_for_signal(samples: Arc<Samples>, cx: Context) -> Outcome {
    let order: Order = serde_json::from_str(cx.data_json())?;
    if let Some(sent) = cx.wait_for_signal("bank", TIMEOUT).await? {
        samples.write(order.id, Timestamp::from_microsecond(sent)?, Timestamp::now())?;
    }
    Ok(())
}

pub async fn send_signals(client: Client, count: u64, per_second: u32) -> anyhow::Result<()> {
    let mut pace = interval(Duration::from_secs(1) / per_second);
    for id in 0..count {
        pace.tick().await;
        client.signal(&format!("order-{id:09}"), "bank", Timestamp::now().as_microsecond()).await?;
    }
    client.flush().await;
    Ok(())
}
