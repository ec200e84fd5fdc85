//! `taskbell workers`: lists, drains and enables workers.

use anyhow::Result;
use axum::http::Method;
use serde_json::json;

use super::api_client::{ApiClient, ConnectionArgs};
use super::exit;
use super::terminal::{self, or_dash};
use crate::paths::percent_encode;
use crate::web::api::dto::{List, WorkerView};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the live workers, and those that stopped in the last hour (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Let workers finish their runs and take no more
    Drain(WorkerNames),
    /// Undo a drain
    Enable(WorkerNames),
}

#[derive(clap::Args)]
struct WorkerNames {
    /// The workers' ids
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Treat the names as hosts. This covers every worker on them, including those that start later
    #[arg(long)]
    host: bool,
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| match command.unwrap_or(Command::List) {
        Command::List => client.show(&client.get("workers").await?, table).map(drop),
        Command::Drain(workers) => workers.set(client, "drain", "drained").await,
        Command::Enable(workers) => workers.set(client, "enable", "enabled").await,
    });
    work.await
}

impl WorkerNames {
    async fn set(&self, client: &ApiClient, verb: &str, done: &str) -> Result<()> {
        let kind = if self.host { "hosts" } else { "workers" };
        let set = async |name: &str| {
            client
                .send_change(
                    Method::POST,
                    &format!("{kind}/{}/{verb}", percent_encode(name)),
                    &json!({}),
                )
                .await
        };
        client.change_each(&self.names, done, set).await
    }
}

fn table(workers: &List<WorkerView>) -> Result<()> {
    let row = |worker: &WorkerView| {
        [
            worker.id.clone(),
            worker.host.clone(),
            worker.state.as_str().into(),
            format!("{}/{}", worker.running, worker.slots),
            or_dash(worker.canary.as_ref()),
            worker.types.join(", "),
        ]
    };
    terminal::table(
        ["ID", "HOST", "STATE", "BUSY", "CANARY", "TYPES"],
        workers.items.iter().map(row),
    )
}
