//! `taskbell task backfill`.

use anyhow::Result;
use axum::http::Method;
use serde::Serialize;
use taskbell_core::run::request::Range;

use crate::cli::api_client::Link;
use crate::cli::exit::{Failure, invalid};
use crate::cli::screen;
use crate::web::api::dto::{BackfillBody, BackfillView, List};
use crate::web::paths::task_path;

#[derive(clap::Args)]
pub struct Args {
    /// The first day or time, included. With no offset, it is in the task's zone
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The last day or time, included. A date is that whole day [default: now]
    #[arg(long, alias = "to", value_name = "TIME")]
    until: Option<String>,
    /// Refuse a range with more rounds than this [default: 10000]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Leave out the tasks that run after these
    #[arg(long)]
    no_downstream: bool,
    /// Only show how many rounds it has, and the first and last time
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize, serde::Deserialize)]
struct Planned {
    id: String,
    #[serde(flatten)]
    plan: BackfillView,
}

pub async fn run(link: &Link, ids: &[String], args: Args) -> Result<()> {
    let Args { from, until, limit, no_downstream, dry_run } = args;
    if until.as_ref().is_some_and(|it| it.trim().is_empty()) {
        return Err(invalid("--until")("is blank").into());
    }
    let body = BackfillBody { from, until, limit, no_downstream };
    if dry_run {
        return show_plans(link, ids, &body.range()).await;
    }
    let backfill = async |id: &str| {
        let plan = plan(link, id, &body.range()).await?;
        screen::aside(&format!("note: {id}: {}", plan.sentence));
        // A range that ends now must not grow past what was shown.
        let until = plan.last.map(|last| last.to_string()).or(body.until.clone());
        let body = BackfillBody { from: body.from.clone(), until, limit, no_downstream };
        link.operate(Method::POST, &task_path(id, "/backfill"), &body).await
    };
    link.change_each(ids, "backfill asked for", backfill).await
}

async fn plan(link: &Link, id: &str, range: &Range) -> Result<BackfillView, Failure> {
    let path = task_path(id, "/backfill");
    let query = serde_html_form::to_string(range).map_err(invalid("--from"))?;
    link.read(&format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })).await
}

async fn show_plans(link: &Link, ids: &[String], range: &Range) -> Result<()> {
    let mut items = Vec::new();
    for id in ids {
        items.push(Planned { id: id.clone(), plan: plan(link, id, range).await? });
    }
    let line = |it: &Planned| screen::line(&format!("{}: {}", it.id, it.plan.sentence));
    let json = serde_json::to_string(&List { items })?;
    link.show(&json, |list: &List<Planned>| list.items.iter().try_for_each(line)).map(drop)
}
