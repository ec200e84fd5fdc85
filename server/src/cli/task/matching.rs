//! Chooses the tasks of an action, by their ids or by a filter, and starts a bulk action for a
//! filter.

use anyhow::{Result, bail};
use axum::http::Method;

use super::filter::FilterArgs;
use crate::cli::api_client::{ApiClient, read};
use crate::cli::exit::Exit;
use crate::cli::{bulk, terminal};
use crate::web::api::dto::{BackfillBody, BulkActionBody, BulkActionView, CountView, TaskAction};

#[derive(clap::Args)]
pub struct Tasks {
    /// The ids of one or more tasks. Without any, the action is on all that match the flags
    #[arg(value_name = "ID", required_unless_present_any = ["filter", "search", "all"])]
    #[arg(conflicts_with_all = ["filter", "search", "all", "rate", "no_wait"])]
    pub ids: Vec<String>,
    /// Only tasks whose id or description contains this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    filter: FilterArgs,
    /// Every task of the app
    #[arg(long, conflicts_with_all = ["filter", "search"])]
    all: bool,
    /// Change no more tasks than this, such as 100/s or 600/m
    #[arg(long)]
    rate: Option<String>,
    /// Do not ask before changing all that match
    #[arg(long, short)]
    yes: bool,
    /// Print the bulk action's number, and do not wait for it. Needs --url
    #[arg(long)]
    no_wait: bool,
}

/// What an action needs besides its tasks.
#[derive(Default)]
pub struct Extras {
    pub range: Option<BackfillBody>,
    pub from_start: bool,
    pub dry_run: bool,
}

impl Tasks {
    pub async fn change_matching(
        self,
        client: &ApiClient,
        action: TaskAction,
        extras: Extras,
    ) -> Result<()> {
        if self.no_wait && !client.has_server() {
            bail!(
                Exit::Invalid
                    .because("--no-wait needs --url; without a server, this command does the work")
            );
        }
        let Extras { range, from_start, dry_run } = extras;
        let body = BulkActionBody {
            action,
            filter: self.filter.query(client, self.search),
            rate: self.rate,
            range,
            from_start,
        };
        let answer = client.send(Method::POST, "bulk-actions/count", &body).await?;
        let CountView { tasks } = read(&answer)?;
        let matches = format!("tasks that match: {tasks}");
        if tasks == 0 || dry_run {
            return client.show(&answer, |_: &CountView| terminal::line(&matches)).map(drop);
        }
        terminal::note(&matches);
        if !self.yes {
            if from_start {
                terminal::note("their steps are dropped, so step_once calls are made again");
            } else if action == TaskAction::Run {
                terminal::note("a failed task starts without its steps; `task rerun` keeps them");
            }
            terminal::require_consent(&format!("{} them", action.word()))?;
        }
        let answer = client.send(Method::POST, "bulk-actions", &body).await?;
        if self.no_wait {
            return client
                .show(&answer, |started: &BulkActionView| terminal::line(&started.id.to_string()))
                .map(drop);
        }
        let id = read::<BulkActionView>(&answer)?.id;
        terminal::note(&format!("this is bulk action {id}"));
        bulk::follow(client, id).await
    }
}
