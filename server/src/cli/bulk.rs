//! `taskbell bulk`: lists, follows and stops bulk actions.

use std::time::Duration;

use anyhow::Result;
use axum::http::Method;
use serde_json::json;
use taskbell_core::admin::bulk::BulkState;
use tokio::time::{Instant, sleep};

use super::api_client::{ApiClient, ConnectionArgs, read};
use super::exit::{self, Exit};
use super::terminal;
use crate::web::api::dto::{BulkActionView, List};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// An action outlives a restart of its server, so following it does too.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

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
    /// Show the latest actions (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Show an action's progress, and the tasks that it could not change
    Show { id: u64 },
    /// Wait for an action to end
    Follow { id: u64 },
    /// Stop an action. What it has done stays done
    Stop { id: u64 },
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| match command.unwrap_or(Command::List) {
        Command::List => client.show(&client.get("bulk-actions").await?, table).map(drop),
        Command::Show { id } => {
            client.show(&client.get(&format!("bulk-actions/{id}")).await?, summary).map(drop)
        }
        Command::Follow { id } => follow(client, id).await,
        Command::Stop { id } => {
            client
                .change(
                    &id.to_string(),
                    "stopped",
                    Method::POST,
                    &format!("bulk-actions/{id}/stop"),
                    &json!({}),
                )
                .await
        }
    });
    work.await
}

/// Shows progress until the action has ended. It fails if that was stopped, or refused a task.
pub async fn follow(client: &ApiClient, id: u64) -> Result<()> {
    tokio::select! {
        ended = show_progress(client, id) => ended,
        Ok(()) = tokio::signal::ctrl_c() => {
            let warning = format!("it is not stopped, and a server will go on with it; `taskbell bulk stop {id}` stops it");
            Err(Exit::Other.because(warning).into())
        }
    }
}

async fn show_progress(client: &ApiClient, id: u64) -> Result<()> {
    let progress = terminal::progress(0);
    let mut last_answer = Instant::now();
    let answer = loop {
        match client.get(&format!("bulk-actions/{id}")).await {
            Err(failure)
                if failure.exit == Exit::Unreachable && last_answer.elapsed() < MAX_OUTAGE => {}
            answer => {
                let answer = answer?;
                let bulk: BulkActionView = read(&answer)?;
                if bulk.state.has_ended() {
                    break answer;
                }
                progress.set_length(bulk.total);
                progress.set_position(bulk.finished());
                last_answer = Instant::now();
            }
        }
        sleep(POLL_INTERVAL).await;
    };
    drop(progress);
    match client.show(&answer, summary)? {
        BulkActionView { state: BulkState::Stopped, .. } => Err(Exit::Other.into()),
        BulkActionView { refused: 1.., .. } => Err(Exit::Invalid.into()),
        _ => Ok(()),
    }
}

fn summary(bulk: &BulkActionView) -> Result<()> {
    for (id, cause) in &bulk.refusals {
        terminal::eprint_line(&format!("error: {id}: {cause}"));
    }
    let BulkActionView { id, total, changed, unchanged, refused, .. } = bulk;
    terminal::line(&format!(
        "bulk action {id}, {}: {changed} of {total} changed, {unchanged} unchanged, {refused} refused",
        state(bulk)
    ))
}

fn state(bulk: &BulkActionView) -> String {
    bulk.stopped_by
        .as_ref()
        .map_or(bulk.state.as_str().into(), |actor| format!("stopped by {actor}"))
}

fn table(bulks: &List<BulkActionView>) -> Result<()> {
    let row = |bulk: &BulkActionView| {
        let filter = bulk.filter.iter().map(|(name, value)| format!("{name}={value}"));
        [
            bulk.id.to_string(),
            terminal::time(bulk.started_at),
            bulk.actor.clone(),
            bulk.action.word(),
            state(bulk),
            format!("{}/{}", bulk.finished(), bulk.total),
            bulk.refused.to_string(),
            Vec::from_iter(filter).join(" "),
        ]
    };
    terminal::table(
        ["ID", "STARTED", "WHO", "ACTION", "STATE", "PROGRESS", "REFUSED", "FILTER"],
        bulks.items.iter().map(row),
    )
}
