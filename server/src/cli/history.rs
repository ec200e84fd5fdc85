//! `taskbell history`: lists the attempts that have ended.

use anyhow::Result;
use taskbell_core::{duration, time};

use super::api_client::{ConnectionArgs, PageArgs};
use super::exit;
use super::terminal::{self, or_dash};
use crate::admin::HistoryQuery;
use crate::web::api::dto::AttemptView;

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// Only the task with this id
    #[arg(value_name = "ID")]
    task: Option<String>,
    /// Only tasks of this type
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: Option<String>,
    /// Only this outcome, such as succeeded or timed_out. `failures` means failed, timed_out,
    /// gave_up and lost, `final_failures` those of them that were not retried, and `final` those and
    /// the successes
    #[arg(long, short)]
    outcome: Option<String>,
    /// Only tasks whose id contains this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only workers whose id contains this text
    #[arg(long, value_name = "TEXT")]
    worker: Option<String>,
    /// Only errors that contain this text, in which * stands for anything
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only from this time or date on, or since this long ago, such as 2h
    #[arg(long, alias = "from", value_name = "TIME")]
    since: Option<String>,
    /// Only up to this time or date, which is included
    #[arg(long, alias = "to", value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    paging: PageArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { task, task_type, outcome, search, worker, error, since, until, paging, connection } =
        args;
    let time_zone = connection.zone_name();
    let query = HistoryQuery {
        task,
        task_type,
        outcome,
        search,
        worker,
        error,
        since,
        until,
        time_zone,
        ..HistoryQuery::default()
    };
    connection
        .with_client(async |client| client.show_list("history", &query, &paging, table).await)
        .await
}

fn table(attempts: &[AttemptView]) -> Result<()> {
    let row = |attempt: &AttemptView| {
        let took = attempt
            .started_at
            .map(|start| duration::roughly(time::between(start, attempt.ended_at)));
        [
            terminal::time(attempt.ended_at),
            attempt.task.clone(),
            attempt.round.to_string(),
            attempt.step.map_or(attempt.shard.to_string(), |step| step.as_str().into()),
            attempt.attempt.to_string(),
            attempt.outcome.as_str().into(),
            or_dash(attempt.started_at.map(terminal::time)),
            or_dash(attempt.retry_at.map(terminal::time)),
            or_dash(took),
            or_dash(attempt.worker.as_ref()),
            or_dash(attempt.error.as_deref().or(attempt.note.as_deref()).map(terminal::excerpt)),
        ]
    };
    terminal::table(
        [
            "ENDED", "TASK", "ROUND", "SHARD", "ATTEMPT", "OUTCOME", "STARTED", "RETRY", "TOOK",
            "WORKER", "DETAIL",
        ],
        attempts.iter().map(row),
    )
}
