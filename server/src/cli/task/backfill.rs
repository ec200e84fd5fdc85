//! `taskbell task backfill`: requests rounds for past fire times.

use anyhow::Result;
use axum::http::Method;
use serde::Serialize;
use taskbell_core::rules::backfill::Range;

use crate::cli::api_client::ApiClient;
use crate::cli::exit::{Failure, invalid};
use crate::cli::terminal;
use crate::paths::{task_path, with_query};
use crate::web::api::dto::{BackfillBody, BackfillView, List};

#[derive(clap::Args)]
pub struct Args {
    /// The first day or time, inclusive. A time without an offset is read in the task's zone
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The last day or time, inclusive. A date covers that whole day [default: now]
    #[arg(long, alias = "to", value_name = "TIME")]
    until: Option<String>,
    /// Refuse a range with more rounds than this [default: 10000]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Do not backfill the tasks that run after these
    #[arg(long)]
    no_downstream: bool,
}

#[derive(Serialize, serde::Deserialize)]
struct Planned {
    id: String,
    #[serde(flatten)]
    plan: BackfillView,
}

impl Args {
    pub fn body(self) -> Result<BackfillBody, Failure> {
        let Self { from, until, limit, no_downstream } = self;
        if until.as_ref().is_some_and(|text| text.trim().is_empty()) {
            return Err(invalid("--until")("is blank"));
        }
        Ok(BackfillBody { from, until, limit, no_downstream })
    }
}

pub async fn run(
    client: &ApiClient,
    ids: &[String],
    body: BackfillBody,
    dry_run: bool,
) -> Result<()> {
    if dry_run {
        return show_plans(client, ids, &body.range()).await;
    }
    let backfill = async |id: &str| {
        let plan = plan(client, id, &body.range()).await?;
        terminal::note(&format!("{id}: {}", plan.sentence));
        // Fix the end, so that a range that ends "now" does not grow past what was shown.
        let until = plan.last.map(|last| last.to_string()).or(body.until.clone());
        let body = BackfillBody { until, ..body.clone() };
        client.send_change(Method::POST, &task_path(id, "/backfill"), &body).await
    };
    client.change_each(ids, "backfill asked for", backfill).await
}

async fn plan(client: &ApiClient, id: &str, range: &Range) -> Result<BackfillView, Failure> {
    client.read(&with_query(&task_path(id, "/backfill"), range)).await
}

async fn show_plans(client: &ApiClient, ids: &[String], range: &Range) -> Result<()> {
    let mut items = Vec::new();
    for id in ids {
        items.push(Planned { id: id.clone(), plan: plan(client, id, range).await? });
    }
    let line =
        |planned: &Planned| terminal::line(&format!("{}: {}", planned.id, planned.plan.sentence));
    let json = serde_json::to_string(&List { items })?;
    client.show(&json, |list: &List<Planned>| list.items.iter().try_for_each(line)).map(drop)
}
