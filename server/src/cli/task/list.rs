//! `taskbell task list`: searches tasks.

use anyhow::Result;

use super::filter::FilterArgs;
use crate::cli::api_client::{ApiClient, PageArgs};
use crate::cli::terminal::{self, or_dash};
use crate::web::api::dto::TaskSummary;

#[derive(clap::Args)]
pub struct Args {
    /// Only tasks whose id or description contains this text
    search: Option<String>,
    /// The same, as the actions take it
    #[arg(long = "search", value_name = "TEXT", conflicts_with = "search")]
    search_flag: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    paging: PageArgs,
}

pub async fn run(
    client: &ApiClient,
    Args { search, search_flag, filter, paging }: Args,
) -> Result<()> {
    client.show_list("tasks", &filter.query(client, search.or(search_flag)), &paging, table).await
}

fn table(tasks: &[TaskSummary]) -> Result<()> {
    let row = |task: &TaskSummary| {
        [
            task.id.clone(),
            task.task_type.clone(),
            format!(
                "{}{}",
                task.state.as_str(),
                if task.last_round_failed { ", last failed" } else { "" }
            ),
            or_dash(task.next_time.map(terminal::time)),
            task.round.to_string(),
            schedule(task),
        ]
    };
    let headings = ["ID", "TYPE", "STATE", "NEXT", "ROUNDS", "SCHEDULE"];
    if tasks.iter().all(|task| task.group.is_none()) {
        return terminal::table(headings, tasks.iter().map(row));
    }
    let rows = tasks.iter().map(|task| with_last(row(task), or_dash(task.group.as_ref())));
    terminal::table(with_last(headings, "GROUP"), rows)
}

fn with_last<T>([a, b, c, d, e, f]: [T; 6], last: T) -> [T; 7] {
    [a, b, c, d, e, f, last]
}

fn schedule(task: &TaskSummary) -> String {
    cron_in_zone(&task.cron, &task.time_zone).unwrap_or_else(|| match task.after.is_empty() {
        true => "once".into(),
        false => format!("after {}", task.after.join(", ")),
    })
}

pub fn cron_in_zone(cron: &Option<String>, zone: &Option<String>) -> Option<String> {
    cron.as_ref().map(|cron| format!("{cron} ({})", zone.as_deref().unwrap_or("GMT")))
}
