//! `taskbell task list`: searches tasks.

use anyhow::Result;

use crate::admin::TaskQuery;
use crate::cli::api_client::{ApiClient, PageArgs};
use crate::cli::terminal::{self, or_dash};
use crate::web::api::dto::TaskSummary;

#[derive(clap::Args)]
pub struct Args {
    /// Only tasks whose id contains this text
    search: Option<String>,
    /// Only tasks of this type
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: Option<String>,
    /// Only tasks in this state: waiting, running, paused, done, failed or invalid
    #[arg(long, short, alias = "status")]
    state: Option<String>,
    /// Only tasks for this canary version
    #[arg(long, value_name = "VERSION")]
    canary: Option<String>,
    /// Only tasks with this mutex
    #[arg(long, value_name = "NAME")]
    mutex: Option<String>,
    /// Only tasks with a cron expression
    #[arg(long)]
    recurring: bool,
    /// Only tasks without a cron expression
    #[arg(long, conflicts_with = "recurring")]
    one_shot: bool,
    #[command(flatten)]
    paging: PageArgs,
}

pub async fn run(client: &ApiClient, args: Args) -> Result<()> {
    let Args { search, task_type, state, canary, mutex, recurring, one_shot, paging } = args;
    let recurring = (recurring || one_shot).then_some(recurring);
    let query =
        TaskQuery { search, task_type, state, canary, mutex, recurring, ..TaskQuery::default() };
    client.show_list("tasks", &query, &paging, table).await
}

fn table(tasks: &[TaskSummary]) -> Result<()> {
    let row = |task: &TaskSummary| {
        [
            task.id.clone(),
            task.task_type.clone(),
            task.state.as_str().into(),
            or_dash(task.next_time.map(terminal::time)),
            task.round.to_string(),
            schedule(task),
        ]
    };
    terminal::table(["ID", "TYPE", "STATE", "NEXT", "ROUNDS", "SCHEDULE"], tasks.iter().map(row))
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
