//! `taskbell task`: dispatches to its subcommands.

mod add;
mod backfill;
mod change;
mod list;
mod show;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::api_client::ConnectionArgs;
use super::exit::{self, Failure, invalid};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a task
    Add(Box<add::Args>),
    /// Search tasks
    #[command(visible_alias = "ls")]
    List(list::Args),
    /// Show a task, its open runs and why it is not running
    Show { id: String },
    /// Explain why a task is not running. Exits with 8 if it will not run until someone acts
    Why { id: String },
    #[command(flatten)]
    Change(change::Command),
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| match command {
        Command::Add(args) => add::run(client, *args).await,
        Command::List(args) => list::run(client, args).await,
        Command::Show { id } => show::show(client, &id).await,
        Command::Why { id } => show::why(client, &id).await,
        Command::Change(command) => change::run(client, command).await,
    });
    work.await
}

/// Parses a flag's JSON value. A blank value counts as absent.
fn json_flag<T: DeserializeOwned>(flag: &str, text: Option<String>) -> Result<Option<T>, Failure> {
    let json = text.filter(|text| !text.trim().is_empty()).map(|text| serde_json::from_str(&text));
    json.transpose().map_err(|error| invalid(flag)(format!("not JSON: {error}")))
}
