//! `taskbell audit`: lists who changed what.

use anyhow::Result;
use serde_json::{Map, Value};

use super::api_client::{ConnectionArgs, PageArgs};
use super::exit;
use super::terminal::{self, or_dash};
use crate::admin::AuditQuery;
use crate::web::api::dto::AuditView;

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// Only the task with this id
    #[arg(value_name = "ID")]
    task: Option<String>,
    /// Only those whose name contains this text
    #[arg(long, alias = "by", value_name = "NAME")]
    actor: Option<String>,
    /// Only this action, such as pause, rerun, edit or hold
    #[arg(long)]
    action: Option<String>,
    /// Only from this time or date on, or since this long ago, such as 2h
    #[arg(long, alias = "from", value_name = "TIME")]
    since: Option<String>,
    /// Only up to this time or date, which is included
    #[arg(long, alias = "to", value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    paging: PageArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(
    Args { task, actor, action, since, until, paging, connection }: Args,
) -> Result<()> {
    let time_zone = connection.zone_name();
    let query =
        AuditQuery { task, actor, action, since, until, time_zone, ..AuditQuery::default() };
    connection
        .with_client(async |client| client.show_list("audit", &query, &paging, table).await)
        .await
}

fn table(entries: &[AuditView]) -> Result<()> {
    let row = |entry: &AuditView| {
        [
            terminal::time(entry.at),
            entry.actor.clone(),
            entry.action.clone(),
            or_dash(entry.task.as_ref()),
            entry.detail.as_ref().map(|detail| summary(detail.get())).unwrap_or_default(),
        ]
    };
    terminal::table(["TIME", "WHO", "ACTION", "TASK", "DETAIL"], entries.iter().map(row))
}

/// The values that are set, as `name=value`. Each is shortened by itself, so none hides the others.
fn summary(detail: &str) -> String {
    let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(detail) else {
        return terminal::excerpt(detail);
    };
    if let Some(Value::Object(filter)) = fields.remove("filter") {
        fields.extend(filter);
    }
    fields.retain(|name, value| name != "task" && !value.is_null());
    let pairs = fields
        .iter()
        .map(|(name, value)| format!("{name}={}", terminal::excerpt(&value.to_string())));
    Vec::from_iter(pairs).join(" ")
}
