//! `taskbell report`: shows each type's statistics for each day.

use anyhow::Result;

use super::api_client::ConnectionArgs;
use super::{exit, terminal};
use crate::admin::ReportQuery;
use crate::paths::with_query;
use crate::web::api::dto::{List, ReportRow};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// The first day [default: six days before --until]
    #[arg(long, alias = "since", value_name = "DATE")]
    from: Option<String>,
    /// The last day [default: today]
    #[arg(long, alias = "to", value_name = "DATE")]
    until: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(Args { from, until, csv, connection }: Args) -> Result<()> {
    let query = ReportQuery { from, until, time_zone: connection.zone_name() };
    let work = connection.with_client(async |client| match csv {
        true => terminal::text(&client.get(&with_query("report.csv", query)).await?).map(drop),
        false => client.show(&client.get(&with_query("report", query)).await?, table).map(drop),
    });
    work.await
}

fn table(report: &List<ReportRow>) -> Result<()> {
    let row = |row: &ReportRow| {
        [
            row.day.to_string(),
            row.task_type.clone(),
            row.runs.to_string(),
            row.failed.to_string(),
            row.failed_attempts.to_string(),
            terminal::millis(row.mean_ms),
            terminal::millis(row.max_ms),
        ]
    };
    terminal::table(
        ["DAY", "TYPE", "RUNS", "FAILED", "FAILED ATTEMPTS", "MEAN", "LONGEST"],
        report.items.iter().map(row),
    )
}
