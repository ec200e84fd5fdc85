//! A report for each region at 03:00 in Shanghai, declared by every instance as it starts.
//!
//! To see it without waiting for the night:
//!
//! ```sql
//! UPDATE Task SET nextTriggerTime = CURRENT_TIMESTAMP WHERE id = 'report.nightly';
//! ```

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskbell::{Client, Context, Misfire, Outcome, Schedule, Settings, Stop, Task, Worker};

const ZONE: &str = "Asia/Shanghai";

struct Mailer {
    sender: &'static str,
}

#[derive(Serialize, Deserialize)]
struct NightlyReport {
    to: String,
}

impl Task for NightlyReport {
    const TYPE: &'static str = "report.nightly";
}

async fn report(mailer: Arc<Mailer>, cx: Context, task: NightlyReport) -> Outcome {
    let region = cx.shard_parameter().ok_or_else(|| Stop::give_up("this shard has no region"))?;
    // Use the scheduled time, not the clock, so that a late round still reports on the right day.
    let day = cx.scheduled_at().in_tz(ZONE)?.date().yesterday()?;
    println!("{} to {}: sales in {region} on {day}", mailer.sender, task.to);
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let client = Client::connect(Settings::from_env()?).await?;
    let declared = client
        .schedule(NightlyReport { to: "finance".into() }, Schedule::cron("0 0 3 * * ?", ZONE)?)
        .shards(2)
        .shard_params("0=north,1=south")
        .misfire(Misfire::All)
        .timeout(Duration::from_secs(600))
        .declare()
        .await?;
    println!("the nightly report is declared: {declared:?}");

    let mailer = Arc::new(Mailer { sender: "reports" });
    Ok(Worker::builder(client, mailer).handle(report).build()?.run().await?)
}
