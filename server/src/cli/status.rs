//! `taskbell status`: shows an app's overview.

use anyhow::Result;
use taskbell_core::admin::issue::counted;

use super::api_client::ConnectionArgs;
use super::exit::{self, Exit};
use super::terminal;
use crate::web::api::dto::{ConcernView, OverviewView, StepView};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// The time that the statistics cover
    #[arg(long, default_value = "1h", value_parser = ["1h", "24h", "7d"])]
    span: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { span, connection }: Args) -> Result<()> {
    let work = connection.with_client(async |client| {
        let answer = client.get(&format!("overview?span={span}")).await?;
        let overview = client.show(&answer, |overview| print(overview, &span))?;
        if overview.concerns.is_empty() { Ok(()) } else { Err(Exit::NeedsSomeone.into()) }
    });
    work.await
}

fn print(overview: &OverviewView, span: &str) -> Result<()> {
    let sum = |part: fn(&StepView) -> u64| overview.series.iter().map(part).sum::<u64>();
    terminal::line(&format!(
        "last {span}: {} succeeded, {} failed, {} failed attempts",
        sum(|step| step.succeeded),
        sum(|step| step.failed),
        sum(|step| step.failed_attempts)
    ))?;
    let [running, retrying, due, queued, blocked] =
        [overview.running, overview.retrying, overview.due, overview.queued, overview.blocked]
            .map(counted);
    let suspended = counted(overview.suspended);
    terminal::line(&format!(
        "now: {running} running, {retrying} retrying, {due} due and not queued, {queued} queued, {blocked} taken out of their queue by a mutex, limit, pause or hold, {suspended} suspended"
    ))?;
    if overview.concerns.is_empty() {
        return terminal::line("Nothing needs attention.");
    }
    print_issues(&overview.concerns)
}

pub fn print_issues(issues: &[ConcernView]) -> Result<()> {
    issues.iter().try_for_each(|issue| {
        let tasks = if issue.tasks.is_empty() {
            String::new()
        } else {
            format!(" ({})", issue.tasks.join(", "))
        };
        terminal::line(&format!("{}: {}{tasks}", issue.kind.as_str(), issue.sentence))
    })
}
