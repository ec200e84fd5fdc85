//! `taskbell history`.

use anyhow::Result;
use taskbell_core::{duration, time};

use super::api_client::{Choice, Extent};
use super::exit;
use super::screen::{self, or_dash};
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
    /// Such as succeeded or timed_out; `failures` is failed, timed_out, gave_up and lost
    #[arg(long, short)]
    outcome: Option<String>,
    #[command(flatten)]
    extent: Extent,
    #[command(flatten)]
    choice: Choice,
}

pub async fn run(Args { task, task_type, outcome, extent, choice }: Args) -> Result<()> {
    let query = HistoryQuery { task, task_type, outcome, ..HistoryQuery::default() };
    choice.with_link(async |link| link.show_list("history", &query, &extent, table).await).await
}

fn table(attempts: &[AttemptView]) -> Result<()> {
    let row = |it: &AttemptView| {
        let took = it.started_at.map(|start| duration::roughly(time::between(start, it.ended_at)));
        [
            screen::time(it.ended_at),
            it.task.clone(),
            it.round.to_string(),
            it.step.map_or(it.shard.to_string(), |step| step.as_str().into()),
            it.attempt.to_string(),
            it.outcome.as_str().into(),
            or_dash(took),
            or_dash(it.worker.as_ref()),
            or_dash(it.error.as_deref().or(it.note.as_deref()).map(screen::excerpt)),
        ]
    };
    screen::table(
        ["ENDED", "TASK", "ROUND", "SHARD", "ATTEMPT", "OUTCOME", "TOOK", "WORKER", "DETAIL"],
        attempts.iter().map(row),
    )
}
