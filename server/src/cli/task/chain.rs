//! `taskbell task chain`: lists the tasks of a chain, with their states for one period.

use anyhow::Result;

use crate::admin::ChainQuery;
use crate::cli::api_client::ApiClient;
use crate::cli::terminal::{self, or_dash};
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{ChainView, NodeView};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Show the task's last period at or before this time, or on this date [default: now]
    #[arg(long, value_name = "TIME")]
    period: Option<String>,
}

pub async fn run(client: &ApiClient, Args { id, period }: Args) -> Result<()> {
    let query = ChainQuery { period, time_zone: client.time_zone.clone(), id: None };
    client.show(&client.get(&with_query(&task_path(&id, "/chain"), query)).await?, table).map(drop)
}

fn table(chain: &ChainView) -> Result<()> {
    let row = |task: &NodeView| {
        [
            task.id.clone(),
            task.state.as_str().into(),
            or_dash(task.planned_at.map(terminal::time)),
            or_dash(task.round),
            task.after.join(", "),
        ]
    };
    if chain.is_truncated {
        terminal::note("the chain has more tasks; these are the nearest");
    }
    terminal::table(["TASK", "STATE", "PLANNED", "ROUND", "AFTER"], chain.tasks.iter().map(row))
}
