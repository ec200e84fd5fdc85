//! `taskbell task`: dispatches to its subcommands.

mod add;
mod backfill;
mod chain;
mod change;
pub mod filter;
mod list;
mod log;
mod matching;
mod result;
mod show;
mod steps;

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
    /// Show a task, its open runs, its steps and why it is not running
    Show { id: String },
    /// Explain why a task is not running. Exits with 8 if it will not run until someone acts
    Why { id: String },
    /// Print the log of an attempt, by default the running or the latest one
    Log(log::Args),
    /// Show a task's steps and unread signals, or the whole value of one
    Steps(steps::Args),
    /// Send a signal, which the task keeps until a run waits for its name
    Signal(steps::SignalArgs),
    /// Show a task's chain, with each task's state for one period
    Chain(chain::Args),
    /// Disable a shard from the next round on, or enable it again
    Shard(change::ShardArgs),
    #[command(flatten)]
    Change(change::Command),
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| match command {
        Command::Add(mut args) => {
            args.zone = args.zone.or(connection.zone_flag());
            add::run(client, *args).await
        }
        Command::Log(args) => log::run(client, args).await,
        Command::Steps(args) => steps::run(client, args).await,
        Command::Signal(args) => steps::signal(client, args).await,
        Command::Chain(args) => chain::run(client, args).await,
        Command::Shard(args) => change::set_shard(client, args).await,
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
