//! `taskbell task log`: prints an attempt's log.

use std::time::Duration;

use anyhow::Result;
use taskbell_core::admin::why::Reason;
use tokio::time::sleep;

use crate::admin::LogQuery;
use crate::cli::api_client::ApiClient;
use crate::cli::terminal;
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{LogView, WhyView};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Only an attempt in this round, counted from 0
    #[arg(long, value_name = "N")]
    round: Option<u32>,
    /// Only an attempt of this shard
    #[arg(long, value_name = "N")]
    shard: Option<u32>,
    /// Only an attempt of the before-round or after-round handler
    #[arg(long, value_parser = ["before", "after"])]
    step: Option<String>,
    /// Only this attempt, counted from 1
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Go on printing until the attempt ends. If one is about to start, wait for it
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(client: &ApiClient, args: Args) -> Result<()> {
    let Args { id, round, shard, step, attempt, follow } = args;
    let mut query = LogQuery { round, shard, step, attempt, ..LogQuery::default() };
    if follow && round.is_none() && attempt.is_none() {
        wait_for_start(client, &id).await?;
    }
    loop {
        let page: LogView = client.read(&with_query(&task_path(&id, "/log"), &query)).await?;
        if client.wants_json {
            terminal::json(&page)?;
        } else {
            if query.token.is_none() {
                let part =
                    page.step.map_or(format!("shard {}", page.shard), |step| step.as_str().into());
                terminal::note(&format!(
                    "round {}, {part}, attempt {}, on {}",
                    page.round, page.attempt, page.worker
                ));
            }
            if !terminal::text(&page.text)? {
                return Ok(());
            }
        }
        if let Some(outcome) = page.outcome.filter(|_| page.is_complete && !client.wants_json) {
            let error = page.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            terminal::note(&format!("{}{error}", outcome.as_str()));
        }
        if !page.has_more {
            if page.is_complete || !follow {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
        query = LogQuery { token: Some(page.token), from: Some(page.next), ..LogQuery::default() };
    }
}

async fn wait_for_start(client: &ApiClient, id: &str) -> Result<()> {
    use Reason::{Limited, Mutex, NoWorker, Ordered, Overdue, SlotsBusy, Starting};
    let mut noted = None;
    loop {
        let why: WhyView = client.read(&task_path(id, "/why")).await?;
        if !matches!(
            why.reason,
            Starting | SlotsBusy | Limited | Ordered | Mutex | NoWorker | Overdue
        ) {
            return Ok(());
        }
        if noted.replace(why.reason) != Some(why.reason) {
            terminal::note(&why.sentence);
        }
        sleep(POLL_INTERVAL).await;
    }
}
