//! The subcommands of `taskbell task` that do one thing to each of several tasks.

use anyhow::Result;
use axum::http::Method;
use serde_json::{Value, json};

use super::{backfill, json_flag};
use crate::cli::api_client::Link;
use crate::web::api::dto::RunBody;
use crate::web::paths::task_path;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bring forward the run that a task waits for, or else ask for one extra round
    Run {
        #[command(flatten)]
        tasks: Tasks,
        /// In place of the task's data, for this round
        #[arg(long, value_name = "JSON")]
        data: Option<String>,
    },
    /// Hold back the runs that have not started
    Pause(Tasks),
    /// Undo a pause, or put a mended task back to work
    Resume(Tasks),
    /// End the open round as failed, and drop the extra rounds that wait
    Cancel(Tasks),
    /// Run the shards of a failed round that did not succeed
    Rerun {
        #[command(flatten)]
        tasks: Tasks,
        /// The round [default: the last that ended]
        #[arg(long, value_name = "N")]
        round: Option<u32>,
        /// Start those shards with no checkpoint, and not from their last
        #[arg(long)]
        from_start: bool,
    },
    /// Ask for an extra round for each slot in a past range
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
    /// One or more
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub async fn run(link: &Link, command: Command) -> Result<()> {
    let post = async |id: &str, verb: &str, body: &Value| {
        link.operate(Method::POST, &task_path(id, verb), body).await
    };
    let (tasks, verb, body, done) = match command {
        Command::Run { tasks, data } => {
            let body = RunBody { data: json_flag("--data", data)? };
            let run =
                async |id: &str| link.operate(Method::POST, &task_path(id, "/run"), &body).await;
            return link.change_each(&tasks.ids, "asked to run now", run).await;
        }
        Command::Pause(tasks) => (tasks, "/pause", json!({}), "paused"),
        Command::Resume(tasks) => (tasks, "/resume", json!({}), "resumed"),
        Command::Cancel(tasks) => (tasks, "/cancel", json!({}), "cancelled"),
        Command::Rerun { tasks, round, from_start } => {
            (tasks, "/rerun", json!({"round": round, "from_start": from_start}), "rerun asked for")
        }
        Command::Backfill { tasks, args } => return backfill::run(link, &tasks.ids, args).await,
        Command::Rm(tasks) => {
            let delete =
                async |id: &str| link.operate(Method::DELETE, &task_path(id, ""), &json!({})).await;
            return link.change_each(&tasks.ids, "deleted", delete).await;
        }
    };
    link.change_each(&tasks.ids, done, async |id| post(id, verb, &body).await).await
}
