//! `taskbell hold`, `release` and `limit`.

use anyhow::Result;
use axum::http::Method;
use serde_json::{Value, json};
use taskbell_core::name::Name;

use super::api_client::{ApiClient, ConnectionArgs};
use super::{exit, terminal};
use crate::paths::{percent_encode, with_query};
use crate::web::api::dto::{ControlsView, List, TypeView};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct HoldArgs {
    /// One or more types
    #[arg(value_name = "TYPE", required_unless_present = "all", conflicts_with = "all")]
    types: Vec<String>,
    /// The whole app. Its hold is separate from those of its types
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct LimitArgs {
    /// The type. Without it, show all limits
    #[arg(value_name = "TYPE", requires = "change")]
    task_type: Option<String>,
    /// The most runs at once, across all workers
    #[arg(group = "change")]
    runs: Option<u32>,
    /// Remove the type's limit
    #[arg(long, group = "change", requires = "task_type")]
    remove: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn set_hold(HoldArgs { types, all, connection }: HoldArgs, is_held: bool) -> Result<()> {
    let (method, done) =
        if is_held { (Method::PUT, "on hold") } else { (Method::DELETE, "released") };
    let work = connection.with_client(async |client| {
        if all {
            return client.change("the app", done, method, "hold", &json!({})).await;
        }
        let set = async |name: &str| {
            if is_held {
                warn_if_unknown(client, name).await;
            }
            client
                .send_change(method.clone(), &with_query("hold", [("type", name)]), &json!({}))
                .await
        };
        client.change_each(&types, done, set).await
    });
    work.await
}

pub async fn limit(LimitArgs { task_type, runs, connection, .. }: LimitArgs) -> Result<()> {
    let work = connection.with_client(async |client| {
        let Some(name) = task_type else {
            return client.show(&client.get("controls").await?, limits).map(drop);
        };
        let path = format!("limits/{}", percent_encode(&name));
        match runs {
            Some(runs) => {
                warn_if_unknown(client, &name).await;
                client
                    .change(
                        &name,
                        &format!("limited to {runs}"),
                        Method::PUT,
                        &path,
                        &json!({"runs": runs}),
                    )
                    .await
            }
            None => client.change(&name, "limit removed", Method::DELETE, &path, &json!({})).await,
        }
    });
    work.await
}

/// A control may be set before its type exists, but more often the name is mistyped.
async fn warn_if_unknown(client: &ApiClient, name: &str) {
    let tasks = client.read::<Value>(&with_query("tasks", [("type", name), ("limit", "1")])).await;
    if !tasks.is_ok_and(|tasks| tasks["items"][0].is_null()) {
        return;
    }
    let is_served = |view: &TypeView| {
        Name::fold(&view.task_type) == Name::fold(name) && !view.workers.is_empty()
    };
    if client
        .read("types")
        .await
        .is_ok_and(|types: List<TypeView>| !types.items.iter().any(is_served))
    {
        terminal::note(&format!("no task or worker has the type {name:?}"));
    }
}

fn limits(controls: &ControlsView) -> Result<()> {
    terminal::table(
        ["TYPE", "LIMIT"],
        controls.limits.iter().map(|(name, runs)| [name.clone(), runs.to_string()]),
    )
}
