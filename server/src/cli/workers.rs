//! `taskbell workers`.

use anyhow::Result;
use axum::http::Method;
use serde_json::json;

use super::api_client::{Choice, Link};
use super::exit;
use super::screen::{self, or_dash};
use crate::web::api::dto::{List, WorkerView};
use crate::web::paths::escaped;

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the live workers, and those that stopped in the last hour (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Let workers finish their runs and take no more
    Drain(Whom),
    /// Undo a drain
    Enable(Whom),
}

#[derive(clap::Args)]
struct Whom {
    /// The workers' ids
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// The names are hosts: every worker on them, also those that start later
    #[arg(long)]
    host: bool,
}

pub async fn run(Args { command, choice }: Args) -> Result<()> {
    let work = choice.with_link(async |link| match command.unwrap_or(Command::List) {
        Command::List => link.show(&link.get("workers").await?, table).map(drop),
        Command::Drain(whom) => whom.set(link, "drain", "drained").await,
        Command::Enable(whom) => whom.set(link, "enable", "enabled").await,
    });
    work.await
}

impl Whom {
    async fn set(&self, link: &Link, verb: &str, done: &str) -> Result<()> {
        let kind = if self.host { "hosts" } else { "workers" };
        let set = async |name: &str| {
            link.operate(Method::POST, &format!("{kind}/{}/{verb}", escaped(name)), &json!({}))
                .await
        };
        link.change_each(&self.names, done, set).await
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
    screen::table(["ID", "HOST", "STATE", "BUSY", "CANARY", "TYPES"], workers.items.iter().map(row))
}
