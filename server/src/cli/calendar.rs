//! `taskbell calendar`: lists, sets and deletes calendars.

use anyhow::Result;
use axum::http::Method;
use serde_json::json;
use taskbell_core::schedule::calendar::format_days;

use super::api_client::ConnectionArgs;
use super::{exit, terminal};
use crate::paths::percent_encode;
use crate::web::api::dto::{CalendarView, List};

#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the calendars (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Create a calendar, or replace all of it
    Set {
        name: String,
        /// The weekly days off, from 1 (Monday) to 7. Give no value for none [default: 6,7]
        #[arg(long, value_name = "DAYS", value_delimiter = ',', num_args = 0.., value_parser = weekday)]
        weekend: Option<Vec<i8>>,
        /// Holidays, such as 2030-01-01,2030-10-01..2030-10-07
        #[arg(long, value_name = "DATES")]
        days_off: Vec<String>,
        /// Weekend days that are worked
        #[arg(long, value_name = "DATES")]
        working_days: Vec<String>,
    },
    /// Delete a calendar. Tasks that name it become invalid
    #[command(visible_alias = "delete")]
    Rm { name: String },
}

fn weekday(text: &str) -> Result<i8, &'static str> {
    text.trim().parse().map_err(|_| "a day is a number from 1 (Monday) to 7 (Sunday)")
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let path = |name: &str| format!("calendars/{}", percent_encode(name));
    let work = connection.with_client(async |client| match command.unwrap_or(Command::List) {
        Command::List => client.show(&client.get("calendars").await?, table).map(drop),
        Command::Set { name, weekend, days_off, working_days } => {
            let body =
                json!({"weekend": weekend, "days_off": days_off, "working_days": working_days});
            client.change(&name, "saved", Method::PUT, &path(&name), &body).await
        }
        Command::Rm { name } => {
            client.change(&name, "deleted", Method::DELETE, &path(&name), &json!({})).await
        }
    });
    work.await
}

fn table(calendars: &List<CalendarView>) -> Result<()> {
    let row = |CalendarView { name, calendar, .. }: &CalendarView| {
        let weekend = calendar.weekend.iter().flatten().map(i8::to_string);
        [
            name.clone(),
            Vec::from_iter(weekend).join(","),
            format_days(&calendar.days_off).join(","),
            format_days(&calendar.working_days).join(","),
        ]
    };
    terminal::table(
        ["NAME", "WEEKEND", "DAYS OFF", "WORKING DAYS"],
        calendars.items.iter().map(row),
    )
}
