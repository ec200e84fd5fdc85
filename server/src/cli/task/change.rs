//! The subcommands of `taskbell task` that apply one action to each of several tasks.

use anyhow::Result;
use axum::http::Method;
use serde_json::json;

use super::matching::{Extras, Tasks};
use super::{backfill, json_flag};
use crate::cli::api_client::ApiClient;
use crate::paths::task_path;
use crate::web::api::dto::{RunBody, ShardBody, TaskAction};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a task's waiting run now. If it has none, request one extra round
    ///
    /// A failed task starts without its steps, so step_once calls are made again; `rerun` keeps
    /// them. A suspended run goes on waiting for its delay or signal.
    Run {
        #[command(flatten)]
        tasks: Tasks,
        /// Use this instead of the task's data, for this round only
        #[arg(long, value_name = "JSON", conflicts_with_all = ["filter", "search", "all"])]
        data: Option<String>,
    },
    /// Hold back the runs that have not started
    Pause(Tasks),
    /// Undo a pause, or reactivate a task that has been fixed
    Resume(Tasks),
    /// Start the runs that wait for a retry now. A suspended run goes on waiting
    Retry(Tasks),
    /// End the open round as failed, and drop the waiting extra rounds
    Cancel(Tasks),
    /// Run the shards of a failed round that did not succeed
    Rerun {
        #[command(flatten)]
        tasks: Tasks,
        /// The round [default: the last that ended]
        #[arg(long, value_name = "N", conflicts_with_all = ["filter", "search", "all"])]
        round: Option<u32>,
        /// Start those shards from the beginning. Their checkpoints and steps are dropped, so
        /// step_once calls are made again
        #[arg(long)]
        from_start: bool,
    },
    /// Request an extra round for each fire time in a past range
    Backfill {
        #[command(flatten)]
        tasks: Tasks,
        #[command(flatten)]
        args: backfill::Args,
        /// Only show the number of rounds in the range, and the first and last fire time. With a
        /// filter, show the number of tasks
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete tasks, which cancels their running handlers
    #[command(visible_alias = "delete")]
    Rm(Tasks),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct ShardArgs {
    id: String,
    /// The shard to disable
    #[arg(long, value_name = "N", group = "change")]
    disable: Option<u32>,
    /// The shard to enable
    #[arg(long, value_name = "N", group = "change")]
    enable: Option<u32>,
}

pub async fn run(client: &ApiClient, command: Command) -> Result<()> {
    let mut extras = Extras::default();
    let mut body = json!({});
    let (tasks, action, done) = match command {
        Command::Run { tasks, data } if !tasks.ids.is_empty() => {
            // It stays text, so that no digit of a long number is lost.
            let body = RunBody { data: json_flag("--data", data)? };
            let run = async |id: &str| {
                client.send_change(Method::POST, &task_path(id, "/run"), &body).await
            };
            return client.change_each(&tasks.ids, "asked to run now", run).await;
        }
        Command::Run { tasks, .. } => (tasks, TaskAction::Run, ""),
        Command::Pause(tasks) => (tasks, TaskAction::Pause, "paused"),
        Command::Resume(tasks) => (tasks, TaskAction::Resume, "resumed"),
        Command::Retry(tasks) => (tasks, TaskAction::Retry, "asked to retry now"),
        Command::Cancel(tasks) => (tasks, TaskAction::Cancel, "cancelled"),
        Command::Rm(tasks) => (tasks, TaskAction::Delete, "deleted"),
        Command::Rerun { tasks, round, from_start } => {
            (body, extras.from_start) =
                (json!({"round": round, "from_start": from_start}), from_start);
            (tasks, TaskAction::Rerun, "rerun asked for")
        }
        Command::Backfill { tasks, args, dry_run } if !tasks.ids.is_empty() => {
            return backfill::run(client, &tasks.ids, args.body()?, dry_run).await;
        }
        Command::Backfill { tasks, args, dry_run } => {
            (extras.range, extras.dry_run) = (Some(args.body()?), dry_run);
            (tasks, TaskAction::Backfill, "")
        }
    };
    if tasks.ids.is_empty() {
        return tasks.change_matching(client, action, extras).await;
    }
    let (method, verb) = match action {
        TaskAction::Delete => (Method::DELETE, String::new()),
        _ => (Method::POST, format!("/{}", action.word())),
    };
    let change =
        async |id: &str| client.send_change(method.clone(), &task_path(id, &verb), &body).await;
    client.change_each(&tasks.ids, done, change).await
}

pub async fn set_shard(
    client: &ApiClient,
    ShardArgs { id, disable, enable }: ShardArgs,
) -> Result<()> {
    let body =
        ShardBody { shard: disable.or(enable).unwrap_or_default(), enabled: enable.is_some() };
    let done =
        format!("shard {} {}", body.shard, if body.enabled { "enabled" } else { "disabled" });
    client.change(&id, &done, Method::POST, &task_path(&id, "/shards"), &body).await
}
