//! `taskbell types`: lists the types, or describes one.

use anyhow::Result;

use super::api_client::ConnectionArgs;
use super::terminal;
use super::{exit, status};
use crate::paths::{type_path, with_query};
use crate::web::api::dto::{CauseView, List, TypeDetail, TypeView};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// Show this type's backlog, issues and failures by cause
    #[arg(value_name = "TYPE")]
    name: Option<String>,
    /// The time that the statistics cover
    #[arg(long, default_value = "1h", value_parser = ["1h", "24h", "7d"])]
    span: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { name, span, connection }: Args) -> Result<()> {
    let path = with_query(&name.as_deref().map_or("types".into(), type_path), [("span", span)]);
    let work = connection.with_client(async |client| {
        let answer = client.get(&path).await?;
        match name {
            Some(_) => client.show(&answer, detail).map(drop),
            None => client.show(&answer, |types: &List<TypeView>| table(&types.items)).map(drop),
        }
    });
    work.await
}

fn table(types: &[TypeView]) -> Result<()> {
    let row = |view: &TypeView| {
        [
            view.task_type.clone(),
            view.succeeded.to_string(),
            view.failed.to_string(),
            view.failed_attempts.to_string(),
            terminal::millis(view.mean_ms),
            terminal::millis(view.max_ms),
            view.queued.to_string(),
            view.workers.len().to_string(),
            if view.is_held { "on hold".into() } else { view.limits.to_string() },
        ]
    };
    terminal::table(
        [
            "TYPE",
            "SUCCEEDED",
            "FAILED",
            "FAILED ATTEMPTS",
            "MEAN",
            "LONGEST",
            "QUEUED",
            "WORKERS",
            "LIMIT",
        ],
        types.iter().map(row),
    )
}

fn detail(detail: &TypeDetail) -> Result<()> {
    table(std::slice::from_ref(&detail.summary))?;
    let tasks = detail.tasks.iter().map(|(state, count)| format!("{count} {state}"));
    terminal::line("")?;
    terminal::line(&format!("tasks: {}", Vec::from_iter(tasks).join(", ")))?;
    terminal::line(&format!("workers: {}", detail.summary.workers.join(", ")))?;
    status::print_issues(&detail.concerns)?;
    if detail.causes.is_empty() {
        return Ok(());
    }
    let row = |cause: &CauseView| {
        [
            cause.attempts.to_string(),
            terminal::time(cause.last_at),
            cause.last_task.clone(),
            cause.pattern.clone(),
        ]
    };
    terminal::line("")?;
    terminal::table(["ATTEMPTS", "LAST", "TASK", "CAUSE"], detail.causes.iter().map(row))
}
