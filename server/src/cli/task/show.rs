//! `taskbell task show` and `taskbell task why`: describe one task.

use anyhow::Result;
use jiff::Timestamp;

use super::list::cron_in_zone;
use super::steps;
use crate::cli::api_client::ApiClient;
use crate::cli::exit::Exit;
use crate::cli::terminal::{self, or_dash};
use crate::escape::escape_json;
use crate::paths::task_path;
use crate::web::api::dto::{RawJson, RunView, TaskDetail, WhyView};

pub async fn why(client: &ApiClient, id: &str) -> Result<()> {
    let answer = client.get(&task_path(id, "/why")).await?;
    let why = client.show(&answer, |why: &WhyView| terminal::line(&why.sentence))?;
    if why.needs_someone { Err(Exit::NeedsSomeone.into()) } else { Ok(()) }
}

pub async fn show(client: &ApiClient, id: &str) -> Result<()> {
    let shown = client.show(&client.get(&task_path(id, "")).await?, |task: &TaskDetail| {
        fields(task)?;
        if task.runs.is_empty() { Ok(()) } else { runs(&task.runs) }
    });
    shown?;
    if client.wants_json {
        return Ok(());
    }
    steps::print(&client.read(&task_path(id, "/steps")).await?, false, true)
}

fn fields(task: &TaskDetail) -> Result<()> {
    let json = |json: &Option<RawJson>| json.as_ref().map(|json| escape_json(json.get()));
    let definition = &task.definition;
    let fields = [
        ("id", Some(task.id.clone())),
        ("type", Some(definition.task_type.clone())),
        ("state", Some(task.state.as_str().into())),
        ("why", Some(task.why.sentence.clone())),
        ("schedule", cron_in_zone(&definition.cron, &definition.time_zone)),
        ("at", definition.at.filter(|at| Some(*at) != task.next_time).map(terminal::time)),
        ("next", task.next_time.map(terminal::time)),
        ("rounds", Some(task.round.to_string())),
        ("children", Some(task.children.join(", ")).filter(|ids| !ids.is_empty())),
        ("history", task.earlier_task_until.map(earlier_task)),
        ("priority", definition.priority.map(|priority| priority.to_string())),
        ("group", definition.group.clone()),
        ("mutex", definition.mutex.clone()),
        ("canary", definition.canary.clone()),
        ("data", json(&definition.data)),
        ("context", json(&definition.context)),
        ("options", json(&definition.options)),
    ];
    let mut filled = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    filled.try_for_each(|(name, value)| terminal::line(&format!("{name:10}{value}")))
}

fn earlier_task(until: Timestamp) -> String {
    format!("up to {}, it is that of a deleted task with this id", terminal::time(until))
}

fn runs(runs: &[RunView]) -> Result<()> {
    let row = |run: &RunView| {
        [
            run.round.to_string(),
            format!("{} of {}", run.shard, run.shards),
            run.state.as_str().into(),
            run.attempt.to_string(),
            or_dash(run.started_at.map(terminal::time)),
            or_dash(run.worker.as_ref()),
            or_dash(
                run.progress
                    .as_ref()
                    .map(|progress| format!("{}/{}", progress.done, progress.total)),
            ),
            or_dash(
                run.output.as_ref().and_then(|output| output.lines().last()).map(terminal::excerpt),
            ),
        ]
    };
    terminal::line("")?;
    terminal::table(
        ["ROUND", "SHARD", "STATE", "ATTEMPT", "STARTED", "WORKER", "PROGRESS", "LAST OUTPUT"],
        runs.iter().map(row),
    )
}
