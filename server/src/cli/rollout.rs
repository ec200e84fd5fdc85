//! `taskbell rollout`: lists, starts and ends rollouts, and promotes or aborts versions.

use anyhow::Result;
use axum::http::Method;
use serde_json::json;
use taskbell_core::name::Name;

use super::api_client::{ApiClient, ConnectionArgs};
use super::exit;
use super::terminal::{self, or_dash};
use crate::paths::{percent_encode, with_query};
use crate::web::api::dto::{ControlsView, List, RolloutBody, RolloutView, TallyView};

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
    /// Show the rollouts, and the promoted and aborted versions (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Send a share of the rounds to a canary version, or change that share
    Start {
        version: String,
        /// The share, from 0 to 100
        #[arg(long, value_parser = |text: &str| text.trim_end_matches('%').parse::<u8>())]
        percent: u8,
        /// Only this type [default: every type]
        #[arg(long = "type", short, value_name = "TYPE", value_parser = non_blank)]
        task_type: Option<String>,
        /// Roll back if more than this share of its attempts fail, such as 0.05
        #[arg(long, value_name = "RATE")]
        max_failure_rate: Option<f64>,
        /// How many attempts it makes before that counts [default: 20]
        #[arg(long, value_name = "N")]
        min_attempts: Option<u32>,
    },
    /// End a rollout. Its version remains a canary
    End {
        /// The rollout of this type [default: that of every type]
        #[arg(long = "type", short, value_name = "TYPE")]
        task_type: Option<String>,
    },
    /// Let a version's workers take all stable work too
    Promote { version: String },
    /// Send all of a version's work to the stable workers
    Abort { version: String },
    /// Make a promoted or aborted version a canary again
    Reset {
        version: String,
        /// Do not ask before a promoted version stops taking stable work
        #[arg(long, short)]
        yes: bool,
    },
}

/// A script's unset variable must not select every type.
fn non_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("is blank") } else { Ok(text.to_owned()) }
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| {
        let (version, verb, done) = match command.unwrap_or(Command::List) {
            Command::List => return list(client).await,
            Command::Start { version, percent, task_type, max_failure_rate, min_attempts } => {
                let body =
                    RolloutBody { version, task_type, percent, max_failure_rate, min_attempts };
                return client
                    .change(
                        &body.version,
                        &format!("at {percent}%"),
                        Method::PUT,
                        "rollouts",
                        &body,
                    )
                    .await;
            }
            Command::End { task_type } => {
                let path = with_query(
                    "rollouts",
                    Vec::from_iter(task_type.iter().map(|name| ("type", name))),
                );
                let subject = task_type.as_deref().unwrap_or("every type");
                return client
                    .change(subject, "rollout ended", Method::DELETE, &path, &json!({}))
                    .await;
            }
            Command::Promote { version } => (version, "promote", "promoted"),
            Command::Abort { version } => (version, "abort", "aborted"),
            Command::Reset { version, yes } => {
                let controls: ControlsView = client.read("controls").await?;
                let is_promoted = |promoted: &String| Name::fold(promoted) == Name::fold(&version);
                if !yes && controls.promoted_versions.iter().any(is_promoted) {
                    terminal::note("where there is no stable worker, stable work will wait");
                    terminal::require_consent(&format!("stop {version} from taking stable work"))?;
                }
                (version, "reset", "a canary again")
            }
        };
        let path = format!("versions/{}/{verb}", percent_encode(&version));
        client.change(&version, done, Method::POST, &path, &json!({})).await
    });
    work.await
}

async fn list(client: &ApiClient) -> Result<()> {
    let controls: ControlsView = client.read("controls").await?;
    let tally = |tally: &TallyView| format!("{}/{}", tally.failures, tally.attempts);
    let row = |RolloutView { rollout, rolled_back, canary, stable, .. }: &RolloutView| {
        let share = format!("{}%", rollout.percent);
        [
            rollout.version.clone(),
            or_dash(rollout.task_type.as_ref()),
            share,
            tally(canary),
            tally(stable),
            or_dash(rolled_back.as_ref()),
        ]
    };
    let print = |rollouts: &List<RolloutView>| {
        terminal::table(
            ["VERSION", "TYPE", "SHARE", "CANARY FAILED", "STABLE FAILED", "ROLLED BACK"],
            rollouts.items.iter().map(row),
        )?;
        let verdicts =
            [("promoted", &controls.promoted_versions), ("aborted", &controls.aborted_versions)];
        let mut verdicts = verdicts.into_iter().filter(|(_, versions)| !versions.is_empty());
        verdicts.try_for_each(|(verdict, versions)| {
            terminal::line(&format!("{verdict}: {}", versions.join(", ")))
        })
    };
    client.show(&client.get("rollouts").await?, print).map(drop)
}
