//! The subcommands of `taskbell task` that apply one action to each of several tasks.

use anyhow::Result;
use axum::http::Method;
use serde_json::{Value, json};

use super::{backfill, json_flag};
use crate::cli::api_client::ApiClient;
use crate::paths::task_path;
use crate::web::api::dto::RunBody;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a task's waiting run now. If it has none, request one extra round
    Run {
        #[command(flatten)]
        tasks: Tasks,
        /// Use this instead of the task's data, for this round only
        #[arg(long, value_name = "JSON")]
        data: Option<String>,
    },
    /// Hold back the runs that have not started
    Pause(Tasks),
    /// Undo a pause, or reactivate a task that has been fixed
    Resume(Tasks),
    /// End the open round as failed, and drop the waiting extra rounds
    Cancel(Tasks),
    /// Run the shards of a failed round that did not succeed
    Rerun {
        #[command(flatten)]
        tasks: Tasks,
        /// The round [default: the last that ended]
        #[arg(long, value_name = "N")]
        round: Option<u32>,
        /// Start those shards from the beginning, instead of from their last checkpoint
        #[arg(long)]
        from_start: bool,
    },
    /// Request an extra round for each fire time in a past range
    Backfill {
        #[command(flatten)]
        tasks: Tasks,
        #[command(flatten)]
        args: backfill::Args,
    },
    /// Delete tasks, which cancels their running handlers
    #[command(visible_alias = "delete")]
    Rm(Tasks),
}

#[derive(clap::Args)]
pub struct Tasks {
    /// The ids of one or more tasks
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub async fn run(client: &ApiClient, command: Command) -> Result<()> {
    let post = async |id: &str, verb: &str, body: &Value| {
        client.send_change(Method::POST, &task_path(id, verb), body).await
    };
    let (tasks, verb, body, done) = match command {
        Command::Run { tasks, data } => {
            let body = RunBody { data: json_flag("--data", data)? };
            let run = async |id: &str| {
                client.send_change(Method::POST, &task_path(id, "/run"), &body).await
            };
            return client.change_each(&tasks.ids, "asked to run now", run).await;
        }
        Command::Pause(tasks) => (tasks, "/pause", json!({}), "paused"),
        Command::Resume(tasks) => (tasks, "/resume", json!({}), "resumed"),
        Command::Cancel(tasks) => (tasks, "/cancel", json!({}), "cancelled"),
        Command::Rerun { tasks, round, from_start } => {
            (tasks, "/rerun", json!({"round": round, "from_start": from_start}), "rerun asked for")
        }
        Command::Backfill { tasks, args } => return backfill::run(client, &tasks.ids, args).await,
        Command::Rm(tasks) => {
            let delete = async |id: &str| {
                client.send_change(Method::DELETE, &task_path(id, ""), &json!({})).await
            };
            return client.change_each(&tasks.ids, "deleted", delete).await;
        }
    };
    client.change_each(&tasks.ids, done, async |id| post(id, verb, &body).await).await
}
