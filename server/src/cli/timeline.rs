//! `taskbell timeline`: lists what will fire in the next 24 hours.

use anyhow::Result;

use super::api_client::ConnectionArgs;
use super::exit;
use super::terminal::{self, or_dash};
use crate::admin::TimelineQuery;
use crate::paths::with_query;
use crate::web::api::dto::{TimelineRowView, TimelineView};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// Only tasks of this type
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: Option<String>,
    /// List the tasks that share this task's row
    #[arg(long, value_name = "ID", conflicts_with = "task_type")]
    row_of: Option<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { task_type, row_of, connection }: Args) -> Result<()> {
    let has_row_of = row_of.is_some();
    let table = |timeline: &TimelineView| table(timeline, has_row_of);
    let path = with_query("timeline", TimelineQuery { task_type, row_of });
    connection
        .with_client(async |client| client.show(&client.get(&path).await?, table).map(drop))
        .await
}

fn table(timeline: &TimelineView, has_row_of: bool) -> Result<()> {
    let row = |row: &TimelineRowView| {
        [
            or_dash(row.times.first().copied().map(terminal::time)),
            if row.tasks > 1 {
                format!("{} and {} more", row.task, row.tasks - 1)
            } else {
                row.task.clone()
            },
            row.task_type.clone(),
            row.cron.clone().unwrap_or("once".into()),
            if row.is_thinned { "often".into() } else { row.times.len().to_string() },
        ]
    };
    terminal::table(
        ["NEXT", "TASKS", "TYPE", "SCHEDULE", "TIMES"],
        timeline.items.iter().map(row),
    )?;
    if has_row_of && timeline.items.is_empty() {
        terminal::note("this task has no row in the next 24 hours");
    }
    if timeline.items.iter().any(|row| row.tasks > 1) {
        terminal::note("--row-of ID lists the tasks that share a row");
    }
    if timeline.has_more {
        terminal::note("more will fire, and only the earliest are shown");
    }
    if !timeline.truncated_types.is_empty() {
        terminal::note(&format!(
            "only the earliest tasks of these types were read: {}",
            timeline.truncated_types.join(", ")
        ));
    }
    Ok(())
}
