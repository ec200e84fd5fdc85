//! `taskbell task`.

mod add;
mod backfill;
mod change;
mod list;
mod show;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::api_client::Choice;
use super::exit::{self, Failure, invalid};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    choice: Choice,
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
    /// Say why a task is not running. Exits 8 if it will stay so until someone acts
    Why { id: String },
    #[command(flatten)]
    Change(change::Command),
}

pub async fn run(Args { command, choice }: Args) -> Result<()> {
    let work = choice.with_link(async |link| match command {
        Command::Add(args) => add::run(link, *args).await,
        Command::List(args) => list::run(link, args).await,
        Command::Show { id } => show::show(link, &id).await,
        Command::Why { id } => show::why(link, &id).await,
        Command::Change(command) => change::run(link, command).await,
    });
    work.await
}

/// Blank is none.
fn json_flag<T: DeserializeOwned>(flag: &str, text: Option<String>) -> Result<Option<T>, Failure> {
    let json = text.filter(|text| !text.trim().is_empty()).map(|text| serde_json::from_str(&text));
    json.transpose().map_err(|error| invalid(flag)(format!("not JSON: {error}")))
}
