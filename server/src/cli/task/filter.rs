//! The flags that choose tasks, which `task list`, `export` and the actions share.

use crate::admin::TaskQuery;
use crate::cli::api_client::ApiClient;

#[derive(clap::Args)]
#[group(id = "filter")]
pub struct FilterArgs {
    /// Only tasks of this type
    #[arg(long = "type", short, value_name = "TYPE")]
    task_type: Option<String>,
    /// Only tasks in this state: waiting, running, paused, done, failed or invalid. Or last_failed
    /// (its last round failed, even if it recurs), unfinished, retrying, suspended, backlog or executing
    #[arg(long, short, alias = "status")]
    state: Option<String>,
    /// With the state failed or last_failed: only those that failed since this time, date, or
    /// duration such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only tasks with this groupId
    #[arg(long)]
    group: Option<String>,
    /// Only tasks for this canary version
    #[arg(long, value_name = "VERSION")]
    canary: Option<String>,
    /// Only tasks with this mutex
    #[arg(long, value_name = "NAME")]
    mutex: Option<String>,
    /// Only tasks with a cron expression
    #[arg(long)]
    recurring: bool,
    /// Only tasks without a cron expression
    #[arg(long, conflicts_with = "recurring")]
    one_shot: bool,
}

impl FilterArgs {
    pub fn query(self, client: &ApiClient, search: Option<String>) -> TaskQuery {
        let Self { task_type, state, since, group, canary, mutex, recurring, one_shot } = self;
        let recurring = (recurring || one_shot).then_some(recurring);
        let time_zone = client.time_zone.clone();
        TaskQuery {
            search,
            task_type,
            state,
            since,
            group,
            canary,
            mutex,
            recurring,
            time_zone,
            ..TaskQuery::default()
        }
    }
}
