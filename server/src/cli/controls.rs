//! `taskbell hold` and `release`.

use anyhow::Result;
use axum::http::Method;
use serde_json::{Value, json};
use taskbell_core::name::Name;

use super::api_client::{ApiClient, ConnectionArgs};
use super::{exit, terminal};
use crate::paths::with_query;
use crate::web::api::dto::{List, TypeView};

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

/// A control may be set before its type exists, but more often the name is mistyped.
pub async fn warn_if_unknown(client: &ApiClient, name: &str) {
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
