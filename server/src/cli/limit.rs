//! `taskbell limit`: shows, sets and removes the limits of types.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::Result;
use axum::http::Method;
use serde_json::json;
use taskbell_core::operation::LimitChange;
use taskbell_core::rate::Rate;

use super::api_client::{ApiClient, ConnectionArgs};
use super::controls::warn_if_unknown;
use super::exit;
use super::terminal::{self, or_dash};
use crate::paths::percent_encode;
use crate::web::api::dto::ControlsView;

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The type. Without it, show all limits
    #[arg(value_name = "TYPE", requires = "change")]
    task_type: Option<String>,
    /// Short for: set TYPE --runs RUNS
    #[arg(group = "change")]
    runs: Option<u32>,
    /// Remove all of the type's limits
    #[arg(long, group = "change", requires = "task_type")]
    remove: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Change some of a type's limits, and keep the others. The value `none` removes one
    Set(SetArgs),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
struct SetArgs {
    /// The type
    #[arg(value_name = "TYPE")]
    task_type: String,
    /// The most runs at once, across all workers
    #[arg(long, value_name = "N", group = "limits")]
    runs: Option<OrNone<u32>>,
    /// The most starts in any period, such as 50/s, 600/m or 1000/h
    #[arg(long, group = "limits")]
    rate: Option<OrNone<Rate>>,
    /// Like --runs, for each group by itself
    #[arg(long, value_name = "N", group = "limits")]
    runs_per_group: Option<OrNone<u32>>,
    /// Like --rate, for each group by itself
    #[arg(long, value_name = "RATE", group = "limits")]
    rate_per_group: Option<OrNone<Rate>>,
}

#[derive(Clone)]
struct OrNone<T>(Option<T>);

impl<T: FromStr<Err: Display>> FromStr for OrNone<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = Some(text.trim()).filter(|text| !text.eq_ignore_ascii_case("none"));
        value.map(T::from_str).transpose().map(Self).map_err(|cause| cause.to_string())
    }
}

pub async fn run(Args { command, task_type, runs, connection, .. }: Args) -> Result<()> {
    let work = connection.with_client(async |client| match (command, task_type, runs) {
        (Some(Command::Set(args)), ..) => {
            let change = LimitChange {
                runs: args.runs.map(|value| value.0),
                rate: args.rate.map(|value| value.0),
                runs_per_group: args.runs_per_group.map(|value| value.0),
                rate_per_group: args.rate_per_group.map(|value| value.0),
            };
            set(client, &args.task_type, "limits changed", change).await
        }
        (None, Some(name), Some(runs)) => {
            set(client, &name, &format!("limited to {runs}"), LimitChange::only_runs(Some(runs)))
                .await
        }
        (None, Some(name), None) => {
            client.change(&name, "limit removed", Method::DELETE, &path(&name), &json!({})).await
        }
        (None, None, _) => client.show(&client.get("controls").await?, table).map(drop),
    });
    work.await
}

async fn set(client: &ApiClient, name: &str, done: &str, change: LimitChange) -> Result<()> {
    warn_if_unknown(client, name).await;
    client.change(name, done, Method::PUT, &path(name), &json!(change)).await
}

fn path(task_type: &str) -> String {
    format!("limits/{}", percent_encode(task_type))
}

fn table(controls: &ControlsView) -> Result<()> {
    let rows = controls.all_limits.iter().map(|(name, limits)| {
        let [runs, rate, runs_per_group, rate_per_group] = limits.texts().map(or_dash);
        [name.clone(), runs, rate, runs_per_group, rate_per_group]
    });
    terminal::table(["TYPE", "RUNS", "RATE", "RUNS PER GROUP", "RATE PER GROUP"], rows)
}
